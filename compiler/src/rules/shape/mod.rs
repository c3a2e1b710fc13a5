//! Ops that rearrange elements.

use super::Family;

pub const FAMILIES: &[Family] = &[];
