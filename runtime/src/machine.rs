//! What machine code depends on.

use serde::{Deserialize, Serialize};
use tf2hlo_targets::Platform;

use crate::device::Description;

/// What an executable was compiled for, or what a device offers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub platform: String,
    pub plugin: String,
    /// A processor's extensions, or an accelerator's architecture.
    pub features: Vec<String>,
}

impl Machine {
    pub fn new(platform: Platform, plugin: String, device: &Description) -> Self {
        let features = match platform {
            Platform::Cpu => platform.host_features().into_iter().map(String::from).collect(),
            _ => vec![device.architecture.clone()],
        };
        Self { platform: platform.to_string(), plugin, features }
    }

    /// Why code for this machine cannot run on `host`.
    pub fn misfit(&self, host: &Self) -> Option<String> {
        if self.platform != host.platform {
            return Some(format!("it is for `{}`, and the device is `{}`", self.platform, host.platform));
        }
        if self.plugin != host.plugin {
            return Some(format!("it is for `{}`, and the plugin is `{}`", self.plugin, host.plugin));
        }
        let missing = self.features.iter().find(|feature| !host.features.contains(feature))?;
        Some(format!("it needs a processor with {missing}"))
    }

    /// Less for a program that suits `host` better: one whose code runs there, then one of its
    /// platform, and last one that is tuned for the CPU.
    pub fn distance(&self, host: &Self) -> impl Ord + use<> {
        (self.misfit(host).is_some(), self.platform != host.platform, self.platform == Platform::Cpu.name())
    }
}
