//! `tf2hlo devices` and `tf2hlo plugin`.

use std::io::Write;

use anyhow::Result;
use clap::{Args, Subcommand};
use tf2hlo_targets::Platform;

use super::options::PluginOption;

#[derive(Args)]
pub struct Devices {
    #[command(flatten)]
    plugin: PluginOption,
}

impl Devices {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        if self.plugin.plugin.is_some() {
            return self.list(out, Platform::Other.name(), None);
        }
        for platform in Platform::KNOWN {
            self.list(out, platform.name(), compile_only(platform))?;
        }
        // Without the feature, one line says all.
        let platforms = if cfg!(feature = "xla-rs") { &Platform::KNOWN[..] } else { &[Platform::Cpu] };
        platforms.iter().try_for_each(|platform| self.list(out, &format!("xla-rs:{platform}"), None))
    }

    fn list(&self, out: &mut impl Write, name: &str, consolation: Option<String>) -> Result<()> {
        const WIDTH: usize = 13;
        let status = match self.plugin.open(name) {
            Ok(device) => format!("{} ({})", device.kind(), device.plugin()),
            Err(error) => format!("unavailable: {error}{}", consolation.unwrap_or_default()),
        };
        Ok(writeln!(out, "{name:WIDTH$}{}", status.replace('\n', &format!("\n{:WIDTH$}", "")))?)
    }
}

/// Whether one can compile for an accelerator all the same.
fn compile_only(platform: Platform) -> Option<String> {
    let wheels = platform.wheels().ok().filter(|_| platform != Platform::Cpu)?;
    Some(match wheels.find(false) {
        Ok(_) => "\nthe plugin to compile with is installed".to_owned(),
        Err(_) => format!("\nthe plugin to compile with is not installed; run `{}`", wheels.command(false)),
    })
}

#[derive(Subcommand)]
pub enum Plugin {
    /// Install a target's plugin with pip
    Install {
        /// cpu, cuda or tpu
        target: String,
        /// For cuda, add NVIDIA's libraries, which running needs and compiling does not
        #[arg(long)]
        libraries: bool,
    },
}

impl Plugin {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let Self::Install { target, libraries } = self;
        let platform: Platform = target.parse()?;
        let library = platform.wheels()?.install(libraries)?;
        Ok(writeln!(out, "the {platform} plugin is at {}", library.display())?)
    }
}
