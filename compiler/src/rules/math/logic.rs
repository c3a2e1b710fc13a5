//! Comparisons, choices, and operations on truth values and bits.

use super::{alike, as_written, binary, unary};
use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// Tensors whose shapes do not broadcast are simply unequal, if the op allows it.
fn equality(op: &Op, equal: bool) -> Lowered {
    let [x, y] = op.inputs()?;
    if !op.attr::<bool>("incompatible_shape_error")? && broadcast_sizes(&x.sizes(), &y.sizes()).is_err() {
        return op.result(op.b.scalar(DType::Bool, !equal));
    }
    op.result(if equal { x.eq(y) } else { x.ne(y) })
}

fn approximate_equal(op: &Op) -> Lowered {
    let [x, y] = alike(op)?;
    op.result((x - y).abs().le(op.attr::<f64>("tolerance")?))
}

/// The condition is a scalar, a vector that chooses rows, or of the shape of the choices.
fn select(op: &Op) -> Lowered {
    let [condition, yes, no] = op.inputs()?;
    ensure!(yes.sizes() == no.sizes(), "the choices {yes} and {no} must have one shape");
    let fits = condition.sizes() == yes.sizes()
        || condition.rank() <= 1 && yes.sizes().starts_with(&condition.sizes());
    ensure!(fits, "the condition {condition} does not fit the choices {yes}");
    let condition = condition.broadcast_in_dim(yes.sizes(), &(0..condition.rank()).collect_vec())?;
    op.result(as_written::choice(condition, yes, no))
}

fn select_v2(op: &Op) -> Lowered {
    let [condition, yes, no] = op.inputs()?;
    op.result(as_written::choice(condition, yes, no))
}

/// A NaN stays, a NaN bound is no bound, and the lower bound wins over the upper.
fn clip_by_value<'c>(op: &Op<'c>) -> Lowered {
    let [x, least, most] = op.inputs()?;
    for bound in [least, most] {
        ensure!(bound.rank() == 0 || bound.sizes() == x.sizes(), "the bound {bound} does not fit {x}");
    }
    let clip = |part: fn(Value<'c>) -> Value<'c>| {
        let [x, least, most] = [x, least, most].map(part);
        let capped = most.lt(x).select(most, x);
        capped.lt(least).select(least, capped)
    };
    let real = clip(Value::real);
    op.result(if x.dtype().is_complex() { real.complex(clip(Value::imag)) } else { real })
}

/// The amount is clamped to less than the width.
fn shift_amount(y: Value) -> Value {
    y.clamp(0, y.dtype().bits().saturating_sub(1))
}

fn right_shift<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    match x.dtype().is_signed() {
        true => x.shift_right_arithmetic(shift_amount(y)),
        false => x.shift_right_logical(shift_amount(y)),
    }
}

pub const RULES: Rules = &[
    rule("ApproximateEqual", approximate_equal),
    rule("BitwiseAnd", |op| binary(op, |x, y| x & y)),
    rule("BitwiseOr", |op| binary(op, |x, y| x | y)),
    rule("BitwiseXor", |op| binary(op, |x, y| x ^ y)),
    rule("ClipByValue", clip_by_value),
    rule("Equal", |op| equality(op, true)),
    rule("Greater", |op| binary(op, Value::gt)),
    rule("GreaterEqual", |op| binary(op, as_written::at_least)),
    rule("Invert", |op| unary(op, |x| !x)),
    rule("IsFinite", |op| unary(op, Value::is_finite)),
    rule("IsInf", |op| unary(op, Value::is_inf)),
    rule("IsNan", |op| unary(op, Value::is_nan)),
    rule("LeftShift", |op| binary(op, |x, y| x.shift_left(shift_amount(y)))),
    rule("Less", |op| binary(op, Value::lt)),
    rule("LessEqual", |op| binary(op, |x, y| as_written::at_least(y, x))),
    rule("LogicalAnd", |op| binary(op, |x, y| x & y)),
    rule("LogicalNot", |op| unary(op, |x| !x)),
    rule("LogicalOr", |op| binary(op, |x, y| x | y)),
    rule("NotEqual", |op| equality(op, false)),
    rule("PopulationCount", |op| unary(op, |x| x.popcnt().convert(DType::U8))),
    rule("RightShift", |op| binary(op, right_shift)),
    rule("Select", select).moves("t e"),
    rule("SelectV2", select_v2).moves("t e"),
];
