//! Rewriting CHLO and StableHLO in place.

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Opcode;
use crate::ir::{Block, Cursor, Operation};

/// A replacement for a value, or none if the pattern does not match.
pub type Rewritten<'c> = Result<Option<Value<'c>>>;

/// Offers `pattern` the result of each `wanted` op that has just one. What it builds goes right after
/// the op that it replaces and is visited next, so one op may be lowered in several steps.
pub fn apply<'c>(
    b: &'c Builder<'c>,
    block: Block<'c>,
    wanted: fn(Operation) -> bool,
    pattern: impl Fn(Value<'c>) -> Rewritten<'c> + Copy,
) -> Result<()> {
    let mut next = block.first();
    while let Some(op) = next {
        op.regions().into_iter().try_for_each(|region| apply(b, region, wanted, pattern))?;
        next = op.next();
        let Some(old) = wanted(op).then(|| b.result(op)).flatten() else { continue };
        b.set_cursor(Cursor::after(op));
        b.set_location(op.location());
        let replacement = pattern(old);
        let replacement = b.take_fault().and(replacement).map_err(|error| op.error(error))?;
        if let Some(new) = replacement {
            next = op.next();
            old.raw().replace_with(new.raw());
            erase_unused(op);
        }
    }
    Ok(())
}

/// Whether the op is CHLO or StableHLO that only computes its results.
pub fn is_pure(op: Operation) -> bool {
    (op.is_stablehlo() || op.is_chlo()) && !op.is(Opcode::Return)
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

/// Erases every unused op. MLIR's own pass leaves unregistered ops alone.
pub fn remove_dead(block: Block) {
    for op in block.operations().into_iter().rev() {
        if is_pure(op) && !op.is_used() {
            op.erase();
        } else {
            op.regions().into_iter().for_each(remove_dead);
        }
    }
}
