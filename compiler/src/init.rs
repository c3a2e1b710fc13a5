//! What variables and tables hold before the first call.

use rustc_hash::FxHashMap;
use tf2hlo_tensor::Tensors;

use crate::error::Result;
use crate::import::{Imported, MAIN};
use crate::ir::{Context, Cursor, Module, Operation};
use crate::legalize::{self, Contents, Job};
use crate::rules::OPS;
use crate::{Model, passes, resources};

pub type Resources = FxHashMap<String, Contents>;

impl Model {
    /// A job with no inputs or outputs.
    pub(crate) fn job<'c>(&self, imported: &'c Imported<'c>, resources: &'c Resources) -> Job<'c> {
        Job {
            scope: "the init op".to_owned(),
            ops: &OPS,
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
            mode: Default::default(),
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
        contents.extend(self.source.initialized());
        if let Some(init) = &init {
            contents.extend(legalize::init(&self.job(init, &contents))?);
        }
        Ok(contents)
    }

    /// Fills now the tables that `main` itself fills from constants, and takes those ops out of it.
    pub(crate) fn fill_tables(&self, imported: &Imported, contents: &mut Resources) -> Result<()> {
        let main = imported.module.function(MAIN)?;
        let fills = |op: &Operation| OPS.facts(op.name()).fills_table;
        if !main.body.operations().iter().any(fills) {
            return Ok(());
        }
        let module = Module::new(imported.module.context());
        let copy = main.op.copy_to(Cursor::End(module.body)).regions()[0];
        for op in copy.operations().into_iter().rev() {
            match op.next() {
                None => op.set_operands(&[]),
                Some(_) if !op.is_used() && !fills(&op) => op.erase(),
                Some(_) => {}
            }
        }
        if copy.arguments().into_iter().any(|argument| argument.is_used()) {
            return Ok(());
        }
        let job = Job { module, inputs: vec![None; imported.inputs.len()], ..self.job(imported, contents) };
        let filled = legalize::init(&job)?;
        contents.extend(filled);
        main.body.operations().into_iter().filter(fills).for_each(Operation::erase);
        passes::simplify(imported.module)
    }
}
