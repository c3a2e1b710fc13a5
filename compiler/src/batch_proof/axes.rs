//! Where each op takes the batch axis of its operands.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::PrimeBatch;
use super::flow::dims;
use crate::builder::{Builder, Dot, Gather, Scatter, axes_of, ints_of, padding_of};
use crate::ir::{Attr, Operation};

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

#[rustfmt::skip]
const ELEMENTWISE: &[&str] = &[
    "abs", "add", "and", "atan2", "cbrt", "ceil", "clamp", "compare", "complex", "convert", "cosine",
    "count_leading_zeros", "divide", "exponential", "exponential_minus_one", "floor", "imag", "is_finite",
    "log", "log_plus_one", "logistic", "maximum", "minimum", "multiply", "negate", "not", "or", "popcnt",
    "power", "real", "reduce_precision", "remainder", "round_nearest_afz", "round_nearest_even", "rsqrt",
    "select", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sine", "sqrt",
    "subtract", "tan", "tanh", "xor",
];

/// The axis of the result whose position `i` depends on just position `i` of `axis` of an operand.
/// The caller compares their sizes, which rules out slices, most padding and strides.
pub fn destination(op: Operation, index: usize, axis: usize, numbers: &[Numbers]) -> Option<usize> {
    let operands = op.operands().into_iter().map(dims).collect_vec();
    let (rank, result) = (operands[index].len(), dims(*op.results().first()?));
    let same_if = |holds: bool| holds.then_some(axis);
    let is_not = |attr| !axes_of(op, attr).contains(&axis);
    let all_are = |attrs: &[&str], value| {
        attrs.iter().all(|attr| ints_of(op, attr).get(axis).is_none_or(|&x| x == value))
    };
    let Some(name) = op.name().strip_prefix("stablehlo.").filter(|name| !ELEMENTWISE.contains(name)) else {
        // All of CHLO that the builder makes is elementwise, and broadcasts as NumPy does.
        let is_known = op.name().starts_with("chlo.") || op.name().starts_with("stablehlo.");
        return (axis + result.len()).checked_sub(rank).filter(|_| is_known);
    };
    match name {
        "bitcast_convert" | "slice" | "concatenate" => Some(axis),
        "broadcast_in_dim" => axes_of(op, "broadcast_dimensions").get(axis).copied(),
        "transpose" => axes_of(op, "permutation").iter().position(|&from| from == axis),
        "reverse" => same_if(is_not("dimensions")),
        "sort" => same_if(is_not("dimension")),
        "pad" => same_if(all_are(&["edge_padding_low", "edge_padding_high", "interior_padding"], 0)),
        "dynamic_slice" => Some(axis),
        "dynamic_update_slice" => same_if(operands[0][axis] == operands[1][axis]),
        "reduce" => rank_without(axis, &axes_of(op, "dimensions")),
        "reduce_window" | "select_and_scatter" => same_if(
            all_are(&["window_dimensions", "window_strides", "base_dilations"], 1)
                && padding_of(op).get(axis).is_none_or(|&edges| edges == [0, 0]),
        ),
        "convolution" => same_if((index, axis) == (0, 0)),
        "fft" => same_if(axis + ints_of(op, "fft_length").len() < rank),
        "cholesky" | "triangular_solve" => same_if(axis + 2 < rank),
        "dot_general" => {
            let Dot { batch, contract } = Dot::of(op);
            let left_free = operands[0].len() - batch[0].len() - contract[0].len();
            let free = rank_without(axis, &[&batch[index][..], &contract[index]].concat());
            let free = free.map(|free| batch[0].len() + index * left_free + free);
            batch[index].iter().position(|&shared| shared == axis).or(free)
        }
        "gather" => gather(op, index, axis, &operands, numbers[1]),
        "scatter" if operands.len() == 3 => scatter(op, index, axis, &operands, numbers[1]),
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

fn gather(op: Operation, index: usize, axis: usize, operands: &[&[i64]], numbers: Numbers) -> Option<usize> {
    let how = Gather::of(op);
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

fn scatter(op: Operation, index: usize, axis: usize, operands: &[&[i64]], numbers: Numbers) -> Option<usize> {
    let Scatter {
        update_window_dims: window,
        inserted_window_dims: inserted,
        scatter_dims_to_operand_dims: map,
    } = Scatter::of(op);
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
    let (name, operands) = (op.name().split_once('.')?.1, op.operands());
    let Some(result) = op.results().first().and_then(|result| result.tensor_type()) else {
        return given.iter().all(|&numbers| numbers == Numbers::NONE).then_some(Numbers::NONE);
    };
    let counts = matches!(result.dtype, DType::I32 | DType::I64 | DType::U32 | DType::U64);
    if name == "iota" {
        let size = result.dims[axes_of(op, "iota_dimension")[0]];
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
    match name.trim_start_matches("broadcast_") {
        "constant_like" => Some(Numbers::NONE),
        "convert" => counts.then_some(numbers),
        "reshape" => keeps_last.then_some(numbers),
        "transpose" => (numbers == Numbers::ALL).then_some(numbers),
        "in_dim" => {
            let stays_last = axes_of(op, "broadcast_dimensions").last() == Some(&last) && keeps_last;
            (numbers == Numbers::ALL || stays_last).then_some(numbers)
        }
        "concatenate" if axes_of(op, "dimension") == [last] && result.dims[last] < 63 => {
            let parts = operands.iter().zip(given);
            let flags =
                parts.flat_map(|(&part, numbers)| (0..dims(part)[last] as usize).map(|at| numbers.has(at)));
            Some(Numbers(flags.positions(|flag| flag).map(|position| 1 << position).sum()))
        }
        // A row's number is always in range.
        "compare" if at == 0 && from == result.dims => {
            let Some(Attr::Dialect(_, direction)) = op.attr("comparison_direction") else { return None };
            let is = |case| direction.ends_with(case);
            let passes = |bound: i128| is("GE") && bound <= 0 || is("LT") && bound >= prime.0.into();
            let bounds = b.value(operands[1]).ok()?.known()?;
            let width = bounds.dims().last().map_or(1, |&size| size as usize);
            let mut bounds =
                bounds.scalars().enumerate().filter(|(at, _)| width == 1 || numbers.has(at % width));
            (given[1] == Numbers::NONE && bounds.all(|(_, bound)| passes(bound.to_i128())))
                .then_some(Numbers::NONE)
        }
        "gather" | "scatter" if at == 1 && given.get(2).is_none_or(|&updates| updates == Numbers::NONE) => {
            let map = if name == "gather" {
                Gather::of(op).start_index_map
            } else {
                Scatter::of(op).scatter_dims_to_operand_dims
            };
            let mut indexed = map.iter().enumerate().filter(|&(component, _)| numbers.has(component));
            indexed.all(|(_, &axis)| dims(operands[0])[axis] == prime.0).then_some(Numbers::NONE)
        }
        _ => None,
    }
}
