//! Convolution, pooling, normalization and recurrent cells.

mod convolution;
mod fused;
mod max_pool;
mod normalization;
mod patches;
mod pool;
mod recurrent;
mod window;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("Convolution", convolution::RULES),
    ("Fused convolution", fused::RULES),
    ("Average pooling", pool::RULES),
    ("Max pooling", max_pool::RULES),
    ("Normalization", normalization::RULES),
    ("Patches and morphology", patches::RULES),
    ("Recurrent cells", recurrent::RULES),
];
