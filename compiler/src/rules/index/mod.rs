//! Ops that read or write at indices.

use super::Family;

pub const FAMILIES: &[Family] = &[];
