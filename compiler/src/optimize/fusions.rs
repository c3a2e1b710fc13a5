//! Keeping XLA's fusions short, so that its compile time is linear in the size of a program.
//!
//! XLA computes a cheap value again for each of its users. On a chain of residual layers, every fusion
//! would then repeat the whole chain before it.

use rustc_hash::FxHashMap;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::hlo::Opcode;
use crate::ir::{Cursor, Operation};

/// A fusion ends after so many nodes at a value that is stored anyway, and at any value.
const NODES: [usize; 2] = [3, 64];

pub fn bound<'c>(b: &'c Builder<'c>) -> Result<()> {
    // For each op, the most nodes on a path of fusible ops that ends in it.
    let mut lengths: FxHashMap<Operation, usize> = FxHashMap::default();
    for op in b.entry().walk().into_iter().filter(|&op| is_fusible(op)) {
        let Some(value) = b.result(op).filter(|value| !value.is_fixed()) else { continue };
        let earlier = op.operands().into_iter().filter_map(|operand| operand.producer());
        let through = |it: Operation| Some(lengths.get(&it)? + usize::from(it.location() != op.location()));
        let (length, uses) = (earlier.filter_map(through).max().unwrap_or(1), value.raw().uses());
        let is_stored = uses.len() > 1 && uses.iter().any(|&(user, _)| is_read_whole(user));
        if length < NODES[usize::from(!is_stored)] || op.is(Opcode::Broadcast) {
            lengths.insert(op, length);
            continue;
        }
        b.set_cursor(Cursor::after(op));
        b.set_location(op.location());
        let stored = value.barrier().raw();
        uses.into_iter().for_each(|(user, index)| user.set_operand(index, stored));
    }
    Ok(())
}

fn is_fusible(op: Operation) -> bool {
    use Opcode::*;
    op.elementwise().is_some() || matches!(op.opcode(), Some(Reshape | Broadcast | Transpose | Slice | Pad))
}

/// Whether the op needs its operands in memory.
fn is_read_whole(op: Operation) -> bool {
    match op.opcode() {
        Some(Opcode::Reshape) => op.results()[0].uses().into_iter().any(|(user, _)| is_read_whole(user)),
        opcode => matches!(opcode, Some(Opcode::CustomCall | Opcode::Dot | Opcode::Convolution)),
    }
}
