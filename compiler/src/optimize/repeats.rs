//! Merging ops that compute the same. MLIR's own pass leaves unregistered ops alone.

use rustc_hash::FxHashMap;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::{Block, Operation};
use crate::rewrite::is_pure;

pub fn merge(b: &Builder) -> Result<()> {
    merge_in(b.entry());
    Ok(())
}

/// Each block is taken alone: sharing an op with an inner region would make XLA pass it in.
fn merge_in(block: Block) {
    let mut seen: FxHashMap<_, Operation> = FxHashMap::default();
    for op in block.operations() {
        op.regions().into_iter().for_each(merge_in);
        if is_pure(op) && op.regions().is_empty() {
            let first = *seen.entry(op.fingerprint()).or_insert(op);
            if first != op {
                op.replace_with(&first.results());
            }
        }
    }
}
