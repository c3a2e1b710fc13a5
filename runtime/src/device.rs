//! Devices by name.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tf2hlo_program::Program;
use tf2hlo_targets::Target;
use tf2hlo_tensor::TensorType;

use crate::{Error, Result, pjrt};

/// Each CPU device has a thread of its own.
const MAX_ORDINAL: usize = 255;

/// One device of a loaded PJRT plugin. Clones share it.
#[derive(Clone)]
pub struct Device {
    pub(crate) client: Arc<pjrt::Client>,
    target: Target,
    ordinal: usize,
    plugin: String,
}

impl Device {
    /// Opens a device such as `cpu` or `cpu:1` through its installed plugin.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, None)
    }

    /// Like [`Self::open`], through the plugin at the given path if there is one.
    pub fn open_with(name: &str, plugin: Option<&Path>) -> Result<Self> {
        let _span = tracing::info_span!("open device").entered();
        let (kind, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        let unknown = |why| Error::Device(format!("there is no device `{name}`: {why}"));
        let target: Target = kind.parse().map_err(|error| unknown(format!("{error}")))?;
        let ordinal = (ordinal.parse().ok().filter(|&ordinal| ordinal <= MAX_ORDINAL))
            .ok_or_else(|| unknown(format!("expected a number up to {MAX_ORDINAL} after the colon")))?;
        let plugin = match plugin {
            Some(path) => path.to_owned(),
            None => target.wheel().find()?,
        };
        let client = pjrt::Client::new(&plugin, &target.client_options(ordinal + 1), ordinal)?;
        let plugin = client.identity()?;
        Ok(Self { client, target, ordinal, plugin })
    }

    /// What to compile for, to run here.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The plugin's platform and version.
    pub fn plugin(&self) -> &str {
        &self.plugin
    }

    pub(crate) fn compile(&self, program: &Program) -> Result<pjrt::Executable> {
        let _span = tracing::info_span!("PJRT compile").entered();
        let options = self.target.compile_options();
        pjrt::Executable::compile(&self.client, &program.stablehlo, &options, results(program))
    }

    pub(crate) fn deserialize(&self, program: &Program, bytes: &[u8]) -> Result<pjrt::Executable> {
        let _span = tracing::info_span!("PJRT load").entered();
        pjrt::Executable::deserialize(&self.client, bytes, results(program))
    }
}

fn results(program: &Program) -> Vec<TensorType> {
    program.results.iter().map(|(_, ty)| ty.clone()).collect()
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ordinal {
            0 => write!(f, "{}", self.target),
            ordinal => write!(f, "{}:{ordinal}", self.target),
        }
    }
}
