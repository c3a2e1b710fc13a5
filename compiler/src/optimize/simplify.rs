//! Local rewrites that every target gains from.

use itertools::Itertools;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Operation;
use crate::rewrite::operands;

/// A choice that constants make one way for every element is that operand.
///
/// XLA would see this too, and then fold what has become constant with its own evaluator, which
/// gets the layout of some gathers wrong. After this rewrite, ours does the folding.
pub fn decided_select<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    if op.name() != "stablehlo.select" {
        return Ok(None);
    }
    let [mut mask, yes, no] = operands(b, op)?;
    while let Some(spread) = mask.raw().producer().filter(|op| op.name() == "stablehlo.broadcast_in_dim") {
        [mask] = operands(b, spread)?;
    }
    let choice = mask.known().and_then(|mask| mask.bytes().iter().copied().all_equal_value().ok());
    Ok(choice.map(|choice| if choice == 0 { no } else { yes }))
}
