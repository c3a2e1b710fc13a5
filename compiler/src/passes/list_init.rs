//! `tf-replicate-tensor-list-init-ops`: each use of a new list gets a list of its own.
//!
//! Grappler merges the ops that make equal empty lists, though the lists go on to hold elements of
//! different shapes. As in TensorFlow, the original is left for dead code removal.

use crate::error::Result;
use crate::ir::{Cursor, Module};
use crate::rules::OPS;

pub fn run(module: Module) -> Result<()> {
    for op in module.body.walk() {
        if let (true, [list]) = (OPS.facts(op.name()).makes_list, &op.results()[..]) {
            for (user, index) in list.uses() {
                user.set_operand(index, op.copy_to(Cursor::Before(op)).results()[0]);
            }
        }
    }
    Ok(())
}
