//! Quotients, remainders and rounding. The least integer divided by -1 is itself.

use super::{Unary, binary, unary};
use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// A rule for which an integer divisor of zero is an error.
fn divide<'c>(op: &Op<'c>, formula: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let [x, y] = op.inputs()?;
    if y.dtype().is_integer() && !x.is_empty() {
        op.check(y.ne(0), "integer division by zero")?;
    }
    op.result(formula(x, y))
}

fn to_whole<'c>(x: Value<'c>, round: Unary<'c>) -> Value<'c> {
    if x.dtype().is_integer() { x } else { round(x) }
}

/// The result as sizes, if this is arithmetic on open sizes with positive divisors.
fn of_sizes<'c>(
    x: Value<'c>,
    y: Value<'c>,
    formula: fn(Size<'c>, Size<'c>) -> Size<'c>,
) -> Option<Value<'c>> {
    x.open_elements()
        .or_else(|| y.open_elements())
        .filter(|_| x.dtype() == y.dtype() && x.dtype().is_integer())?;
    let shape = broadcast_sizes(&x.sizes(), &y.sizes()).ok()?;
    let [dividends, divisors] = [x, y].map(|it| it.broadcast_to(&shape).ok()?.known_sizes());
    let results = dividends?.into_iter().zip(divisors?).map(|(a, b)| (b > 0).then(|| formula(a, b)));
    let results: Vec<_> = results.collect::<Option<_>>()?;
    x.builder().sizes_tensor(x.dtype(), &shape.into_iter().map(Size::pin).collect_vec(), &results).ok()
}

pub fn floor_div<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    if let Some(sizes) = of_sizes(x, y, |a, b| a / b) {
        return sizes;
    }
    let quotient = x / y;
    match x.dtype().is_signed() {
        true => overshoots(x % y, y).select(quotient - 1, quotient),
        false => to_whole(quotient, Value::floor),
    }
}

/// The remainder with the sign of the divisor.
pub fn floor_mod<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    if let Some(sizes) = of_sizes(x, y, |a, b| a % b) {
        return sizes;
    }
    let remainder = x % y;
    if x.dtype().is_unsigned() {
        remainder
    } else {
        overshoots(remainder, y).select(remainder + y, remainder)
    }
}

/// Whether a quotient that was rounded toward zero lies above the true one.
fn overshoots<'c>(remainder: Value<'c>, divisor: Value<'c>) -> Value<'c> {
    remainder.ne(0) & (remainder.lt(0) ^ divisor.lt(0))
}

fn truncate_div<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    to_whole(x / y, |quotient| quotient.lt(0).select(quotient.ceil(), quotient.floor()))
}

/// A complex quotient is also zero where its numerator `x * conj(y)` underflows.
fn div_no_nan<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    let is_zero = if x.dtype().is_complex() { y.eq(0) | (x * y.conj()).eq(0) } else { y.eq(0) };
    is_zero.select(0, x / y)
}

fn reciprocal(op: &Op) -> Lowered {
    let x = op.input(0)?;
    if x.dtype().is_integer() {
        op.check(x.ne(0), "integer division by zero")?;
    }
    op.result(1.0 / x)
}

pub const RULES: Rules = &[
    rule("Ceil", |op| unary(op, |x| to_whole(x, Value::ceil))),
    rule("Div", |op| divide(op, |x, y| x / y)),
    rule("DivNoNan", |op| binary(op, div_no_nan)),
    rule("Floor", |op| unary(op, |x| to_whole(x, Value::floor))),
    rule("FloorDiv", |op| divide(op, floor_div)),
    rule("FloorMod", |op| divide(op, floor_mod)),
    rule("Inv", reciprocal),
    rule("Mod", |op| divide(op, |x, y| x % y)),
    rule("RealDiv", |op| divide(op, |x, y| x / y)),
    rule("Reciprocal", reciprocal),
    rule("Rint", |op| unary(op, |x| to_whole(x, Value::round_even))),
    rule("Round", |op| unary(op, |x| to_whole(x, Value::round_even))),
    rule("TruncateDiv", |op| divide(op, truncate_div)),
    rule("TruncateMod", |op| divide(op, |x, y| x % y)),
    rule("Xdivy", |op| binary(op, |x, y| x.eq(0).select(0, x / y))),
];
