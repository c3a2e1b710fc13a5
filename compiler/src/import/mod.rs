//! Reading models into modules of `tf.*` ops, pruned to one signature.

mod allowance;
mod assets;
mod body;
mod checkpoint;
mod collections;
mod computed;
mod executor;
mod graph;
mod graph_def;
mod locate;
pub mod mlir;
mod objects;
pub mod passthrough;
mod ports;
mod proto;
mod restore;
mod saved_model;
mod stablehlo;
mod tables;
mod text_format;
mod types;
mod values;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::Signature;
use tf2hlo_tensor::Tensors;

use crate::error::{Result, ensure, invalid};
use crate::ir::{Context, MAIN, Module};
use crate::legalize::Contents;
use crate::passes::PIPELINE;
use crate::vhlo::bytecode::is_bytecode;
use locate::Located;
pub use locate::is_mlir_text;

/// Which part of a file is the model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// The tags of a SavedModel's graph. By default, the only graph or the one tagged `serve`.
    pub tags: Vec<String>,
    /// The tensors to compute in a GraphDef. By default, those that no node uses.
    pub fetches: Vec<String>,
    /// Tensors inside the graph that become inputs, named by this same text.
    pub feeds: Vec<String>,
}

pub struct Imported<'c> {
    /// Its [`MAIN`] returns the signature's outputs, in order.
    pub module: Module<'c>,
    /// The input that each argument of [`MAIN`] stands for.
    pub inputs: Vec<String>,
    /// Constants too large for the IR.
    pub constants: Tensors,
}

/// An import that is kept without its context.
pub struct Stored {
    bytecode: Vec<u8>,
    inputs: Vec<String>,
    constants: Tensors,
}

impl Imported<'_> {
    /// The inputs of the signature whose defaults stand in for them.
    pub fn defaulted(&self, signature: &Signature) -> Vec<String> {
        let names = signature.inputs.iter().map(|port| port.name.clone());
        names.filter(|name| !self.inputs.contains(name)).collect()
    }

    pub fn store(&self) -> Stored {
        let _span = tracing::info_span!("store module").entered();
        Stored {
            bytecode: self.module.bytecode(),
            inputs: self.inputs.clone(),
            constants: self.constants.clone(),
        }
    }
}

impl Stored {
    /// A copy that may be changed.
    pub fn load<'c>(&self, context: &'c Context) -> Result<Imported<'c>> {
        let _span = tracing::info_span!("copy module").entered();
        let module = context.read(&self.bytecode, "the model")?;
        Ok(Imported { module, inputs: self.inputs.clone(), constants: self.constants.clone() })
    }
}

/// Variables and tables by name, each with what it holds or why that cannot be read.
pub type Saved = FxHashMap<String, Result<Contents>>;

/// A model as one kind of file holds it.
///
/// Its graph is in memory. Only `import_init` and `saved` read files, and are called once, at open.
pub trait Source: Send + Sync {
    fn signature_names(&self) -> Vec<String>;

    /// Imports a signature. An input that is not `given` takes its default if it has one.
    fn import<'c>(
        &self,
        context: &'c Context,
        signature: &str,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)>;

    /// The inputs of a signature that have no saved default, and that the graph computes if they are not given.
    fn computed_inputs(&self, _signature: &str) -> Vec<String> {
        Vec::new()
    }

    /// What runs once after the variables are restored.
    fn import_init<'c>(&self, _context: &'c Context) -> Result<Option<Imported<'c>>> {
        Ok(None)
    }

    /// Those of these variables and tables that have saved values.
    fn saved(&self, _context: &Context, _names: &[String]) -> Result<Saved> {
        Ok(Saved::default())
    }

    /// The files of a model that is a folder, with its graph first.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Each encoded `SignatureDef` of a SavedModel, by its name.
    fn signature_defs(&self) -> Vec<(String, Vec<u8>)> {
        Vec::new()
    }

    /// The only files that the model's ops may read.
    fn assets(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

pub fn open(path: &Path, selection: &Selection) -> Result<Box<dyn Source>> {
    let _span = tracing::info_span!("read model").entered();
    if let Some(twice) = selection.feeds.iter().duplicates_by(|tensor| body::Edge::parse(tensor)).next() {
        return Err(invalid!("`{twice}` is fed twice"));
    }
    let (shown, located) = (path.display(), locate::locate(path)?);
    if let Located::SavedModel(file) = located {
        ensure!(
            selection.fetches.is_empty(),
            "--fetch is for a GraphDef, and {shown} is a SavedModel; use --signature"
        );
        return Ok(Box::new(saved_model::SavedModel::open(&file, selection)?));
    }
    ensure!(selection.tags.is_empty(), "--tags is for a SavedModel folder, and {shown} is a file");
    let file = tf2hlo_tensor::io::map(path)?;
    if (matches!(located, Located::Mlir) || is_bytecode(&file)) && stablehlo::is_in(&file) {
        let is_whole = selection.fetches.is_empty() && selection.feeds.is_empty();
        ensure!(is_whole, "{shown} is StableHLO, which has no tensors to fetch or feed by name");
        return Ok(Box::new(stablehlo::StableHlo::open(path, &file)?));
    }
    drop(file);
    Ok(match located {
        Located::Mlir => Box::new(mlir::Mlir::open(path, selection)?),
        _ => Box::new(graph_def::GraphDef::open(path, selection)?),
    })
}

/// Imports the MLIR text that ops hold, and then runs the passes.
pub fn simplify(module: Module) -> Result<()> {
    [passthrough::PASS].iter().chain(PIPELINE).try_for_each(|pass| pass.apply(module))
}
