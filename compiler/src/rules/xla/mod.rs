//! The ops that expose XLA's own. They have only XLA's kernels, so they keep XLA's meaning: reads
//! clamp their indices, and scatters drop what falls outside.

mod collective;
mod contraction;
mod module;
mod movement;
mod numbers;
mod precision;
mod reduction;
mod sharding;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("XLA: products and convolutions", contraction::RULES),
    ("XLA: slicing, gathering and scattering", movement::RULES),
    ("XLA: reductions and sorting", reduction::RULES),
    ("XLA: precision", precision::RULES),
    ("XLA: StableHLO modules", module::RULES),
    ("XLA: sharding", sharding::RULES),
    ("Collectives", collective::RULES),
];
