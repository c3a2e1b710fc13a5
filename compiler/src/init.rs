//! What variables and tables hold before the first call.

use std::path::PathBuf;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::{Tensors, io};

use crate::error::Result;
use crate::import::{self, Imported, Saved, Source, Stored};
use crate::ir::{Context, Cursor, MAIN, Module, Operation};
use crate::legalize::{self, Contents, Job};
use crate::resources;
use crate::rules::OPS;

pub type Resources = FxHashMap<String, Contents>;

/// All that a model's files say about its variables and tables. What could not be read is an error
/// only for the signatures that need it.
pub struct Initial {
    /// The init op, cut down to what some signature needs, and the saved values.
    start: Result<(Option<Stored>, Saved)>,
    assets: Vec<(PathBuf, Result<Bytes>)>,
}

impl Initial {
    /// Reads what it takes to give the resources `needed` their values.
    pub fn read(source: &dyn Source, mut needed: Vec<String>) -> Self {
        let mut start = || {
            if needed.is_empty() {
                return Ok(Default::default());
            }
            let context = Context::new();
            let init = tracing::info_span!("read init op").in_scope(|| -> Result<_> {
                let Some(init) = source.import_init(&context)? else { return Ok(None) };
                import::simplify(init.module)?;
                cut_down(&init, &mut needed)?;
                Ok(Some(init.store()))
            })?;
            Ok((init, source.saved(&context, &needed)?))
        };
        let asset = |path: PathBuf| {
            let contents = io::load(&path).map_err(Into::into);
            (path, contents)
        };
        Self { start: start(), assets: source.assets().into_iter().map(asset).collect() }
    }

    /// A job with no inputs or outputs.
    pub fn job<'c>(&'c self, imported: &'c Imported<'c>, resources: &'c Resources) -> Job<'c> {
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
            assets: &self.assets,
            checked: true,
            platform: None,
            allowance: Default::default(),
            mode: Default::default(),
            open: None,
        }
    }

    /// Restores these resources, and runs the part of the init op that sets them.
    pub fn resources(&self, used: &[String]) -> Result<Resources> {
        if used.is_empty() {
            return Ok(Resources::default());
        }
        let _span = tracing::info_span!("initialize").entered();
        let (init, saved) = self.start.as_ref().map_err(Clone::clone)?;
        let (context, mut needed) = (Context::new(), used.to_vec());
        let init = init.as_ref().map(|init| init.load(&context)).transpose()?;
        init.iter().try_for_each(|init| cut_down(init, &mut needed))?;
        let restored =
            needed.iter().filter_map(|name| Some(saved.get(name)?.clone().map(|it| (name.clone(), it))));
        let mut contents: Resources = restored.collect::<Result<_>>()?;
        if let Some(init) = &init {
            contents.extend(legalize::init(&self.job(init, &contents))?);
        }
        Ok(contents)
    }

    /// Fills now the tables that `main` itself fills from constants, and takes those ops out of it.
    pub fn fill_tables(&self, imported: &Imported, contents: &mut Resources) -> Result<()> {
        let main = imported.module.function(MAIN)?;
        let fills = |op: &Operation| {
            let is_mutable = op.operands().into_iter().any(|it| resources::mutable_table(it).is_some());
            OPS.facts(op.name()).fills_table && !is_mutable
        };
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
        import::simplify(imported.module)
    }
}

/// Keeps the part of the init op that sets the resources `needed`, and adds those that it reads.
fn cut_down(init: &Imported, needed: &mut Vec<String>) -> Result<()> {
    resources::keep_only(init.module.function(MAIN)?.body, needed);
    needed.extend(resources::used(init.module));
    Ok(())
}
