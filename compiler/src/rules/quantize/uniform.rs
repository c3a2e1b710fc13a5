//! Elementwise ops on integers `q` that stand for `(q - zero_point) * scale`.

use super::channels::Channels;
use super::exact::Exact;
use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// The attributes of one tensor: its axis, and its least and greatest integer.
pub type Names = [&'static str; 3];

macro_rules! names {
    ($prefix:literal) => {
        [
            concat!($prefix, "quantization_axis"),
            concat!($prefix, "quantization_min_val"),
            concat!($prefix, "quantization_max_val"),
        ]
    };
}

const ONLY: Names = names!("");
const INPUT: Names = names!("input_");
pub const LHS: Names = names!("lhs_");
pub const RHS: Names = names!("rhs_");
pub const OUTPUT: Names = names!("output_");

/// How one tensor is quantized. The values broadcast against it.
#[derive(Clone, Copy)]
pub struct Uniform<'c> {
    pub channels: Channels,
    pub scale: Value<'c>,
    pub zero_point: Value<'c>,
    /// Only a result is held to these.
    bounds: [i64; 2],
}

impl<'c> Uniform<'c> {
    /// Reads the scales at input `index` and the zero points after them, for a tensor of this shape.
    pub fn read(op: &Op<'c>, index: usize, [axis, least, most]: Names, dims: &[Size]) -> Result<Self> {
        let channels = Channels::new(dims, op.attr(axis)?)?;
        let [scale, zero_point] = channels.inputs(op, index)?;
        if !matches!(op.name(), "UniformQuantize" | "UniformQuantizedClipByValue") {
            op.check(scale.gt(0), format!("{} must be positive", op.input_name(index)))?;
        }
        Ok(Self { channels, scale, zero_point, bounds: [op.attr(least)?, op.attr(most)?] })
    }

    /// `q - zero_point`, as `i32`.
    pub fn centered(self, integers: Value<'c>) -> Value<'c> {
        integers.convert(DType::I32) - self.zero_point
    }

    /// The op's result, from `i32` numbers of steps.
    pub fn finish(self, op: &Op<'c>, steps: Value<'c>) -> Result<Value<'c>> {
        Ok((steps + self.zero_point).min(self.bounds[1]).max(self.bounds[0]).convert(op.result_dtype(0)?))
    }

    /// Converts `i32` steps of size `scale` to steps of this size. The ratio is rounded to a 31-bit
    /// fraction and a power of two, and the product is rounded half up.
    pub fn rescale(self, op: &Op<'c>, steps: Value<'c>, scale: Value<'c>) -> Result<Value<'c>> {
        let ratio = scale.convert(DType::F64).over(self.scale.convert(DType::F64));
        op.check(ratio.is_finite() & ratio.gt(0), "the ratio of the scales must be positive and finite")?;
        // Rounding the bits carries into the exponent by itself.
        let bits = (ratio.bitcast(DType::I64)? + (1 << 21)).shift_right_logical(22);
        let (fraction, exponent) = (bits & ((1 << 30) - 1) | (1 << 30), bits.shift_right_logical(30) - 1022);
        let fraction = exponent.lt(-31).select(0, exponent.gt(30).select(i32::MAX, fraction));
        let shift = -exponent.clamp(-31, 30) + 31;
        let product = steps.convert(DType::I64) * fraction + shift.constant_like(1).shift_left(shift - 1);
        Ok(product.shift_right_arithmetic(shift).clamp(i32::MIN, i32::MAX).convert(DType::I32))
    }
}

/// `floor(x * inverse_scale + 1/2)` as `i32`. It saturates where adding `zero_point` would wrap.
pub fn steps_of<'c>(x: Value<'c>, inverse_scale: Value<'c>, zero_point: Value<'c>) -> Value<'c> {
    let steps = (x.times(inverse_scale) + 0.5).floor().convert(DType::I32);
    steps.clamp(-zero_point.min(0) + i32::MIN, -zero_point.max(0) + i32::MAX)
}

fn quantize(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let to = Uniform::read(op, 1, ONLY, &x.sizes())?;
    op.result(to.finish(op, steps_of(x, to.scale.constant_like(1).over(to.scale), to.zero_point))?)
}

fn dequantize(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let from = Uniform::read(op, 1, ONLY, &x.sizes())?;
    op.result(from.centered(x).convert(DType::F32) * from.scale)
}

/// `x` as numbers of the steps of `to`.
fn converted<'c>(op: &Op<'c>, x: Value<'c>, from: Uniform<'c>, to: Uniform<'c>) -> Result<Value<'c>> {
    let ranks = [from.scale.rank(), to.scale.rank()];
    ensure!(
        ranks.contains(&0) || ranks[0] == ranks[1],
        "an operand and the result are quantized on different axes"
    );
    to.rescale(op, from.centered(x), from.scale)
}

fn requantize(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let (from, to) = (Uniform::read(op, 1, INPUT, &x.sizes())?, Uniform::read(op, 3, OUTPUT, &x.sizes())?);
    op.result(to.finish(op, converted(op, x, from, to)?)?)
}

fn add(op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    let to = Uniform::read(op, 6, OUTPUT, &broadcast_sizes(&x.sizes(), &y.sizes())?)?;
    let x = converted(op, x, Uniform::read(op, 2, LHS, &x.sizes())?, to)?;
    let y = converted(op, y, Uniform::read(op, 4, RHS, &y.sizes())?, to)?;
    op.result(to.finish(op, x + y)?)
}

fn clip_by_value(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let [min, max] = Uniform::read(op, 3, ONLY, &x.sizes())?.channels.inputs(op, 1)?;
    op.result(x.clamp(min, max))
}

pub const RULES: Rules = &[
    rule("UniformDequantize", dequantize),
    rule("UniformQuantize", quantize),
    rule("UniformQuantizedAdd", add),
    rule("UniformQuantizedClipByValue", clip_by_value),
    rule("UniformRequantize", requantize),
];
