//! Reductions, windows and sorts, most with a function of the graph to combine or compare.

use super::movement::call_for_one;
use super::numbers::{axes, windows};
use crate::rules::prelude::*;

/// The first half of the inputs are the operands, and the second half their initial values.
fn reduce(op: &Op) -> Lowered {
    let (inputs, axes) = (op.all_inputs()?, axes(&op.attr::<Vec<i64>>("dimensions_to_reduce")?)?);
    let (operands, initial) = inputs.split_at(inputs.len() / 2);
    op.results(op.b.reduce(operands, initial, &axes, |a, b| op.call("reducer", &[a, b].concat()))?)
}

fn reduce_window(op: &Op) -> Lowered {
    let ([x, initial], windows) = (op.inputs()?, windows(op, &op.ints(2)?, 3, 6, Some([4, 5]))?);
    op.results(
        op.b.reduce_window(&[x], &[initial], &windows, |a, b| op.call("computation", &[a, b].concat()))?,
    )
}

fn select_and_scatter(op: &Op) -> Lowered {
    op.result(op.input(0)?.select_and_scatter(
        op.input(4)?,
        op.input(5)?,
        &windows(op, &op.ints(1)?, 2, 3, None)?,
        |a, b| call_for_one(op, "select", &[a, b]),
        |a, b| call_for_one(op, "scatter", &[a, b]),
    )?)
}

/// A float as an integer that orders -NaN < -inf < -0 < 0 < inf < NaN.
pub fn total_order(x: Value) -> Result<Value> {
    let signed = match x.dtype() {
        DType::F16 | DType::BF16 => DType::I16,
        DType::F32 => DType::I32,
        DType::F64 => DType::I64,
        _ => return Ok(x),
    };
    let bits = x.bitcast(signed)?;
    Ok(bits.lt(0).select(bits ^ bits.highest(), bits))
}

/// Sorts the last axis by the first input.
fn sort(op: &Op) -> Lowered {
    let last = op.input(0)?.axis(-1)?;
    op.results(op.b.sort(&op.all_inputs()?, last, |a, b| Ok(total_order(a[0])?.lt(total_order(b[0])?)))?)
}

fn variadic_sort(op: &Op) -> Lowered {
    // A stable order is also one that an unstable sort may give.
    op.ignore(&["is_stable"]);
    let count = op.result_count();
    let axis = op.input(0)?.axis(op.int(count)?)?;
    op.results(op.b.sort(&op.input_range(0..count)?, axis, |a, b| {
        call_for_one(op, "comparator", &a.iter().interleave(b).copied().collect_vec())
    })?)
}

pub const RULES: Rules = &[
    rule("XlaKeyValueSort", sort),
    rule("XlaReduce", reduce),
    rule("XlaReduceWindow", reduce_window),
    rule("XlaSelectAndScatter", select_and_scatter),
    rule("XlaSort", sort),
    rule("XlaVariadicReduce", reduce),
    rule("XlaVariadicReduceV2", reduce),
    rule("XlaVariadicSort", variadic_sort),
];
