//! Convolutions that TensorFlow's graph optimizer has merged with the ops after them.

use super::convolution::convolve;
use super::normalization::{channel_vectors, normalize};
use super::window::{Layout, expect_shape};
use crate::rules::prelude::*;

/// The activation that a fused op names.
pub fn activate<'c>(op: &Op, name: &str, x: Value<'c>) -> Result<Value<'c>> {
    Ok(match name {
        "Identity" => x,
        "Relu" => x.max(0.0),
        "Relu6" => x.clamp(0.0, 6.0),
        "Elu" => x.lt(0.0).select(x.expm1(), x),
        "LeakyRelu" => x.lt(0.0).select(x * op.attr::<f64>("leakyrelu_alpha")?, x),
        "Sigmoid" => x.logistic(),
        "Tanh" => x.tanh(),
        _ => return Err(unsupported!("fused op {name} is not supported")),
    })
}

/// Each of `fused_ops` in turn, taking its arguments from the inputs after the filter.
fn fused(op: &Op, rank: usize) -> Lowered {
    op.ignore(&["num_args", "epsilon", "leakyrelu_alpha"]);
    let ([x, filter], layout) = (op.inputs()?, Layout::of(op, rank)?);
    if !x.dtype().is_float() {
        return Err(unsupported!("a quantized fused convolution is not supported"));
    }
    let (mut y, mut next) = (layout.inward(convolve(op, rank, x, filter)?)?, 2);
    for name in op.attr::<Vec<String>>("fused_ops")? {
        let (result, used) = match name.as_str() {
            "BiasAdd" => (y + channel_vectors::<1>(op, next, y)?[0], 1),
            "FusedBatchNorm" => (normalize(y, channel_vectors(op, next, y)?, op.attr("epsilon")?), 4),
            "Add" => {
                let addend = layout.inward(op.input(next)?)?;
                expect_shape("the addend", addend, y.sizes())?;
                (y + addend, 1)
            }
            activation => (activate(op, activation, y)?, 0),
        };
        (y, next) = (result, next + used);
    }
    ensure!(next == op.input_count(), "it has {} inputs, and `fused_ops` takes {next}", op.input_count());
    op.result(layout.outward(y)?)
}

pub const RULES: Rules = &[
    rule("_FusedConv2D", |op| fused(op, 4)).multiplies("input filter"),
    rule("_FusedConv3D", |op| fused(op, 5)).multiplies("input filter"),
    rule("_FusedDepthwiseConv2dNative", |op| fused(op, 4))
        .multiplies("input filter")
        .variant(&[Variant::Depthwise]),
];
