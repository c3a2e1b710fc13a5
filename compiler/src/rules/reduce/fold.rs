//! Reductions over a list of axes. All of them keep NaN.

use crate::rules::prelude::*;

fn reduction<'c>(op: &Op<'c>, fold: fn(Value<'c>, &[usize]) -> Result<Value<'c>>) -> Lowered {
    let x = op.input(0)?;
    let axes: Vec<_> = op.ints(1)?.into_iter().map(|axis| x.axis(axis)).try_collect()?;
    x.check_axes(&axes)?;
    let folded = fold(x, &axes)?.convert(x.dtype());
    op.result(if op.attr("keep_dims")? { folded.keep_dims(&axes)? } else { folded })
}

/// The mean of nothing is NaN for floats, and zero for integers and complex numbers. Integers are
/// summed in 64 bits, and their quotient is rounded toward zero.
fn mean<'c>(x: Value<'c>, axes: &[usize]) -> Result<Value<'c>> {
    let count: Size = x.sizes_at(axes)?.into_iter().product();
    Ok(match x.dtype() {
        _ if axes.is_empty() => x,
        dtype if dtype.is_signed() => x.convert(DType::I64).sum(axes)? / count.max(1),
        dtype if dtype.is_unsigned() => x.convert(DType::U64).sum(axes)? / count.max(1),
        dtype if dtype.is_complex() => x.sum(axes)? / count.max(1),
        _ => x.widen().sum(axes)? / count,
    })
}

/// `sqrt(sum(x * conj(x)))`. The squares of integers wrap, and their root is rounded down.
fn euclidean_norm<'c>(x: Value<'c>, axes: &[usize]) -> Result<Value<'c>> {
    let squares = (x.widen() * x.widen().conj()).real().sum(axes)?;
    Ok(if x.dtype().is_integer() { squares.max(0).convert(DType::F64) } else { squares }.sqrt())
}

pub const RULES: Rules = &[
    rule("All", |op| reduction(op, Value::all)),
    rule("Any", |op| reduction(op, Value::any)),
    rule("EuclideanNorm", |op| reduction(op, euclidean_norm)),
    rule("Max", |op| reduction(op, Value::reduce_max)),
    rule("Mean", |op| reduction(op, mean)),
    rule("Min", |op| reduction(op, Value::reduce_min)),
    rule("Prod", |op| reduction(op, |x, axes| x.widen().reduce(axes, 1, |a, b| a * b))),
    rule("Sum", |op| reduction(op, |x, axes| x.widen().sum(axes))),
];
