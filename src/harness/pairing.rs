//! Which tensor of one model stands for which of another.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use tf2hlo_compiler::{Graph, Inner};

/// For each tensor of `ours`, its counterpart in `theirs`, given pairs that correspond already.
///
/// Like nodes have corresponding operands, so pairs spread from the outputs whatever the names,
/// which shift when a twin has more casts. Names then restart the spreading where it has stopped.
pub fn pair(ours: &Graph, theirs: &Graph, known: impl Iterator<Item = (usize, usize)>) -> Vec<Option<usize>> {
    let namesakes = namesakes(ours, theirs);
    let named = namesakes.iter().enumerate().filter_map(|(a, &b)| Some((a, b?)));
    let (mut partners, mut seen) = (vec![None; ours.tensors.len()], HashSet::<usize>::new());
    for (a, b) in known.chain(named.rev()) {
        let mut pending = vec![(a, b)];
        while let Some((a, b)) = pending.pop() {
            let (x, y) = (&ours.tensors[a], &theirs.tensors[b]);
            if seen.contains(&a) {
                continue;
            }
            if let (None, Some(before)) = (rounded(x), rounded(y)) {
                pending.push((a, before));
                continue;
            }
            // The other model has a node here that this one lacks.
            let is_alike =
                |&it: &usize| x.op != y.op && rounded(x).is_none() && x.op == theirs.tensors[it].op;
            if let Some(same) = namesakes[a].filter(is_alike) {
                pending.push((a, same));
                continue;
            }
            seen.insert(a);
            partners[a] = Some(b);
            if x.op == y.op && x.operands.len() == y.operands.len() {
                pending.extend(x.sources().zip(y.sources()));
            } else if let Some(before) = rounded(x) {
                pending.push((before, b));
            }
        }
    }
    partners
}

/// The operand of a node that only takes digits away, as a narrower or a quantized twin has more of.
fn rounded(node: &Inner) -> Option<usize> {
    let rounds =
        node.op == "Cast" || ["FakeQuant", "QuantizeAndDequantize"].iter().any(|it| node.op.starts_with(it));
    node.operands.first().copied().filter(|_| rounds)
}

/// Tensors, each with what is left of its name, in parts from the last to the first.
type Scope<'g> = Vec<(usize, Vec<&'g str>)>;
/// The members of a scope by their stem, and then by the numbers after it: `dense` and `[1, 2]` for `dense_1_2`.
type Members<'g> = BTreeMap<&'g str, BTreeMap<Vec<u64>, Scope<'g>>>;

/// For each tensor of `ours`, the one of the same name in `theirs`.
///
/// Keras numbers layers through a whole process, so one export's `dense` and `dense_1` may be another's
/// `dense_2` and `dense_3`. Where both have as many members of a stem, those correspond in order.
fn namesakes(ours: &Graph, theirs: &Graph) -> Vec<Option<usize>> {
    fn whole(graph: &Graph) -> Scope<'_> {
        let parts =
            graph.tensors.iter().map(|it| it.path.iter().flat_map(|name| name.split('/')).rev().collect());
        parts.enumerate().collect()
    }
    let (mut found, mut pending) = (vec![None; ours.tensors.len()], vec![[whole(ours), whole(theirs)]]);
    while let Some(scopes) = pending.pop() {
        let [(nodes, members), (other_nodes, mut other_members)] = scopes.map(split);
        let by_output: BTreeMap<_, _> =
            other_nodes.into_iter().map(|b| (theirs.tensors[b].output, b)).collect();
        nodes.into_iter().for_each(|a| found[a] = by_output.get(&ours.tensors[a].output).copied());
        for (stem, numbered) in members {
            let mut others = other_members.remove(stem).unwrap_or_default();
            if numbered.len() == others.len() {
                pending.extend(numbered.into_values().zip(others.into_values()).map(<[_; 2]>::from));
            } else {
                pending.extend(
                    numbered.into_iter().filter_map(|(key, scope)| Some([scope, others.remove(&key)?])),
                );
            }
        }
    }
    found
}

/// The tensors whose names end at this scope, and the scopes inside it.
fn split(scope: Scope<'_>) -> (Vec<usize>, Members<'_>) {
    let (mut nodes, mut members) = (Vec::new(), Members::new());
    for (tensor, mut rest) in scope {
        let Some(mut stem) = rest.pop() else {
            nodes.push(tensor);
            continue;
        };
        let mut numbers = Vec::new();
        while let Some((before, Ok(number))) =
            stem.rsplit_once('_').map(|(before, last)| (before, last.parse()))
        {
            numbers.push(number);
            stem = before;
        }
        let numbers = numbers.into_iter().rev().collect_vec();
        members.entry(stem).or_default().entry(numbers).or_default().push((tensor, rest));
    }
    (nodes, members)
}
