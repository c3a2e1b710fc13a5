//! Special functions, as StableHLO.
//!
//! Expansions use elementwise ops alone, so that sizes may be dynamic. They see only f32, f64 and
//! complex numbers: narrow floats are computed in f32 and rounded once.

mod bessel;
mod error_function;
mod gamma;
mod trigonometry;

use tf2hlo_tensor::DType;

use crate::builder::{Builder, Value};
use crate::error::{Result, ensure};
use crate::ir::Operation;
use crate::rewrite::operands;

pub fn expand<'c>(b: &'c Builder<'c>, op: Operation<'c>, name: &str) -> Result<Option<Value<'c>>> {
    let operand = || operands(b, op).map(|[x]| x);
    let floats = |x: Value<'c>| {
        ensure!(x.dtype().is_float(), "{name} is not defined for {}", x.dtype());
        Ok(x.widen())
    };
    let real = |formula: fn(Value<'c>) -> Value<'c>| -> Result<_> {
        let x = operand()?;
        Ok(formula(floats(x)?).convert(x.dtype()))
    };
    let either = |on_reals, on_complex: fn(Value<'c>) -> Value<'c>| match operand()? {
        z if z.dtype().is_complex() => Ok(on_complex(z)),
        _ => real(on_reals),
    };
    let pair = |formula: fn(Value<'c>, Value<'c>) -> Value<'c>| -> Result<_> {
        let [x, y] = operands(b, op)?;
        Ok(formula(floats(x)?, floats(y)?).convert(x.dtype()))
    };
    Ok(Some(match name {
        "acos" => either(trigonometry::acos, trigonometry::complex_acos)?,
        "acosh" => either(trigonometry::acosh, trigonometry::complex_acosh)?,
        "asin" => either(trigonometry::asin, trigonometry::complex_asin)?,
        "asinh" => either(trigonometry::asinh, trigonometry::complex_asinh)?,
        "atan" => either(|x| x.atan2(1), trigonometry::complex_atan)?,
        "atanh" => either(trigonometry::atanh, trigonometry::complex_atanh)?,
        "bessel_i1e" => real(bessel::i1e)?,
        "conj" => operand()?.conj(),
        "cosh" => either(trigonometry::cosh, trigonometry::complex_cosh)?,
        "digamma" => real(gamma::digamma)?,
        "erf" => real(error_function::erf)?,
        "erf_inv" => real(error_function::erf_inv)?,
        "erfc" => real(error_function::erfc)?,
        "is_inf" => operand()?.is_inf(),
        "is_neg_inf" => operand()?.eq(f64::NEG_INFINITY),
        "is_pos_inf" => operand()?.eq(f64::INFINITY),
        "lgamma" => real(gamma::lgamma)?,
        "next_after" => operands(b, op).and_then(|[x, toward]| next_after(x, toward))?,
        "polygamma" => pair(gamma::polygamma)?,
        "sinh" => either(trigonometry::sinh, trigonometry::complex_sinh)?,
        "square" => operand().map(|x| x * x)?,
        "tan" => operand()?.tan(),
        "zeta" => pair(gamma::zeta)?,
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
