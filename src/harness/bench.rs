//! Timing a model on a device, from host inputs to host outputs.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;

use super::inputs::batch_size;
use super::profile::Profile;
use super::side::{DeviceName, ModelFile, Setup};
use super::tensorflow::{Build, Mode, Worker};
use super::trace::{self, Span};
use crate::{LoadedModel, Tensors};

/// The most spans of one timing that a trace shows.
const MAX_SPANS: usize = 100_000;

/// How many calls to make after the first.
#[derive(Clone, Copy)]
pub struct Calls {
    pub warm_up: u64,
    pub timed: u64,
}

#[derive(Serialize)]
pub struct Timing {
    pub device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensorflow: Option<Build>,
    /// The first size of the inputs, where the model leaves it open.
    pub batch: Option<i64>,
    pub iterations: u64,
    /// Reading the model and opening the device.
    pub load_ms: f64,
    /// From TensorFlow's ops to StableHLO.
    pub lower_ms: f64,
    /// The back end's compiling, or its loading of a bundle's executable.
    pub compile_ms: f64,
    /// It includes the two above.
    pub first_call_ms: f64,
    pub min_ms: f64,
    pub median_ms: f64,
    pub mean_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub calls_per_second: f64,
    pub examples_per_second: f64,
    /// The most that the process had resident, where the system tells.
    pub peak_memory_bytes: Option<u64>,
    /// The median of TensorFlow, or else of the first device, over this one's, at the same batch.
    pub speedup: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    /// Each timed call, in order.
    #[serde(skip)]
    pub calls_ms: Vec<f64>,
    #[serde(skip)]
    pub spans: Vec<Span>,
}

impl Timing {
    pub fn label(&self) -> String {
        self.batch.map_or(self.device.clone(), |batch| format!("{}, batch {batch}", self.device))
    }
}

enum Runner<'a> {
    Ours(Box<LoadedModel>, String, &'a Tensors),
    TensorFlow(Worker),
}

impl Runner<'_> {
    /// A call ends only when its outputs are on the host, so the device has been waited for.
    fn call(&mut self, name: &str, count: u64) -> Result<Vec<Span>> {
        let span = |start, duration| Span { name: name.to_owned(), start, duration };
        match self {
            Self::Ours(model, signature, inputs) => (0..count)
                .map(|_| {
                    let start = Instant::now();
                    Ok(model.run(Some(signature), inputs).map(|_| span(start, start.elapsed()))?)
                })
                .collect(),
            Self::TensorFlow(worker) => {
                let mut end = Instant::now();
                let next = |duration| {
                    end += duration;
                    span(end - duration, duration)
                };
                Ok(worker.call(count, false)?.0.into_iter().map(next).collect())
            }
        }
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// `advance` is told of calls as they are made.
pub fn time(
    file: &ModelFile,
    name: &DeviceName,
    setup: &Setup,
    inputs: &Tensors,
    calls: Calls,
    advance: &dyn Fn(u64),
) -> Result<Timing> {
    // Linux starts counting the peak anew.
    let _ = fs::write("/proc/self/clear_refs", "5");
    let start_up = || {
        let (start, model) = (Instant::now(), file.open()?);
        let signature = model.signature(setup.signature.as_deref())?.clone();
        let (mut runner, start, duration) = if let Some(mode) = name.tensorflow(Mode::Default) {
            let mut worker = Worker::start(file, mode)?;
            let duration = worker.load(&signature, inputs, None, &[])?;
            (Runner::TensorFlow(worker), Instant::now() - duration, duration)
        } else {
            let (device, options) = setup.open(name)?;
            let model = Box::new(model.load_with(&device.without_cache(), &options));
            (Runner::Ours(model, signature.name.clone(), inputs), start, start.elapsed())
        };
        let first = runner.call("first call", 1)?.pop().context("there was no first call")?;
        anyhow::Ok((
            runner,
            batch_size(&signature, inputs),
            Span { name: "load".into(), start, duration },
            first,
        ))
    };
    let (started, mut spans) = trace::record(start_up);
    let (mut runner, batch, load, first) = started?;
    let total = |names: &[&str]| {
        milliseconds(spans.iter().filter(|span| names.contains(&&*span.name)).map(|span| span.duration).sum())
    };
    let (lower_ms, compile_ms) = (total(&["lower", "split"]), total(&["PJRT compile", "PJRT load"]));
    let (load_ms, first_call_ms) = (milliseconds(load.duration), milliseconds(first.duration));
    spans.extend([load, first]);
    spans.extend(runner.call("warm-up call", calls.warm_up)?);

    // Calls go in runs, so that few of them follow the drawing of a bar or a message to TensorFlow.
    let (mut calls_ms, run) = (Vec::new(), calls.timed.div_ceil(25).min(1000));
    while let left @ 1.. = calls.timed - calls_ms.len() as u64 {
        let made = runner.call("call", run.min(left))?;
        calls_ms.extend(made.iter().map(|span| milliseconds(span.duration)));
        advance(made.len() as u64);
        spans.extend(made.into_iter().take(MAX_SPANS.saturating_sub(spans.len())));
    }
    let sorted = calls_ms.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let [min_ms, median_ms, p90_ms, p99_ms] =
        [0, 50, 90, 99].map(|percent| sorted[sorted.len() * percent / 100]);
    let mean_ms = sorted.iter().sum::<f64>() / sorted.len() as f64;
    let (process, tensorflow) = match &runner {
        Runner::TensorFlow(worker) => (worker.process(), worker.build.clone()),
        Runner::Ours(..) => (std::process::id(), None),
    };
    Ok(Timing {
        device: name.to_string(),
        tensorflow,
        batch,
        iterations: calls.timed,
        load_ms,
        lower_ms,
        compile_ms,
        first_call_ms,
        min_ms,
        median_ms,
        mean_ms,
        p90_ms,
        p99_ms,
        calls_per_second: 1e3 / mean_ms,
        examples_per_second: 1e3 / mean_ms * batch.unwrap_or(1) as f64,
        peak_memory_bytes: peak_memory(process),
        speedup: 1.0,
        profile: None,
        calls_ms,
        spans,
    })
}

fn peak_memory(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kilobytes.parse::<u64>().ok()? * 1024)
}

/// Sets the speed-ups of timings that had the same inputs.
pub fn relate(timings: &mut [Timing]) {
    let baseline = timings.iter().find(|timing| timing.tensorflow.is_some()).or(timings.first());
    let median_ms = baseline.map_or(1.0, |timing| timing.median_ms);
    timings.iter_mut().for_each(|timing| timing.speedup = median_ms / timing.median_ms);
}
