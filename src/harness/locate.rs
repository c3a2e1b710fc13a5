//! Finding the first node whose value differs, and what there is to say about it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::difference::Difference;
use super::iteration::{unroll_first_differing, watched};
use super::reproducer::{self, Reproducer};
use super::search::{Differing, Goal, Search};
use super::side::Side;
use super::tolerance::Tolerances;

#[derive(Serialize)]
pub struct Finding {
    /// The calls that lead to the node, and then its own name.
    pub node: String,
    pub op: String,
    /// Which of the node's results differs.
    pub result: usize,
    /// The loops that the node is in, outermost first.
    pub loops: Vec<Iteration>,
    /// The side whose graph the node is in.
    pub side: String,
    pub variable: Option<String>,
    /// For a constant or a variable's value, the first node that takes it.
    pub used_by: Option<String>,
    pub difference: Difference,
    /// The largest error of the node's operands, as a share of its tolerance.
    pub operands_tolerance_used: f64,
    /// The node agrees once its operands are outputs too.
    pub only_when_fused: bool,
    /// The nearest product, convolution or gather that has a lower precision and leads to the node, or is it.
    pub low_precision_node: Option<String>,
    pub probes: usize,
    pub reproducer: Option<Reproducer>,
}

#[derive(Serialize)]
pub struct Iteration {
    pub node: String,
    /// The first that differs, counted from 0.
    pub iteration: i32,
}

/// Searches from an output that differs. A reproducer goes into `folder`.
pub fn locate(
    subject: &Side,
    baseline: &Side,
    output: &str,
    tolerances: &Tolerances,
    folder: Option<&Path>,
) -> Result<Finding> {
    let _span = tracing::info_span!("locate").entered();
    // Of two twins, the one with more casts has a node for each place where digits can be lost.
    let casts = |side: &Side| anyhow::Ok(side.graph()?.tensors.iter().filter(|it| it.op == "Cast").count());
    let is_reversed = casts(baseline)? > casts(subject)? && !baseline.name.is_tensorflow();
    let sides = if is_reversed { [baseline, subject] } else { [subject, baseline] };
    let start = sides[0].tensor_of(output).context("one side lacks the output")?;
    let goal = Goal { output, tolerances, is_reversed, probes: 0.into() };
    let mut search = Search::new(&goal, sides)?;
    let origin = search.origin((start, None))?;
    innermost(search, origin, folder)
}

/// Goes on inside the loop that `origin` comes from, if there is one.
fn innermost(search: Search, origin: Differing, folder: Option<&Path>) -> Result<Finding> {
    let inside = || {
        let Some(sides) = unroll_first_differing(&search, origin.0)? else { return Ok(None) };
        let found = &search.graph.tensors[origin.0];
        let mut search = Search::new(search.goal, sides.each_ref())?;
        let (graph, results) = (search.graph, search.comparable(watched(search.graph, found)));
        let Some(bad) = search.first_differing(&results)? else { return Ok(None) };
        let origin = search.origin(bad)?;
        let is_inside =
            graph.stops.last().is_some_and(|it| graph.tensors[origin.0].path.starts_with(&it.path));
        is_inside.then(|| innermost(search, origin, folder)).transpose()
    };
    let warn = |error: &anyhow::Error| tracing::warn!("cannot look inside the loop: {error:#}");
    inside().inspect_err(warn).ok().flatten().map_or_else(|| describe(search, origin, folder), Ok)
}

fn describe(mut search: Search, (tensor, found): Differing, folder: Option<&Path>) -> Result<Finding> {
    let (graph, [ours, theirs]) = (search.graph, search.sides);
    let operands = search.comparable(graph.tensors[tensor].sources().collect());
    let used = operands.iter().filter_map(|operand| search.agreed.get(operand).copied()).fold(0.0, f64::max);
    let exposed =
        search.probe(&[&operands[..], &[tensor]].concat())?.into_iter().find(|(it, _)| *it == tensor);
    let only_when_fused = exposed.is_none();
    let difference = match found.or(exposed.map(|(_, difference)| difference)) {
        Some(difference) => difference,
        None => {
            let alone = search.probe(&[tensor])?.pop();
            alone.context("the difference goes away when the output is computed alone")?.1
        }
    };
    let reproduce = |folder: &Path| {
        let expected =
            theirs.inner(search.partners[tensor].as_slice())?.pop().context("one side lacks the node")?.1;
        reproducer::write(ours, tensor, &expected, difference.tolerance, folder)
    };
    let warn = |error: &anyhow::Error| tracing::warn!("there is no reproducer: {error:#}");
    let it = &graph.tensors[tensor];
    let user = graph.tensors.iter().find(|later| later.operands.contains(&tensor));
    let loops = graph.stops.iter().map(|it| Iteration { node: it.path.join("/"), iteration: it.iterations });
    // Each tensor comes after its sources, so the last that leads here is the nearest.
    let mut leading = BTreeSet::from([tensor]);
    let low =
        std::iter::from_fn(|| leading.pop_last().inspect(|&it| leading.extend(graph.tensors[it].sources())))
            .find(|&it| ours.has_low_precision(it));
    Ok(Finding {
        node: it.name(),
        op: it.op.clone(),
        result: it.output,
        loops: loops.collect(),
        side: ours.label.clone(),
        variable: it.variable.clone(),
        used_by: user.filter(|_| it.is_weight).map(|user| user.name()),
        operands_tolerance_used: used,
        only_when_fused,
        low_precision_node: low.map(|tensor| graph.tensors[tensor].name()),
        probes: search.goal.probes.get(),
        reproducer: folder.and_then(|folder| reproduce(folder).inspect_err(warn).ok()),
        difference,
    })
}
