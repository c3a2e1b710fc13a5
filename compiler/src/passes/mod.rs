//! Passes over modules of `tf.*` ops. None of them needs shapes.

mod assignment;
pub mod calls;
mod datasets;
mod dead_code;
pub mod devices;
pub mod executor;
pub mod formation;
mod forward;
mod gradients;
pub mod inline;
mod list_init;
pub mod outlining;
mod replication;
pub mod to_regions;
mod unused_results;
mod writer;

use crate::error::Result;
use crate::ir::Module;

pub struct Pass {
    pub name: &'static str,
    pub run: fn(Module) -> Result<()>,
}

impl Pass {
    pub fn apply(&self, module: Module) -> Result<()> {
        tracing::info_span!("pass", name = self.name).in_scope(|| (self.run)(module))
    }
}

/// In the order in which they run. Afterwards there are no calls, control flow is in regions, and
/// what a loop does not change comes from outside it.
pub const PIPELINE: &[Pass] = &[
    Pass { name: "tf-executor-control-flow-to-regions", run: executor::control_flow_to_regions },
    Pass { name: "tf-executor-to-functional-conversion", run: executor::to_functional },
    Pass { name: "tf-tpu-cluster-formation", run: replication::run },
    Pass { name: "tf-functional-control-flow-to-regions", run: to_regions::run },
    Pass { name: "inline", run: inline::run },
    Pass { name: "tf-expand-gradients", run: gradients::run },
    Pass { name: "tf-inline-device-regions", run: devices::run },
    Pass { name: "tf-forward-values", run: forward::run },
    Pass { name: "tf-lower-datasets", run: datasets::run },
    Pass { name: "tf-remove-unused-while-results", run: unused_results::run },
    Pass { name: "tf-replicate-tensor-list-init-ops", run: list_init::run },
    Pass { name: "tf-remove-dead-code", run: dead_code::run },
];
