//! Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions.

use super::activation::{elu, selu};
use super::{Unary, as_written, binary, paired, unary};
use crate::rules::prelude::*;

/// `x * function(y)`, but zero wherever `x` is.
fn times<'c>(op: &Op<'c>, function: Unary<'c>) -> Lowered {
    binary(op, |x, y| x.eq(0).select(0, x * function(y)))
}

/// The gradient of a function whose output was `y`. It is zero where `dy` is, even at a pole.
fn gradient<'c>(op: &Op<'c>, slope: Unary<'c>) -> Lowered {
    paired(op, |y, dy| dy.eq(0).select(0, dy * slope(y.conj())))
}

/// On the cut along the negative reals, an imaginary part of -0 chooses the lower side.
fn sqrt(z: Value) -> Value {
    let root = z.sqrt();
    if !z.dtype().is_complex() {
        return root;
    }
    root.real().complex((1.0 / z.imag()).lt(0).select(-root.imag().abs(), root.imag()))
}

/// Unlike [`sqrt`], TensorFlow's kernel takes both zeros as the upper side of the cut.
fn rsqrt(z: Value) -> Value {
    if z.dtype().is_complex() {
        z.real().complex(z.imag().eq(0).select(0, z.imag())).rsqrt()
    } else {
        z.rsqrt()
    }
}

/// A chain of unary ops, which TensorFlow's optimizer fuses into one node.
fn composition(op: &Op) -> Lowered {
    let step = |x, name: &String| apply(name, x);
    op.result(op.attr::<Vec<String>>("op_names")?.iter().try_fold(op.input(0)?, step)?)
}

fn apply<'c>(name: &str, x: Value<'c>) -> Result<Value<'c>> {
    Ok(match name {
        "Acos" => x.acos(),
        "Acosh" => x.acosh(),
        "Asin" => x.asin(),
        "Asinh" => x.asinh(),
        "Atan" => x.atan(),
        "Atanh" => x.atanh(),
        "Cosh" => x.cosh(),
        "Sinh" => x.sinh(),
        "Abs" => x.abs(),
        "Ceil" => x.ceil(),
        "Cos" => x.cos(),
        "Elu" => elu(x),
        "Exp" => x.exp(),
        "Expm1" => x.expm1(),
        "Floor" => x.floor(),
        "Inv" | "Reciprocal" => 1.0 / x,
        "Log" => as_written::log(x),
        "Log1p" => x.log1p(),
        "Neg" => -x,
        "Relu" => x.max(0),
        "Relu6" => x.clamp(0, 6),
        "Rint" | "Round" => x.round_even(),
        "Rsqrt" => x.rsqrt(),
        "Selu" => selu(x),
        "Sigmoid" => x.logistic(),
        "Sin" => x.sin(),
        "Sqrt" => x.sqrt(),
        "Square" => x * x,
        "Tan" => x.tan(),
        "Tanh" => x.tanh(),
        _ => return Err(invalid!("`op_names` cannot hold {name}")),
    })
}

pub const RULES: Rules = &[
    rule("Acos", |op| unary(op, Value::acos)),
    rule("Acosh", |op| unary(op, Value::acosh)),
    rule("Asin", |op| unary(op, Value::asin)),
    rule("Asinh", |op| unary(op, Value::asinh)),
    rule("Atan", |op| unary(op, Value::atan)),
    rule("Atan2", |op| binary(op, Value::atan2)),
    rule("Atanh", |op| unary(op, Value::atanh)),
    rule("Cos", |op| unary(op, Value::cos)),
    rule("Cosh", |op| unary(op, Value::cosh)),
    rule("Exp", |op| unary(op, Value::exp)),
    rule("Expm1", |op| unary(op, Value::expm1)),
    rule("InvGrad", |op| gradient(op, |y| -(y * y))),
    rule("Log", |op| unary(op, as_written::log)),
    rule("Log1p", |op| unary(op, Value::log1p)),
    rule("ReciprocalGrad", |op| gradient(op, |y| -(y * y))),
    rule("Rsqrt", |op| unary(op, rsqrt)),
    rule("RsqrtGrad", |op| gradient(op, |y| -0.5 * y * y * y)),
    rule("Sin", |op| unary(op, Value::sin)),
    rule("Sinh", |op| unary(op, Value::sinh)),
    rule("Sqrt", |op| unary(op, sqrt)),
    rule("SqrtGrad", |op| gradient(op, |y| 0.5 / y)),
    rule("Tan", |op| unary(op, Value::tan)),
    rule("Tanh", |op| unary(op, Value::tanh)),
    rule("TanhGrad", |op| paired(op, |y, dy| dy * (1.0 - y * y))),
    rule("Xlog1py", |op| times(op, Value::log1p)),
    rule("Xlogy", |op| times(op, as_written::log)),
    rule("_UnaryOpsComposition", composition),
];
