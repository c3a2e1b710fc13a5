//! The contents of sliding windows, and grayscale dilation.
//!
//! Patches are gathered, not convolved with an identity filter, so they take any type and keep a
//! NaN in its place.

use tf2hlo_tensor::Scalar;

use super::max_pool::least_finite;
use super::window::{Layout, Sliding, expect_shape, positions};
use crate::builder::{Builder, Scatter, Window};
use crate::rules::prelude::*;

/// Whether the window's positions lie end to end.
fn tiles(window: Window) -> bool {
    window.stride == window.size && window.dilation == 1
}

/// The index into the padded axis of each `[position, tap]`.
fn tap_indices<'c>(b: &'c Builder<'c>, window: Window, positions: Size<'c>) -> Result<Value<'c>> {
    let iota = |axis| b.iota(DType::I64, [positions, window.size.into()], axis);
    Ok(iota(0)? * window.stride + iota(1)? * window.dilation)
}

/// The padding after which the windows cover a tensor exactly.
fn exact_padding<'c>(windows: &[Sliding<'c>], input: &[Size<'c>], output: &[Size<'c>]) -> Vec<[Size<'c>; 3]> {
    let edges = itertools::izip!(windows, input, output).map(|(&w, &n, &m)| w.flush(n, m).padding);
    edges.map(|[before, after]| [before, after, 0.into()]).collect()
}

/// The windows' positions, with a new axis `at` that holds each one's elements in row-major order.
pub fn patches<'c>(
    x: Value<'c>,
    windows: &[Sliding<'c>],
    fill: impl Into<Scalar>,
    at: usize,
) -> Result<Value<'c>> {
    let (output, rank) = (positions(windows, &x.sizes())?, x.rank());
    let taps = windows.iter().fold(1, |taps: i64, window| taps.saturating_mul(window.shape.size));
    let dims = [&output[..at], &[taps.into()], &output[at..]].concat();
    if x.is_empty() || output.iter().any(|&count| count == 0) {
        return x.builder().full(x.dtype(), &dims, fill);
    }
    let mut x = x.pad(x.scalar_like(fill), &exact_padding(windows, &x.sizes(), &output))?;
    for (axis, window) in
        windows.iter().map(|window| window.shape).enumerate().filter(|&(_, window)| !tiles(window))
    {
        let indices = tap_indices(x.builder(), window, output[axis])?;
        x = x.take(indices.reshape([indices.volume()])?, axis)?;
    }
    let pairs = output
        .iter()
        .zip(windows)
        .flat_map(|(&count, window)| [count, window.shape.size.into()])
        .collect_vec();
    let (position, tap) = (|axis| 2 * axis, |axis| 2 * axis + 1);
    let order = (0..at).map(position).chain((0..rank).map(tap)).chain((at..rank).map(position));
    x.reshape(&pairs)?.transpose(&order.collect_vec())?.reshape(&dims)
}

/// Sums [`patches`], with the taps on axis 0, back into a tensor of shape `dims`.
pub fn add_patches<'c>(patches: Value<'c>, windows: &[Sliding<'c>], dims: &[Size<'c>]) -> Result<Value<'c>> {
    let (b, output, rank) = (patches.builder(), &patches.sizes()[1..], dims.len());
    if patches.is_empty() {
        return b.full(patches.dtype(), dims, 0);
    }
    let (sizes, padding) = (
        windows.iter().map(|w| Size::from(w.shape.size)).collect_vec(),
        exact_padding(windows, dims, output),
    );
    let mut x = patches
        .reshape(&[&sizes, output].concat())?
        .transpose(&(0..rank).flat_map(|axis| [rank + axis, axis]).collect_vec())?
        .reshape(&output.iter().zip(&sizes).map(|(&count, &size)| count * size).collect_vec())?;
    for (axis, window) in
        windows.iter().map(|window| window.shape).enumerate().filter(|&(_, window)| !tiles(window))
    {
        let indices = tap_indices(b, window, output[axis])?;
        let mut sums = x.sizes();
        sums[axis] = dims[axis] + padding[axis][0] + padding[axis][1];
        x = add_along(b.full(x.dtype(), &sums, 0)?, axis, indices, x)?;
    }
    x.pad(x.scalar_like(0), &padding.iter().map(|amounts| amounts.map(|amount| -amount)).collect_vec())
}

/// Adds each slice of `updates` along `axis` to the slice of `sums` that its index names.
fn add_along<'c>(sums: Value<'c>, axis: usize, indices: Value<'c>, updates: Value<'c>) -> Result<Value<'c>> {
    let how = Scatter {
        update_window_dims: sums.other_axes(&[axis]),
        inserted_window_dims: vec![axis],
        scatter_dims_to_operand_dims: vec![axis],
    };
    sums.scatter(indices.reshape([indices.volume(), 1.into()])?, updates, &how, |a, b| Ok(a + b))
}

/// A tensor of shape `dims` that sums the updates at their row-major indices.
pub fn add_at<'c>(dims: &[Size<'c>], indices: Value<'c>, updates: Value<'c>) -> Result<Value<'c>> {
    let zeros = updates.builder().full(updates.dtype(), [dims.iter().copied().product::<Size>()], 0)?;
    add_along(zeros, 0, indices, updates.reshape([updates.volume()])?)?.reshape(dims)
}

/// Windows of these sizes with the op's `strides` and `rates`, which must all be spatial.
fn sliding<'c>(op: &Op, x: Value<'c>, rank: usize, sizes: Vec<i64>) -> Result<Vec<Sliding<'c>>> {
    let layout = Layout::of(op, rank)?;
    let rates = layout.reorder("rates", op.optional_attr("rates")?.unwrap_or_else(|| vec![1; rank]))?;
    let (sizes, strides) =
        (layout.reorder("ksizes", sizes)?, layout.reorder("strides", op.attr("strides")?)?);
    let windows = layout.windows(op, &layout.inward(x)?.sizes(), &sizes, &strides, &rates)?;
    let spatial = [windows[0].fixed(), windows[rank - 1].fixed()] == [Some(Window::UNIT); 2];
    ensure!(spatial, "sizes, strides and rates must be 1 on the batch and the channels");
    Ok(windows)
}

fn extract(op: &Op, rank: usize) -> Lowered {
    let x = op.input(0)?;
    let patches = patches(x, &sliding(op, x, rank, op.attr("ksizes")?)?, 0, rank - 1)?;
    let (positions, [taps, channels]) = patches.trailing_sizes()?;
    op.result(patches.reshape(&[positions, vec![taps * channels]].concat())?)
}

/// `x + filter` as `[batch, row, column, tap, channel]`. Padding, NaN and minus infinity become the
/// least finite value, from which the kernel starts.
fn dilation_terms<'c>(op: &Op<'c>) -> Result<(Vec<Sliding<'c>>, Value<'c>)> {
    let [x, filter] = op.inputs()?;
    let [height, width, channels] = filter.shape()?;
    let (windows, floor) = (sliding(op, x, 4, vec![1, height, width, 1])?, least_finite(x));
    ensure!(x.dim(3)? == channels, "filter {filter} does not have the channels of input {x}");
    let terms = patches(x, &windows, 0, 3)? + filter.reshape(&[height * width, channels])?;
    let inside = patches(
        op.b.full(DType::Bool, [1.into(), x.size(1)?, x.size(2)?, 1.into()], true)?,
        &windows,
        false,
        3,
    )?;
    Ok((windows, (inside & terms.gt(floor)).select(terms, floor)))
}

/// The windows, the first tap at which each has its maximum, and the gradient that goes there.
fn dilation_winners<'c>(op: &Op<'c>) -> Result<(Vec<Sliding<'c>>, Value<'c>, Value<'c>)> {
    let ((windows, terms), dy) = (dilation_terms(op)?, op.input(2)?);
    let (best, taps) = (terms.reduce_max(&[3])?, op.b.iota(DType::I64, terms.sizes(), 3)?);
    expect_shape("`out_backprop`", dy, best.sizes())?;
    Ok((windows, terms.eq(best.expand_dims(3)?).select(taps, taps.highest()).reduce_min(&[3])?, dy))
}

fn dilation_input_gradient(op: &Op) -> Lowered {
    let ((windows, tap, dy), x) = (dilation_winners(op)?, op.input(0)?);
    let ([_, height, width, channels], iota) =
        (x.size_array()?, |axis| op.b.iota(DType::I64, tap.sizes(), axis));
    let [(down, top), (across, left)] = [1, 2].map(|axis| (windows[axis].shape, windows[axis].padding[0]));
    // Where no term beats the least finite value, tap 0 wins, and may lie in the padding.
    let row = (iota(1)? * down.stride + tap / across.size * down.dilation - top).max(0);
    let column = (iota(2)? * across.stride + tap % across.size * across.dilation - left).max(0);
    op.result(add_at(&x.sizes(), ((iota(0)? * height + row) * width + column) * channels + iota(3)?, dy)?)
}

fn dilation_filter_gradient(op: &Op) -> Lowered {
    let ((_, tap, dy), filter) = (dilation_winners(op)?, op.input(1)?);
    op.result(add_at(&filter.sizes(), tap * filter.dim(2)? + op.b.iota(DType::I64, tap.sizes(), 3)?, dy)?)
}

pub const RULES: Rules = &[
    rule("Dilation2D", |op| op.result(dilation_terms(op)?.1.reduce_max(&[3])?)),
    rule("Dilation2DBackpropFilter", dilation_filter_gradient).variant(&[Variant::Gradient]),
    rule("Dilation2DBackpropInput", dilation_input_gradient).variant(&[Variant::Gradient]),
    rule("ExtractImagePatches", |op| extract(op, 4)),
    rule("ExtractVolumePatches", |op| extract(op, 5)),
];
