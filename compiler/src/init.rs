//! What variables and tables hold before the first call.

use rustc_hash::FxHashMap;
use tf2hlo_tensor::Tensors;

use crate::error::Result;
use crate::import::{Imported, MAIN};
use crate::ir::Context;
use crate::legalize::{self, Contents, Job};
use crate::{Model, passes, resources};

pub type Resources = FxHashMap<String, Contents>;

impl Model {
    /// A job with no inputs or outputs.
    pub(crate) fn job<'c>(&self, imported: &'c Imported<'c>, resources: &'c Resources) -> Job<'c> {
        Job {
            scope: "the init op".to_owned(),
            module: imported.module,
            constants: &imported.constants,
            inputs: Vec::new(),
            offered: Tensors::new(),
            outputs: Vec::new(),
            resources,
            mutable: Default::default(),
            assets: self.source.assets(),
            checked: true,
            platform: None,
        }
    }

    /// Restores the resources that a module uses, and runs the part of the init op that sets them.
    pub(crate) fn initialize(&self, context: &Context, imported: &Imported) -> Result<Resources> {
        let mut needed = resources::used(imported.module);
        let init = if needed.is_empty() { None } else { self.source.import_init(context)? };
        if let Some(init) = &init {
            passes::simplify(init.module)?;
            resources::keep_only(init.module.function(MAIN)?.body, &needed);
            needed.extend(resources::used(init.module));
        }
        let saved = self.source.saved_variables(context, &needed)?;
        let mut contents: Resources =
            saved.into_iter().map(|(name, value)| (name, Contents::Variable(value))).collect();
        if let Some(init) = &init {
            contents.extend(legalize::init(&self.job(init, &contents))?);
        }
        Ok(contents)
    }
}
