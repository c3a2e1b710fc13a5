//! Ops whose result's size depends on data. Each is built at the largest size and cut to a count,
//! which is all that must be known at compile time.

use super::size::int_vector;
use crate::builder::Scatter;
use crate::rules::prelude::*;

/// The `i64` positions at which a vector is true.
fn true_positions(flags: Value<'_>) -> Result<Value<'_>> {
    let b = flags.builder();
    let count = flags.convert(DType::I64).sum(&[0])?.require("the size of its result")?.values::<i64>()?[0];
    let index = b.iota(DType::I64, flags.dims(), 0)?;
    b.sort(&[flags, index], 0, |a, b| Ok(a[0] & !b[0]))?[1].slice_axis(0, 0..count)
}

/// `values` in the order of their keys, stably, with NaN last.
fn sort_by<'c>(keys: Value<'c>, values: Value<'c>) -> Result<Value<'c>> {
    let before = |a: Value<'c>, b: Value<'c>| a.lt(b) | (b.is_nan() & !a.is_nan());
    Ok(keys.builder().sort(&[keys, values], 0, |a, b| Ok(before(a[0], b[0])))?[1])
}

/// For each row of a matrix, the index of the first row that equals it. NaN equals nothing.
fn first_occurrences(rows: Value<'_>) -> Result<Value<'_>> {
    let (b, [count, width]) = (rows.builder(), rows.shape()?);
    let index = b.iota(DType::I64, &[count], 0)?;
    if count <= 1 || width == 0 {
        return Ok(index.constant_like(0));
    }
    // Stable sorts by each column in turn bring equal rows together, with the first one leading.
    let order = match width {
        1 => sort_by(rows.squeeze(1)?, index)?,
        _ => b.for_loop(width, &[index], |column, order| {
            Ok(vec![sort_by(rows.take(column, 1)?.take(order[0], 0)?, order[0])?])
        })?[0],
    };
    let sorted = rows.take(order, 0)?;
    let leads = sorted.slice_axis(0, 1..count)?.ne(sorted.slice_axis(0, 0..count - 1)?).any(&[1])?;
    // A running maximum, by doubling, carries each leader's position to the rows behind it.
    let mut leader = leads.pad_axis(leads.scalar_like(true), 0, 1, 0)?.select(index, 0);
    for shift in (0..=(count - 1).ilog2()).map(|step| 1 << step) {
        leader = leader.max(leader.pad_axis(leader.scalar_like(0), 0, shift, -shift)?);
    }
    sort_by(order, order.take(leader, 0)?)
}

/// A vector of `length` zeros, plus each update at its index.
fn add_at<'c>(length: i64, indices: Value<'c>, updates: Value<'c>) -> Result<Value<'c>> {
    let how = Scatter {
        inserted_window_dims: vec![0],
        scatter_dims_to_operand_dims: vec![0],
        ..Scatter::default()
    };
    let zeros = updates.builder().full(updates.dtype(), &[length], 0)?;
    zeros.scatter(indices.expand_dims(1)?, updates, &how, |a, b| Ok(a + b))
}

/// The coordinates of the elements that are not zero, one to a row.
fn where_nonzero(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let flat = true_positions(x.convert(DType::Bool).reshape(&[x.count()])?)?.expand_dims(1)?;
    let sizes = x.dims().iter().map(|&size| size.max(1)).collect_vec();
    let strides = (1..=x.rank()).map(|axis| sizes[axis..].iter().product::<i64>()).collect_vec();
    op.result(flat / op.b.vector(DType::I64, &strides)? % op.b.vector(DType::I64, &sizes)?)
}

/// The distinct slices in order of appearance, the place of each slice among them, and their counts.
fn unique(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let axis = match (if op.input_count() > 1 { int_vector(op, 1)? } else { Vec::new() })[..] {
        [] => x.shape::<1>().map(|_| 0)?,
        [axis] => x.axis(axis)?,
        _ => return Err(invalid!("`axis` has more than one element")),
    };
    let (length, width) = (x.dim(axis)?, x.dims_at(&x.other_axes(&[axis]))?.iter().product());
    let first = first_occurrences(x.move_axis(axis, 0)?.reshape(&[length, width])?)?;
    let kept = true_positions(first.eq(op.b.iota(DType::I64, &[length], 0)?))?;
    let places = add_at(length, kept, op.b.iota(op.result_dtype(1)?, kept.dims(), 0)?)?.take(first, 0)?;
    op.results([x.take(kept, axis)?, places])?;
    if op.result_count() > 2 {
        op.result(add_at(kept.count(), places, places.constant_like(1))?)?;
    }
    Ok(())
}

/// An element of `x` is not in `y` if its first occurrence in `[y, x]` is past `y`.
fn list_diff(op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    let ([length], [skipped]) = (x.shape()?, y.shape()?);
    let first = first_occurrences(op.b.concat(&[y, x], 0)?.expand_dims(1)?)?;
    let kept = true_positions(first.slice_axis(0, skipped..skipped + length)?.ge(skipped))?;
    op.results([x.take(kept, 0)?, kept.convert(op.result_dtype(1)?)])
}

pub const RULES: Rules = &[
    rule("ListDiff", list_diff).sized_by_elements("x y"),
    rule("Unique", unique).keeps_values("x").sized_by_elements("x"),
    rule("UniqueV2", unique).sized_by_elements("x"),
    rule("UniqueWithCounts", unique).sized_by_elements("x"),
    rule("UniqueWithCountsV2", unique).sized_by_elements("x"),
    rule("Where", where_nonzero).sized_by_elements("input"),
];
