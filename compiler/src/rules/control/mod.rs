//! Control flow and tensor lists.

use super::Family;

pub const FAMILIES: &[Family] = &[];
