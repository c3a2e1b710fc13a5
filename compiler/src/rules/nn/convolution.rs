//! Convolutions and their gradients, which are convolutions too.

use itertools::izip;

use super::window::{Layout, Sliding, expect_shape, pad_open, positions, shape_input};
use crate::builder::{Convolution, Window};
use crate::rules::prelude::*;

/// The forward convolution that an op is, or is a gradient of. Its shapes have the channels last.
struct Geometry<'c> {
    layout: Layout,
    input: Vec<Size<'c>>,
    /// `[taps..., in / groups, out]`, which for a depthwise op is a reshape of its filter.
    filter: Vec<i64>,
    output: Vec<Size<'c>>,
    /// One for each axis.
    windows: Vec<Sliding<'c>>,
    groups: i64,
}

impl<'c> Geometry<'c> {
    /// From the shapes as the op has them.
    fn of(op: &Op, rank: usize, input: &[Size<'c>], filter: &[i64]) -> Result<Self> {
        let fits = input.len() == rank && filter.len() == rank;
        ensure!(fits, "the input {input:?} and the filter {filter:?} must have rank {rank}");
        let (layout, last) = (Layout::of(op, rank)?, rank - 1);
        let (input, mut filter) = (layout.reorder("input", input.to_vec())?, filter.to_vec());
        let (channels, depth) = (input[last].pin(), filter[last - 1]);
        if op.is(Variant::Depthwise) {
            ensure!(channels == depth, "the input has {channels} channels, and the filter {depth}");
            (filter[last - 1], filter[last]) = (1, depth.saturating_mul(filter[last]));
        }
        let groups = channels.checked_div(filter[last - 1]).unwrap_or(0).max(1);
        let fits = filter[last - 1] > 0 && channels % filter[last - 1] == 0 && filter[last] % groups == 0;
        ensure!(fits, "filter {filter:?} does not divide {channels} input channels into groups");

        let strides = layout.reorder("strides", op.attr("strides")?)?;
        let dilations = op.optional_attr::<Vec<i64>>("dilations")?.filter(|list| !list.is_empty());
        let dilations = layout.reorder("dilations", dilations.unwrap_or_else(|| vec![1; rank]))?;
        let spatial = [strides[0], strides[last], dilations[0], dilations[last]] == [1; 4];
        ensure!(spatial, "strides and dilations must be 1 on the batch and the channels");
        let sizes = [&[1], &filter[..last - 1], &[1]].concat();
        let windows = layout.windows(op, &input, &sizes, &strides, &dilations)?;
        let mut output = positions(&windows, &input)?;
        output[last] = filter[last].into();
        Ok(Self { layout, input, filter, output, windows, groups })
    }

    /// The gradient with respect to the output, with the channels last.
    fn gradient(&self, op: &Op<'c>) -> Result<Value<'c>> {
        let gradient = self.layout.inward(op.input(2)?)?;
        expect_shape("with its channels last, `out_backprop`", gradient, &self.output)?;
        Ok(gradient)
    }

    fn is_empty(&self) -> bool {
        self.input.iter().chain(&self.output).any(|&size| size == 0)
    }

    /// Maps each spatial axis's window, input size and output size.
    fn map_windows<T>(&self, map: impl Fn(Sliding<'c>, Size<'c>, Size<'c>) -> T) -> Vec<T> {
        let spatial = izip!(&self.windows, &self.input, &self.output).dropping(1).dropping_back(1);
        spatial.map(|(&w, &n, &m)| map(w, n, m)).collect()
    }
}

/// The convolution that the op's attributes describe, in the op's data format.
pub fn convolve<'c>(op: &Op<'c>, rank: usize, x: Value<'c>, filter: Value<'c>) -> Result<Value<'c>> {
    let shapes = Geometry::of(op, rank, &x.sizes(), filter.dims())?;
    if shapes.is_empty() {
        return shapes.layout.outward(op.b.full(x.dtype(), &shapes.output, 0)?);
    }
    let (x, windows) = pad_open(shapes.layout.inward(x)?, &shapes.windows, 0)?;
    let windows = windows[1..rank - 1].to_vec();
    let how = Convolution { windows, feature_groups: shapes.groups, batch_groups: 1 };
    shapes.layout.outward(x.convolve(filter.reshape(&shapes.filter)?, &how)?)
}

fn forward(op: &Op, rank: usize) -> Lowered {
    op.result(convolve(op, rank, op.input(0)?, op.input(1)?)?)
}

/// Any number of batch axes, which act as one.
fn general(op: &Op) -> Lowered {
    let ([x, filter], batch_dims) = (op.inputs()?, op.attr::<i64>("batch_dims")?);
    let sizes = x.sizes();
    let split = usize::try_from(batch_dims).ok().and_then(|count| sizes.split_at_checked(count));
    let (batch, rest) = split.ok_or_else(|| invalid!("{x} does not have {batch_dims} batch axes"))?;
    let flat = x.reshape(&[&[batch.iter().copied().product()], rest].concat())?;
    let (channels, groups) = (flat.dim(Layout::of(op, flat.rank())?.channels)?, op.attr::<i64>("groups")?);
    let fits = filter.count() > 0 && filter.trailing::<2>()?.1[0].checked_mul(groups) == Some(channels);
    ensure!(fits, "filter {filter} does not fit {channels} input channels in {groups} groups");
    let y = convolve(op, flat.rank(), flat, filter)?;
    op.result(y.reshape(&[batch, &y.sizes()[1..]].concat())?)
}

/// The gradient, spread out by the strides, convolved with the filter mirrored in space and with
/// its input and output channels swapped within each group.
fn input_gradient<'c>(op: &Op<'c>, rank: usize, input: &[Size<'c>]) -> Lowered {
    let filter = op.input(1)?;
    let shapes = Geometry::of(op, rank, input, filter.dims())?;
    let (gradient, groups, space) = (shapes.gradient(op)?, shapes.groups, (0..rank - 2).collect_vec());
    if shapes.is_empty() {
        return op.result(op.b.full(filter.dtype(), input, 0)?);
    }
    let (taps, [inputs, outputs]) = filter.reshape(&shapes.filter)?.trailing()?;
    let swapped = filter
        .reshape(&[taps, &[inputs, groups, outputs / groups]].concat())?
        .transpose(&[&space[..], &[rank, rank - 1, rank - 2]].concat())?
        .reshape(&[taps, &[outputs / groups, groups * inputs]].concat())?;
    // The window has the most padding that any size needs, and what that gives too much is cut off.
    let widest = shapes.map_windows(|window, length, positions| {
        let (back, limit) = (window.transposed(length, positions), window.span() + window.shape.stride);
        let padding = back.padding.map(|amount| amount.bounds()[1].min(limit));
        (Window { padding, ..back.shape }, padding[0] - back.padding[0])
    });
    let (windows, excess): (Vec<_>, Vec<_>) = widest.into_iter().unzip();
    let how = Convolution { windows, feature_groups: groups, batch_groups: 1 };
    let mut sums = gradient.convolve(swapped.reverse(&space)?, &how)?;
    for (axis, start) in (1..).zip(excess) {
        sums = sums.slice_axis(axis, start..start + shapes.input[axis])?;
    }
    op.result(shapes.layout.outward(sums)?)
}

/// `input_sizes` may hold just the height and the width.
fn input_gradient_2d(op: &Op) -> Lowered {
    let mut input = shape_input(op, 0)?;
    if input.len() == 2 {
        input.insert(0, op.input(2)?.size(0)?);
        input.insert(Layout::of(op, 4)?.channels, op.input(1)?.size(2)?);
    }
    input_gradient(op, 4, &input)
}

/// The input convolved with the gradient, summing over the batch. Strides and dilations swap roles.
fn filter_gradient(op: &Op, rank: usize, filter: &[Size]) -> Lowered {
    let (x, filter) = (op.input(0)?, &filter.iter().map(|size| size.pin()).collect_vec());
    let shapes = Geometry::of(op, rank, &x.sizes(), filter)?;
    let (gradient, last) = (shapes.gradient(op)?, rank - 1);
    if shapes.is_empty() {
        return op.result(op.b.full(x.dtype(), filter, 0)?);
    }
    let windows = shapes.map_windows(|window, length, size| Window {
        size: size.pin(),
        stride: window.shape.dilation,
        dilation: window.shape.stride,
        ..window.flush(length, size).pin()
    });
    let by_channel = shapes.layout.inward(x)?.move_axis(0, last)?.move_axis(last - 1, 0)?;
    let how = Convolution { windows, feature_groups: 1, batch_groups: shapes.groups };
    let sums = by_channel.convolve(gradient.move_axis(0, last - 1)?, &how)?;
    op.result(sums.move_axis(0, last - 1)?.reshape(filter)?)
}

pub const RULES: Rules = &[
    rule("Conv", general).multiplies("input filter"),
    rule("Conv2D", |op| forward(op, 4)).multiplies("input filter"),
    rule("Conv2DBackpropFilter", |op| filter_gradient(op, 4, &shape_input(op, 1)?))
        .multiplies("input out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv2DBackpropFilterV2", |op| filter_gradient(op, 4, &op.input(1)?.sizes()))
        .multiplies("input out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv2DBackpropInput", input_gradient_2d)
        .multiplies("filter out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv2DBackpropInputV2", |op| input_gradient(op, 4, &op.input(0)?.sizes()))
        .multiplies("filter out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv3D", |op| forward(op, 5)).multiplies("input filter"),
    rule("Conv3DBackpropFilter", |op| filter_gradient(op, 5, &op.input(1)?.sizes()))
        .multiplies("input out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv3DBackpropFilterV2", |op| filter_gradient(op, 5, &shape_input(op, 1)?))
        .multiplies("input out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv3DBackpropInput", |op| input_gradient(op, 5, &op.input(0)?.sizes()))
        .multiplies("filter out_backprop")
        .variant(&[Variant::Gradient]),
    rule("Conv3DBackpropInputV2", |op| input_gradient(op, 5, &shape_input(op, 0)?))
        .multiplies("filter out_backprop")
        .variant(&[Variant::Gradient]),
    rule("DepthwiseConv2dNative", |op| forward(op, 4))
        .multiplies("input filter")
        .variant(&[Variant::Depthwise]),
    rule("DepthwiseConv2dNativeBackpropFilter", |op| filter_gradient(op, 4, &shape_input(op, 1)?))
        .multiplies("input out_backprop")
        .variant(&[Variant::Depthwise, Variant::Gradient]),
    rule("DepthwiseConv2dNativeBackpropInput", |op| input_gradient(op, 4, &shape_input(op, 0)?))
        .multiplies("filter out_backprop")
        .variant(&[Variant::Depthwise, Variant::Gradient]),
];
