//! From CHLO to StableHLO: broadcasts become explicit and special functions expand.
//!
//! Expansions are written with the builder, so they give more CHLO, which the same set of patterns
//! then lowers. Ops on unranked tensors are left as they are.

mod broadcast;
mod special;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::Block;
use crate::rewrite;

pub const PASS: &str = "chlo-legalize-to-stablehlo";

pub fn legalize<'c>(b: &'c Builder<'c>, block: Block<'c>) -> Result<()> {
    rewrite::apply(
        b,
        block,
        |op| op.is_chlo(),
        |value| {
            broadcast::expand(value).transpose().or_else(|| special::expand(value).transpose()).transpose()
        },
    )
}

/// Like [`legalize`], but special functions stay.
pub fn expand_broadcasts<'c>(b: &'c Builder<'c>, block: Block<'c>) -> Result<()> {
    rewrite::apply(b, block, |op| op.is_chlo(), broadcast::expand)
}
