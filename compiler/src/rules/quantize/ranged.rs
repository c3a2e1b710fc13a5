//! Conversions between floats and integers that stand for a range of floats.

use super::channels::Channels;
use super::exact::Exact;
use super::fake::scale_for;
use super::range::Range;
use crate::rules::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The integers span the range evenly.
    MinCombined,
    /// Likewise, shifted so that zero is exact.
    MinFirst,
    /// Zero stays zero, and the range is widened to be symmetric.
    Scaled,
}

/// What both directions read from an op.
struct Scheme<'c> {
    mode: Mode,
    min: Value<'c>,
    max: Value<'c>,
    /// The least and the greatest integer.
    first: f64,
    last: f64,
    /// The least integer in [`Mode::Scaled`].
    narrow_first: f64,
}

impl<'c> Scheme<'c> {
    fn new(op: &Op<'c>, integers: DType) -> Result<Self> {
        let [x, min, max] = op.inputs()?;
        let mode = match op.attr::<String>("mode")?.as_str() {
            "MIN_COMBINED" => Mode::MinCombined,
            "MIN_FIRST" => Mode::MinFirst,
            "SCALED" => Mode::Scaled,
            other => return Err(invalid!("`mode` cannot be {other}")),
        };
        let channels = Channels::new(&x.sizes(), op.attr::<i64>("axis")?.max(-1))?;
        let (first, last) =
            integers.integer_range().ok_or_else(|| invalid!("{integers} is not quantized"))?;
        let (first, last) = (first as f64, last as f64);
        let narrow_first = first + f64::from(op.attr::<bool>("narrow_range")?);
        Ok(Self { mode, min: channels.align(min)?, max: channels.align(max)?, first, last, narrow_first })
    }
}

fn quantize(op: &Op) -> Lowered {
    let (x, integers) = (op.input(0)?, op.result_dtype(0)?);
    let Scheme { mode, min, max, first, last, narrow_first } = Scheme::new(op, integers)?;
    let round = match op.attr::<String>("round_mode")?.as_str() {
        "HALF_AWAY_FROM_ZERO" => Value::round_away,
        "HALF_TO_EVEN" if mode == Mode::Scaled => Value::round_even,
        other => return Err(invalid!("`round_mode` cannot be {other} in this mode")),
    };
    op.check(!max.lt(min), "`min_range` is greater than `max_range`")?;
    let least_width = min.abs().max(max.abs()).max(1).times(op.attr::<f64>("ensure_minimum_range")?);
    let (mut min, mut max) = (min.min(0), max.max(min.min(0) + least_width).max(0));
    let levels = match mode {
        Mode::MinCombined => {
            let scale = ((last - first) / (max - min).convert(DType::F64)).convert(x.dtype());
            let steps = (x.min(max).max(min) - min).times(scale);
            if integers.is_signed() { round(steps + first) } else { steps + 0.5 }
        }
        Mode::MinFirst => Range { min, max, dtype: integers }.quantize(x),
        Mode::Scaled => {
            let (first, last) = (x.scalar_like(narrow_first), x.scalar_like(last));
            let scale = scale_for(first, min).min(scale_for(last, max));
            (min, max) = (first.over(scale), last.over(scale));
            round(x.min(max).max(min) * scale)
        }
    };
    let dims = if min.count() == 1 { vec![] } else { vec![min.count()] };
    op.results([levels.convert(integers), min.reshape(&dims)?, max.reshape(&dims)?])
}

fn dequantize(op: &Op) -> Lowered {
    let (integers, dtype) = (op.input(0)?, op.result_dtype(0)?);
    let Scheme { mode, min, max, first, last, narrow_first } = Scheme::new(op, integers.dtype())?;
    ensure!(dtype == DType::F32 || mode == Mode::MinCombined, "only mode MIN_COMBINED can give {dtype}");
    let levels = integers.convert(DType::F32);
    let floats = match mode {
        Mode::MinCombined => (levels - first).times((max - min).over(last - first)) + min,
        Mode::MinFirst => Range { min, max, dtype: integers.dtype() }.dequantize(integers),
        Mode::Scaled if first == 0.0 => levels * max.over(last),
        Mode::Scaled => levels * min.over(narrow_first).at_least(max.over(last)),
    };
    op.result(floats.convert(dtype))
}

pub const RULES: Rules = &[rule("Dequantize", dequantize), rule("QuantizeV2", quantize)];
