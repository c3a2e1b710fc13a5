//! Whether a signature treats the rows of a batch independently.
//!
//! The signature is lowered with the number of rows as a symbol. An axis then holds rows exactly when
//! its size is a multiple of that symbol, and `flow.rs` follows those axes through the ops.

mod axes;
mod checks;
mod flow;
mod numbers;

use tf2hlo_program::{Argument, Guard, Mergeable, Outcome, RANDOM_STATE, Region};

use crate::builder::Builder;
use crate::error::Result;
use crate::legalize::{self, Draft, Job};
use crate::rewrite;
pub use axes::plain_destination;
use flow::Flows;

#[derive(Debug)]
pub enum Independence {
    /// Rows may be added and taken away within the symbol's range, and the others' results stay the same.
    /// It has the axis of each output that has one row after the other. The other outputs have no rows.
    Independent(Vec<(String, usize)>),
    /// No output is seen to mix rows, but a result or a check depends on how many there are, or on all of them.
    WholeBatch(String),
    /// An output mixes rows, or the call has effects.
    Mixed(String),
}

/// Judges a job with open sizes, in which `symbol` is the number of rows.
pub fn judge(job: &Job, symbol: usize) -> Result<Independence> {
    Ok(examine(job, symbol)?.verdict)
}

/// Like [`judge`], for calls that are to be joined, or else why they cannot be.
pub fn judge_merging(
    job: &Job,
    region: &Region,
    rows: usize,
) -> Result<std::result::Result<Mergeable, String>> {
    let Findings { verdict, guards, pooled_check } = examine(job, rows)?;
    Ok(match (verdict, pooled_check) {
        (Independence::WholeBatch(why) | Independence::Mixed(why), _) => Err(why),
        (_, Some(node)) => Err(format!("node `{node}` checks the batch as a whole")),
        (Independence::Independent(outputs), None) => {
            Ok(Mergeable { region: Region { guards, ..region.clone() }, rows, outputs })
        }
    })
}

struct Findings {
    verdict: Independence,
    /// The verdict is for the sizes that pass these.
    guards: Vec<Guard>,
    /// A node through which other rows could hide a failure. Padding cannot, since it repeats a row.
    pooled_check: Option<String>,
}

impl From<Independence> for Findings {
    fn from(verdict: Independence) -> Self {
        Self { verdict, guards: Vec::new(), pooled_check: None }
    }
}

fn examine(job: &Job, symbol: usize) -> Result<Findings> {
    let _span = tracing::info_span!("judge rows").entered();
    legalize::signature(job, |b, draft| Ok(of_function(b, &draft, symbol)))
}

fn of_function<'c>(b: &'c Builder<'c>, draft: &Draft<'c>, symbol: usize) -> Findings {
    if let Some(why) = effect(&draft.outcomes) {
        return Independence::Mixed(why).into();
    }
    rewrite::remove_dead(b.entry());
    let (assumed, function) = (b.assumed_values(), b.close_symbols());
    let mut inputs = Vec::new();
    for value in b.entry().arguments() {
        let Some(Argument::Input { name }) = b.meaning(value) else { continue };
        let has_rows = function.sizes_of(value).iter().any(|size| size.symbols().contains(&symbol));
        if has_rows && b.fixed_input(&name).is_some() {
            return Independence::WholeBatch(format!("the elements of input `{name}` decide a size")).into();
        }
        inputs.push(value);
    }
    let (flows, mut axes, mut pooled_check) =
        (Flows::of(b, &function, symbol, inputs, assumed), Vec::new(), None);
    for (outcome, value) in draft.outcomes.iter().zip(b.entry().yielded()) {
        let Outcome::Output(name) = outcome else {
            pooled_check = checks::hidden_failure(&flows, value);
            continue;
        };
        match flows.in_order(value) {
            Ok(axis) => axes.extend(axis.map(|axis| (name.clone(), axis))),
            Err(op) => {
                let node = op.location();
                let why = format!("node `{node}` mixes the rows of the batch in output `{name}`");
                return Independence::Mixed(why).into();
            }
        }
    }
    let guard = function.guards.iter().find(|guard| guard.expr.symbols().contains(&symbol));
    let counter = b.entry().yielded().into_iter().find_map(|value| flows.counter(value));
    let counter = guard.map(|guard| guard.node.clone()).or(counter.map(|op| op.location().to_string()));
    let verdict = match (counter, flows.first_mixer()) {
        (Some(node), _) => Independence::WholeBatch(format!("node `{node}` depends on the number of rows")),
        (_, Some(op)) => Independence::WholeBatch(format!(
            "node `{}` mixes the rows of the batch for a check",
            op.location()
        )),
        (None, None) => Independence::Independent(axes),
    };
    Findings { verdict, guards: function.guards.clone(), pooled_check }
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
