//! Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions.

use super::{Unary, binary, paired, unary};
use crate::rules::prelude::*;

/// `x * function(y)`, but zero wherever `x` is.
fn times<'c>(op: &Op<'c>, function: Unary<'c>) -> Lowered {
    binary(op, |x, y| x.eq(0).select(0, x * function(y)))
}

/// The gradient of a function whose output was `y`. It is zero where `dy` is, even at a pole.
fn gradient<'c>(op: &Op<'c>, slope: Unary<'c>) -> Lowered {
    paired(op, |y, dy| dy.eq(0).select(0, dy * slope(y.conj())))
}

pub const RULES: Rules = &[
    ("Acos", |op| unary(op, |x| x.special("chlo.acos"))),
    ("Acosh", |op| unary(op, |x| x.special("chlo.acosh"))),
    ("Asin", |op| unary(op, |x| x.special("chlo.asin"))),
    ("Asinh", |op| unary(op, |x| x.special("chlo.asinh"))),
    ("Atan", |op| unary(op, |x| x.special("chlo.atan"))),
    ("Atan2", |op| binary(op, Value::atan2)),
    ("Atanh", |op| unary(op, |x| x.special("chlo.atanh"))),
    ("Cos", |op| unary(op, Value::cos)),
    ("Cosh", |op| unary(op, |x| x.special("chlo.cosh"))),
    ("Exp", |op| unary(op, Value::exp)),
    ("Expm1", |op| unary(op, Value::expm1)),
    ("InvGrad", |op| gradient(op, |y| -(y * y))),
    ("Log", |op| unary(op, Value::log)),
    ("Log1p", |op| unary(op, Value::log1p)),
    ("ReciprocalGrad", |op| gradient(op, |y| -(y * y))),
    ("Rsqrt", |op| unary(op, Value::rsqrt)),
    ("RsqrtGrad", |op| gradient(op, |y| -0.5 * y * y * y)),
    ("Sin", |op| unary(op, Value::sin)),
    ("Sinh", |op| unary(op, |x| x.special("chlo.sinh"))),
    ("Sqrt", |op| unary(op, Value::sqrt)),
    ("SqrtGrad", |op| gradient(op, |y| 0.5 / y)),
    ("Tan", |op| unary(op, Value::tan)),
    ("Tanh", |op| unary(op, Value::tanh)),
    ("TanhGrad", |op| paired(op, |y, dy| dy * (1.0 - y * y).conj())),
    ("Xlog1py", |op| times(op, Value::log1p)),
    ("Xlogy", |op| times(op, Value::log)),
];
