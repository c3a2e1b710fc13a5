//! Activations, their gradients, and biases.

use super::{paired, unary, widened};
use crate::rules::prelude::*;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_SCALE_ALPHA: f64 = 1.758_099_340_847_376_8;

/// `dy` times a mask of zeros and ones, so that a NaN or an infinity in `dy` always shows.
fn masked<'c>(dy: Value<'c>, mask: Value<'c>) -> Value<'c> {
    mask.select(dy, dy * 0.0)
}

fn leaky_relu(op: &Op) -> Lowered {
    let alpha: f64 = op.attr("alpha")?;
    unary(op, |x| x.gt(0).select(x, x * alpha))
}

fn leaky_relu_grad(op: &Op) -> Lowered {
    let alpha: f64 = op.attr("alpha")?;
    paired(op, |dy, x| x.gt(0).select(dy, dy * alpha))
}

pub fn elu(x: Value) -> Value {
    x.lt(0).select(x.exp() - 1, x)
}

pub fn selu(x: Value) -> Value {
    x.lt(0).select(SELU_SCALE_ALPHA * (x.exp() - 1), SELU_SCALE * x)
}

fn selu_grad<'c>(dy: Value<'c>, y: Value<'c>) -> Value<'c> {
    dy * y.lt(0).select(y + SELU_SCALE_ALPHA, SELU_SCALE)
}

/// `max(x, 0) + log1p(exp(-|x|))`, which cannot overflow.
fn softplus(x: Value) -> Value {
    x.max(0) + (-x.abs()).exp().log1p()
}

fn softsign_grad<'c>(dy: Value<'c>, x: Value<'c>) -> Value<'c> {
    let divisor = x.abs() + 1;
    dy / (divisor * divisor)
}

fn channel_axis(op: &Op, x: Value) -> Result<usize> {
    ensure!(x.rank() >= 2, "expected a tensor of rank 2 or more, found {x}");
    match op.optional_attr::<String>("data_format")?.as_deref() {
        None | Some("NHWC") => Ok(x.rank() - 1),
        Some("NCHW") => Ok(1),
        Some(other) => Err(invalid!("`data_format` cannot be {other}")),
    }
}

fn bias_add(op: &Op) -> Lowered {
    let [x, bias] = op.inputs()?;
    let axis = channel_axis(op, x)?;
    ensure!(bias.sizes() == [x.size(axis)?], "the bias {bias} does not fit axis {axis} of {x}");
    op.result(x + bias.broadcast_in_dim(x.sizes(), &[axis])?)
}

fn bias_add_grad(op: &Op) -> Lowered {
    let dy = op.input(0)?;
    op.result(dy.widen().sum(&dy.other_axes(&[channel_axis(op, dy)?]))?.convert(dy.dtype()))
}

pub const RULES: Rules = &[
    rule("BiasAdd", bias_add),
    rule("BiasAddGrad", bias_add_grad),
    rule("BiasAddV1", bias_add),
    rule("Elu", |op| widened(op, elu)),
    rule("EluGrad", |op| paired(op, |dy, y| y.lt(0).select((y + 1) * dy, dy))),
    rule("LeakyRelu", leaky_relu),
    rule("LeakyReluGrad", leaky_relu_grad),
    rule("Relu", |op| unary(op, |x| x.max(0))),
    rule("Relu6", |op| unary(op, |x| x.clamp(0, 6))),
    rule("Relu6Grad", |op| paired(op, |dy, x| masked(dy, x.gt(0) & x.lt(6)))),
    rule("ReluGrad", |op| paired(op, |dy, x| masked(dy, x.gt(0)))),
    rule("Selu", |op| widened(op, selu)),
    rule("SeluGrad", |op| paired(op, selu_grad)),
    rule("Sigmoid", |op| widened(op, Value::logistic)),
    rule("SigmoidGrad", |op| paired(op, |y, dy| dy * y * (1.0 - y))),
    rule("Softplus", |op| widened(op, softplus)),
    rule("SoftplusGrad", |op| paired(op, |dy, x| dy / ((-x).exp() + 1))),
    rule("Softsign", |op| widened(op, |x| x / (x.abs() + 1))),
    rule("SoftsignGrad", |op| paired(op, softsign_grad)),
];
