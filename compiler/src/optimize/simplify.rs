//! Small rewrites of single ops.

use tf2hlo_tensor::DType;

use super::masks::Masked;
use super::matching::uniform;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Block;
use crate::ir::hlo::Elementwise::{And, Log1p, Or, Select};
use crate::ir::hlo::{Dot, Extent, Hlo, Opcode};
use crate::rewrite::{self, Rewritten};

/// What becomes constant by such a choice can then be computed at compile time.
pub fn fold_selects<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.elementwise() == Some(Select), |choice| Ok(decided(choice)))
}

/// Folds the choices, conjunctions and disjunctions in `block` that a constant flag decides.
pub fn fold_logic<'c>(b: &'c Builder<'c>, block: Block<'c>) -> Result<()> {
    rewrite::apply(
        b,
        block,
        |op| matches!(op.elementwise(), Some(Select | And | Or)),
        |value| Ok(decided(value)),
    )
}

fn decided(value: Value) -> Option<Value> {
    let Hlo::Elementwise { kind, operands } = value.view() else { return None };
    let flag = |value: Value| uniform(value).map(|flag| flag.is_nonzero());
    match (kind, &operands[..]) {
        (Select, &[mask, yes, no]) => Some(if flag(mask)? { yes } else { no }),
        // `x & true` and `x | false` are `x`, and the other constant is the result itself.
        (And | Or, &[x, y]) if value.dtype() == DType::Bool => [(x, y), (y, x)]
            .into_iter()
            .find_map(|(fixed, other)| Some(if flag(fixed)? == (kind == Or) { fixed } else { other })),
        _ => None,
    }
}

pub fn unbatch_products<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::Dot), unbatched)
}

/// A batch of one product with fixed weights, as tied embeddings give, is a plain product.
fn unbatched(product: Value) -> Rewritten {
    let Hlo::Dot { left, right, how: Dot { batch, contract }, .. } = product.view() else { return Ok(None) };
    let is_single = !batch[0].is_empty() && left.dims_at(&batch[0])?.iter().all(|&size| size == 1);
    if !is_single || !right.is_fixed() || left.dtype() != product.dtype() {
        return Ok(None);
    }
    let factors = [left, right];
    let kept = [0, 1].map(|side| factors[side].other_axes(&batch[side]));
    let squeezed = |side: usize| -> Result<_> {
        let mut x = Masked::of(factors[side]);
        let renumber = |it: &mut Extent<Value>| it.axis = kept[side].partition_point(|&at| at < it.axis);
        x.extents.retain(|it| kept[side].contains(&it.axis));
        x.extents.iter_mut().for_each(renumber);
        Ok(x.put_on(x.operand.reshape(&x.operand.dims_at(&kept[side])?)?))
    };
    let renumbered =
        |side: usize| contract[side].iter().map(|axis| kept[side].partition_point(|at| at < axis)).collect();
    let how = Dot { contract: [0, 1].map(renumbered), ..Dot::default() };
    squeezed(0)?.dot(squeezed(1)?, &how)?.reshape(product.dims()).map(Some)
}

/// XLA's `log1p` for the CPU takes one element at a time, and its `log` whole vectors. With `u = 1 + x`,
/// the factor `x / (u - 1)` undoes the rounding of `u`.
pub fn expand_log1p<'c>(b: &'c Builder<'c>) -> Result<()> {
    let expanded = |result: Value<'c>| {
        let [x] = result.made_by(Log1p).filter(|_| result.dtype() == DType::F32)?;
        let u = (x + 1).rounded();
        Some((u.eq(1) | u.eq(f64::INFINITY)).select(x, u.log() * (x / (u - 1))))
    };
    rewrite::apply(b, b.entry(), |op| op.elementwise() == Some(Log1p), |result| Ok(expanded(result)))
}

/// Takes out each transposition that undoes another, as XLA does.
pub fn cancel_transposes<'c>(b: &'c Builder<'c>) -> Result<()> {
    let undone = |result: Value<'c>| {
        let Hlo::Transpose { operand, permutation: second } = result.view() else { return None };
        let Hlo::Transpose { operand, permutation: first } = operand.view() else { return None };
        second.iter().map(|&axis| first[axis]).is_sorted().then_some(operand)
    };
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::Transpose), |result| Ok(undone(result)))
}
