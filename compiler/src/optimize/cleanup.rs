//! Removing repeated and unused ops. MLIR's own passes leave unregistered ops alone.

use rustc_hash::FxHashMap;

use crate::ir::{Block, Operation};
use crate::rewrite::is_pure;

pub fn run(block: Block) {
    remove_dead(block);
    merge_common(block);
}

pub fn remove_dead(block: Block) {
    for op in block.operations().into_iter().rev() {
        if is_pure(op) && !op.is_used() {
            op.erase();
        } else {
            op.regions().into_iter().for_each(remove_dead);
        }
    }
}

/// Each block is taken alone: sharing an op with an inner region would make XLA pass it in.
fn merge_common(block: Block) {
    let mut seen: FxHashMap<_, Operation> = FxHashMap::default();
    for op in block.operations() {
        op.regions().into_iter().for_each(merge_common);
        if is_pure(op) && op.regions().is_empty() {
            let first = *seen.entry(op.fingerprint()).or_insert(op);
            if first != op {
                op.replace_with(&first.results());
            }
        }
    }
}
