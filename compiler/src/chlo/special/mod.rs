//! Special functions, as StableHLO. Narrow floats are computed in f32.

mod error_function;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Operation;
use crate::rewrite::operands;

pub fn expand<'c>(b: &'c Builder<'c>, op: Operation<'c>, name: &str) -> Result<Option<Value<'c>>> {
    let formula = match name {
        "erf" => error_function::erf,
        "erfc" => error_function::erfc,
        _ => return Ok(None),
    };
    let [x] = operands(b, op)?;
    Ok(Some(formula(x.widen()).convert(x.dtype())))
}
