//! Computing now what does not depend on the inputs.
//!
//! XLA would fold the constants itself, but keeps subnormal numbers when it does, and cannot see
//! weights at all.

use rustc_hash::FxHashMap;
use tf2hlo_program::Argument;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Opcode;
use crate::ir::{self, Operation};
use crate::rewrite::is_pure;

/// A result of up to this many elements is kept even if it is larger than what it was made from.
const SMALL: i64 = 1 << 16;
/// Ops that cost nothing at run time, or that make a tensor from next to nothing.
const FREE: [Opcode; 3] = [Opcode::Constant, Opcode::Iota, Opcode::Broadcast];

pub fn run<'c>(b: &'c Builder<'c>, weights_too: bool) -> Result<()> {
    // For each value that could be computed, the elements of all the weights that it is made from.
    let mut fixed: FxHashMap<ir::Value, i64> = FxHashMap::default();
    for argument in b.entry().arguments() {
        if weights_too && matches!(b.meaning(argument), Some(Argument::Weight { .. })) {
            fixed.insert(argument, b.value(argument)?.count());
        }
    }
    let mut wanted = Vec::new();
    for op in b.entry().walk() {
        let sources: Option<Vec<_>> =
            op.operands().iter().map(|operand| fixed.get(operand).copied()).collect();
        match sources.filter(|_| is_candidate(op)) {
            Some(sources) => {
                let total = sources.into_iter().fold(0, i64::saturating_add);
                fixed.extend(op.results().into_iter().map(|result| (result, total)));
            }
            None => wanted.extend(op.operands()),
        }
    }
    wanted.reverse();
    while let Some(raw) = wanted.pop() {
        let (Some(op), Some(sources)) = (raw.producer(), fixed.remove(&raw)) else { continue };
        let value = b.value(raw)?;
        let worth_keeping = !FREE.iter().any(|&free| op.is(free)) && value.count() <= sources.max(SMALL);
        if !(worth_keeping && replace(value, op)?) {
            wanted.extend(op.operands());
        }
    }
    Ok(())
}

/// Control flow stays, and so do barriers, since they keep XLA from a rewrite.
fn is_candidate(op: Operation) -> bool {
    is_pure(op) && !matches!(op.opcode(), Some(Opcode::While | Opcode::Case | Opcode::Barrier))
}

fn replace<'c>(value: Value<'c>, op: Operation<'c>) -> Result<bool> {
    let (b, Some(tensor)) = (value.builder(), value.compute_weight()?) else { return Ok(false) };
    b.build_before(op);
    // The regions of reductions cannot refer to the function's arguments, but hold only scalars.
    value.raw().replace_with(b.constant(&tensor)?.raw());
    Ok(true)
}
