//! Spreading one program over several devices.
//!
//! A split batch and sharded weights are both annotations for XLA's SPMD partitioner, which keeps
//! the meaning of the whole program. So a check that looks at all rows still sees them all.

mod batch;
mod weights;

use rustc_hash::FxHashMap;
use tf2hlo_program::{Argument, Layout, Outcome, Signature};

use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::independence::{self, Independence};
use crate::ir::Value;
use crate::legalize::{Draft, Job, Open};
use crate::mesh::{MAX_DEVICES, Placed, sharding};
use batch::Batch;

/// What a request asks of the rows and the devices, once it is known to be possible.
pub struct Spread {
    scope: String,
    /// How many parts the batch is split into.
    batch_parts: usize,
    weight_parts: usize,
    batch_inputs: Vec<String>,
    /// The outputs that have rows, with their axes.
    batch_outputs: Vec<(String, usize)>,
    /// What replaces the job's open sizes, so that the program takes fewer rows than it has room for.
    pub open: Option<Open>,
}

impl Spread {
    /// Text for other tools cannot take fewer rows, so without `may_pad` the job's batch itself is rounded up.
    pub fn new(
        [replicas, partitions]: [usize; 2],
        signature: &Signature,
        job: &mut Job,
        may_pad: bool,
    ) -> Result<Self> {
        let (batch_parts, weight_parts) = (replicas.max(1), partitions.max(1));
        if batch_parts.saturating_mul(weight_parts) > MAX_DEVICES {
            return Err(Error::Limit(format!("a program can run on at most {MAX_DEVICES} devices")));
        }
        let (batch_inputs, batch_outputs, open) = Default::default();
        let mut spread =
            Self { scope: job.scope.clone(), batch_parts, weight_parts, batch_inputs, batch_outputs, open };
        job.mode.devices = batch_parts * weight_parts;
        job.mode.partitioned = weight_parts > 1;
        if batch_parts > 1 {
            spread.split_batch(signature, job, may_pad)?;
        }
        Ok(spread)
    }

    fn split_batch(&mut self, signature: &Signature, job: &mut Job, may_pad: bool) -> Result<()> {
        let batch = Batch::new(signature, job, self.batch_parts)?;
        match batch.judge(job) {
            Ok(Independence::Independent(outputs)) => {
                (self.batch_outputs, job.mode.resized) = (outputs, true);
                if may_pad {
                    self.open = Some(batch.open);
                } else {
                    batch.fill_up(job);
                }
            }
            Ok(Independence::Mixed(why)) => return Err(self.refusal(&why)),
            Ok(Independence::WholeBatch(_)) if job.open.is_some() => self.open = Some(batch.open),
            // The job stays as it is. If it cannot be lowered that way either, that says why.
            Ok(Independence::WholeBatch(_)) | Err(_) => {}
        }
        self.batch_inputs = batch.inputs;
        Ok(())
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
        if let Some(why) = independence::effect(&draft.outcomes).filter(|_| self.batch_parts > 1) {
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
        let result = |(outcome, value): (&Outcome, Value)| match outcome {
            Outcome::Output(name) => by_rows(value, self.batch_outputs.iter().find(|(it, _)| it == name)?.1),
            Outcome::State(name) => variables.get(name).cloned(),
            Outcome::Status => None,
        };
        let results = outcomes.iter().zip(b.entry().yielded()).map(result);
        let results = results.map(|layout| layout.unwrap_or_else(|| Layout::whole(devices))).collect();
        Ok(Some(Placed::new(replicas, all, arguments, results)))
    }
}
