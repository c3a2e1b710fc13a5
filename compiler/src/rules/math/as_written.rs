//! Arithmetic that XLA's simplifier leaves as it is written.
//!
//! The simplifier treats floats as real numbers and integers as unbounded. Each function here
//! spells one operation so that a rewrite which would change the answer does not match.

use crate::builder::same_sizes;
use crate::ir;
use crate::ir::hlo::Elementwise::{self, Exp, Greater, Less, Pow, Select};
use crate::ir::hlo::Hlo;
use crate::ir::hlo::Opcode::{Broadcast, Reshape, Reverse, Slice, Transpose};
use crate::rules::prelude::*;

fn comes_from(x: Value, kinds: &[Elementwise]) -> bool {
    x.producer().and_then(|op| op.elementwise()).is_some_and(|kind| kinds.contains(&kind))
}

/// `x`, behind a barrier if one of these ops made it.
fn hidden<'c>(x: Value<'c>, kinds: &[Elementwise]) -> Value<'c> {
    if comes_from(x, kinds) { x.barrier() } else { x }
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
    let is_data = |x: Value| !x.is_fixed() && x.open_elements().is_none();
    match x.dtype().is_signed() {
        true if same_sizes(&x.sizes(), &y.sizes()) && is_data(x) && is_data(y) => {
            wrapping(x, y, |x, y| x * y)
        }
        false if comes_from(y, &[Exp]) => hidden(x, &[Exp]) * y,
        _ => x * y,
    }
}

/// XLA makes `exp(a) ^ b` into `exp(a * b)`.
pub fn power<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    hidden(x, &[Exp]).pow(y)
}

/// XLA cancels a logarithm against an exponential or a power, with their infinities and NaNs.
pub fn log(x: Value) -> Value {
    hidden(x, &[Exp, Pow]).log()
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

/// `yes` or `no`. Of `y = x < 0 ? 0 : x` and then `y > 0 ? y : 0`, XLA's code generator drops the
/// second, though it takes the NaNs out. It keeps `y > 0 ? max(y, 0) : 0`.
pub fn choice<'c>(condition: Value<'c>, yes: Value<'c>, no: Value<'c>) -> Value<'c> {
    let (Hlo::Elementwise { kind, operands } | Hlo::Broadcasting { kind, operands, .. }) = condition.view()
    else {
        return condition.select(yes, no);
    };
    let is_at_risk = |x: Value| x.raw() == yes.raw() && x.dtype().is_float() && is_chosen(x.raw());
    let yes = match (kind, &operands[..]) {
        (Greater, &[high, low]) | (Less, &[low, high]) if is_at_risk(high) => high.max(low),
        (Greater, &[high, low]) | (Less, &[low, high]) if is_at_risk(low) => low.min(high),
        _ => yes,
    };
    condition.select(yes, no)
}

/// Whether a `select` made these elements, however they were moved since.
fn is_chosen(mut x: ir::Value) -> bool {
    while let Some(op) = x.producer() {
        match op.opcode() {
            Some(Broadcast | Reshape | Reverse | Slice | Transpose) => x = op.operands()[0],
            _ => return op.elementwise() == Some(Select),
        }
    }
    false
}

/// Truth values as floats. XLA makes a product with them a choice, and so `NaN * 0` zero.
pub fn mask(x: Value, dtype: DType) -> Value {
    x.convert(DType::U8).convert(dtype)
}
