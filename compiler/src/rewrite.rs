//! Rewriting CHLO and StableHLO in place, by patterns.

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::{Block, Cursor, Operation};

/// Builds a replacement for an op that has one result, or declines.
pub type Pattern = for<'c> fn(&'c Builder<'c>, Operation<'c>) -> Result<Option<Value<'c>>>;

/// Applies the first pattern that matches each op. What a pattern builds goes right after the op
/// that it replaces, so it is visited next, and one op may be lowered over several hops.
pub fn apply<'c>(b: &'c Builder<'c>, block: Block<'c>, patterns: &[Pattern]) -> Result<()> {
    let mut next = block.first();
    while let Some(op) = next {
        op.regions().into_iter().try_for_each(|region| apply(b, region, patterns))?;
        b.set_cursor(Cursor::after(op));
        b.set_location(op.location());
        let replacement = patterns.iter().find_map(|pattern| pattern(b, op).transpose()).transpose();
        let replacement = b.take_fault().and(replacement).map_err(|error| op.error(error))?;
        next = op.next();
        if let Some(value) = replacement {
            op.results()[0].replace_with(value.raw());
            erase_unused(op);
        }
    }
    Ok(())
}

/// Whether the op is CHLO or StableHLO that only computes its results.
pub fn is_pure(op: Operation) -> bool {
    (op.name().starts_with("stablehlo.") || op.name().starts_with("chlo.")) && op.name() != "stablehlo.return"
}

/// Erases an op and whatever only it used, so that patterns can trust the number of uses.
pub fn erase_unused(op: Operation) {
    let mut pending = vec![op];
    while let Some(op) = pending.pop() {
        if !op.is_erased() && !op.is_used() && is_pure(op) {
            pending.extend(op.operands().into_iter().filter_map(|operand| operand.producer()));
            op.erase();
        }
    }
}

/// The operands of an op, which must be `N` ranked tensors.
pub fn operands<'c, const N: usize>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<[Value<'c>; N]> {
    let values = op.operand_array::<N>()?.into_iter().map(|raw| b.value(raw)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| values[index]))
}

/// The only result of an op.
pub fn result<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Value<'c>> {
    match op.results()[..] {
        [raw] => b.value(raw),
        _ => Err(crate::error::invalid!("should have one result")),
    }
}
