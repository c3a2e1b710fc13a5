//! Bundles: a model compiled ahead of time, in one file.

mod container;
mod loaded;

use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tf2hlo_program::{Port, Program, Signature};
use tf2hlo_tensor::{Tensor, TensorType, io};

use crate::machine::Machine;
use crate::{Backend, Device, Error, Result};
use container::{Blob, Reader, Writer};
pub use loaded::LoadedBundle;

/// Signatures with their programs, machine code and weights.
///
/// A bundle holds machine code: open only those you trust.
#[derive(Clone)]
pub struct Bundle {
    signatures: Vec<Signature>,
    variables: Vec<Port>,
    entries: Vec<Entry>,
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

#[derive(Serialize, Deserialize)]
struct Manifest {
    producer: String,
    signatures: Vec<Signature>,
    variables: Vec<Port>,
    programs: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    program: Program<(TensorType, Blob)>,
    stablehlo: Blob,
    target: String,
    machine: Machine,
    memory: Option<u64>,
    executable: Blob,
}

impl Bundle {
    /// A bundle with no programs yet. `variables` are those that the model's signatures write.
    #[doc(hidden)]
    pub fn new(signatures: Vec<Signature>, variables: Vec<Port>) -> Self {
        Self { signatures, variables, entries: Vec::new() }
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

    /// Whether a file is meant as a bundle, by its name or its first bytes.
    pub fn is_bundle(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "hlopkg")
            || io::map(path).is_ok_and(|bytes| bytes.starts_with(container::MAGIC))
    }

    /// Maps a bundle and verifies all of it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let _span = tracing::info_span!("open bundle").entered();
        let path = path.as_ref();
        Self::read(io::map(path)?).map_err(|reason| Error::Bundle { path: path.to_owned(), reason })
    }

    fn read(bytes: Bytes) -> Result<Self, String> {
        let reader = Reader::new(bytes)?;
        let manifest: Manifest = serde_json::from_slice(reader.manifest())
            .map_err(|error| format!("its manifest is not valid: {error}"))?;
        let mut entries = Vec::new();
        for stored in manifest.programs {
            let mut program = stored.program.map_tensors(|(ty, blob)| {
                Tensor::from_bytes(ty.clone(), reader.get(*blob)?).map_err(|error| error.to_string())
            })?;
            program.stablehlo = String::from_utf8_lossy(&reader.get(stored.stablehlo)?).into_owned();
            let executable = reader.get(stored.executable)?;
            let StoredEntry { target, machine, memory, .. } = stored;
            entries.push(Entry { program, target, machine, memory, executable });
        }
        Ok(Self { signatures: manifest.signatures, variables: manifest.variables, entries })
    }

    /// Writes the bundle, replacing the file whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let _span = tracing::info_span!("write bundle").entered();
        Ok(io::replace(path.as_ref(), |file| {
            let mut writer = Writer::new(file)?;
            let mut programs = Vec::new();
            for entry in &self.entries {
                let mut store = |x: &Tensor| writer.put(x.bytes()).map(|blob| (x.ty().clone(), blob));
                programs.push(StoredEntry {
                    program: entry.program.map_tensors(&mut store)?,
                    stablehlo: writer.put(entry.program.stablehlo.as_bytes())?,
                    target: entry.target.clone(),
                    machine: entry.machine.clone(),
                    memory: entry.memory,
                    executable: writer.put(&entry.executable)?,
                });
            }
            let manifest = Manifest {
                producer: concat!("tf2hlo ", env!("CARGO_PKG_VERSION")).to_owned(),
                signatures: self.signatures.clone(),
                variables: self.variables.clone(),
                programs,
            };
            Ok(writer.finish(&serde_json::to_vec(&manifest)?)?)
        })?)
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
