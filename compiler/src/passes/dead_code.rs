//! `tf-remove-dead-code`: ops without effects whose results are unused go.

use crate::error::Result;
use crate::ir::{Block, Module};
use crate::resources::has_effects;

pub fn run(module: Module) -> Result<()> {
    module.functions().into_iter().for_each(|function| sweep(function.body));
    Ok(())
}

pub fn sweep(block: Block) {
    for op in block.operations().into_iter().rev().skip(1) {
        if op.is_used() || has_effects(op) {
            op.regions().into_iter().for_each(sweep);
        } else {
            op.erase();
        }
    }
}
