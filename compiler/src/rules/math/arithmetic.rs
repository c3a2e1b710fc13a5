//! Elementwise arithmetic.

use crate::rules::prelude::*;

fn binary<'c>(op: &Op<'c>, formula: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let [x, y] = op.inputs()?;
    op.result(formula(x, y))
}

/// `max(x, 0) + log1p(exp(-|x|))`, which cannot overflow.
fn softplus(op: &Op) -> Lowered {
    let x = op.input(0)?;
    op.result(x.max(0.0) + (-x.abs()).exp().log1p())
}

pub const RULES: Rules = &[
    ("Add", |op| binary(op, |x, y| x + y)),
    ("AddV2", |op| binary(op, |x, y| x + y)),
    ("Less", |op| binary(op, Value::lt)),
    ("Mul", |op| binary(op, |x, y| x * y)),
    ("Softplus", softplus),
    ("Sub", |op| binary(op, |x, y| x - y)),
];
