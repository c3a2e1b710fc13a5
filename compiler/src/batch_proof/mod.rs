//! Proving that a program treats the rows of its batch inputs independently.
//!
//! The signature is lowered once more, for a number of rows that is a prime and that no size in the
//! model is a multiple of. An axis then holds rows exactly when the prime divides its
//! size, and the same goes for the numbers that Shape gives. [`flow`] follows the rows through the
//! ops, and [`legalize::Sizes`] follows their number. What holds for the prime holds for any fewer rows.

mod axes;
mod flow;

use itertools::Itertools;
use tf2hlo_program::{Argument, Outcome, RANDOM_STATE, RowAxis, Rows};
use tf2hlo_tensor::TensorType;

use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::ir::Operation;
use crate::legalize::{self, Draft, Job, PrimeBatch};
pub use axes::plain_destination;
use flow::Flows;

pub enum Verdict {
    /// Rows may be added and taken away, and the others' results stay the same.
    Independent(Rows),
    /// No output is seen to mix rows, but the program must run on just the rows that it was given.
    Exact(String),
    /// An output mixes rows, or the call has effects.
    Mixed(String),
}

/// Judges a job whose `inputs` have rows on their first axis.
pub fn prove(job: &Job, inputs: &[String]) -> Result<Verdict> {
    let _span = tracing::info_span!("prove rows").entered();
    let batched = job.inputs.iter().flatten().filter(|(name, _)| inputs.contains(name)).collect_vec();
    let capacity = match batched.iter().map(|(_, ty)| ty.dims.first().copied()).all_equal_value() {
        Ok(Some(rows @ 1..=0x7fff_ffff)) => rows,
        _ => {
            let found = batched.iter().map(|(name, ty)| format!("{name}: {ty}")).join(", ");
            return Ok(Verdict::Exact(format!("the inputs ({found}) have no number of rows in common")));
        }
    };
    let inputs = batched.iter().map(|(name, _)| name.clone()).collect_vec();
    let (prime, mut job) = (PrimeBatch::new(job, capacity), job.clone());
    resize(&mut job, &inputs, prime.0);
    job.mode.prime_batch = Some(prime);
    let rows = Rows { inputs, capacity, outputs: Vec::new() };
    legalize::signature(&job, |b, draft| Ok(judge(b, &draft, prime, rows))).or_else(|error| {
        let cause = match error {
            Error::Nodes { refusals, .. } if !refusals.is_empty() => {
                format!("node `{}` ({})", refusals[0].node, refusals[0].op)
            }
            _ => job.scope.clone(),
        };
        Ok(Verdict::Exact(format!("{cause} cannot be compiled for any number of rows")))
    })
}

/// Gives these inputs another number of rows, whatever the model declares.
pub fn resize(job: &mut Job, inputs: &[String], rows: i64) {
    for (_, ty) in job.inputs.iter_mut().flatten().filter(|(name, _)| inputs.contains(name)) {
        *ty = TensorType::new(ty.dtype, [&[rows], &ty.dims[1..]].concat());
    }
    job.offered.retain(|name, _| !inputs.contains(name));
    job.mode.resized = true;
}

fn judge<'c>(b: &'c Builder<'c>, draft: &Draft<'c>, prime: PrimeBatch, mut rows: Rows) -> Verdict {
    let Some(sizes) = draft.sizes else { return Verdict::Exact("the rows were not followed".to_owned()) };
    if let Some(why) = effect(&draft.outcomes) {
        return Verdict::Mixed(why);
    }
    let is_batch = |meaning| matches!(meaning, Argument::Input { name } if rows.inputs.contains(&name));
    let batch = b.entry().arguments().into_iter().filter(|&value| b.meaning(value).is_some_and(is_batch));
    let flows = Flows::of(b, prime, batch.collect_vec(), sizes.trusted());
    for (outcome, value) in draft.outcomes.iter().zip(b.entry().yielded()) {
        let Outcome::Output(name) = outcome else { continue };
        match flows.in_order(value) {
            Ok(None) => {}
            Ok(Some((axis, per_row))) => rows.outputs.push(RowAxis { output: name.clone(), axis, per_row }),
            Err(op) => {
                return Verdict::Mixed(format!(
                    "{} mixes the rows of the batch in output `{name}`",
                    node(op)
                ));
            }
        }
    }
    match (sizes.leak(b.entry()), flows.first_mixer()) {
        (Some(op), _) => Verdict::Exact(format!("{} depends on the number of rows", node(op))),
        (_, Some(op)) => Verdict::Exact(format!("{} mixes the rows of the batch for a check", node(op))),
        (None, None) => Verdict::Independent(rows),
    }
}

/// Why the outcomes of a call depend on how often it is made.
pub fn effect(outcomes: &[Outcome]) -> Option<String> {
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

fn node(op: Operation) -> String {
    format!("node `{}`", op.location())
}
