//! Convolutions that TensorFlow's graph optimizer has merged with the ops before or after them.

use super::convolution::convolve;
use super::normalization::{channel_vectors, normalize};
use super::window::{Layout, expect_shape};
use crate::rules::image::resize_bilinear;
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

/// Mirrors the edges of `x` by the amounts at input `index`, and convolves with the input after that.
fn mirror_and_convolve<'c>(op: &Op<'c>, mut x: Value<'c>, index: usize) -> Lowered {
    let (filter, amounts, mode) = (op.input(index + 1)?, op.ints(index)?, op.attr::<String>("mode")?);
    let (&[[0, 0], rows, columns, [0, 0]], [4, 2]) = (amounts.as_chunks().0, op.input(index)?.dims()) else {
        return Err(invalid!(
            "`paddings` is {amounts:?}, expected four pairs that pad only rows and columns"
        ));
    };
    ensure!(matches!(&*mode, "REFLECT" | "SYMMETRIC"), "`mode` is {mode}, expected REFLECT or SYMMETRIC");
    let (taps, skipped) = (filter.shape::<4>()?, i64::from(mode == "REFLECT"));
    ensure!(
        !x.is_empty() && x.size_array::<4>()?[3] == taps[2],
        "the filter {filter} does not fit the input {x}"
    );
    if x.size(0)? > 1 {
        return Err(unsupported!(
            "it takes one image at a time, since TensorFlow mixes up the rows of several"
        ));
    }
    let (strides, is_valid) = (op.attr::<Vec<i64>>("strides")?, op.attr::<String>("padding")? == "VALID");
    for (axis, [before, after]) in [(1, rows), (2, columns)] {
        let (inner, stride) = (x.size(axis)? - skipped, strides.get(axis).map_or(1, |&stride| stride.max(1)));
        let fits = before.min(after) >= 0 && inner >= before.max(after);
        ensure!(fits, "axis {axis} of {x} cannot be mirrored by {before} and {after}");
        let [first, last] =
            [x.slice_axis(axis, skipped..skipped + before)?, x.slice_axis(axis, inner - after..inner)?];
        x = op.b.concat(&[first.reverse(&[axis])?, x, last.reverse(&[axis])?], axis)?;
        // Unlike Conv2D, these kernels drop what the last window leaves over from both ends.
        let (length, span) = (x.size(axis)?, taps[axis - 1]);
        if stride > 1 {
            let over =
                if is_valid { (length - span).max(0) % stride - 1 } else { (length - 1) % stride + 1 - span };
            x = x.slice_axis(axis, over.max(0) / 2..length)?;
        }
    }
    let y = convolve(op, 4, x, filter)?;
    ensure!(!y.is_empty(), "the result {y} is empty");
    op.result(y)
}

pub const RULES: Rules = &[
    rule("FusedPadConv2D", |op| mirror_and_convolve(op, op.input(0)?, 1))
        .multiplies("input filter")
        .sized_by("paddings"),
    rule("FusedResizeAndPadConv2D", |op| {
        mirror_and_convolve(op, resize_bilinear(op, op.result_dtype(0)?)?, 2)
    })
    .multiplies("input filter")
    .sized_by("size paddings"),
    rule("_FusedConv2D", |op| fused(op, 4)).multiplies("input filter"),
    rule("_FusedConv3D", |op| fused(op, 5)).multiplies("input filter"),
    rule("_FusedDepthwiseConv2dNative", |op| fused(op, 4))
        .multiplies("input filter")
        .variant(&[Variant::Depthwise]),
];
