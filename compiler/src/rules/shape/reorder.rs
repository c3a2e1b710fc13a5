//! Ops that permute the elements along an axis.

use super::position::Position;
use super::size::{int_list, int_vector};
use crate::builder::Gather;
use crate::rules::prelude::*;

fn reverse(op: &Op) -> Lowered {
    let [x, flags] = op.inputs()?;
    ensure!(flags.dims() == [x.rank() as i64], "`dims` is {flags}, expected a flag for each axis of {x}");
    op.result(x.reverse(&op.constant(1)?.scalars().positions(|flag| flag.is_nonzero()).collect_vec())?)
}

/// TensorFlow does not look at the axes of a scalar or an empty tensor.
fn reverse_v2(op: &Op) -> Lowered {
    let x = op.input(0)?;
    if x.rank() == 0 || x.is_empty() {
        return op.result(x);
    }
    let axes: Vec<_> = int_vector(op, 1)?.into_iter().map(|axis| x.axis(axis)).try_collect()?;
    op.result(x.reverse(&axes)?)
}

/// Step `t` of a sequence of length `n` comes from step `n - 1 - t`, or from `t` once past `n`.
fn reverse_sequence(op: &Op) -> Lowered {
    let [x, lengths] = op.inputs()?;
    let axis = |name| usize::try_from(op.attr::<i64>(name)?).map_err(|_| invalid!("`{name}` is negative"));
    let axes = [axis("batch_dim")?, axis("seq_dim")?];
    x.check_axes(&axes)?;
    let (grid, lengths) = (x.sizes_at(&axes)?, lengths.convert(DType::I64));
    ensure!(lengths.sizes() == grid[..1], "`seq_lengths` is {lengths}, expected one for each of {}", grid[0]);
    op.check(lengths.ge(0) & lengths.le(grid[1]), format!("a sequence length is not from 0 to {}", grid[1]))?;

    let (row, step) = (op.b.iota(DType::I64, &grid, 0)?, op.b.iota(DType::I64, &grid, 1)?);
    let lengths = lengths.broadcast_in_dim(&grid, &[0])?;
    let indices = op.b.stack(&[row, step.lt(lengths).select(lengths - 1 - step, step)], 2)?;
    let sizes = (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { Gather::WHOLE });
    let how = Gather {
        offset_dims: x.other_axes(&axes),
        collapsed_slice_dims: axes.into_iter().sorted().collect(),
        start_index_map: axes.to_vec(),
        slice_sizes: sizes.collect(),
    };
    op.result(x.gather(if axes.is_sorted() { indices } else { indices.transpose(&[1, 0, 2])? }, &how)?)
}

/// Rolling an axis by `s` gives the window of `[x, x]` that starts at `-s` modulo its size.
fn roll(op: &Op) -> Lowered {
    let ([mut x, shifts], axes) = (op.inputs()?, int_list(op, 2)?);
    ensure!(x.rank() > 0, "cannot roll a scalar");
    ensure!(shifts.dims() == op.input(2)?.dims(), "`shift` and `axis` differ in shape");
    // TensorFlow keeps only 32 bits of a shift.
    let shifts = shifts.convert(DType::I32).reshape(&[shifts.count()])?;
    for (index, axis) in axes.into_iter().enumerate() {
        let axis = x.axis(axis)?;
        let length = x.size(axis)?;
        x = match Position::of(shifts, index)? {
            _ if length.bounds()[1] <= 1 || length < 1 => x,
            Position::Known(shift) => {
                let cut = -shift % length;
                op.b.concat(&[x.slice_axis(axis, cut..length)?, x.slice_axis(axis, 0.into()..cut)?], axis)?
            }
            Position::Runtime(shift) => {
                let mut starts = vec![shift.constant_like(0); x.rank()];
                starts[axis] = (-(shift % length) + length) % length;
                op.b.concat(&[x, x], axis)?.dynamic_slice(&starts, x.sizes())?
            }
        };
    }
    op.result(x)
}

/// Sorting a permutation carries each index to where it points.
fn invert_permutation(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let index = op.b.iota(x.dtype(), x.size_array::<1>()?, 0)?;
    let sorted = op.b.sort(&[x, index], 0, |a, b| Ok(a[0].lt(b[0])))?;
    op.check(sorted[0].eq(index), "the input is not a permutation")?;
    op.result(sorted[1])
}

pub const RULES: Rules = &[
    rule("InvertPermutation", invert_permutation),
    rule("Reverse", reverse),
    rule("ReverseSequence", reverse_sequence).moves("input"),
    rule("ReverseV2", reverse_v2).moves("tensor"),
    rule("Roll", roll).moves("input"),
];
