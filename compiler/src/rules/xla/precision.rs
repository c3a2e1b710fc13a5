//! Narrow floats and packed integers.

use crate::ir::hlo::Hlo;
use crate::rules::prelude::*;

fn reduce_precision(op: &Op) -> Lowered {
    op.result(reduce_to(op.input(0)?, op.attr("exponent_bits")?, op.attr("mantissa_bits")?)?)
}

pub fn reduce_to(x: Value, exponent: i64, mantissa: i64) -> Result<Value> {
    ensure!(x.dtype().is_float(), "expected floats, found {x}");
    let width = |name, bits: i64, least| -> Result<i32> {
        ensure!(bits >= least, "`{name}` is {bits}, expected at least {least}");
        Ok(bits.min(64) as i32)
    };
    let (exponent_bits, mantissa_bits) =
        (width("exponent_bits", exponent, 1)?, width("mantissa_bits", mantissa, 0)?);
    x.builder().op1(Hlo::ReducePrecision { operand: x, exponent_bits, mantissa_bits }, x.ty().clone())
}

/// Each `u32` holds four bytes, the most significant first, that span `min_range` to `max_range`.
fn dequantize(op: &Op) -> Lowered {
    let (x, least, most) = (op.input(0)?, op.attr::<f64>("min_range")?, op.attr::<f64>("max_range")?);
    let (mode, (leading, [words])) = (op.attr::<String>("mode")?, x.trailing()?);
    ensure!(mode == "MIN_COMBINED", "`mode` is {mode}, expected MIN_COMBINED");
    let bytes = x.expand_dims(x.rank())?.shift_right_logical(op.b.vector(DType::U32, &[24, 16, 8, 0])?) & 255;
    let levels = bytes.reshape(&[leading, &[words.saturating_mul(4)]].concat())?.convert(DType::BF16);
    let y = levels * ((most - least) / 255.0) + least;
    op.result(if op.attr("transpose_output")? { y.transpose(&(0..y.rank()).rev().collect_vec())? } else { y })
}

pub const RULES: Rules = &[rule("XlaDequantize", dequantize), rule("XlaReducePrecision", reduce_precision)];
