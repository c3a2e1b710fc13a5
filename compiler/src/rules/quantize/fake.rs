//! Ops that round floats to a quantization grid and leave them floats.

use super::channels::Channels;
use super::exact::Exact;
use crate::rules::prelude::*;

/// The range of a `FakeQuant*` op, nudged so that zero is on the grid.
struct Grid<'c> {
    channels: Channels,
    low: Value<'c>,
    high: Value<'c>,
    step: Value<'c>,
    inverse_step: Value<'c>,
    /// A range of `[0, 0]` has not been trained yet. It gives zeros and passes gradients on.
    is_unset: Value<'c>,
}

impl<'c> Grid<'c> {
    /// The range is in the inputs after input `index`, which is the data, or else in attributes.
    fn new(op: &Op<'c>, index: usize) -> Result<Self> {
        let x = op.input(index)?;
        let axis = if op.is(Variant::PerChannel) { x.axis(-1)? as i64 } else { -1 };
        let channels = Channels::new(&x.sizes(), axis)?;
        let [min, max] = if !op.has_input("min") {
            let [min, max]: [f64; 2] = [op.attr("min")?, op.attr("max")?];
            ensure!(min < max, "`min` is {min}, expected less than `max`, {max}");
            [x.scalar_like(min), x.scalar_like(max)]
        } else {
            channels.inputs(op, index + 1)?
        };
        let bits: i64 = op.attr("num_bits")?;
        ensure!((2..=16).contains(&bits), "`num_bits` is {bits}, expected 2 to 16");
        let (first, last) = (f64::from(op.attr::<bool>("narrow_range")?), f64::from((1 << bits) - 1));
        let step = (max - min).over(last - first);
        let zero = (first - min.over(step)).clamp(first, last).round_away();
        Ok(Self {
            channels,
            low: (first - zero).times(step),
            high: (last - zero).times(step),
            step,
            inverse_step: min.constant_like(last - first).over(max - min),
            is_unset: min.eq(0) & max.eq(0),
        })
    }
}

fn fake_quant(op: &Op) -> Lowered {
    let (x, Grid { low, high, step, inverse_step, is_unset, .. }) = (op.input(0)?, Grid::new(op, 0)?);
    let zero = ((-low).times(inverse_step) + 0.5).floor();
    let offset = x.min(high).max(low) - low;
    // Only this one of the kernels divides.
    let steps =
        if op.name() == "FakeQuantWithMinMaxVars" { offset.over(step) } else { offset.times(inverse_step) };
    op.result(is_unset.select(0, ((steps - zero).rounded() + 0.5).floor() * step))
}

/// A product with 0 or 1, so that a gradient that is not finite gives NaN where it is masked.
fn masked<'c>(gradient: Value<'c>, mask: Value<'c>) -> Value<'c> {
    mask.select(gradient, gradient * 0.0)
}

fn gradient_and_input<'c>(op: &Op<'c>) -> Result<[Value<'c>; 2]> {
    let [gradient, x] = op.inputs()?;
    ensure!(
        gradient.sizes() == x.sizes(),
        "the gradient {gradient} does not have the shape of the input {x}"
    );
    Ok([gradient, x])
}

fn fake_quant_grad(op: &Op) -> Lowered {
    let ([gradient, x], Grid { channels, low, high, is_unset, .. }) =
        (gradient_and_input(op)?, Grid::new(op, 1)?);
    op.result(masked(gradient, is_unset | x.ge(low) & x.le(high)))?;
    for beyond in [x.lt(low), x.gt(high)].into_iter().take(op.result_count().saturating_sub(1)) {
        op.result(is_unset.select(0, masked(gradient, beyond).sum(&channels.others())?))?;
    }
    Ok(())
}

/// The range of a `QuantizeAndDequantize*` op that is given one.
fn given_range<'c>(op: &Op<'c>, channels: Channels) -> Result<[Value<'c>; 2]> {
    let [min, max] = match op.optional_attr::<f64>("input_min")? {
        Some(min) => [min, op.attr("input_max")?].map(|end| op.b.scalar(DType::F32, end)),
        None => channels.inputs(op, 1)?,
    };
    if channels.axis.is_none() {
        op.check(min.le(max), "`input_min` is greater than `input_max`")?;
    }
    Ok([min, max])
}

/// The least and the greatest integer of `num_bits` bits, which one version takes as an input.
fn levels<'c>(op: &Op<'c>) -> Result<[Value<'c>; 2]> {
    let signed: bool = op.attr("signed_input")?;
    let narrow = op.optional_attr("narrow_range")?.unwrap_or(false);
    let bits = match op.optional_attr::<i64>("num_bits")? {
        Some(bits) => op.b.scalar(DType::I64, bits),
        None => op.input(3)?.convert(DType::I64),
    };
    bits.shape::<0>()?;
    let magnitude = bits - i64::from(signed);
    op.check(bits.gt(0) & bits.lt(63 - i64::from(signed)), "`num_bits` is out of range")?;
    let count = bits.scalar_like(1).shift_left(magnitude);
    Ok([if signed { -count + i64::from(narrow) } else { bits.scalar_like(0) }, count - 1])
}

/// The factor that takes one end of a range to its level. An end on the wrong side of zero sets
/// no limit.
pub fn scale_for<'c>(level: Value<'c>, end: Value<'c>) -> Value<'c> {
    let unlimited = if end.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() };
    (level * end).gt(0).select(level.over(end), unlimited)
}

fn quantize_and_dequantize(op: &Op) -> Lowered {
    let (input, range_given) = (op.input(0)?, op.attr::<bool>("range_given")?);
    let (x, channels) =
        (input.widen(), Channels::new(&input.sizes(), op.optional_attr("axis")?.unwrap_or(-1))?);
    let [min, max] = if range_given {
        given_range(op, channels)?.map(|end| end.convert(x.dtype()))
    } else {
        op.ignore(&["input_min", "input_max"]);
        let others = channels.others();
        [channels.align(x.reduce_min(&others)?)?, channels.align(x.reduce_max(&others)?)?]
    };
    let [first, last] = levels(op)?.map(|level| level.convert(x.dtype()));
    let (from_min, from_max) = (scale_for(first, min), scale_for(last, max));
    let min_decides = from_min.lt(from_max);
    let step = min_decides.select(min.over(first), max.over(last));
    let (low, high) = (min_decides.select(min, first * step), min_decides.select(last * step, max));
    let clamped = if range_given { x.at_most(high).at_least(low) } else { x };
    let steps = clamped.times(min_decides.select(from_min, from_max));
    let rounded = match op.optional_attr::<String>("round_mode")?.as_deref() {
        None | Some("HALF_TO_EVEN") => steps.round_even(),
        Some("HALF_UP") => (steps + 0.5).floor(),
        Some(other) => return Err(invalid!("`round_mode` cannot be {other}")),
    };
    op.result((rounded * step).convert(input.dtype()))
}

fn quantize_and_dequantize_grad(op: &Op) -> Lowered {
    let [gradient, x] = gradient_and_input(op)?;
    let channels = Channels::new(&x.sizes(), op.attr("axis")?)?;
    let ([min, max], zeros) = (channels.inputs(op, 2)?, op.b.full(x.dtype(), &channels.dims(), 0)?);
    op.results([masked(gradient, x.ge(min) & x.le(max)), zeros, zeros])
}

pub const RULES: Rules = &[
    rule("FakeQuantWithMinMaxArgs", fake_quant),
    rule("FakeQuantWithMinMaxArgsGradient", fake_quant_grad),
    rule("FakeQuantWithMinMaxVars", fake_quant),
    rule("FakeQuantWithMinMaxVarsGradient", fake_quant_grad),
    rule("FakeQuantWithMinMaxVarsPerChannel", fake_quant).variant(&[Variant::PerChannel]),
    rule("FakeQuantWithMinMaxVarsPerChannelGradient", fake_quant_grad).variant(&[Variant::PerChannel]),
    rule("QuantizeAndDequantize", quantize_and_dequantize),
    rule("QuantizeAndDequantizeV2", quantize_and_dequantize),
    rule("QuantizeAndDequantizeV3", quantize_and_dequantize),
    rule("QuantizeAndDequantizeV4", quantize_and_dequantize),
    rule("QuantizeAndDequantizeV4Grad", quantize_and_dequantize_grad),
];
