//! `tf2hlo devices` and `tf2hlo plugin`.

use std::io::Write;

use anyhow::Result;
use clap::{Args, Subcommand};
use tf2hlo::Target;

use crate::options::PluginOption;

#[derive(Args)]
pub struct Devices {
    #[command(flatten)]
    plugin: PluginOption,
}

impl Devices {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        for target in Target::all().iter().map(Target::to_string) {
            match self.plugin.open(&target) {
                Ok(device) => writeln!(out, "{target:6}{}", device.plugin())?,
                Err(error) => {
                    writeln!(out, "{target:6}unavailable: {}", error.to_string().replace('\n', "\n      "))?
                }
            }
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Plugin {
    /// Install a target's plugin with pip
    Install {
        /// cpu
        target: String,
    },
}

impl Plugin {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let Self::Install { target } = self;
        let library = target.parse::<Target>()?.wheel().install()?;
        Ok(writeln!(out, "the {target} plugin is at {}", library.display())?)
    }
}
