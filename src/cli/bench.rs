//! `tf2hlo bench`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use itertools::Itertools;

use super::options::{CallOptions, JsonOptions, ModelOptions, named_shape, read_inputs};
use super::report;
use crate::harness::bench::{self, Calls, Timing};
use crate::harness::inputs::{self, Recipe};
use crate::harness::side::{DeviceName, ModelFile, Setup};
use crate::harness::{html, profile, text, trace};
use crate::io::Format;
use crate::{Shape, Tensors, io};

pub const WARM_UP_CALLS: u64 = 3;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    shared: Shared,
    /// The devices to time. Also reference, tensorflow, tensorflow:deployed, and DEVICE@PRECISION as in cuda@bf16
    #[arg(long, num_args = 1.., default_value = "cpu")]
    device: Vec<DeviceName>,
    /// Batch sizes to time. The rows of --inputs are repeated or dropped to fit
    #[arg(long, num_args = 1.., value_parser = value_parser!(i64).range(1..), value_name = "N")]
    batch: Vec<i64>,
    /// The number of timed calls
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u64).range(1..), value_name = "N")]
    iterations: u64,
    /// The number of calls between the first and the timed ones
    #[arg(long, default_value_t = WARM_UP_CALLS, value_parser = value_parser!(u64).range(..=1_000_000), value_name = "N")]
    warm_up: u64,
    /// Write the stages and the calls as a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Also time each node, or fused group of nodes, and each host op
    #[arg(long)]
    profile: bool,
    /// Profile, and show which nodes are slower than in another model, or in the output of --profile --json
    #[arg(long, value_name = "MODEL|FILE.json")]
    against: Option<PathBuf>,
}

/// The options of both `bench` and `compare`.
#[derive(Args)]
pub struct Shared {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    call: CallOptions,
    /// Without --inputs, the shape of an input that is drawn at random
    #[arg(long, num_args = 1.., value_parser = named_shape::<Shape>, value_name = "NAME=1x224x224x3", conflicts_with = "inputs")]
    shape: Vec<(String, Shape)>,
    #[command(flatten)]
    json: JsonOptions,
    /// Write a page with the tables and plots
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

impl Shared {
    pub fn file(&self) -> ModelFile {
        ModelFile { path: self.model.model.clone(), selection: self.model.selection() }
    }

    pub fn setup(&self) -> Result<Setup> {
        let (signature, plugin) = (self.call.signature.clone(), self.call.plugin.plugin.clone());
        Ok(Setup { signature, plugin, options: self.call.load_options()? })
    }

    /// The inputs that were given, or else drawn with `sizes` for the first and the other unknown axes.
    pub fn inputs(&self, batch: Option<i64>, sizes: [i64; 2]) -> Result<Tensors> {
        let model = self.model.open()?;
        let signature = model.signature(self.call.signature.as_deref())?;
        batch.map_or(Ok(()), |_| inputs::check_batch(signature))?;
        let Some(path) = &self.call.inputs else {
            let seed = self.call.load_options()?.seed.unwrap_or_default();
            return Recipe { shapes: &self.shape, batch, sizes, seed }.make(&model, signature);
        };
        let given = signature.conform(&read_inputs(path, signature)?)?;
        batch.map_or(Ok(given.clone()), |batch| inputs::rebatch(signature, &given, batch))
    }

    pub fn print(
        &self,
        out: &mut impl Write,
        json: &impl serde::Serialize,
        text: impl std::fmt::Display,
    ) -> Result<()> {
        self.json.print(out, json, |out| Ok(write!(out, "{text}")?))
    }

    pub fn write_page(&self, page: impl FnOnce() -> String) -> Result<()> {
        let write = |path: &PathBuf| io::replace(path, |file| Ok(file.write_all(page().as_bytes())?));
        Ok(self.html.as_ref().map_or(Ok(()), write)?)
    }
}

/// Times one device behind a progress bar.
pub fn time(
    file: &ModelFile,
    device: &DeviceName,
    setup: &Setup,
    inputs: &Tensors,
    calls: Calls,
) -> Result<Timing> {
    let bar = report::progress(calls.timed).with_message(device.to_string());
    bar.tick();
    bench::time(file, device, setup, inputs, calls, &|made| bar.inc(made))
        .with_context(|| format!("on `{device}`"))
}

impl Bench {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let (file, setup, mut timings) = (self.shared.file(), self.shared.setup()?, Vec::new());
        let calls = Calls { warm_up: self.warm_up, timed: self.iterations };
        let is_json = |path: &&PathBuf| Format::of(path).is_ok_and(|format| format == Format::Json);
        let saved =
            self.against.as_ref().filter(is_json).map(|path| profile::read_saved(path)).transpose()?;
        for batch in self.batch.iter().copied().map(Some).pad_using(1, |_| None) {
            let inputs = self.shared.inputs(batch, [1, 1])?;
            let mut group: Vec<_> =
                self.device.iter().map(|device| time(&file, device, &setup, &inputs, calls)).try_collect()?;
            bench::relate(&mut group);
            let is_profiled =
                |device: &DeviceName| (self.profile || self.against.is_some()) && !device.is_tensorflow();
            for (device, timing) in
                self.device.iter().zip(&mut group).filter(|(device, _)| is_profiled(device))
            {
                let measure = |file: &ModelFile| profile::measure(file, device, &setup, &inputs, calls);
                let (mut profile, spans) = measure(&file)?;
                match (&saved, self.against.clone().map(|path| ModelFile { path, ..file.clone() }).as_ref()) {
                    (Some(saved), _) => profile.compare_with(profile::counterpart(saved, timing)?),
                    (_, Some(other)) => profile
                        .compare_with(&measure(other).with_context(|| other.path.display().to_string())?.0),
                    _ => {}
                }
                timing.spans.extend(spans);
                timing.profile = Some(profile);
            }
            timings.extend(group);
        }
        // The figures are printed even if a file cannot be written.
        let traced = self
            .trace
            .as_ref()
            .map_or(Ok(()), |path| io::replace(path, |file| Ok(trace::write(file, &timings)?)));
        let paged = self.shared.write_page(|| html::bench(&file.path.display().to_string(), &timings));
        let printed = self.shared.print(out, &timings, text::speed(&timings));
        traced?;
        paged.and(printed)
    }
}
