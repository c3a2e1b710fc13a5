//! Spreading one program over several devices.
//!
//! A split batch and sharded weights are both annotations for XLA's SPMD partitioner, which keeps
//! the meaning of the whole program. So a check that looks at all rows still sees them all.

mod axes;
mod weights;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Argument, Layout, Outcome, RANDOM_STATE, Signature};

use crate::builder::Builder;
use crate::error::{Error, Result, invalid};
use crate::ir::Value;
use crate::legalize::{Draft, Job};
use crate::mesh::{MAX_DEVICES, Placed, sharding};

/// What a request asks of the rows and the devices, once it is known to be possible.
pub struct Spread {
    scope: String,
    /// How many parts the batch is split into.
    batch_parts: usize,
    weight_parts: usize,
    batch_inputs: Vec<String>,
}

impl Spread {
    pub fn new(replicas: usize, partitions: usize, signature: &Signature, job: &mut Job) -> Result<Self> {
        let (batch_parts, weight_parts) = (replicas.max(1), partitions.max(1));
        if batch_parts.saturating_mul(weight_parts) > MAX_DEVICES {
            return Err(Error::Limit(format!("a program can run on at most {MAX_DEVICES} devices")));
        }
        let batch_inputs = if batch_parts > 1 { batch_inputs(signature, job)? } else { Vec::new() };
        let spread = Self { scope: job.scope.clone(), batch_parts, weight_parts, batch_inputs };
        job.mode.devices = batch_parts * weight_parts;
        job.mode.partitioned = weight_parts > 1;
        Ok(spread)
    }

    fn devices(&self) -> usize {
        self.batch_parts * self.weight_parts
    }

    fn refusal(&self, why: &str) -> Error {
        Error::Rows(format!(
            "cannot split the batch of {} over {} replicas: {why}\n\
             help: leave out --replicas; --partitions spreads any signature over devices",
            self.scope, self.batch_parts
        ))
    }

    /// Whether XLA's partitioner runs, which cannot split a call of our own kernels.
    pub fn is_partitioned(&self, draft: &Draft) -> bool {
        self.devices() > 1 || draft.replication.devices.len() > draft.replication.replicas
    }

    /// Lays out the arguments and results of the finished function.
    pub fn place<'c>(&self, b: &'c Builder<'c>, draft: &Draft<'c>) -> Result<Option<Placed<'c>>> {
        if let Some(why) = effect(&draft.outcomes).filter(|_| self.batch_parts > 1) {
            return Err(self.refusal(&why));
        }
        let (replicas, all) = match &draft.replication {
            own if !own.devices.is_empty() => (own.replicas, own.devices.clone()),
            _ if self.devices() > 1 => (1, (0..self.devices()).collect()),
            _ => return Ok(None),
        };
        let (devices, outcomes) = (all.len() / replicas, &draft.outcomes);
        let mut arguments = weights::shard(b, self.weight_parts, devices)?;
        let by_rows = |value: Value, axis: usize| {
            let rank = value.tensor_type()?.dims.len();
            let is_split = self.batch_parts > 1 && axis < rank;
            is_split.then(|| sharding::along(axis, rank, self.batch_parts, self.weight_parts, devices))
        };
        let mut variables = FxHashMap::default();
        for value in b.entry().arguments() {
            match b.meaning(value) {
                Some(Argument::Input { name }) if self.batch_inputs.contains(&name) => {
                    arguments.extend(by_rows(value, 0).map(|layout| (value, layout)));
                }
                Some(Argument::State { name, .. }) => {
                    variables.extend(arguments.get(&value).map(|it| (name, it.clone())))
                }
                _ => {}
            }
        }
        let result = |outcome: &Outcome| match outcome {
            Outcome::State(name) => variables.get(name).cloned(),
            Outcome::Output(_) | Outcome::Status => None,
        };
        let results = outcomes.iter().map(result);
        let results = results.map(|layout| layout.unwrap_or_else(|| Layout::whole(devices))).collect();
        Ok(Some(Placed::new(replicas, all, arguments, results)))
    }
}

/// The inputs whose first axis is the batch: those that leave its size open, or else all, as far
/// as they agree on that size.
fn batch_inputs(signature: &Signature, job: &Job) -> Result<Vec<String>> {
    let sized = job.inputs.iter().flatten().filter_map(|(name, ty)| Some((name, *ty.dims.first()?)));
    let is_open = |(name, _): &(&String, i64)| {
        signature
            .input(name)
            .is_ok_and(|port| port.shape.dims().is_none_or(|dims| dims.first().is_some_and(|&n| n < 0)))
    };
    let (open, fixed): (Vec<_>, Vec<_>) = sized.partition(is_open);
    let candidates = if open.is_empty() { fixed } else { open };
    let votes = candidates.iter().map(|&(_, size)| size).counts();
    let rows = candidates.iter().rev().map(|&(_, size)| size).max_by_key(|size| (*size != 1, votes[size]));
    let rows =
        rows.ok_or_else(|| invalid!("{} has no input with a batch axis to split over replicas", job.scope))?;
    Ok(candidates.into_iter().filter(|&(_, size)| size == rows).map(|(name, _)| name.clone()).collect())
}

/// Why the outcomes of a call depend on how often it is made.
fn effect(outcomes: &[Outcome]) -> Option<String> {
    let name = outcomes
        .iter()
        .find_map(|outcome| if let Outcome::State(name) = outcome { Some(name) } else { None })?;
    Some(match name.strip_prefix(RANDOM_STATE) {
        Some(stream) => {
            format!("node `{}` draws random numbers", stream.rsplit_once(':').map_or(stream, |it| it.0))
        }
        None => format!("it writes variable `{name}`"),
    })
}
