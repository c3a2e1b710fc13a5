//! Rewrites of StableHLO that keep its meaning: for every target, and by a target's preference.

mod cleanup;
mod convolution;
mod counters;
mod dilation;
pub mod kernels;
mod layers;
mod matching;
mod narrow;
mod precision;
mod precompute;
mod recurrence;
mod scales;
mod simplify;
mod stages;

use tf2hlo_targets::Tuning;

use crate::builder::Builder;
use crate::error::Result;
use crate::{chlo, rewrite};
pub use cleanup::remove_dead;

pub fn run<'c>(b: &'c Builder<'c>, tuning: Tuning) -> Result<()> {
    let _span = tracing::info_span!("optimize").entered();
    b.drop_assumptions();
    rewrite::apply(b, b.entry(), &[simplify::decided_select])?;
    cleanup::run(b.entry());
    if tuning != Tuning::default() {
        save_work(b)?;
    }
    if tuning.prepare_weights {
        rewrite::apply(b, b.entry(), &[chlo::expand, scales::fold])?;
    }
    if tuning.call_kernels {
        layers::run(b)?;
        kernels::run(b)?;
    }
    let passes: [(bool, rewrite::Pattern); 2] = [
        (tuning.ungroup_convolutions, convolution::ungroup),
        (tuning.pointwise_as_dot, convolution::pointwise_as_dot),
    ];
    for (_, pattern) in passes.into_iter().filter(|&(wanted, _)| wanted) {
        rewrite::apply(b, b.entry(), &[chlo::expand, pattern])?;
    }
    precompute::run(b, tuning.prepare_weights)?;
    tuning.precision.map_or(Ok(()), |precision| precision::state(b, precision))?;
    cleanup::run(b.entry());
    if tuning.call_kernels {
        stages::run(b)?;
    }
    Ok(())
}

/// Rewrites that leave less to compute, whatever the target.
fn save_work<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), &[simplify::single_product, dilation::recover])?;
    counters::run(b)?;
    recurrence::run(b)?;
    remove_dead(b.entry());
    narrow::run(b)?;
    cleanup::run(b.entry());
    Ok(())
}
