//! Batch normalization and local response normalization.

use super::fused::activate;
use super::window::{Layout, expect_shape};
use crate::builder::Window;
use crate::rules::prelude::*;

/// `N` inputs from `first` on, each with one element for each channel of `x`, and in its type.
pub fn channel_vectors<'c, const N: usize>(
    op: &Op<'c>,
    first: usize,
    x: Value<'c>,
) -> Result<[Value<'c>; N]> {
    let ((_, channels), vectors) = (x.trailing_sizes::<1>()?, op.input_range(first..first + N)?);
    for (index, &vector) in (first..).zip(&vectors) {
        expect_shape(&op.input_name(index), vector, channels)?;
    }
    Ok(std::array::from_fn(|index| vectors[index].convert(x.dtype())))
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + offset`. The optimizer can fold all of it into
/// the weights that made `x`.
pub fn normalize<'c>(
    x: Value<'c>,
    [scale, offset, mean, variance]: [Value<'c>; 4],
    epsilon: f64,
) -> Value<'c> {
    (x - mean) * ((variance + epsilon).rsqrt() * scale) + offset
}

fn batch_layout(op: &Op, x: Value) -> Result<Layout> {
    ensure!(matches!(x.rank(), 4 | 5), "expected a tensor of rank 4 or 5, found {x}");
    Layout::of(op, x.rank())
}

/// The sum for each channel.
fn total(x: Value) -> Result<Value> {
    x.sum(&x.other_axes(&[x.rank() - 1]))
}

/// The number of elements in each channel.
fn population(x: Value) -> Size {
    x.sizes().into_iter().rev().skip(1).product()
}

/// The normalized batch, then the running mean and variance, then the batch's own.
fn train<'c>(op: &Op<'c>, x: Value<'c>, epsilon: f64, rate: f64) -> Result<(Value<'c>, [Value<'c>; 4])> {
    let ([scale, offset], count) = (channel_vectors(op, 1, x)?, population(x));
    let mean = total(x)? / count;
    let centered = x - mean;
    let variance = total(centered * centered)? / count;
    let y = centered * ((variance + epsilon).rsqrt() * scale) + offset;
    let unbiased = match count.constant() {
        Some(count) => variance * (count as f64 / (count - 1).max(1) as f64),
        None => variance * (op.b.size_scalar(x.dtype(), count) / (count - 1).max(1)),
    };
    let mut running = [mean, unbiased];
    if rate != 1.0 {
        let old: [_; 2] = channel_vectors(op, 3, x)?;
        running = [0, 1].map(|i| (1.0 - rate) * old[i] + rate * running[i]);
    }
    Ok((y, [running[0], running[1], mean, variance]))
}

fn batch_norm(op: &Op) -> Lowered {
    let (input, epsilon, rate) = (op.input(0)?, op.attr("epsilon")?, op.attr("exponential_avg_factor")?);
    let layout = batch_layout(op, input)?;
    let x = layout.inward(input)?.widen();
    let (mut y, mut moments) = if op.attr("is_training")? {
        train(op, x, epsilon, rate)?
    } else {
        let vectors @ [_, _, mean, variance] = channel_vectors(op, 1, x)?;
        (normalize(x, vectors, epsilon), [mean, variance, mean, variance])
    };
    if x.is_empty() {
        moments = moments.map(|moment| moment.constant_like(f64::NAN));
    }
    for side in op.input_range(5..op.input_count())? {
        expect_shape("`side_input`", side, input.sizes())?;
        y = y + layout.inward(side)?.widen();
    }
    if let Some(activation) = op.optional_attr::<String>("activation_mode")? {
        y = activate(op, &activation, y)?;
    }
    let dtype = op.input(1)?.dtype();
    op.result(layout.outward(y.convert(input.dtype()))?)?;
    op.results(moments.map(|moment| moment.convert(dtype)))?;
    // From V3 on there is a result for cuDNN's workspace.
    op.results((op.result_count() > 5).then(|| op.b.scalar(dtype, 0)))
}

/// In training the moments depend on `x`, which takes from `dy` its mean and its part along `x`.
fn batch_norm_gradient(op: &Op) -> Lowered {
    let [dy, input] = op.inputs()?;
    expect_shape("`y_backprop`", dy, input.sizes())?;
    let layout = batch_layout(op, input)?;
    let (dy, x) = (layout.inward(dy)?.widen(), layout.inward(input)?.widen());
    let [scale, mean, variance] = channel_vectors(op, 2, x)?;
    let (centered, inverse) = (x - mean, (variance + op.attr::<f64>("epsilon")?).rsqrt());
    let (d_offset, along) = (total(dy)?, total(dy * centered)?);
    let d_scale = if x.is_empty() { along } else { along * inverse };
    let free = match op.attr("is_training")? {
        true => dy - d_offset / population(x) - centered * (d_scale * inverse / population(x)),
        false => dy,
    };
    let dtype = op.result_dtype(1)?;
    let unused = op.b.full(dtype, &[0], 0)?;
    op.result(layout.outward((free * (scale * inverse)).convert(input.dtype()))?)?;
    op.results([d_scale.convert(dtype), d_offset.convert(dtype), unused, unused])
}

/// The sum over the channels within `depth_radius` of each.
fn nearby_sum<'c>(op: &Op, x: Value<'c>) -> Result<Value<'c>> {
    let ([.., channels], radius) = (x.size_array::<4>()?, op.attr::<i64>("depth_radius")?);
    ensure!((0..i32::MAX.into()).contains(&radius), "`depth_radius` {radius} is out of range");
    let radius = radius.min(channels.bounds()[1]);
    let window = Window { size: 2 * radius + 1, padding: [radius; 2], ..Window::UNIT };
    x.reduce_window(&[Window::UNIT, Window::UNIT, Window::UNIT, window], 0, |a, b| a + b)
}

fn response<'c>(op: &Op, x: Value<'c>) -> Result<Value<'c>> {
    Ok(op.attr::<f64>("bias")? + op.attr::<f64>("alpha")? * nearby_sum(op, x * x)?)
}

/// `x / (bias + alpha * sum(x²)) ^ beta`.
fn lrn(op: &Op) -> Lowered {
    let (x, beta) = (op.input(0)?, op.attr::<f64>("beta")?);
    op.result((x.widen() * response(op, x.widen())?.pow(-beta)).convert(x.dtype()))
}

fn lrn_gradient(op: &Op) -> Lowered {
    let (inputs, alpha, beta) = (op.inputs()?, op.attr::<f64>("alpha")?, op.attr::<f64>("beta")?);
    let [dy, x, y] = inputs.map(Value::widen);
    expect_shape("`input_grads`", dy, x.sizes())?;
    expect_shape("`output_image`", y, x.sizes())?;
    let norm = response(op, x)?;
    let dx = dy * norm.pow(-beta) - 2.0 * alpha * beta * x * nearby_sum(op, dy * y / norm)?;
    op.result(dx.convert(inputs[0].dtype()))
}

/// The batch normalization of TensorFlow's first releases, which old frozen graphs hold.
fn global_normalization(op: &Op) -> Lowered {
    let input = op.input(0)?;
    let x = input.widen();
    let [mean, variance, offset, scale] = channel_vectors(op, 1, x)?;
    let scale = if op.attr("scale_after_normalization")? { scale } else { scale.constant_like(1) };
    op.result(
        normalize(x, [scale, offset, mean, variance], op.attr("variance_epsilon")?).convert(input.dtype()),
    )
}

pub const RULES: Rules = &[
    rule("BatchNormWithGlobalNormalization", global_normalization),
    rule("FusedBatchNorm", batch_norm),
    rule("FusedBatchNormGrad", batch_norm_gradient),
    rule("FusedBatchNormGradV2", batch_norm_gradient),
    rule("FusedBatchNormGradV3", batch_norm_gradient),
    rule("FusedBatchNormV2", batch_norm),
    rule("FusedBatchNormV3", batch_norm),
    rule("LRN", lrn),
    rule("LRNGrad", lrn_gradient),
    rule("_FusedBatchNormEx", batch_norm),
];
