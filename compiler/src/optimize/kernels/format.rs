//! Products of narrow numbers, and the format in which a kernel multiplies.

use tf2hlo_kernels::Format;
use tf2hlo_targets::Precision;
use tf2hlo_tensor::DType;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::Convert;
use crate::ir::hlo::{Hlo, Opcode};
use crate::optimize::masks::Masked;
use crate::rewrite::{self, Rewritten};

/// With fewer terms, converting the data costs more than narrow products save. That shows with many sums.
const MIN_DEPTH: i64 = 32;
const MANY_SUMS: i64 = 1 << 15;
/// f32 holds any sum of this many products of bytes exactly.
const EXACT_DEPTH: i64 = 1 << 10;

/// For this sum of `depth` products of these factors, at the builder's node.
pub fn choose<'c>(sum: Value<'c>, [x, weights]: [Value<'c>; 2], depth: i64, allowed: Precision) -> Format {
    let both_hold = |dtype| holds_only(x, dtype) && holds_only(weights, dtype);
    match x.builder().precision(allowed) {
        _ if depth > Format::MAX_DEPTH as i64 || depth < MIN_DEPTH && sum.count() >= MANY_SUMS => Format::F32,
        _ if both_hold(DType::I8) => Format::Integers,
        Precision::Int8 => Format::Int8,
        Precision::Bf16 => Format::Bf16,
        _ if both_hold(DType::BF16) => Format::Bf16,
        _ => Format::F32,
    }
}

/// Whether the builder's node is to be multiplied in a lower precision, however small it is.
pub fn is_lowered(sum: Value, allowed: Precision) -> bool {
    sum.builder().precision(allowed) != Precision::F32
}

/// Whether the true elements were converted from this type without loss.
fn holds_only(value: Value, dtype: DType) -> bool {
    let value = Masked::of(value).operand;
    let is_wider = value.dtype() == DType::F32 || [value.dtype(), dtype] == [DType::I32, DType::I8];
    let moved = || value.operands_of(Opcode::Reshape).or_else(|| value.operands_of(Opcode::Transpose));
    value.dtype() == dtype
        || is_wider && value.made_by(Convert).or_else(moved).is_some_and(|[x]| holds_only(x, dtype))
}

/// Makes products of halves and of bytes with fixed weights into products of f32, which the kernels take.
/// TensorFlow sums halves in f32 too, and XLA would convert the weights at every call.
pub fn widen<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::Dot) || op.is(Opcode::Convolution), widened)
}

fn widened(sum: Value) -> Rewritten {
    let mut view = sum.view();
    let (Hlo::Dot { left: x, right: weights, .. } | Hlo::Convolution { input: x, kernel: weights, .. }) =
        &mut view
    else {
        return Ok(None);
    };
    if x.is_fixed()
        || !weights.is_fixed()
        || !(matches!(sum.dtype(), DType::F16 | DType::BF16) || is_exact_in_f32(sum))
    {
        return Ok(None);
    }
    (*x, *weights) = (Masked::of(*x).converted(DType::F32), weights.convert(DType::F32));
    let wide = sum.builder().op1(view, sum.with_dtype(DType::F32))?;
    if let Some(cast) = cast_to_f32(sum).filter(|_| sum.dtype() == DType::I32) {
        cast.raw().replace_with(wide.raw());
    }
    Ok(Some(wide.convert(sum.dtype())))
}

/// Whether this is a product of bytes that f32 holds, or that is rounded to f32 anyway.
fn is_exact_in_f32(sum: Value) -> bool {
    let Hlo::Dot { left, right, how, .. } = sum.view() else { return false };
    let depth: i64 = how.contract[0].iter().map(|&axis| left.dims()[axis]).product();
    sum.dtype() == DType::I32
        && holds_only(left, DType::I8)
        && holds_only(right, DType::I8)
        && (depth <= EXACT_DEPTH || depth <= Format::MAX_DEPTH as i64 && cast_to_f32(sum).is_some())
}

/// The value's only user, if that converts it to f32.
fn cast_to_f32(value: Value) -> Option<Value> {
    let [(user, _)] = value.raw().uses()[..] else { return None };
    value
        .builder()
        .result(user)
        .filter(|cast| cast.dtype() == DType::F32 && user.elementwise() == Some(Convert))
}
