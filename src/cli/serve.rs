//! `tf2hlo serve`.

use anyhow::Result;
use clap::Args;

use super::options::{PluginOption, PrecisionOption};
use crate::served::Served;
use crate::{LoadOptions, Selection};

#[derive(Args)]
#[command(version, args_override_self = true)]
pub struct Serve {
    /// The device to run on: cpu, cuda, tpu, or plugin with --plugin; cuda:1 is the second GPU
    #[arg(long, default_value = "cpu")]
    device: String,
    #[command(flatten)]
    precision: PrecisionOption,
    #[command(flatten)]
    plugin: PluginOption,
    #[command(flatten)]
    server: tf2hlo_server::Flags,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let (device, mut selection) = (self.plugin.open(&self.device)?, Selection::default());
        selection.tags = self.server.tags();
        let PrecisionOption { precision, keep_f32 } = self.precision;
        let options = LoadOptions { precision, keep_f32, ..LoadOptions::default() };
        tf2hlo_server::serve(
            self.server,
            Box::new(move |path, limit| {
                Ok(Box::new(Served::open(path, &selection, &device, &options, limit)?))
            }),
        )
    }
}
