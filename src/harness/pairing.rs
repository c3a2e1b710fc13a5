//! Which tensor of one model stands for which of another.

use std::collections::{HashMap, HashSet};

use tf2hlo_compiler::Graph;

/// For each tensor of `ours`, its counterpart in `theirs`, given pairs that correspond already.
///
/// Like nodes have corresponding operands, so pairs spread from the outputs whatever the names,
/// which shift when a twin has more casts. Names then restart the spreading where it has stopped.
pub fn pair(ours: &Graph, theirs: &Graph, outputs: Vec<(usize, usize)>) -> Vec<Option<usize>> {
    let named: HashMap<_, usize> =
        theirs.tensors.iter().zip(0..).map(|(it, b)| ((&it.path, it.output), b)).collect();
    let namesake = |a: usize| named.get(&(&ours.tensors[a].path, ours.tensors[a].output)).copied();
    let namesakes = (0..ours.tensors.len()).filter_map(|a| Some((a, namesake(a)?)));
    let (mut partners, mut seen) = (vec![None; ours.tensors.len()], HashSet::<usize>::new());
    for (a, b) in outputs.into_iter().chain(namesakes.rev()) {
        let mut pending = vec![(a, b)];
        while let Some((a, b)) = pending.pop() {
            let (x, y) = (&ours.tensors[a], &theirs.tensors[b]);
            if seen.contains(&a) {
                continue;
            }
            if let ("Cast", &[before], false) = (y.op.as_str(), &y.operands[..], x.op == "Cast") {
                pending.push((a, before));
                continue;
            }
            // The other model has a node here that this one lacks.
            if let Some(same) =
                namesake(a).filter(|&it| x.op != y.op && x.op != "Cast" && x.op == theirs.tensors[it].op)
            {
                pending.push((a, same));
                continue;
            }
            seen.insert(a);
            partners[a] = Some(b).filter(|_| x.dtype.is_some() && y.dtype.is_some());
            if x.op == y.op && x.operands.len() == y.operands.len() {
                pending.extend(x.sources().zip(y.sources()));
            } else if let ("Cast", &[before]) = (x.op.as_str(), &x.operands[..]) {
                pending.push((before, b));
            }
        }
    }
    partners
}
