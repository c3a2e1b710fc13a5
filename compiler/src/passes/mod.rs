//! Passes over modules of `tf.*` ops. None of them needs shapes.

mod dead_code;
mod forward;
mod inline;
mod to_regions;

use crate::error::Result;
use crate::ir::Module;

pub struct Pass {
    pub name: &'static str,
    pub run: fn(Module) -> Result<()>,
}

/// In the order in which they run. Afterwards there are no calls, control flow is in regions, and
/// what a loop does not change comes from outside it.
pub const PIPELINE: &[Pass] = &[
    Pass { name: "tf-functional-control-flow-to-regions", run: to_regions::run },
    Pass { name: "inline", run: inline::run },
    Pass { name: "tf-forward-values", run: forward::run },
    Pass { name: "tf-remove-dead-code", run: dead_code::run },
];

pub fn simplify(module: Module) -> Result<()> {
    PIPELINE
        .iter()
        .try_for_each(|pass| tracing::info_span!("pass", name = pass.name).in_scope(|| (pass.run)(module)))
}
