//! Finding the first node whose value differs, by bisection.
//!
//! A probe makes outputs of one cut: the tensors that cross a point in the graph's order on their way
//! to a tensor that is known to differ. If one of them differs, the search goes on from it. If none
//! does, the fault is after the cut. Nothing before a cut is exposed, so it is fused as in the model.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;
use tf2hlo_compiler::Graph;

use super::difference::Difference;
use super::pairing::pair;
use super::reproducer::{self, Reproducer};
use super::side::Side;
use super::tolerance::Tolerances;

#[derive(Serialize)]
pub struct Finding {
    /// The calls that lead to the node, and then its own name.
    pub node: String,
    pub op: String,
    /// Which of the node's results differs.
    pub result: usize,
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
    pub probes: usize,
    pub reproducer: Option<Reproducer>,
}

struct Search<'a> {
    /// The side whose graph is searched, and the other.
    sides: [&'a Side; 2],
    /// Whether the first of them is the baseline.
    is_reversed: bool,
    graph: &'a Graph,
    /// The other side's tensor for each of the graph's that can be compared.
    partners: Vec<Option<usize>>,
    tolerances: &'a Tolerances,
    output: &'a str,
    /// The tensors that have agreed, with the share of the tolerance that they used.
    agreed: HashMap<usize, f64>,
    probes: usize,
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
    let are_two = subject.file.path != baseline.file.path;
    // Of two twins, the one with more casts has a node for each place where digits can be lost.
    let casts = |side: &Side| anyhow::Ok(side.graph()?.tensors.iter().filter(|it| it.op == "Cast").count());
    let is_reversed = casts(baseline)? > casts(subject)? && !baseline.name.is_tensorflow();
    let sides @ [ours, theirs] = if is_reversed { [baseline, subject] } else { [subject, baseline] };
    let both = |name: &str| ours.tensor_of(name).zip(theirs.tensor_of(name));
    let (graph, (start, _)) = (ours.graph()?, both(output).context("one side lacks the output")?);
    let partners = if are_two {
        let outputs = ours.signature.outputs.iter().filter_map(|port| both(&port.name));
        pair(graph, theirs.graph()?, both(output).into_iter().chain(outputs).collect())
    } else {
        graph
            .tensors
            .iter()
            .zip(0..)
            .map(|(it, own)| it.dtype.filter(|_| it.op != "Const").and(Some(own)))
            .collect()
    };
    let mut search =
        Search { sides, is_reversed, graph, partners, tolerances, output, agreed: HashMap::new(), probes: 0 };

    // A weight can differ by too little to show in the tensors just after it.
    let is_weight = |&tensor: &usize| graph.tensors[tensor].is_weight;
    let weights =
        graph.ancestors(&[start], |_| false).into_iter().filter(|tensor| are_two && is_weight(tensor));
    let first = search.probe(&weights.collect_vec())?.into_iter().next();
    let (tensor, found) =
        search.bisect(first.map_or((start, None), |(tensor, found)| (tensor, Some(found))))?;

    let operands = search.comparable(graph.tensors[tensor].sources().collect());
    let used = operands.iter().filter_map(|operand| search.agreed.get(operand).copied()).fold(0.0, f64::max);
    let exposed =
        search.probe(&[&operands[..], &[tensor]].concat())?.into_iter().find(|(it, _)| *it == tensor);
    let only_when_fused = exposed.is_none();
    let difference = match found.or(exposed.map(|(_, difference)| difference)) {
        Some(difference) => difference,
        None => {
            search
                .probe(&[tensor])?
                .pop()
                .context("the difference goes away when the output is computed alone")?
                .1
        }
    };
    let reproduce = |folder: &Path| {
        let expected =
            theirs.inner(search.partners[tensor].as_slice())?.pop().context("one side lacks the node")?.1;
        reproducer::write(ours, tensor, &expected, difference.tolerance, folder)
    };
    let warn = |error: &anyhow::Error| tracing::warn!("there is no reproducer: {error:#}");
    let (it, later) = (&graph.tensors[tensor], graph.ancestors(&[start], |_| false));
    let user =
        later.into_iter().map(|later| &graph.tensors[later]).find(|later| later.operands.contains(&tensor));
    Ok(Finding {
        node: it.name(),
        op: it.op.clone(),
        result: it.output,
        side: ours.label.clone(),
        variable: it.variable.clone(),
        used_by: user.filter(|_| is_weight(&tensor)).map(|user| user.name()),
        operands_tolerance_used: used,
        only_when_fused,
        probes: search.probes,
        reproducer: folder.and_then(|folder| reproduce(folder).inspect_err(warn).ok()),
        difference,
    })
}

impl Search<'_> {
    /// From a tensor that differs to one that differs though its operands agree.
    fn bisect(&mut self, mut bad: (usize, Option<Difference>)) -> Result<(usize, Option<Difference>)> {
        // The tensors before this one reach `bad` only through tensors that agree.
        let mut cleared = 0;
        loop {
            let ancestors = self.graph.ancestors(&[bad.0], |_| false);
            let is_suspect = |&&it: &&usize| (cleared..bad.0).contains(&it) && self.partners[it].is_some();
            let suspects = ancestors.iter().filter(is_suspect).collect_vec();
            let Some(&&middle) = suspects.get(suspects.len() / 2) else { return Ok(bad) };
            let after = ancestors.iter().filter(|&&it| it > middle);
            let crossing = after.flat_map(|&it| self.graph.tensors[it].sources()).filter(|&it| it <= middle);
            let mut cut = self.comparable(crossing.collect());
            cut.retain(|tensor| !self.agreed.contains_key(tensor));
            match self.probe(&cut)?.into_iter().next() {
                Some((tensor, difference)) => bad = (tensor, Some(difference)),
                None if cut.iter().all(|&tensor| self.partners[tensor].is_some()) => cleared = middle + 1,
                // One side lacks a tensor, so the cut is made again around it.
                None => {}
            }
        }
    }

    /// These tensors, with its sources in place of each that cannot be compared.
    fn comparable(&self, tensors: Vec<usize>) -> Vec<usize> {
        let is_comparable = |tensor: usize| self.partners[tensor].is_some();
        self.graph.ancestors(&tensors, is_comparable).into_iter().filter(|&it| is_comparable(it)).collect()
    }

    /// Runs both sides, and returns those of the tensors that differ, in order.
    fn probe(&mut self, tensors: &[usize]) -> Result<Vec<(usize, Difference)>> {
        let (own, other): (Vec<_>, Vec<_>) =
            tensors.iter().filter_map(|&it| Some((it, self.partners[it]?))).unzip();
        self.probes += usize::from(!own.is_empty());
        let ours = self.sides[0].inner(&own)?;
        let theirs = self.sides[1].inner(&other.iter().copied().unique().collect_vec())?;
        let mut differing = Vec::new();
        for (tensor, partner) in own.into_iter().zip(other) {
            let Some((a, b)) = ours.get(&tensor).zip(theirs.get(&partner)) else {
                self.partners[tensor] = None;
                continue;
            };
            let [actual, expected] = if self.is_reversed { [b, a] } else { [a, b] };
            let accuracy = self.sides[0].accuracy(Some(tensor)).max(self.sides[1].accuracy(Some(partner)));
            let tolerance = self.tolerances.of_inner(self.output, [actual, expected], accuracy);
            match Difference::of(&self.graph.tensors[tensor].name(), actual, expected, tolerance) {
                difference if difference.passed => {
                    self.agreed.insert(tensor, difference.tolerance_used);
                }
                difference => differing.push((tensor, difference)),
            }
        }
        Ok(differing)
    }
}
