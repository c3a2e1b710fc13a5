//! Bundles: a model compiled ahead of time, in one file.

mod container;
mod loaded;
mod stored;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tf2hlo_program::{Plan, Port, Program, Signature};
use tf2hlo_tensor::io;

use crate::machine::Machine;
use crate::{Backend, Device, Error, Result};
use container::{Reader, Writer};
pub use loaded::LoadedBundle;

/// Signatures with their programs, machine code and weights.
///
/// A bundle holds machine code: open only those you trust.
#[derive(Clone)]
pub struct Bundle {
    signatures: Vec<Signature>,
    variables: Vec<Port>,
    /// The programs of signatures, and of the clusters of plans.
    entries: Vec<Entry>,
    plans: Vec<Arc<Plan>>,
}

#[derive(Clone)]
struct Entry {
    program: Program,
    target: String,
    machine: Machine,
    memory: Option<u64>,
    executable: Bytes,
}

/// One program of a bundle.
#[non_exhaustive]
pub struct Compiled<'b> {
    pub program: &'b Program,
    pub target: &'b str,
    /// The bytes of device memory that a call needs, weights included, if the plugin could tell.
    pub memory: Option<u64>,
}

impl Bundle {
    /// A bundle with no programs yet. `variables` are those that the model's signatures write.
    #[doc(hidden)]
    pub fn new(signatures: Vec<Signature>, variables: Vec<Port>) -> Self {
        Self { signatures, variables, entries: Vec::new(), plans: Vec::new() }
    }

    /// Compiles a program that was lowered for the back end's target.
    #[doc(hidden)]
    pub fn add(&mut self, backend: &Backend, program: Program) -> Result<()> {
        let code = backend.compile(&program)?;
        let (target, machine) = (backend.target().to_string(), backend.machine.clone());
        self.entries.push(Entry {
            program,
            target,
            machine,
            memory: code.memory,
            executable: code.bytes.into(),
        });
        Ok(())
    }

    /// Adds the plan of a signature that is not one program, unless it is there already.
    #[doc(hidden)]
    pub fn add_plan(&mut self, plan: Arc<Plan>) {
        if !self
            .plans
            .iter()
            .any(|known| known.signature == plan.signature && known.defaulted == plan.defaulted)
        {
            self.plans.push(plan);
        }
    }

    #[doc(hidden)]
    pub fn plans(&self) -> &[Arc<Plan>] {
        &self.plans
    }

    /// Whether a file is meant as a bundle, by its name or its first bytes.
    pub fn is_bundle(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "hlopkg")
            || io::map(path).is_ok_and(|bytes| bytes.starts_with(container::MAGIC))
    }

    /// Maps a bundle and verifies all of it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let _span = tracing::info_span!("open bundle").entered();
        let path = path.as_ref();
        let bundle = Reader::new(io::map(path)?).and_then(|reader| stored::read(&reader));
        bundle.map_err(|reason| Error::Bundle { path: path.to_owned(), reason })
    }

    /// Writes the bundle, replacing the file whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let _span = tracing::info_span!("write bundle").entered();
        Ok(io::replace(path.as_ref(), |file| Ok(stored::write(self, Writer::new(file)?)?))?)
    }

    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// The variables that calls change.
    pub fn variables(&self) -> &[Port] {
        &self.variables
    }

    pub fn programs(&self) -> impl Iterator<Item = Compiled<'_>> {
        (self.entries.iter()).map(|entry| Compiled {
            program: &entry.program,
            target: &entry.target,
            memory: entry.memory,
        })
    }

    /// Binds the bundle to a device. Each program is loaded when it is first called.
    pub fn load(self, device: &Device) -> LoadedBundle {
        LoadedBundle::new(self, device)
    }
}
