//! Arithmetic that XLA's simplifier leaves as it is written.
//!
//! The simplifier treats floats as real numbers and integers as unbounded. Each function here
//! spells one operation so that a rewrite which would change the answer does not match.

use crate::rules::prelude::*;

fn comes_from(x: Value, names: &[&str]) -> bool {
    let name = x.raw().producer().and_then(|op| op.name().rsplit('.').next());
    name.is_some_and(|name| names.contains(&name.trim_start_matches("broadcast_")))
}

/// The two operands of the op that made `x`, if it has one of these names.
fn operands_of<'c>(x: Value<'c>, names: &[&str]) -> Option<[Value<'c>; 2]> {
    let producer = x.raw().producer().filter(|_| comes_from(x, names))?;
    crate::rewrite::operands(x.builder(), producer).ok()
}

/// `x`, behind a barrier if one of these ops made it.
fn hidden<'c>(x: Value<'c>, names: &[&str]) -> Value<'c> {
    if comes_from(x, names) { x.barrier() } else { x }
}

/// `x` again, but correctly rounded if it is a quotient. XLA divides by a constant by multiplying
/// with its reciprocal, and an error in the last bit makes `floor(41 / 41)` zero.
pub fn quotient(x: Value) -> Value {
    match operands_of(x, &["divide"]) {
        Some([dividend, divisor]) if x.dtype().is_float() && divisor.is_fixed() => {
            dividend / divisor.barrier()
        }
        _ => x,
    }
}

/// A sum or a difference. XLA joins the constants of `(x + c) - c`, a common way to round.
pub fn sum<'c>(x: Value<'c>, y: Value<'c>, combine: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Value<'c> {
    let is_number = |value: Value| value.dtype().is_float() && value.count() == 1 && value.is_fixed();
    let term = |term: Value<'c>, other| {
        let is_shifted =
            || operands_of(other, &["add", "subtract"]).is_some_and(|both| both.into_iter().any(is_number));
        if is_number(term) && is_shifted() && !other.is_fixed() { term.barrier() } else { term }
    };
    combine(term(x, y), term(y, x))
}

/// A formula that may overflow, done in the unsigned type: XLA assumes that no square is negative.
pub fn wrapping<'c>(x: Value<'c>, y: Value<'c>, formula: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Value<'c> {
    let unsigned = match x.dtype() {
        dtype if dtype != y.dtype() => return formula(x, y),
        DType::I8 => DType::U8,
        DType::I16 => DType::U16,
        DType::I32 => DType::U32,
        DType::I64 => DType::U64,
        _ => return formula(x, y),
    };
    formula(x.convert(unsigned), y.convert(unsigned)).convert(x.dtype())
}

/// XLA makes `exp(a) * exp(b)` into `exp(a + b)`, which overflows elsewhere.
pub fn product<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    match x.dtype().is_signed() {
        true if x.dims() == y.dims() && !(x.is_fixed() || y.is_fixed()) => wrapping(x, y, |x, y| x * y),
        false if comes_from(y, &["exponential"]) => hidden(x, &["exponential"]) * y,
        _ => x * y,
    }
}

/// XLA makes `exp(a) ^ b` into `exp(a * b)`.
pub fn power<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    hidden(x, &["exponential"]).pow(y)
}

/// XLA cancels a logarithm against an exponential or a power, with their infinities and NaNs.
pub fn log(x: Value) -> Value {
    hidden(x, &["exponential", "power"]).log()
}

/// XLA assumes that no magnitude is negative, but that of the least integer is.
pub fn abs(x: Value) -> Value {
    if x.dtype().is_signed() { x.max(-x) } else { x.abs() }
}

/// `x >= y`. XLA takes `abs(a) >= 0` and `a * a >= 0` as true, even of NaN.
pub fn at_least<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    let is_zero = || y.known().is_some_and(|y| !y.scalars().any(|y| y.is_nonzero()));
    if x.dtype().is_float() && is_zero() { x.ge(y) & x.eq(x) } else { x.ge(y) }
}

/// Truth values as floats. XLA makes a product with them a choice, and so `NaN * 0` zero.
pub fn mask(x: Value, dtype: DType) -> Value {
    x.convert(DType::U8).convert(dtype)
}
