//! Changes of element type, and the parts of complex numbers.

use super::{as_written, binary, unary};
use crate::rules::prelude::*;

fn cast(op: &Op) -> Lowered {
    let (x, to) = (op.input(0)?, op.result_dtype(0)?);
    let x = if op.attr("Truncate")? { truncate(x, to)? } else { x };
    op.result(match to {
        _ if to == x.dtype() => x,
        _ if x.dtype() == DType::Bool && !to.is_integer() => as_written::mask(x, to),
        // TensorFlow reaches the narrow floats through f32, and so may round twice.
        DType::F16 | DType::BF16 => x.convert(DType::F32).convert(to),
        DType::Bool => x.real().convert(to),
        _ => x.convert(to),
    })
}

/// Clears the bits of the significand that `to` lacks. TensorFlow does so only for these types.
fn truncate(x: Value, to: DType) -> Result<Value> {
    let (bits, dropped) = match (x.dtype().real(), to.real()) {
        (DType::F64, DType::F32) => (DType::I64, 29),
        (DType::F64, DType::F16) => (DType::I64, 42),
        (DType::F32, DType::F16) => (DType::I32, 13),
        (DType::F32, DType::BF16) if !x.dtype().is_complex() => (DType::I32, 16),
        _ => return Ok(x),
    };
    if x.dtype().is_complex() {
        return Ok(truncate(x.real(), to)?.complex(truncate(x.imag(), to)?));
    }
    let cleared = (x.bitcast(bits)? & (-1_i64 << dropped)).bitcast(x.dtype())?;
    Ok(x.is_nan().select(x, cleared))
}

/// Reinterprets bytes. A narrower type adds a last axis, and a wider one takes it away.
fn bitcast(x: Value, to: DType) -> Result<Value> {
    let from = x.dtype();
    ensure!(to != DType::String, "cannot reinterpret {x} as {to}");
    let mut dims = x.sizes();
    if from.size() > to.size() {
        dims.push(((from.size() / to.size()) as i64).into());
    } else if from.size() < to.size() {
        let needed = (to.size() / from.size()) as i64;
        ensure!(
            dims.pop().is_some_and(|size| size == needed),
            "the last axis of {x} must have size {needed} to make {to}"
        );
    }
    // StableHLO reinterprets only integers and floats, so other types pass through those.
    let source = match from {
        _ if from == to => return Ok(x),
        DType::Bool => x.convert(DType::U8),
        _ if from.is_complex() => x.builder().stack(&[x.real(), x.imag()], x.rank())?,
        _ => x,
    };
    let target = if to == DType::Bool { DType::U8 } else { to.real() };
    let source = match (target.size() / source.dtype().size()) as i64 {
        group @ 2.. if to.is_complex() => source.reshape(&[&dims[..], &[2, group].to_sizes()].concat())?,
        _ => source,
    };
    // XLA merges two changes of width into one that it then rejects.
    let source = if source.dtype().size() == target.size() { source } else { source.barrier() };
    let result = source.bitcast(target)?;
    if !to.is_complex() {
        return Ok(result.reshape(&dims)?.convert(to));
    }
    let parts = result.reshape(&[&dims[..], &[2.into()]].concat())?;
    Ok(parts.index_axis(dims.len(), 0)?.complex(parts.index_axis(dims.len(), 1)?))
}

pub const RULES: Rules = &[
    rule("Angle", |op| unary(op, |z| z.imag().atan2(z.real()))),
    rule("Bitcast", |op| op.result(bitcast(op.input(0)?, op.result_dtype(0)?)?)),
    rule("Cast", cast).keeps_values("x"),
    rule("Complex", |op| binary(op, Value::complex)),
    rule("ComplexAbs", |op| unary(op, Value::abs)),
    rule("Conj", |op| unary(op, Value::conj)),
    rule("Imag", |op| unary(op, Value::imag)),
    rule("Real", |op| unary(op, Value::real)),
];
