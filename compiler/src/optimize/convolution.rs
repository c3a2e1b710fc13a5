//! Other forms of convolution, for the cases in which XLA's own code for the CPU is slow.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::kernels::interleave;
use super::masks::Masked;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Convolution, Dot, Hlo, Opcode, Window};
use crate::rewrite::{self, Rewritten};

/// Past this many terms, XLA's compile time outweighs the gain.
const MAX_TERMS: i64 = 128;
const MAX_PHASES: i64 = 16;

/// Makes plain 2-D convolutions of transposed, grouped and 3-D ones. Depthwise ones stay, since a kernel takes them.
pub fn split<'c>(b: &'c Builder<'c>) -> Result<()> {
    each(b, |sum| match (split_phases(sum)?, parts(sum)) {
        (None, Some((_, kernel, how))) if how.feature_groups > 1 && kernel.trailing::<2>()?.1[0] > 1 => {
            ungrouped(sum)
        }
        (None, _) => flattened(sum),
        (phases, _) => Ok(phases),
    })
}

pub fn ungroup<'c>(b: &'c Builder<'c>) -> Result<()> {
    each(b, ungrouped)
}

pub fn pointwise_to_dot<'c>(b: &'c Builder<'c>) -> Result<()> {
    each(b, pointwise_as_dot)
}

fn each<'c>(b: &'c Builder<'c>, pattern: fn(Value<'c>) -> Rewritten<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::Convolution), pattern)
}

fn parts(sum: Value) -> Option<(Value, Value, Convolution)> {
    let Hlo::Convolution { input, kernel, how, .. } = sum.view() else { return None };
    (how.batch_groups == 1 && input.count() > 0 && sum.count() > 0).then_some((input, kernel, how))
}

/// A transposed convolution spreads its input out by `s`, and so multiplies mostly zeros. Results that
/// are equal modulo `s` meet the input through every `s`-th tap, so they are a plain convolution with
/// those taps. This takes one axis, and is applied again for the next, unless the image is padded.
fn split_phases(sum: Value) -> Rewritten {
    let Some((x, kernel, how)) = parts(sum) else { return Ok(None) };
    let count = how.windows.iter().fold(1, |count: i64, window| count.saturating_mul(window.base_dilation));
    let is_spread = |w: &Window| w.base_dilation > 1 && w.stride == 1 && w.dilation == 1;
    let is_wanted = count <= MAX_PHASES && x.dtype() == DType::F32 && kernel.is_fixed();
    let axes = how.windows.iter().positions(is_spread).collect_vec();
    let Some(&axis) = axes.first().filter(|_| is_wanted) else { return Ok(None) };
    let (b, masked) = (sum.builder(), Masked::of(x));
    if let (&[down, across], true) = (&how.windows[..], masked.is_open())
        && let Some(height) = masked.length(1).positions(b, down)
        && let Some(width) = masked.length(2).positions(b, across)
    {
        let steps = [0, 1].map(|axis| if axes.contains(&axis) { how.windows[axis].base_dilation } else { 1 });
        let phases = phases(x, kernel, &how, sum.dims(), &axes)?;
        return interleave(phases, steps, [masked.length(0), height, width], sum.dims()).map(Some);
    }
    let interleaved = b.stack(&phases(x, kernel, &how, sum.dims(), &[axis])?, axis + 2)?;
    let mut dims = sum.dims().to_vec();
    dims[axis + 1] = interleaved.dims()[axis + 1] * how.windows[axis].base_dilation;
    interleaved.reshape(&dims)?.slice_axis(axis + 1, 0..sum.dims()[axis + 1]).map(Some)
}

/// The phases on these spatial axes of a convolution whose result has the sizes `dims`.
fn phases<'c>(
    x: Value<'c>,
    kernel: Value<'c>,
    how: &Convolution,
    dims: &[i64],
    axes: &[usize],
) -> Result<Vec<Value<'c>>> {
    let phase = |phases: Vec<i64>| {
        let (mut starts, mut strides) = (vec![0; kernel.rank()], vec![1; kernel.rank()]);
        let (mut how, mut dims) = (how.clone(), dims.to_vec());
        for (&axis, phase) in axes.iter().zip(phases) {
            let Window { size, padding: [before, _], base_dilation: step, .. } = how.windows[axis];
            (starts[axis], strides[axis]) = ((before - phase).rem_euclid(step), step);
            dims[axis + 1] = (dims[axis + 1] + step - 1) / step;
            let (size, before) = ((size - starts[axis] + step - 1) / step, (before - phase).div_euclid(step));
            let after = dims[axis + 1] + size - 1 - x.dims()[axis + 1] - before;
            how.windows[axis] = Window { size, padding: [before, after], ..Window::UNIT };
        }
        if how.windows.iter().any(|window| window.size == 0) {
            return x.builder().full(x.dtype(), &dims, 0);
        }
        x.convolve(kernel.slice(&starts, kernel.dims(), &strides)?, &how)
    };
    axes.iter().map(|&axis| 0..how.windows[axis].base_dilation).multi_cartesian_product().map(phase).collect()
}

/// A 3-D convolution is a 2-D one of each plane of the result, whose channels are the planes that its taps meet.
fn flattened<'c>(sum: Value<'c>) -> Rewritten<'c> {
    let Some((x, kernel, how)) = parts(sum).filter(|(.., how)| how.feature_groups == 1) else {
        return Ok(None);
    };
    let &[deep @ Window { size: ..=MAX_TERMS, .. }, down, across] = &how.windows[..] else { return Ok(None) };
    let ([batch, _, height, width, channels], planes) = (x.shape()?, sum.dims()[1]);
    let windows = [deep, Window::UNIT, Window::UNIT];
    let padded = pad(Masked::of(x).bare(), &windows)?;
    let met = |tap| {
        let dims = [batch, planes, height, width, channels];
        shifted(padded, &windows, &[tap, 0, 0], &dims)?.reshape(&[batch * planes, height, width, channels])
    };
    let image = x.builder().concat(&(0..deep.size).map(met).collect::<Result<Vec<_>>>()?, 3)?;
    let dims = [down.size, across.size, deep.size * channels, sum.dims()[4]];
    let kernel = kernel.transpose(&[1, 2, 0, 3, 4])?.reshape(&dims)?;
    image.convolve(kernel, &Convolution { windows: vec![down, across], ..how })?.reshape(sum.dims()).map(Some)
}

/// A depthwise convolution becomes a sum over its taps, and any other grouped one a convolution
/// for each group.
fn ungrouped<'c>(sum: Value<'c>) -> Rewritten<'c> {
    let Some((x, kernel, how)) = parts(sum).filter(|(.., how)| how.feature_groups > 1) else {
        return Ok(None);
    };
    let ((taps, [inputs, outputs]), groups) = (kernel.trailing()?, how.feature_groups);
    if inputs == 1 && taps.iter().product::<i64>() <= MAX_TERMS {
        return depthwise(x, kernel, &how.windows, sum.dims()).map(Some);
    }
    if groups > MAX_TERMS {
        return Ok(None);
    }
    let (last, plain) = (x.rank() - 1, Convolution { feature_groups: 1, ..how });
    let group =
        |value: Value<'c>, index: i64, size: i64| value.slice_axis(last, index * size..(index + 1) * size);
    let masked = Masked::of(x);
    let convolve = |index| {
        masked
            .put_on(group(masked.operand, index, inputs)?)
            .convolve(group(kernel, index, outputs / groups)?, &plain)
    };
    x.builder().concat(&(0..groups).map(convolve).collect::<Result<Vec<_>>>()?, last).map(Some)
}

fn depthwise<'c>(x: Value<'c>, kernel: Value<'c>, windows: &[Window], dims: &[i64]) -> Result<Value<'c>> {
    let ((space, [channels]), outputs) = (x.trailing()?, dims[dims.len() - 1]);
    let repeated =
        x.broadcast_in_dim(&[x.dims(), &[outputs / channels]].concat(), &(0..x.rank()).collect_vec());
    let x = if outputs == channels { x } else { repeated?.reshape(&[space, &[outputs]].concat())? };
    // Without the barrier, XLA would compute the padded input anew for every tap.
    let padded = pad(x, windows)?.barrier();
    let mut terms = Vec::new();
    for tap in windows.iter().map(|window| 0..window.size).multi_cartesian_product() {
        let weights =
            tap.iter().try_fold(kernel, |weights, &index| weights.index_axis(0, index))?.squeeze(0)?;
        terms.push(shifted(padded, windows, &tap, dims)? * weights);
    }
    Ok(terms.into_iter().reduce(|sum, term| sum + term).unwrap_or(padded))
}

/// A convolution with one tap is a matrix product over the channels.
fn pointwise_as_dot(sum: Value) -> Rewritten {
    let is_pointwise =
        |how: &Convolution| how.feature_groups == 1 && how.windows.iter().all(|window| window.size == 1);
    let Some((x, kernel, how)) = parts(sum).filter(|(.., how)| is_pointwise(how)) else { return Ok(None) };
    let (dims, (_, [inputs, outputs])) = (sum.dims(), kernel.trailing()?);
    let x = shifted(pad(x, &how.windows)?, &how.windows, &vec![0; how.windows.len()], dims)?;
    let rows = x.reshape(&[x.count() / inputs, inputs])?;
    rows.dot(kernel.reshape(&[inputs, outputs])?, &Dot::over(1, 0))?.reshape(dims).map(Some)
}

fn pad<'c>(x: Value<'c>, windows: &[Window]) -> Result<Value<'c>> {
    let space = windows.iter().map(|window| [window.padding[0], window.padding[1], window.base_dilation - 1]);
    x.pad(x.scalar_like(0), &[[0; 3]].into_iter().chain(space).chain([[0; 3]]).collect_vec())
}

/// The elements of a padded input that one tap meets, for a result of shape `dims`.
fn shifted<'c>(padded: Value<'c>, windows: &[Window], tap: &[i64], dims: &[i64]) -> Result<Value<'c>> {
    let (mut starts, mut limits, mut strides) =
        (vec![0; dims.len()], padded.dims().to_vec(), vec![1; dims.len()]);
    for (axis, (window, index)) in (1..).zip(windows.iter().zip(tap)) {
        (starts[axis], strides[axis]) = (index * window.dilation, window.stride);
        limits[axis] = starts[axis] + (dims[axis] - 1) * window.stride + 1;
    }
    padded.slice(&starts, &limits, &strides)
}
