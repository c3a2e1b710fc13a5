//! Bisecting a graph for a tensor that differs between two sides though its operands agree.
//!
//! A probe makes outputs of one cut: the tensors that cross a point in the graph's order on their way
//! to a tensor that is known to differ. If one of them differs, the search goes on from it. If none
//! does, the fault is after the cut. Nothing before a cut is exposed, so it is fused as in the model.

use std::cell::Cell;
use std::collections::HashMap;

use anyhow::Result;
use itertools::{Itertools, chain, izip};
use tf2hlo_compiler::Graph;

use super::difference::Difference;
use super::pairing::pair;
use super::side::Side;
use super::tolerance::Tolerances;

/// A tensor that differs, and how, if a probe has shown that.
pub type Differing = (usize, Option<Difference>);

/// What all the searches for one difference share.
pub struct Goal<'a> {
    /// The output that differs.
    pub output: &'a str,
    pub tolerances: &'a Tolerances,
    /// Whether the side whose graph is searched is the baseline.
    pub is_reversed: bool,
    pub probes: Cell<usize>,
}

pub struct Search<'a> {
    pub goal: &'a Goal<'a>,
    /// The side whose graph is searched, and the other.
    pub sides: [&'a Side; 2],
    pub graph: &'a Graph,
    /// The other side's tensor for each of the graph's that has one, whether or not it can be an output.
    pub counterparts: Vec<Option<usize>>,
    /// The same for those that can be compared.
    pub partners: Vec<Option<usize>>,
    /// The tensors that have agreed, with the share of the tolerance that they used.
    pub agreed: HashMap<usize, f64>,
}

impl<'a> Search<'a> {
    pub fn new(goal: &'a Goal<'a>, sides @ [ours, theirs]: [&'a Side; 2]) -> Result<Self> {
        let (graph, other, are_two) = (ours.graph()?, theirs.graph()?, ours.file.path != theirs.file.path);
        let counterparts = if are_two {
            let names = chain!([goal.output], ours.signature.outputs.iter().map(|port| port.name.as_str()));
            let outputs = names.filter_map(|name| ours.tensor_of(name).zip(theirs.tensor_of(name)));
            let carried = izip!(graph.carried.iter().copied(), other.carried.iter().copied());
            pair(graph, other, outputs.chain(carried.filter(|_| graph.carried.len() == other.carried.len())))
        } else {
            (0..graph.tensors.len()).map(Some).collect()
        };
        let partners = izip!(&graph.tensors, &counterparts).map(|(own, counterpart)| {
            let is_data = |&it: &usize| own.dtype.is_some() && other.tensors[it].dtype.is_some();
            counterpart.filter(is_data).filter(|_| are_two || own.op != "Const")
        });
        Ok(Self { goal, sides, graph, partners: partners.collect(), counterparts, agreed: HashMap::new() })
    }

    /// From a tensor that differs to one that differs though its operands agree.
    pub fn origin(&mut self, bad: Differing) -> Result<Differing> {
        let mut bad = self.through_weights(bad)?;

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
            match self.first_differing(&cut)? {
                Some(earlier) => bad = earlier,
                None if cut.iter().all(|&tensor| self.partners[tensor].is_some()) => cleared = middle + 1,
                // One side lacks a tensor, so the cut is made again around it.
                None => {}
            }
        }
    }

    /// A weight of two models can differ by too little to show in the tensors just after it, so weights
    /// are compared first. This gives the first to be used that differs, unless the data that it meets
    /// differ already.
    fn through_weights(&mut self, bad: Differing) -> Result<Differing> {
        let (tensors, are_two) = (&self.graph.tensors, self.sides[0].file.path != self.sides[1].file.path);
        let mut ancestors = self.graph.ancestors(&[bad.0], |_| false);
        // For each tensor, the first node that takes it together with data.
        let mut meets = vec![bad.0; tensors.len()];
        for &later in ancestors.iter().rev() {
            let node = if tensors[later].varies { later } else { meets[later] };
            tensors[later].sources().for_each(|source| meets[source] = meets[source].min(node));
        }
        ancestors.retain(|&tensor| are_two && tensors[tensor].is_weight);
        let first = self.probe(&ancestors)?.into_iter().min_by_key(|(weight, _)| meets[*weight]);
        let Some((weight, difference)) = first else { return Ok(bad) };
        let data =
            self.comparable(tensors[meets[weight]].sources().filter(|&it| tensors[it].varies).collect());
        Ok(self.first_differing(&data)?.unwrap_or((weight, Some(difference))))
    }

    /// These tensors, with its sources in place of each that cannot be compared.
    pub fn comparable(&self, tensors: Vec<usize>) -> Vec<usize> {
        let is_comparable = |tensor: usize| self.partners[tensor].is_some();
        self.graph.ancestors(&tensors, is_comparable).into_iter().filter(|&it| is_comparable(it)).collect()
    }

    pub fn first_differing(&mut self, tensors: &[usize]) -> Result<Option<Differing>> {
        Ok(self.probe(tensors)?.into_iter().next().map(|(tensor, difference)| (tensor, Some(difference))))
    }

    /// Runs both sides, and returns those of the tensors that differ, in order.
    pub fn probe(&mut self, tensors: &[usize]) -> Result<Vec<(usize, Difference)>> {
        let Goal { output, tolerances, is_reversed, probes } = self.goal;
        let (own, other): (Vec<_>, Vec<_>) =
            tensors.iter().filter_map(|&it| Some((it, self.partners[it]?))).unzip();
        probes.set(probes.get() + usize::from(!own.is_empty()));
        let ours = self.sides[0].inner(&own)?;
        let theirs = self.sides[1].inner(&other.iter().copied().unique().collect_vec())?;
        let mut differing = Vec::new();
        for (tensor, partner) in own.into_iter().zip(other) {
            let Some((a, b)) = ours.get(&tensor).zip(theirs.get(&partner)) else {
                self.partners[tensor] = None;
                continue;
            };
            let [actual, expected] = if *is_reversed { [b, a] } else { [a, b] };
            let accuracy = self.sides[0].accuracy(Some(tensor)).max(self.sides[1].accuracy(Some(partner)));
            let tolerance = tolerances.of_inner(output, [actual, expected], accuracy);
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
