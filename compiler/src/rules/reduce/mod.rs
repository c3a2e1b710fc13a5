//! Reductions, scans and sorting.

use super::Family;

pub const FAMILIES: &[Family] = &[];
