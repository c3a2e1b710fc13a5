//! Bundles: a model compiled ahead of time, in one file.

mod container;
mod loaded;

use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tf2hlo_program::{Port, Program, Signature};
use tf2hlo_tensor::{Tensor, TensorType, io};

use crate::{Device, Error, Result};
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
    machine: Machine,
    executable: Bytes,
}

/// What an executable was compiled for.
#[derive(Clone, Serialize, Deserialize)]
struct Machine {
    target: String,
    plugin: String,
    features: Vec<String>,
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
    machine: Machine,
    executable: Blob,
}

impl Machine {
    fn of(device: &Device) -> Self {
        Self {
            target: device.target().to_string(),
            plugin: device.plugin().to_owned(),
            features: device.target().host_features().into_iter().map(String::from).collect(),
        }
    }

    /// Why code for this machine cannot run on `host`.
    fn misfit(&self, host: &Self) -> Option<String> {
        if (&self.target, &self.plugin) != (&host.target, &host.plugin) {
            return Some(format!("it is for `{}`, and the plugin is `{}`", self.plugin, host.plugin));
        }
        let missing = self.features.iter().find(|feature| !host.features.contains(feature))?;
        Some(format!("it needs a processor with {missing}"))
    }
}

impl Bundle {
    /// Compiles `programs` into a bundle. `variables` are those that the model's signatures write.
    pub fn compile(
        device: &Device,
        signatures: Vec<Signature>,
        variables: Vec<Port>,
        programs: Vec<Program>,
    ) -> Result<Self> {
        let entry = |program: Program| {
            let executable = device.compile(&program)?.serialize()?.into();
            Ok(Entry { program, machine: Machine::of(device), executable })
        };
        let entries = programs.into_iter().map(entry).collect::<Result<_>>()?;
        Ok(Self { signatures, variables, entries })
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
            entries.push(Entry { program, machine: stored.machine, executable });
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
                    machine: entry.machine.clone(),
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

    /// Each program with the target that it was compiled for.
    pub fn programs(&self) -> impl Iterator<Item = (&Program, &str)> {
        self.entries.iter().map(|entry| (&entry.program, entry.machine.target.as_str()))
    }

    /// Binds the bundle to a device. Each program is loaded when it is first called.
    pub fn load(self, device: &Device) -> LoadedBundle {
        LoadedBundle::new(self, device)
    }
}
