//! Elementwise functions, and the activations and losses made of them.

mod activation;
mod arithmetic;
mod as_written;
mod cast;
mod division;
mod elementary;
mod incomplete;
mod logic;
mod softmax;
mod special;
mod transcendental;

use super::Family;
use super::prelude::*;

pub const FAMILIES: &[Family] = &[
    ("Arithmetic", arithmetic::RULES),
    ("Division and rounding", division::RULES),
    ("Comparisons, logic and bits", logic::RULES),
    ("Casts and complex parts", cast::RULES),
    ("Elementary functions", elementary::RULES),
    ("Special functions", special::RULES),
    ("Bessel functions and special integrals", transcendental::RULES),
    ("Activations and biases", activation::RULES),
    ("Softmax and losses", softmax::RULES),
];

type Unary<'c> = fn(Value<'c>) -> Value<'c>;

fn unary<'c>(op: &Op<'c>, formula: impl FnOnce(Value<'c>) -> Value<'c>) -> Lowered {
    op.result(formula(op.input(0)?))
}

fn binary<'c>(op: &Op<'c>, formula: impl FnOnce(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let [x, y] = op.inputs()?;
    op.result(formula(x, y))
}

/// A formula of several steps, which narrow floats take in f32 and round once.
fn widened<'c>(op: &Op<'c>, formula: impl FnOnce(Value<'c>) -> Value<'c>) -> Lowered {
    unary(op, |x| formula(x.widen()).convert(x.dtype()))
}

/// Like [`widened`], for two inputs that must have one shape.
fn paired<'c>(op: &Op<'c>, formula: impl FnOnce(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let [x, y] = alike(op)?;
    op.result(formula(x.widen(), y.widen()).convert(x.dtype()))
}

/// The two inputs of an op that does not broadcast.
fn alike<'c>(op: &Op<'c>) -> Result<[Value<'c>; 2]> {
    let [x, y] = op.inputs()?;
    ensure!(x.sized_type() == y.sized_type(), "the inputs {x} and {y} must have one shape and type");
    Ok([x, y])
}
