//! The edit distance between the rows of two sparse tensors.

use super::filter::{KEYED_BYTES, Key, keys};
use super::gather::flat_position;
use super::prelude::*;
use super::sparse::{dense_count, sparse};

/// The fewest insertions, deletions and replacements that turn one sequence into the other.
fn levenshtein(a: &[Key], b: &[Key]) -> usize {
    // The distances from the part of `a` that has been seen to each start of `b`.
    let mut distances = (0..=b.len()).collect_vec();
    for x in a {
        let mut diagonal = distances[0];
        distances[0] += 1;
        for (at, y) in b.iter().enumerate() {
            let replaced = diagonal + usize::from(x != y || matches!(x, Key::Nan(_)));
            diagonal = distances[at + 1];
            distances[at + 1] = replaced.min(diagonal + 1).min(distances[at] + 1);
        }
    }
    distances[b.len()]
}

/// With `normalize`, a distance is divided by the length of the truth. Two empty rows give zero.
fn edit_distance(attrs: &Attrs) -> Result<Kernel> {
    let normalize: bool = attrs.get("normalize")?;
    kernel(move |inputs| {
        let ((a, a_values, a_dims), (b, b_values, b_dims)) =
            (sparse(inputs, [0, 1, 2])?, sparse(inputs, [3, 4, 5])?);
        let fits = a.rank == b.rank && a.rank >= 2;
        ensure!(fits, "the shapes {a_dims:?} and {b_dims:?} must have one rank, of at least 2");
        dense_count(&a_dims).and(dense_count(&b_dims))?;
        let dims = (0..a.rank - 1).map(|axis| a_dims[axis].max(b_dims[axis])).collect_vec();
        let mut distances = filled(0.0, TensorType::new(DType::F32, &*dims).count()?)?;
        ensure!(!distances.is_empty(), "the shapes {a_dims:?} and {b_dims:?} hold no sequences");
        room_for(a.count + b.count, KEYED_BYTES)?;
        let (hypotheses, truths) = (keys(a_values), keys(b_values));
        for pair in a.runs(dims.len())?.into_iter().merge_join_by(b.runs(dims.len())?, |a, b| a.0.cmp(b.0)) {
            let at = flat_position(pair.as_ref().into_left().0, &dims)?;
            let (hypothesis, truth) = pair.map_any(|a| &hypotheses[a.1], |b| &truths[b.1]).or_default();
            let divisor = if normalize { truth.len() } else { 1 };
            distances[at] = levenshtein(hypothesis, truth) as f32 / divisor as f32;
        }
        Ok([Tensor::new(&dims, &distances)?])
    })
}

pub const KERNELS: Kernels = &[host("EditDistance", edit_distance)];
