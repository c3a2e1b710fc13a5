//! Where each op takes the batch axis of its operands.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::PrimeBatch;
use super::flow::dims;
use crate::builder::Builder;
use crate::ir::Operation;
use crate::ir::hlo::{Elementwise, Gather, Hlo, Scatter, Window};

/// The positions of the last axis that hold their own row's number, as bits. With such an index, a
/// gather or a scatter stays in the row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Numbers(u64);

impl Numbers {
    pub const NONE: Self = Self(0);
    /// Every element, whatever the shape.
    const ALL: Self = Self(u64::MAX);

    fn has(self, position: usize) -> bool {
        self == Self::ALL || position < 63 && self.0 >> position & 1 == 1
    }
}

/// The axis of the result whose position `i` depends on just position `i` of `axis` of an operand.
/// The caller compares their sizes, which rules out slices, most padding and strides.
pub fn destination(op: Operation, index: usize, axis: usize, numbers: &[Numbers]) -> Option<usize> {
    let operands = op.operands().into_iter().map(dims).collect_vec();
    let (rank, result) = (operands[index].len(), dims(*op.results().first()?));
    let same_if = |holds: bool| holds.then_some(axis);
    match op.view() {
        Hlo::Elementwise { .. }
        | Hlo::Broadcasting { .. }
        | Hlo::ConstantLike { .. }
        | Hlo::ReducePrecision { .. } => (axis + result.len()).checked_sub(rank),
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
        Hlo::Gather { how, .. } => gather(how, index, axis, &operands, numbers[1]),
        Hlo::Scatter { how, .. } => scatter(how, index, axis, &operands, numbers[1]),
        _ => None,
    }
}

/// Like [`destination`], where no index is known to be a row's number.
pub fn plain_destination(op: Operation, index: usize, axis: usize) -> Option<usize> {
    destination(op, index, axis, &[Numbers::NONE; 2])
}

/// The place of an axis among those that are not `removed`.
fn rank_without(axis: usize, removed: &[usize]) -> Option<usize> {
    (!removed.contains(&axis)).then(|| axis - removed.iter().filter(|&&gone| gone < axis).count())
}

/// The axis that has this place among those that are not `removed`.
fn nth_without(place: usize, removed: &[usize]) -> Option<usize> {
    (0..).filter(|axis| !removed.contains(axis)).nth(place)
}

fn gather(how: Gather, index: usize, axis: usize, operands: &[&[i64]], numbers: Numbers) -> Option<usize> {
    let batch = &operands[1][..operands[1].len() - 1];
    let of_indices = |axis: usize| nth_without(axis, &how.offset_dims).filter(|_| axis < batch.len());
    match how.start_index_map.iter().position(|&indexed| indexed == axis) {
        _ if index == 1 => of_indices(axis),
        Some(component) if numbers.has(component) && how.slice_sizes[axis] == 1 => {
            of_indices(batch.iter().position(|&size| size == operands[0][axis])?)
        }
        Some(_) => None,
        None => how.offset_dims.get(rank_without(axis, &how.collapsed_slice_dims)?).copied(),
    }
}

fn scatter(how: Scatter, index: usize, axis: usize, operands: &[&[i64]], numbers: Numbers) -> Option<usize> {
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

/// The row numbers in an op's result. None if it puts those of its operands to any other use.
pub fn numbers<'c>(
    b: &'c Builder<'c>,
    prime: PrimeBatch,
    op: Operation<'c>,
    given: &[Numbers],
) -> Option<Numbers> {
    let (view, operands) = (op.view(), op.operands());
    let Some(result) = op.results().first().and_then(|result| result.tensor_type()) else {
        return given.iter().all(|&numbers| numbers == Numbers::NONE).then_some(Numbers::NONE);
    };
    let counts = matches!(result.dtype, DType::I32 | DType::I64 | DType::U32 | DType::U64);
    if let Hlo::Iota { axis } = view {
        let size = result.dims[axis];
        return if prime.divides(size) {
            (counts && size == prime.0).then_some(Numbers::ALL)
        } else {
            Some(Numbers::NONE)
        };
    }
    let Some(at) = given.iter().position(|&numbers| numbers != Numbers::NONE) else {
        return Some(Numbers::NONE);
    };
    let (numbers, from, last) = (given[at], dims(operands[at]), result.dims.len().checked_sub(1)?);
    let keeps_last = numbers == Numbers::ALL || from.last() == result.dims.last();
    match view {
        Hlo::ConstantLike { .. } => Some(Numbers::NONE),
        Hlo::Elementwise { kind: Elementwise::Convert, .. } => counts.then_some(numbers),
        Hlo::Reshape(_) => keeps_last.then_some(numbers),
        Hlo::Transpose { .. } => (numbers == Numbers::ALL).then_some(numbers),
        Hlo::Broadcast { axes, .. } => {
            let stays_last = axes.last() == Some(&last) && keeps_last;
            (numbers == Numbers::ALL || stays_last).then_some(numbers)
        }
        Hlo::Concatenate { axis, .. } if axis == last && result.dims[last] < 63 => {
            let parts = operands.iter().zip(given);
            let flags =
                parts.flat_map(|(&part, numbers)| (0..dims(part)[last] as usize).map(|at| numbers.has(at)));
            Some(Numbers(flags.positions(|flag| flag).map(|position| 1 << position).sum()))
        }
        // A row's number is always in range.
        Hlo::Elementwise { kind, .. } | Hlo::Broadcasting { kind, .. }
            if kind.is_comparison() && at == 0 && from == result.dims =>
        {
            let passes = |bound: i128| {
                kind == Elementwise::GreaterEqual && bound <= 0
                    || kind == Elementwise::Less && bound >= prime.0.into()
            };
            let bounds = b.value(operands[1]).ok()?.known()?;
            let width = bounds.dims().last().map_or(1, |&size| size as usize);
            let mut bounds =
                bounds.scalars().enumerate().filter(|(at, _)| width == 1 || numbers.has(at % width));
            (given[1] == Numbers::NONE && bounds.all(|(_, bound)| passes(bound.to_i128())))
                .then_some(Numbers::NONE)
        }
        Hlo::Gather { how: Gather { start_index_map: map, .. }, .. }
        | Hlo::Scatter { how: Scatter { scatter_dims_to_operand_dims: map, .. }, .. }
            if at == 1 && given.get(2).is_none_or(|&updates| updates == Numbers::NONE) =>
        {
            let mut indexed = map.iter().enumerate().filter(|&(component, _)| numbers.has(component));
            indexed.all(|(_, &axis)| dims(operands[0])[axis] == prime.0).then_some(Numbers::NONE)
        }
        _ => None,
    }
}
