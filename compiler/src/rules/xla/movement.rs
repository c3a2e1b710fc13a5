//! Ops that move elements.

use super::numbers::{IndexNumbers, axes, axis, dimension_numbers};
use crate::builder::{Gather, Scatter};
use crate::ir::hlo::Hlo;
use crate::rules::prelude::*;

/// Gives the operand of lower rank axes of size 1, so that its own land on `broadcast_dims`.
fn broadcast_helper(op: &Op) -> Lowered {
    let (mut pair, places) = (op.inputs::<2>()?, axes(&op.ints(2)?)?);
    let lower = usize::from(pair[0].rank() >= pair[1].rank());
    let (small, large) = (pair[lower], pair[1 - lower]);
    if places.is_empty() && (small.rank() == 0 || small.rank() == large.rank()) {
        return op.results(pair);
    }
    large.check_axes(&places)?;
    ensure!(places.len() == small.rank() && places.is_sorted(), "{places:?} cannot place {small} in {large}");
    let mut dims = vec![1; large.rank()];
    places.iter().zip(small.dims()).for_each(|(&place, &size)| dims[place] = size);
    pair[lower] = small.reshape(&dims)?;
    op.results(pair)
}

/// One scalar for each axis of `x`.
fn starts<'c>(x: Value, indices: Value<'c>) -> Result<Vec<Value<'c>>> {
    ensure!(indices.dims() == [x.rank() as i64], "{indices} is not an index into {x}");
    (0..x.rank() as i64).map(|axis| indices.index_axis(0, axis)).collect()
}

fn dynamic_slice(op: &Op) -> Lowered {
    let [x, indices] = op.inputs()?;
    op.result(x.dynamic_slice(&starts(x, indices)?, &op.ints(2)?)?)
}

fn dynamic_update_slice(op: &Op) -> Lowered {
    let [x, update, indices] = op.inputs()?;
    op.result(x.dynamic_update_slice(update, &starts(x, indices)?)?)
}

/// The indices with their vectors on the last axis, the operand's axis for each component, and the
/// axes that slices lack. A batching axis becomes one more component, which counts along it.
pub fn index_vectors<'c>(
    x: Value,
    given: Value<'c>,
    numbers: &IndexNumbers,
) -> Result<(Value<'c>, Vec<usize>, Vec<usize>)> {
    let (b, vector_axis) = (given.builder(), axis(numbers.index_vector_axis)?);
    // A narrow type could not count along a batching axis.
    let narrow = given.dtype().is_integer() && given.dtype().size() < 4;
    let given = if narrow { given.convert(DType::I32) } else { given };
    let (operand_batch, indices_batch) = (axes(&numbers.operand_batch)?, axes(&numbers.indices_batch)?);
    let fits =
        x.dims_at(&operand_batch)? == given.dims_at(&indices_batch)? && !indices_batch.contains(&vector_axis);
    ensure!(fits, "the batching axes of {x} and {given} differ");
    let indices = if vector_axis == given.rank() { given.expand_dims(vector_axis)? } else { given };
    let (mut parts, mut one_component) = (vec![indices], indices.dims().to_vec());
    indices.check_axes(&[vector_axis])?;
    one_component[vector_axis] = 1;
    for &batch_axis in &indices_batch {
        parts.push(b.iota(indices.dtype(), &one_component, batch_axis)?);
    }
    Ok((
        b.concat(&parts, vector_axis)?.move_axis(vector_axis, indices.rank() - 1)?,
        [axes(&numbers.index_map)?, operand_batch.clone()].concat(),
        axes(&numbers.collapsed)?.into_iter().merge(operand_batch).collect(),
    ))
}

fn gather(op: &Op) -> Lowered {
    op.ignore(&["indices_are_sorted"]);
    let ([x, indices], numbers) = (op.inputs()?, dimension_numbers(op)?);
    let (indices, start_index_map, collapsed_slice_dims) = index_vectors(x, indices, &numbers)?;
    let (offset_dims, slice_sizes) = (axes(&numbers.window)?, op.ints(2)?);
    let how = Gather { offset_dims, collapsed_slice_dims, start_index_map, slice_sizes };
    op.result(x.gather(indices, &how)?)
}

fn scatter(op: &Op) -> Lowered {
    let ([x, indices, updates], numbers) = (op.inputs()?, dimension_numbers(op)?);
    let (indices, scatter_dims_to_operand_dims, inserted_window_dims) = index_vectors(x, indices, &numbers)?;
    let update_window_dims = axes(&numbers.window)?;
    let how = Scatter { update_window_dims, inserted_window_dims, scatter_dims_to_operand_dims };
    op.ignore(&["indices_are_sorted", "update_computation"]);
    op.result(
        x.scatter(indices, updates, &how, |old, new| call_for_one(op, "update_computation", &[old, new]))?,
    )
}

/// Calls a function that has one result.
pub fn call_for_one<'c>(op: &Op<'c>, attr: &'static str, arguments: &[Value<'c>]) -> Result<Value<'c>> {
    op.call(attr, arguments)?.into_iter().exactly_one().map_err(|_| invalid!("`{attr}` must have one result"))
}

fn pad(op: &Op) -> Lowered {
    let ([x, fill], low, high, interior) = (op.inputs()?, op.ints(2)?, op.ints(3)?, op.ints(4)?);
    let complete = [&low, &high, &interior].iter().all(|amounts| amounts.len() == x.rank());
    ensure!(complete, "the paddings must have one element for each axis of {x}");
    op.result(x.pad(fill, &itertools::izip!(low, high, interior).map(Into::into).collect_vec())?)
}

/// Every size is static here, so the axis is cut to its new size.
fn set_dimension_size(op: &Op) -> Lowered {
    op.result(op.input(0)?.slice_axis(axis(op.int(1)?)?, 0..op.int(2)?)?)
}

/// A bound only lets XLA pad a tensor that this value is a size of.
fn set_bound(op: &Op) -> Lowered {
    let [size, bound] = op.inputs()?;
    ensure!(size.rank() == 0 && bound.rank() == 0, "expected two scalars, found {size} and {bound}");
    op.result(size)
}

fn barrier(op: &Op) -> Lowered {
    let inputs = op.all_inputs()?;
    let types = inputs.iter().map(|input| input.ty().clone()).collect_vec();
    op.results(op.b.op(Hlo::Barrier(inputs), &types)?)
}

pub const RULES: Rules = &[
    rule("XlaBroadcastHelper", broadcast_helper),
    rule("XlaDynamicSlice", dynamic_slice),
    rule("XlaDynamicUpdateSlice", dynamic_update_slice).moves("input update"),
    rule("XlaGather", gather).narrows(),
    rule("XlaOptimizationBarrier", barrier),
    rule("XlaPad", pad),
    rule("XlaScatter", scatter).domains(&[("scatter_indices", Domain::IndexVectors)]),
    rule("XlaSetBound", set_bound),
    rule("XlaSetDynamicDimensionSize", set_dimension_size),
];
