//! Where each op takes the batch axis of its operands.

use itertools::Itertools;
use tf2hlo_program::Expr;

use super::numbers::Numbers;
use crate::ir::hlo::{Gather, Hlo, Scatter, Window};
use crate::ir::{Operation, Value};

/// The axis of the result whose position `i` depends on just position `i` of `axis` of an operand.
/// The caller compares their sizes, which rules out slices, most padding and strides.
pub fn destination(
    op: Operation,
    (index, axis): (usize, usize),
    operands: &[Vec<Expr>],
    numbers: &[Numbers],
) -> Option<usize> {
    let (rank, result) = (operands[index].len(), op.results().first()?.tensor_type()?.dims.len());
    let same_if = |holds: bool| holds.then_some(axis);
    match op.view() {
        Hlo::Elementwise { .. }
        | Hlo::Broadcasting { .. }
        | Hlo::ConstantLike { .. }
        | Hlo::ReducePrecision { .. } => (axis + result).checked_sub(rank),
        Hlo::Bitcast(_) | Hlo::Slice { .. } | Hlo::Concatenate { .. } | Hlo::DynamicSlice { .. } => {
            Some(axis)
        }
        Hlo::Broadcast { axes, .. } => axes.get(axis).copied(),
        Hlo::Transpose { permutation, .. } => permutation.iter().position(|&from| from == axis),
        Hlo::Reverse { axes, .. } => same_if(!axes.contains(&axis)),
        Hlo::Sort { axis: sorted, .. } => same_if(sorted != axis),
        Hlo::Pad { padding, .. } => same_if(padding[axis] == [0; 3]),
        Hlo::DynamicUpdateSlice { .. } => same_if(operands[0][axis] == operands[1][axis]),
        Hlo::Reduce { axes, .. } => rank_without(axis, &axes),
        Hlo::ReduceWindow { windows, .. } | Hlo::SelectAndScatter { windows, .. } => {
            same_if(Window { dilation: 1, ..windows[axis] } == Window::UNIT)
        }
        Hlo::Convolution { .. } => same_if((index, axis) == (0, 0)),
        Hlo::Fft { lengths, .. } => same_if(axis + lengths.len() < rank),
        Hlo::Cholesky(_) | Hlo::TriangularSolve { .. } => same_if(axis + 2 < rank),
        Hlo::Dot { how, .. } => {
            let left_free = operands[0].len() - how.used(0).len();
            let free = rank_without(axis, &how.used(index))
                .map(|free| how.batch[0].len() + index * left_free + free);
            how.batch[index].iter().position(|&shared| shared == axis).or(free)
        }
        Hlo::Gather { how, .. } => gather(how, index, axis, operands, numbers[1]),
        Hlo::Scatter { how, .. } => scatter(how, index, axis, operands, numbers[1]),
        _ => None,
    }
}

/// Like [`destination`], where sizes are numbers and no index is known to be a row's number.
pub fn plain_destination(op: Operation, index: usize, axis: usize) -> Option<usize> {
    let sizes =
        |value: Value| value.tensor_type().iter().flat_map(|ty| &ty.dims).map(|&n| n.into()).collect();
    destination(op, (index, axis), &op.operands().into_iter().map(sizes).collect_vec(), &[Numbers::NONE; 2])
}

/// The place of an axis among those that are not `removed`.
fn rank_without(axis: usize, removed: &[usize]) -> Option<usize> {
    (!removed.contains(&axis)).then(|| axis - removed.iter().filter(|&&gone| gone < axis).count())
}

/// The axis that has this place among those that are not `removed`.
fn nth_without(place: usize, removed: &[usize]) -> Option<usize> {
    (0..).filter(|axis| !removed.contains(axis)).nth(place)
}

fn gather(how: Gather, index: usize, axis: usize, operands: &[Vec<Expr>], numbers: Numbers) -> Option<usize> {
    let batch = &operands[1][..operands[1].len() - 1];
    let of_indices = |axis: usize| nth_without(axis, &how.offset_dims).filter(|_| axis < batch.len());
    match how.start_index_map.iter().position(|&indexed| indexed == axis) {
        _ if index == 1 => of_indices(axis),
        Some(component) if numbers.has(component) && how.slice_sizes[axis] == 1 => {
            of_indices(batch.iter().position(|size| *size == operands[0][axis])?)
        }
        Some(_) => None,
        None => how.offset_dims.get(rank_without(axis, &how.collapsed_slice_dims)?).copied(),
    }
}

fn scatter(
    how: Scatter,
    index: usize,
    axis: usize,
    operands: &[Vec<Expr>],
    numbers: Numbers,
) -> Option<usize> {
    let Scatter {
        update_window_dims: window,
        inserted_window_dims: inserted,
        scatter_dims_to_operand_dims: map,
    } = how;
    let numbered = (0..map.len()).find(|&component| numbers.has(component)).map(|component| map[component]);
    let numbered = numbered.filter(|axis| inserted.contains(axis));
    match (index, window.iter().position(|&own| own == axis)) {
        (0, _) if map.contains(&axis) => numbered.filter(|&indexed| indexed == axis),
        (0, _) => (operands[2][window[rank_without(axis, &inserted)?]] == operands[0][axis]).then_some(axis),
        (2, Some(place)) => nth_without(place, &inserted),
        _ => numbered,
    }
}
