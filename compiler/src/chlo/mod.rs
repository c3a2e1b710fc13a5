//! `chlo-legalize-to-stablehlo`: broadcasts become explicit and special functions expand.
//!
//! Expansions are written with the builder, so they give more CHLO, which the same set of patterns
//! then lowers. Ops on unranked tensors are left as they are.

mod broadcast;
mod special;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::{Block, Operation};
use crate::rewrite;

pub fn legalize<'c>(b: &'c Builder<'c>, block: Block<'c>) -> Result<()> {
    let _span = tracing::info_span!("chlo-legalize-to-stablehlo").entered();
    rewrite::apply(b, block, &[expand])
}

pub fn expand<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    let Some(name) = op.name().strip_prefix("chlo.") else { return Ok(None) };
    if op.operands().into_iter().chain(op.results()).any(|value| value.tensor_type().is_none()) {
        return Ok(None);
    }
    match (name, name.strip_prefix("broadcast_")) {
        ("constant_like", _) => broadcast::constant_like(b, op).map(Some),
        (_, Some(name)) => broadcast::elementwise(b, op, name).map(Some),
        _ => special::expand(b, op, name),
    }
}
