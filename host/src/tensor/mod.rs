//! Ops whose sizes depend on data, and the index arithmetic and data movement around them.

pub const FAMILIES: &[crate::Family] = &[];
