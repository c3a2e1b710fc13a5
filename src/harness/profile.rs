//! Where a call's time goes, by TensorFlow node.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tf2hlo_program::Part;
use tf2hlo_runtime::profile::{Sample, record};

use super::bench::{Calls, Timing, milliseconds};
use super::side::{DeviceName, ModelFile, Setup};
use super::trace::Span;
use crate::Tensors;

#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    /// The slowest first.
    pub parts: Vec<Timed>,
    /// The sum of the parts.
    pub total_ms: f64,
    /// With `--against`, the most slowed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// A node, a fused group of nodes, or a host op.
#[derive(Clone, Serialize, Deserialize)]
pub struct Timed {
    /// From the last one back. The launch has none.
    pub nodes: Vec<String>,
    pub kind: String,
    /// How often it runs in a call.
    pub runs: usize,
    /// The median over the calls, for all its runs.
    pub ms: f64,
    pub share: f64,
    pub gflops: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub node: String,
    /// None if that side has no such part.
    pub before_ms: Option<f64>,
    pub ms: Option<f64>,
}

impl Timed {
    pub fn name(&self) -> &str {
        self.nodes.first().unwrap_or(&self.kind)
    }
}

impl Change {
    pub fn gain_ms(&self) -> f64 {
        self.ms.unwrap_or(0.0) - self.before_ms.unwrap_or(0.0)
    }
}

/// Compiles the model to time its parts, and calls it. The spans are those of the last call.
pub fn measure(
    file: &ModelFile,
    name: &DeviceName,
    setup: &Setup,
    inputs: &Tensors,
    calls: Calls,
) -> Result<(Profile, Vec<Span>)> {
    let (device, mut options) = setup.open(name)?;
    options.profiled = true;
    let model = file.open()?.load_with(&device, &options);
    let call = || model.run(setup.signature.as_deref(), inputs).map(drop);
    (0..=calls.warm_up).try_for_each(|_| call())?;

    let (mut tallies, mut spans) = (IndexMap::<_, Tally>::new(), Vec::new());
    let count = calls.timed.min(1000) as usize;
    for index in 0..count {
        let ((outcome, start, end), samples) = record(|| {
            let start = Instant::now();
            (call(), start, Instant::now())
        });
        outcome?;
        let mut add = |part: &Part, ms: f64| {
            let tally = tallies.entry((part.nodes.clone(), part.kind.clone())).or_default();
            tally.ms.resize(count, 0.0);
            tally.ms[index] += ms;
            (tally.runs, tally.operations) = (tally.runs + 1, tally.operations + part.operations);
        };
        let length = |sample: &Sample| milliseconds(sample.end - sample.start);
        samples.iter().for_each(|sample| add(&sample.part, length(sample)));
        add(&Part::launch(), milliseconds(end - start) - samples.iter().map(length).sum::<f64>());
        if index + 1 == count {
            spans.push(Span { name: "profiled call".into(), start, duration: end - start });
            spans.extend(samples.into_iter().map(|Sample { part, start, end }| Span {
                name: part.nodes.first().unwrap_or(&part.kind).clone(),
                start,
                duration: end - start,
            }));
        }
    }
    let mut parts = tallies.into_iter().map(|((nodes, kind), tally)| tally.timed(nodes, kind)).collect_vec();
    let total_ms = parts.iter().map(|part| part.ms).sum();
    parts.iter_mut().for_each(|part| part.share = part.ms / total_ms);
    parts.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    if parts.iter().any(|part| part.kind == Part::WHOLE_PROGRAM) {
        tracing::warn!(
            "a program is timed by node only from the model itself, on one `cpu` with its kernels"
        );
    }
    Ok((Profile { parts, total_ms, changes: Vec::new() }, spans))
}

/// One part over all the calls.
#[derive(Default)]
struct Tally {
    ms: Vec<f64>,
    runs: usize,
    operations: f64,
}

impl Tally {
    fn timed(mut self, nodes: Vec<String>, kind: String) -> Timed {
        let calls = self.ms.len();
        let ms = *self.ms.select_nth_unstable_by(calls / 2, f64::total_cmp).1;
        let gflops = (self.operations > 0.0 && ms > 0.0).then(|| self.operations / calls as f64 / ms / 1e6);
        let runs = if nodes.is_empty() { 1 } else { self.runs.div_ceil(calls) };
        Timed { nodes, kind, runs, ms, share: 0.0, gflops }
    }
}

impl Profile {
    /// Parts are paired by the name of their last node.
    pub fn compare_with(&mut self, before: &Self) {
        let mut sums = IndexMap::<&str, [Option<f64>; 2]>::new();
        for (side, profile) in [before, self].into_iter().enumerate() {
            for part in &profile.parts {
                *sums.entry(part.name()).or_default()[side].get_or_insert(0.0) += part.ms;
            }
        }
        let changes =
            sums.into_iter().map(|(node, [before_ms, ms])| Change { node: node.to_owned(), before_ms, ms });
        self.changes = changes.sorted_by(|a, b| b.gain_ms().total_cmp(&a.gain_ms())).collect();
    }
}

/// A timing as `bench --profile --json` printed it.
#[derive(Deserialize)]
pub struct Saved {
    device: String,
    batch: Option<i64>,
    profile: Option<Profile>,
}

pub fn read_saved(path: &Path) -> Result<Vec<Saved>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut saved: Vec<Saved> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not what `tf2hlo bench --profile --json` prints", path.display()))?;
    saved.retain(|it| it.profile.is_some());
    ensure!(
        !saved.is_empty(),
        "{} has no profile; make it with `tf2hlo bench --profile --json`",
        path.display()
    );
    Ok(saved)
}

/// The saved profile at a timing's batch: that of its device, or else the first.
pub fn counterpart<'a>(saved: &'a [Saved], timing: &Timing) -> Result<&'a Profile> {
    let found =
        saved.iter().filter(|it| it.batch == timing.batch).min_by_key(|it| it.device != timing.device);
    found
        .and_then(|it| it.profile.as_ref())
        .with_context(|| format!("the saved profiles lack the batch of `{}`", timing.label()))
}
