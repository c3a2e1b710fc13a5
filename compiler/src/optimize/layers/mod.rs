//! Attention, normalization, softmax and recurrent loops as calls of the CPU's kernels.

mod attention;
mod loops;
mod rows;
mod strided;

use tf2hlo_kernels::Layer;
use tf2hlo_tensor::DType;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Cursor;
use crate::rewrite::{erase_unused, result};

pub fn run<'c>(b: &'c Builder<'c>) -> Result<()> {
    for op in b.entry().walk().into_iter().filter(|op| op.name() == "stablehlo.while") {
        loops::lower(b, op)?;
    }
    super::remove_dead(b.entry());
    // The last op of a pattern is met first, so the longest match wins.
    for op in b.entry().walk().into_iter().rev() {
        let Some(value) = result(b, op).ok().filter(|_| !op.is_erased()) else { continue };
        let is_product = op.name() == "stablehlo.dot_general";
        let ends_rows = matches!(op.name(), "stablehlo.add" | "stablehlo.multiply" | "stablehlo.divide");
        // What is fixed is computed at compile time.
        if !(is_product || ends_rows) || value.dtype() != DType::F32 || value.count() == 0 || value.is_fixed()
        {
            continue;
        }
        b.set_cursor(Cursor::Before(op));
        b.set_location(op.location());
        if let Some(called) = if is_product { attention::lower(value)? } else { rows::lower(value)? } {
            value.raw().replace_with(called.reshape(value.dims())?.raw());
            erase_unused(op);
        }
    }
    b.take_fault()
}

/// A layer finds its way through an operand by itself, so one of any rank can go as a vector.
fn call<'c>(layer: &Layer, operands: &[Value<'c>], dims: [i64; 4]) -> Result<Value<'c>> {
    let fit = |x: &Value<'c>| if x.rank() > 4 { x.reshape(&[x.count()]) } else { Ok(*x) };
    let operands = operands.iter().map(fit).collect::<Result<Vec<_>>>()?;
    super::kernels::call(operands[0].builder(), layer.encode(), &operands, &dims)
}
