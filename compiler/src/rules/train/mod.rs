//! Optimizers.

use super::Family;

pub const FAMILIES: &[Family] = &[];
