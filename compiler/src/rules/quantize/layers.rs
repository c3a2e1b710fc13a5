//! Matrix products, convolution, pooling, normalization and resizing for TensorFlow 1's quantized tensors.

use super::exact::Exact;
use super::range::{Range, operand, operands};
use crate::builder::{Convolution, Dot, Window};
use crate::rules::prelude::*;

/// Batch normalization gives its results in the range from minus this to this.
const NORMALIZED_LIMIT: f64 = (1 << 20) as f64;

fn matmul(op: &Op) -> Lowered {
    let both @ [(a, a_range), (b, b_range)] = operands(op)?;
    ensure!(a.rank() == 2 && b.rank() == 2, "the inputs are {a} and {b}, expected matrices");
    a_range.check_not_empty(op).and(b_range.check_not_empty(op))?;
    let [a, b] = both.map(|(x, range)| x.convert(DType::I32) - range.zero_level());
    let how =
        Dot::over(usize::from(!op.attr::<bool>("transpose_a")?), op.attr::<bool>("transpose_b")?.into());
    a_range.of_products(b_range).give(op, a.dot(b, &how)?)
}

/// The windows of an op on an image, and the padding with which they cover each axis exactly.
/// `before` says how much goes in front, given the total, which is negative where elements are left over,
/// and whether the op's padding is SAME.
fn windows<'c>(
    op: &Op<'c>,
    x: Value<'c>,
    sizes: &[i64],
    before: fn(Size<'c>, bool) -> Size<'c>,
) -> Result<(Vec<Window>, Vec<[Size<'c>; 3]>)> {
    let (lengths, strides) = (x.size_array::<4>()?, op.attr::<Vec<i64>>("strides")?);
    let is_valid = |list: &[i64]| matches!(list, [1, _, _, _]) && list.iter().all(|&n| n > 0 && n < 1 << 31);
    ensure!(
        is_valid(sizes) && is_valid(&strides),
        "a window cannot have sizes {sizes:?} and strides {strides:?}"
    );
    let same = match op.attr::<String>("padding")?.as_str() {
        "SAME" => true,
        "VALID" => false,
        other => return Err(invalid!("padding {other} is unknown")),
    };
    let axis = |(length, &size, stride): (Size<'c>, &i64, i64)| {
        ensure!(same || length - size > -2 * stride, "a window of {size} does not fit in {length} elements");
        let count = if same { length.div_ceil(stride) } else { ((length - size) / stride + 1).max(0) };
        let total = (count - 1) * stride + size - length;
        let front = before(total, same);
        Ok((Window { size, stride, ..Window::UNIT }, [front, (total - front).max(-front - length), 0.into()]))
    };
    itertools::izip!(lengths, sizes, strides).map(axis).collect()
}

/// Unlike Conv2D, it drops the elements that are left over from both ends.
fn convolution(op: &Op) -> Lowered {
    let [(x, x_range), (filter, filter_range)] = operands(op)?;
    let [height, width, _, _] = filter.shape()?;
    ensure!(!x.is_empty() && !filter.is_empty(), "the input {x} or the filter {filter} is empty");
    let (windows, padding) = windows(op, x, &[1, height, width, 1], |total, same| {
        let total = total + i64::from(!same);
        total.max(0) / 2 - (-total).max(0) / 2
    })?;
    let fits = windows[1].stride == windows[2].stride && windows[3].stride == 1;
    ensure!(fits, "the strides must be equal over the rows and the columns, and 1 over the channels");
    // The kernel pads with the low byte of the level of zero, unless that level is negative.
    let zero = x_range.zero_level();
    let padded = x.convert(DType::I32).pad(zero.lt(0).select(zero, zero & 0xff), &padding)? - zero;
    let how = Convolution { windows: windows[1..3].to_vec(), feature_groups: 1, batch_groups: 1 };
    let sums = padded.convolve(filter.convert(DType::I32) - filter_range.zero_level(), &how)?;
    x_range.of_products(filter_range).give(op, sums)
}

/// Folds each window of `x`, which is like the op's input.
fn pool<'c>(
    op: &Op<'c>,
    x: Value<'c>,
    start: i32,
    combine: fn(Value<'c>, Value<'c>) -> Value<'c>,
) -> Result<Value<'c>> {
    let (windows, padding) = windows(op, x, &op.attr::<Vec<i64>>("ksize")?, |total, _| total.max(0) / 2)?;
    if windows[3] != Window::UNIT {
        return Err(unsupported!("pooling over the channels is not supported"));
    }
    x.pad(x.scalar_like(start), &padding)?.reduce_window(&windows, start, combine)
}

fn max_pool(op: &Op) -> Lowered {
    let (x, range) = operand(op)?;
    range.give(op, pool(op, x, range.ends()[0] as i32, Value::max)?)
}

/// The mean of the elements in a window, not counting padding, rounded toward zero.
fn average_pool(op: &Op) -> Lowered {
    let (x, range) = operand(op)?;
    let [_, height, width, _] = x.size_array()?;
    let ones = op.b.full(DType::I32, &[1.into(), height, width, 1.into()], 1)?;
    let sum = |x| pool(op, x, 0, |a, b| a + b);
    range.give(op, sum(x.convert(DType::I32))? / sum(ones)?)
}

/// The input, mean, variance, offset and scale each come with their range.
fn batch_norm(op: &Op) -> Lowered {
    let values = |at: usize| {
        let levels = op.input(3 * at)?;
        Range::read(op, [3 * at + 1, 3 * at + 2], levels).map(|range| range.value_of(levels))
    };
    let [x, mean, variance, offset, gamma] = [values(0)?, values(1)?, values(2)?, values(3)?, values(4)?];
    let [_, _, _, channels] = x.size_array()?;
    let fits = channels > 1 && [mean, variance, offset, gamma].iter().all(|x| x.sizes() == [channels]);
    ensure!(fits, "{x} must have two or more channels, and each other input a value for each");
    let deviation = (variance + op.attr::<f64>("variance_epsilon")?).sqrt().rounded();
    let scale = deviation.constant_like(1).over(deviation);
    let scale = if op.attr("scale_after_normalization")? { scale.times(gamma) } else { scale };
    let to = Range::symmetric(op.b.scalar(DType::F32, NORMALIZED_LIMIT), DType::I32);
    let [x, offset, scale, one] =
        [x, offset - mean.times(scale), scale, x.scalar_like(1)].map(|values| to.nearest_level(values));
    to.give(op, x * scale / one + offset)
}

/// The result's range is given, or else that of the normalized values.
fn instance_norm<'c>(op: &Op<'c>) -> Lowered {
    let (x, range) = operand(op)?;
    let ([_, height, width, _], x) = (x.size_array()?, x.convert(DType::F32));
    range.check_not_empty(op)?;
    let mean = |x: Value<'c>| x.sum(&[1, 2])?.over(height * width).keep_dims(&[1, 2]);
    let centered = (x - mean(x)?).times(range.width().over(255));
    let variance = mean(centered.times(centered))? + op.attr::<f64>("variance_epsilon")?;
    let normalized = centered.times(variance.rsqrt());
    let given = [op.attr::<f64>("given_y_min")?, op.attr("given_y_max")?];
    let [min, max] = if op.attr("output_range_given")? {
        ensure!(given[0] < given[1], "`given_y_min` must be less than `given_y_max`");
        given.map(|end| x.scalar_like(end))
    } else {
        [normalized.reduce_min(&[0, 1, 2, 3])?, normalized.reduce_max(&[0, 1, 2, 3])?]
    };
    let least: f64 = op.attr("min_separation")?;
    let to = Range { min, max: (max - min).lt(least).select(min + least, max), ..range };
    to.give(op, to.quantize(normalized))
}

/// For each of `count` places on an axis of this length: the elements before and after it, and how far
/// it is from the one before.
fn neighbours<'c>(op: &Op<'c>, length: Size<'c>, count: Size<'c>) -> Result<[Value<'c>; 3]> {
    let corners = i64::from(op.attr::<bool>("align_corners")? && count > 1);
    let scale = op.b.size_scalar(DType::F32, length - corners).over(count - corners);
    let index = op.b.iota(DType::I32, &[count], 0)?.convert(DType::F32);
    let at =
        if op.attr("half_pixel_centers")? { (index + 0.5).times(scale) - 0.5 } else { index.times(scale) };
    let after = at.ceil().convert(DType::I32).min(length - 1);
    Ok([at.floor().convert(DType::I32).max(0).min(after), after, at - at.floor()])
}

/// Integers are blended in fixed point, first along the rows.
fn resize_bilinear(op: &Op) -> Lowered {
    let ([x, _, min, max], sizes) = (op.inputs()?, op.sizes(1)?);
    let [_, height, width, channels] = x.size_array()?;
    let fits = sizes.len() == 2 && [height, width, channels, sizes[0], sizes[1]].iter().all(|&size| size > 0);
    ensure!(
        fits && min.rank() == 0 && max.rank() == 0,
        "cannot resize {x} to {sizes:?} in the range {min} to {max}"
    );
    let one = match x.dtype() {
        DType::U8 => Some(1 << 7),
        DType::I32 => Some(1 << 30),
        _ => None,
    };
    let mut y = one.map_or(x, |one| x.convert(DType::I64) * one);
    for (axis, length) in [(2, width), (1, height)] {
        let [before, after, fraction] = neighbours(op, length, sizes[axis - 1])?;
        let (first, second) = (y.take(before, axis)?, y.take(after, axis)?);
        let fraction = fraction.broadcast_in_dim(first.sizes(), &[axis])?;
        y = match one {
            Some(one) => first + (second - first) / one * (fraction * one).convert(DType::I64),
            None => first + (second - first).times(fraction),
        };
    }
    let y = one.map_or(y, |one| ((y + one / 2) / one).convert(x.dtype()));
    op.results([if sizes == [height, width] { x } else { y }, min, max])
}

pub const RULES: Rules = &[
    rule("QuantizedAvgPool", average_pool),
    rule("QuantizedBatchNormWithGlobalNormalization", batch_norm),
    rule("QuantizedConv2D", convolution),
    rule("QuantizedInstanceNorm", instance_norm),
    rule("QuantizedMatMul", matmul),
    rule("QuantizedMaxPool", max_pool),
    rule("QuantizedResizeBilinear", resize_bilinear).sized_by("size"),
];
