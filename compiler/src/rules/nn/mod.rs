//! Convolution, pooling and normalization.

use super::Family;

pub const FAMILIES: &[Family] = &[];
