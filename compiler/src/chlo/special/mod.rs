//! Special functions, as StableHLO.
//!
//! Expansions use elementwise ops alone, so that sizes may be dynamic. They see only f32, f64 and
//! complex numbers: narrow floats are computed in f32 and rounded once.

mod bessel;
mod error_function;
mod gamma;
mod trigonometry;

use tf2hlo_tensor::DType;

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::ir::hlo::Elementwise::*;
use crate::ir::hlo::Hlo;
use crate::rewrite::Rewritten;

pub fn expand<'c>(result: Value<'c>) -> Rewritten<'c> {
    let Hlo::Elementwise { kind, operands } = result.view() else { return Ok(None) };
    let (name, x) = (kind.short_name(), operands[0]);
    let floats = |x: Value<'c>| {
        ensure!(x.dtype().is_float(), "{name} is not defined for {}", x.dtype());
        Ok(x.widen())
    };
    let real =
        |formula: fn(Value<'c>) -> Value<'c>| -> Result<_> { Ok(formula(floats(x)?).convert(x.dtype())) };
    let either = |on_reals, on_complex: fn(Value<'c>) -> Value<'c>| match x {
        z if z.dtype().is_complex() => Ok(on_complex(z)),
        _ => real(on_reals),
    };
    let pair = |formula: fn(Value<'c>, Value<'c>) -> Value<'c>| -> Result<_> {
        Ok(formula(floats(x)?, floats(operands[1])?).convert(x.dtype()))
    };
    Ok(Some(match kind {
        Acos => either(trigonometry::acos, trigonometry::complex_acos)?,
        Acosh => either(trigonometry::acosh, trigonometry::complex_acosh)?,
        Asin => either(trigonometry::asin, trigonometry::complex_asin)?,
        Asinh => either(trigonometry::asinh, trigonometry::complex_asinh)?,
        Atan => either(|x| x.atan2(1), trigonometry::complex_atan)?,
        Atanh => either(trigonometry::atanh, trigonometry::complex_atanh)?,
        BesselI1e => real(bessel::i1e)?,
        Conj => x.conj(),
        Cosh => either(trigonometry::cosh, trigonometry::complex_cosh)?,
        Digamma => real(gamma::digamma)?,
        Erf => real(error_function::erf)?,
        ErfInv => real(error_function::erf_inv)?,
        Erfc => real(error_function::erfc)?,
        IsInf => x.is_inf(),
        IsNegInf => x.eq(f64::NEG_INFINITY),
        IsPosInf => x.eq(f64::INFINITY),
        Lgamma => real(gamma::lgamma)?,
        NextAfter => next_after(x, operands[1])?,
        Polygamma => pair(gamma::polygamma)?,
        Sinh => either(trigonometry::sinh, trigonometry::complex_sinh)?,
        Square => x * x,
        ChloTan => x.tan(),
        Zeta => pair(gamma::zeta)?,
        _ => return Ok(None),
    }))
}

/// Steps the bits as an integer, since devices take subnormal floats as zero.
fn next_after<'c>(x: Value<'c>, toward: Value<'c>) -> Result<Value<'c>> {
    ensure!(x.dtype().is_float(), "next_after is not defined for {}", x.dtype());
    let integer = match x.dtype() {
        DType::F64 => DType::I64,
        DType::F32 => DType::I32,
        _ => DType::I16,
    };
    let (from, to) = (x.bitcast(integer)?, toward.bitcast(integer)?);
    let [from_size, to_size] = [from, to].map(|bits| bits & bits.highest());
    let outward = (from ^ to).ge(0) & to_size.gt(from_size);
    let step = from_size.eq(0).select(to & to.lowest() | 1, outward.select(from + 1, from - 1));
    let arrived = from.eq(to) | (from_size | to_size).eq(0);
    Ok((x.is_nan() | toward.is_nan()).select(f64::NAN, arrived.select(to, step).bitcast(x.dtype())?))
}
