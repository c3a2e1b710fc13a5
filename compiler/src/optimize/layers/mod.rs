//! Attention, normalization, softmax, resizing and recurrent loops as calls of the CPU's kernels.

mod attention;
mod loops;
mod normalization;
mod resample;
mod strided;

use tf2hlo_kernels::Layer;

use super::counters;
use super::masks::{Length, sizes_operand};
use super::matching::is_data;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::{Add, Div, Mul, Select};
use crate::ir::hlo::Opcode;
use crate::rewrite::{Rewritten, erase_unused};

type Pattern = for<'c> fn(Value<'c>) -> Rewritten<'c>;

pub fn call_for_loops<'c>(b: &'c Builder<'c>) -> Result<()> {
    counters::loops(b).try_for_each(|repeat| loops::lower(b, &repeat))
}

pub fn call_for_layers<'c>(b: &'c Builder<'c>) -> Result<()> {
    // The last op of a pattern is met first, so the longest match wins.
    for op in b.entry().walk().into_iter().rev() {
        let patterns: &[Pattern] = match op.elementwise() {
            Some(Add) => &[normalization::lower, resample::lower],
            Some(Mul | Div) => &[normalization::lower],
            Some(Select) => &[resample::lower],
            None if op.is(Opcode::Gather) => &[resample::lower],
            None if op.is(Opcode::Dot) => &[attention::lower],
            _ => continue,
        };
        let Some(value) = b.result(op).filter(|&value| !op.is_erased() && is_data(value)) else { continue };
        b.build_before(op);
        if let Some(called) = patterns.iter().find_map(|lower| lower(value).transpose()).transpose()? {
            value.raw().replace_with(called.reshape(value.dims())?.raw());
            erase_unused(op);
        }
    }
    Ok(())
}

/// A layer's code has the sizes of its operands, so one of any rank can be passed as a vector.
fn call<'c>(
    layer: &Layer,
    operands: &[Value<'c>],
    sizes: &[Length<'c>],
    dims: [i64; 4],
) -> Result<Value<'c>> {
    let fit = |x: &Value<'c>| if x.rank() > 4 { x.reshape(&[x.count()]) } else { Ok(*x) };
    let mut operands = operands.iter().map(fit).collect::<Result<Vec<_>>>()?;
    operands.extend(sizes_operand(operands[0].builder(), sizes)?);
    operands[0].builder().call_kernel(layer.encode(), &operands, &dims)
}
