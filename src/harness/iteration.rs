//! Finding the first iteration in which a loop differs, by stopping it early on both sides.

use anyhow::{Context, Result};
use itertools::{Itertools, chain};
use tf2hlo_compiler::{Graph, Inner, Stop};

use super::search::Search;
use super::side::Side;

/// If `tensor` is a loop's result, is made from one that cannot be compared, such as a list, or reads a
/// variable that a loop wrote: both sides with the first iteration that differs unrolled.
pub fn unroll_first_differing(search: &Search, tensor: usize) -> Result<Option<[Side; 2]>> {
    let (graph, other, found) = (search.graph, search.sides[1].graph()?, &search.graph.tensors[tensor]);
    let is_compared =
        |it: usize| it != tensor && !found.writers.contains(&it) && search.partners[it].is_some();
    let loops = |it: usize| {
        let pair = [&graph.tensors[it], &other.tensors[search.counterparts[it]?]];
        Some(pair).filter(|pair| !is_compared(it) && pair.iter().all(|it| it.is_loop))
    };
    let Some(loops) = graph.ancestors(&[tensor], is_compared).into_iter().rev().find_map(loops) else {
        return Ok(None);
    };
    let stopped = |iterations, unrolls_next| {
        let side = |side: usize| {
            search.sides[side].stopped(Stop { path: loops[side].path.clone(), iterations, unrolls_next })
        };
        anyhow::Ok([side(0)?, side(1)?])
    };
    let differs_after = |iterations| {
        let sides = stopped(iterations, false)?;
        let mut search = Search::new(search.goal, sides.each_ref())?;
        anyhow::Ok(search.first_differing(&watched(search.graph, found))?.is_some())
    };

    let [whole, _] = stopped(i32::MAX, false)?;
    let counter = *whole.graph()?.carried.last().context("the loop was not found again")?;
    let count = whole.inner(&[counter])?.pop().context("TensorFlow 1's loops cannot be stopped")?.1;
    let (mut agreeing, mut differing) = (0, count.values::<i32>()?[0]);
    while differing - agreeing > 1 {
        let middle = agreeing + (differing - agreeing) / 2;
        *(if differs_after(middle)? { &mut differing } else { &mut agreeing }) = middle;
    }
    (differing > 0).then(|| stopped(agreeing, true)).transpose()
}

/// The tensors in which a stopped loop's difference shows: its results, and the one that led to it.
pub fn watched(graph: &Graph, found: &Inner) -> Vec<usize> {
    let again = graph.tensors.iter().rposition(|it| (&it.path, it.output) == (&found.path, found.output));
    chain!(graph.carried.clone(), again).unique().collect()
}
