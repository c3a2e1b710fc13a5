//! Local rewrites that every target gains from.

use tf2hlo_tensor::DType;

use super::matching::uniform;
use crate::builder::{Builder, Dot, Value};
use crate::error::Result;
use crate::ir::Operation;
use crate::rewrite::{operands, result};

/// A choice that constants make one way for every element is that operand.
///
/// XLA would see this too, and then fold what has become constant with its own evaluator, which
/// gets the layout of some gathers wrong. After this rewrite, ours does the folding.
pub fn decided_select<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    if op.name() != "stablehlo.select" {
        return Ok(None);
    }
    let [mask, yes, no] = operands(b, op)?;
    Ok(uniform(mask).map(|choice| if choice.is_nonzero() { yes } else { no }))
}

/// `x & true` and `x | false` are `x`, and the other constant is the result itself.
pub fn decided_logic<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    if !matches!(op.name(), "stablehlo.and" | "stablehlo.or") || result(b, op)?.dtype() != DType::Bool {
        return Ok(None);
    }
    let ([x, y], absorbing) = (operands(b, op)?, op.name() == "stablehlo.or");
    let decide = |(fixed, other)| Some(if uniform(fixed)?.is_nonzero() == absorbing { fixed } else { other });
    Ok([(x, y), (y, x)].into_iter().find_map(decide))
}

/// A batch of one product with fixed weights, as tied embeddings give, is a plain product.
pub fn single_product<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    if op.name() != "stablehlo.dot_general" {
        return Ok(None);
    }
    let (factors, Dot { batch, contract }) = (operands::<2>(b, op)?, Dot::of(op));
    let is_single = !batch[0].is_empty() && factors[0].dims_at(&batch[0])?.iter().all(|&size| size == 1);
    if !is_single || !factors[1].is_fixed() || factors[0].dtype() != result(b, op)?.dtype() {
        return Ok(None);
    }
    let kept = [0, 1].map(|side| factors[side].other_axes(&batch[side]));
    let squeezed = |side: usize| factors[side].reshape(&factors[side].dims_at(&kept[side])?);
    let renumbered =
        |side: usize| contract[side].iter().map(|axis| kept[side].partition_point(|at| at < axis)).collect();
    let how = Dot { contract: [0, 1].map(renumbered), ..Dot::default() };
    squeezed(0)?.dot(squeezed(1)?, &how)?.reshape(result(b, op)?.dims()).map(Some)
}
