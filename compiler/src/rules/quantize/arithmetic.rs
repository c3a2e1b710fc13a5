//! Sums, products, activations and changes of range for TensorFlow 1's quantized tensors.

use tf2hlo_host::sizes;

use super::exact::Exact;
use super::range::{Range, operand, operands};
use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// The bits after the point in the arithmetic that narrows 32 bits to 8.
const FRACTION_BITS: i32 = 16;

/// Combines two tensors as TensorFlow's kernels do, which repeat the smaller one over the elements of the
/// larger. That is broadcasting, unless the smaller one lacks the last axes rather than the first.
fn repeating<'c>(
    x: Value<'c>,
    y: Value<'c>,
    combine: fn(Value<'c>, Value<'c>) -> Value<'c>,
) -> Result<Value<'c>> {
    let sizes = broadcast_sizes(&x.sizes(), &y.sizes())?;
    let significant = |x: Value<'c>| x.sizes().into_iter().skip_while(|&size| size == 1).collect_vec();
    let ends_with =
        |x: Value<'c>, y: Value<'c>| x.sizes().ends_with(&y.sizes()) || x.sizes().ends_with(&significant(y));
    if ends_with(x, y) || ends_with(y, x) {
        return Ok(combine(x, y));
    }
    for (large, small) in [(x, y), (y, x)] {
        let aligned = [vec![1.into(); sizes.len() - small.rank()], small.sizes()].concat();
        let own = aligned.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1);
        if significant(large) == sizes[sizes.len() - significant(large).len()..]
            && large.volume() == sizes.iter().copied().product::<Size>()
            && aligned[..own] == sizes[..own]
        {
            let rows = large.reshape(&[sizes[own..].iter().copied().product(), small.volume()])?;
            return combine(rows, small.reshape(&[small.volume()])?).reshape(&sizes);
        }
    }
    Err(unsupported!("TensorFlow's kernel does not broadcast {x} and {y}"))
}

/// The result's range leaves room for 14 more bits. Levels go there on the line through the first two,
/// but for a lone number, which is converted itself.
fn add(op: &Op) -> Lowered {
    let [(x, x_range), (y, y_range)] = operands(op)?;
    x_range.check_not_empty(op).and(y_range.check_not_empty(op))?;
    let greatest = x_range.min.at_most(y_range.min).abs().at_least(x_range.max.at_least(y_range.max).abs());
    let to = Range::symmetric(greatest.times(1 << 14), DType::I32);
    let x_is_lone = x.volume() == 1;
    let moved =
        [(x, x_range, x_is_lone), (y, y_range, !x_is_lone && y.volume() == 1)].map(|(x, from, is_lone)| {
            if is_lone {
                return to.nearest_level(from.value_of(x));
            }
            let [start, next] = [0, 1].map(|level| to.level_of(from.value_of(x.scalar_like(level))));
            (start + x.convert(DType::I64) * (next - start)).clamp(i32::MIN, i32::MAX).convert(DType::I32)
        });
    to.give(op, repeating(moved[0], moved[1], |x, y| x + y)?)
}

fn multiply(op: &Op) -> Lowered {
    let both @ [(_, x_range), (_, y_range)] = operands(op)?;
    x_range.check_not_empty(op).and(y_range.check_not_empty(op))?;
    let [x, y] = both.map(|(x, range)| x.convert(DType::I32) - range.zero_level());
    x_range.of_products(y_range).give(op, repeating(x, y, |x, y| x * y)?)
}

/// The result's range leaves room for 17 more bits.
fn bias_add(op: &Op) -> Lowered {
    let both @ [(x, x_range), (bias, bias_range)] = operands(op)?;
    let fits = x.rank() >= 2 && bias.sizes() == x.sizes()[x.rank() - 1..] && !bias.is_empty();
    ensure!(fits, "the bias {bias} does not fit {x}");
    let greatest = x_range.max.at_least((-x_range.min).at_least(bias_range.max.at_least(-bias_range.min)));
    let to = Range::symmetric(greatest.times(1 << 17), DType::I32);
    let [x, bias] = both.map(|(x, from)| to.quantize(from.dequantize(x)));
    to.give(op, x + (bias + to.nearest_level(greatest.constant_like(0))))
}

fn relu(op: &Op, ceiling: Option<f64>) -> Lowered {
    let (x, range) = operand(op)?;
    let level = |value: f64| range.nearest_level(range.min.constant_like(value));
    let x = x.max(level(0.0));
    range.give(op, ceiling.map_or(x, |ceiling| x.min(level(ceiling))))
}

/// From `i32` levels. Those of `u8` are computed in fixed point.
fn narrowed<'c>(x: Value<'c>, from: Range<'c>, to: Range<'c>) -> Value<'c> {
    if to.dtype != DType::U8 {
        return to.quantize(from.dequantize(x));
    }
    let (one, wide) = (f64::from(1 << FRACTION_BITS), |x: Value<'c>| x.convert(DType::F64));
    let per_width = |x: Value<'c>| to.width().eq(0).select(0, x.over(wide(to.width())));
    let scale = per_width(wide(from.width()).times(255.0 * one)).convert(DType::I64);
    let per_unit = per_width(wide(to.min).constant_like(255)).convert(DType::F32);
    let middle = (from.min + from.max).times(0.5).times(per_unit).times(one).convert(DType::I64);
    let start = per_width(wide(to.min).times(255.0 * one)).round_away().convert(DType::I64);
    let fixed = (x.convert(DType::I64) * scale).shift_right_arithmetic(32) + (middle - start + one / 2.0);
    fixed.shift_right_arithmetic(FRACTION_BITS).clamp(0, 255)
}

fn requantize(op: &Op) -> Lowered {
    let (x, from) = operand(op)?;
    let to = Range { dtype: op.result_dtype(0)?, ..Range::read(op, [3, 4], x)? };
    op.check(to.min.le(0) & to.max.ge(to.min), "the requested range must rise from zero or below")?;
    to.give(op, narrowed(x, from, to))
}

/// From the least value, or zero if that is less, to the greatest.
fn used_range<'c>(x: Value<'c>, range: Range<'c>) -> Result<Range<'c>> {
    let axes = x.other_axes(&[]);
    let min = range.min.constant_like(0).at_most(range.value_of(x.reduce_min(&axes)?));
    Ok(Range { min, max: range.value_of(x.reduce_max(&axes)?), ..range })
}

fn requantization_range(op: &Op) -> Lowered {
    let (x, range) = operand(op)?;
    used_range(x, range).and_then(|used| op.results([used.min, used.max]))
}

fn shrink_range(op: &Op) -> Lowered {
    let (x, from) = operand(op)?;
    let to = Range { dtype: op.result_dtype(0)?, ..used_range(x, from)? };
    to.give(op, narrowed(x, from, to))
}

/// The inputs are the axis, the tensors, their minimums and their maximums. The result's range holds
/// zero and all of theirs, and for a signed type is symmetric.
fn concat(op: &Op) -> Lowered {
    let (count, first, axis) = (op.input_count() / 3, op.input(1)?, op.int(0)?);
    ensure!(axis >= 0, "`concat_dim` is {axis}, and must not be negative");
    let parts = op.input_range(1..count + 1)?;
    let range = |(at, &part)| Range::read(op, [1 + count + at, 1 + 2 * count + at], part);
    let ranges: Vec<_> = parts.iter().enumerate().map(range).try_collect()?;
    let zero = op.b.scalar(DType::F32, 0);
    let min = ranges.iter().fold(zero, |min, range| min.at_most(range.min));
    let max = ranges.iter().fold(zero.constant_like(f32::MIN), |max, range| max.at_least(range.max));
    let to = match first.dtype() {
        DType::U8 => Range { min, max, dtype: DType::U8 },
        signed => Range::symmetric(min.abs().at_least(max.abs()), signed),
    };
    let moved = parts.iter().zip(ranges).map(|(&part, from)| {
        (from.min.eq(to.min) & from.max.eq(to.max)).select(part, to.quantize(from.dequantize(part)))
    });
    to.give(op, op.b.concat(&moved.collect_vec(), first.axis(axis)?)?)
}

fn reshape(op: &Op) -> Lowered {
    let [x, shape] = op.inputs()?;
    ensure!(shape.rank() <= 1, "`shape` is {shape}, expected a vector");
    Range::read(op, [2, 3], x)?.give(op, x.reshape(sizes::reshaped(&x.sizes(), op.sizes(1)?)?)?)
}

pub const RULES: Rules = &[
    rule("QuantizeDownAndShrinkRange", shrink_range),
    rule("QuantizedAdd", add),
    rule("QuantizedBiasAdd", bias_add),
    rule("QuantizedConcat", concat),
    rule("QuantizedMul", multiply),
    rule("QuantizedRelu", |op| relu(op, None)),
    rule("QuantizedRelu6", |op| relu(op, Some(6.0))),
    rule("QuantizedReshape", reshape).sized_by("shape"),
    rule("RequantizationRange", requantization_range),
    rule("Requantize", requantize),
];
