//! Sums, products and powers. Integers wrap around.

use super::{alike, as_written, binary, unary};
use crate::rules::control;
use crate::rules::prelude::*;

/// XLA's integer power reads only this many bits of the exponent.
const EXPONENT_BITS: u32 = 6;

fn add_n(op: &Op) -> Lowered {
    op.ignore(&["shape"]);
    let (first, terms) = (op.input(0)?, op.all_inputs()?);
    for term in &terms {
        ensure!(
            term.sized_type() == first.sized_type(),
            "cannot add {first} and {term}, which must have one shape"
        );
    }
    op.result(terms[1..].iter().fold(first, |sum, &term| sum + term))
}

fn pow(op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    if x.dtype().is_complex() {
        let of_zero = y.real().gt(0).select(y.constant_like(0), y * f64::NAN);
        return op.result(x.eq(0).select(of_zero, as_written::power(x, y)));
    }
    if !x.dtype().is_integer() {
        return op.result(as_written::power(x, y));
    }
    if !x.is_empty() {
        op.check(y.ge(0), "integers to negative integer powers are not allowed")?;
    }
    op.result(as_written::wrapping(x, y, integer_power))
}

/// The product of `(x ^ 64 ^ i) ^ digit[i]` over the base-64 digits of `y`.
fn integer_power<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    let radix = 1 << EXPONENT_BITS;
    if y.known().is_some_and(|y| y.scalars().all(|y| y.to_i128() < radix)) {
        return x.pow(y);
    }
    let (mut base, mut product) = (x, x.pow(y & (radix - 1)));
    for shift in (EXPONENT_BITS..y.dtype().bits()).step_by(EXPONENT_BITS as usize) {
        base = (0..EXPONENT_BITS).fold(base, |base, _| base * base);
        product = product * base.pow(y.shift_right_logical(shift) & (radix - 1));
    }
    product
}

/// TensorFlow's sign of -0 is 0, and StableHLO's is -0.
fn sign(x: Value) -> Value {
    match x.dtype() {
        dtype if dtype.is_unsigned() => x.min(1),
        dtype if dtype.is_float() => x.eq(0).select(0, x.sign()),
        _ => x.sign(),
    }
}

fn squared_difference<'c>(x: Value<'c>, y: Value<'c>) -> Value<'c> {
    let difference = x - y;
    as_written::product(difference, difference.conj())
}

fn cross(op: &Op) -> Lowered {
    let [a, b] = alike(op)?;
    ensure!(a.sizes().last().is_some_and(|&size| size == 3), "the last axis of {a} must have size 3");
    let axis = a.rank() - 1;
    let component = |i: i64| {
        let (j, k) = ((i + 1) % 3, (i + 2) % 3);
        Ok(a.index_axis(axis, j)? * b.index_axis(axis, k)?
            - a.index_axis(axis, k)? * b.index_axis(axis, j)?)
    };
    op.result(op.b.stack(&(0..3).map(component).collect::<Result<Vec<_>>>()?, axis)?)
}

pub const RULES: Rules = &[
    rule("Abs", |op| unary(op, as_written::abs)),
    rule("AccumulateNV2", add_n),
    rule("Add", |op| binary(op, |x, y| x + y)),
    rule("AddN", add_n).on_lists(control::add_lists),
    rule("AddV2", |op| binary(op, |x, y| x + y)),
    rule("Cross", cross),
    rule("Maximum", |op| binary(op, Value::max)).keeps_values("x y"),
    rule("Minimum", |op| binary(op, Value::min)).keeps_values("x y"),
    rule("Mul", |op| binary(op, as_written::product)),
    rule("MulNoNan", |op| binary(op, |x, y| y.eq(0).select(y.scalar_like(0), x * y))),
    rule("Neg", |op| unary(op, |x| -x)),
    rule("Pow", pow),
    rule("Sign", |op| unary(op, sign)),
    rule("Square", |op| unary(op, |x| as_written::product(x, x))),
    rule("SquaredDifference", |op| binary(op, squared_difference)),
    rule("Sub", |op| binary(op, |x, y| x - y)),
];
