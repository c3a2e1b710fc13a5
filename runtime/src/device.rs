//! Devices by name.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tf2hlo_program::Program;
use tf2hlo_targets::{Platform, Target};
use tf2hlo_tensor::TensorType;

use crate::machine::Machine;
use crate::{Error, Result, pjrt};

/// Each CPU device has a thread of its own.
const MAX_ORDINAL: usize = 255;

/// One device of a loaded PJRT plugin. Clones share it.
#[derive(Clone)]
pub struct Device {
    pub(crate) client: Arc<pjrt::Client>,
    target: Target,
    ordinal: usize,
    pub(crate) machine: Machine,
    pub(crate) description: pjrt::Description,
}

impl Device {
    /// Opens a device such as `cpu`, `cpu:1`, `cuda` or `tpu` through its installed plugin.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, None)
    }

    /// Like [`Self::open`], through the plugin at the given path if there is one. The device
    /// of a plugin for any other platform is named `plugin`.
    pub fn open_with(name: &str, plugin: Option<&Path>) -> Result<Self> {
        let _span = tracing::info_span!("open device").entered();
        let (kind, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        let unknown = |why| Error::Device(format!("there is no device `{name}`: {why}"));
        let platform: Platform = kind.parse().map_err(|error| unknown(format!("{error}")))?;
        let ordinal = (ordinal.parse().ok().filter(|&ordinal| ordinal <= MAX_ORDINAL))
            .ok_or_else(|| unknown(format!("expected a number up to {MAX_ORDINAL} after the colon")))?;
        let path = platform.plugin_to_run(plugin)?;
        let plugin = pjrt::Plugin::load(&path, platform, &[])?;
        let client = pjrt::Client::new(plugin, platform, ordinal)?;
        let (found, description) = (client.platform()?, client.describe()?);
        check_platform(&path, &found, platform)?;
        let machine = Machine::new(platform, plugin.identity(&found)?, &description);
        Ok(Self { client, target: Target::local(platform), ordinal, machine, description })
    }

    /// What to compile for, to run here.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The plugin's platform and version.
    pub fn plugin(&self) -> &str {
        &self.machine.plugin
    }

    /// What the plugin calls the hardware, such as `TPU v5 lite`.
    pub fn kind(&self) -> &str {
        &self.description.kind
    }

    pub(crate) fn compile(&self, program: &Program) -> Result<pjrt::Executable> {
        let _span = tracing::info_span!("PJRT compile").entered();
        note_caveat(self.target.platform(), program);
        let options = self.target.platform().compile_options();
        pjrt::Executable::compile(&self.client, &program.stablehlo, &options, results(program))
    }

    pub(crate) fn deserialize(&self, program: &Program, bytes: &[u8]) -> Result<pjrt::Executable> {
        let _span = tracing::info_span!("PJRT load").entered();
        pjrt::Executable::deserialize(&self.client, bytes, results(program))
    }
}

/// Refuses a plugin that would stand in for another platform's unnoticed.
pub(crate) fn check_platform(plugin: &Path, found: &str, wanted: Platform) -> Result<()> {
    if wanted == Platform::Other || found == wanted.name() {
        return Ok(());
    }
    Err(Error::Device(format!(
        "{} is a plugin for `{found}`, expected one for `{wanted}`\n\
         help: leave out --plugin and TF2HLO_PLUGIN, or name the device `plugin`",
        plugin.display()
    )))
}

pub(crate) fn note_caveat(platform: Platform, program: &Program) {
    if let Some(caveat) = platform.caveat(&program.stablehlo) {
        tracing::warn!("{caveat}");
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
