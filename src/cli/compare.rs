//! `tf2hlo compare`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, value_parser};

use super::bench::{Shared, WARM_UP_CALLS, time};
use super::options::from_json;
use crate::harness::bench::{self, Calls};
use crate::harness::compare::{Baseline, Job};
use crate::harness::side::{DeviceName, ModelFile};
use crate::harness::tolerance::{Limit, Tolerances};
use crate::harness::{html, reference};
use crate::io::{self, Format};

/// The calls that are timed for a page, unless the user says how many.
const PAGE_CALLS: u64 = 20;

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    shared: Shared,
    /// The devices to compare. Also reference, tensorflow, tensorflow:deployed (with Grappler and oneDNN), and
    /// DEVICE@PRECISION as in cuda@bf16. The baseline is TensorFlow, or else reference, or else the first [default: cpu reference]
    #[arg(long, num_args = 1..)]
    device: Vec<DeviceName>,
    /// Compare with saved outputs, as .npz, .npy, .safetensors or .json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["against", "locate", "reproducer"])]
    expected: Option<PathBuf>,
    /// Compare with another model that takes the same inputs
    #[arg(long, value_name = "MODEL")]
    against: Option<PathBuf>,
    /// The relative tolerance of all floats, or of one output [default: by type; 1e-4 for f32]
    #[arg(long, num_args = 1.., value_name = "[OUTPUT=]X")]
    rtol: Vec<Limit>,
    /// The absolute tolerance [default: the relative one, times the scale of the output]
    #[arg(long, num_args = 1.., value_name = "[OUTPUT=]X")]
    atol: Vec<Limit>,
    /// Call the signature this many times, and compare the last outputs
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..), value_name = "N")]
    steps: u64,
    /// Name the first node whose value differs
    #[arg(long)]
    locate: bool,
    /// Locate the node, and write a small model that shows its difference into this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "steps")]
    reproducer: Option<PathBuf>,
    /// Also time this many calls on each device [default: 20 with --html, and else none]
    #[arg(long, value_name = "N")]
    iterations: Option<u64>,
}

/// The error with which `compare` ends when its report shows a difference.
#[derive(Debug, thiserror::Error)]
#[error("the outputs differ")]
pub struct Differs;

impl Compare {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let job = Job {
            file: self.shared.file(),
            setup: self.shared.setup()?,
            baseline: self.baseline()?,
            inputs: self.shared.inputs(None, [2, 32])?,
            devices: self.device,
            steps: self.steps,
            tolerances: Tolerances { rtol: self.rtol, atol: self.atol },
            locate: self.locate || self.reproducer.is_some(),
            reproducer: self.reproducer,
        };
        let (baseline, subjects) = job.sides()?;
        let mut report = job.run(baseline.as_ref(), &subjects)?;

        let timed = self.iterations.unwrap_or(if self.shared.html.is_some() { PAGE_CALLS } else { 0 });
        for side in baseline.into_iter().chain(subjects).filter(|side| timed > 0 && !side.emulates) {
            let is_slow = side.name.device == reference::NAME;
            let calls = if is_slow {
                Calls { warm_up: 0, timed: 1 }
            } else {
                Calls { warm_up: WARM_UP_CALLS, timed }
            };
            match time(&side.file, &side.name, &job.setup, &side.inputs, calls) {
                Ok(timing) => report.timings.push(bench::Timing { device: side.label, ..timing }),
                Err(error) => tracing::warn!("cannot time the calls {error:#}"),
            }
        }
        bench::relate(&mut report.timings);

        let paged = self.shared.write_page(|| html::compare(&report));
        let printed = self.shared.print(out, &report, &report);
        paged?;
        if report.passed { printed } else { Err(Differs.into()) }
    }

    fn baseline(&self) -> Result<Baseline> {
        let file = self.shared.file();
        let Some(path) = &self.expected else {
            return Ok(self
                .against
                .clone()
                .map_or(Baseline::Device, |path| Baseline::Model(ModelFile { path, ..file })));
        };
        let (mut saved, model) = (io::read(path)?, file.open()?);
        if Format::of(path)? == Format::Json {
            let outputs = &model.signature(self.shared.setup()?.signature.as_deref())?.outputs;
            for (name, tensor) in &mut saved {
                // What does not fit the output's type shows as a difference.
                let port = outputs.iter().find(|port| port.name == *name || name == io::UNNAMED);
                if let Some(typed) = port.and_then(|port| from_json(tensor, port).ok()) {
                    *tensor = typed;
                }
            }
        }
        Ok(Baseline::Saved(path.clone(), saved))
    }
}
