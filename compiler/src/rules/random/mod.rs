//! Random numbers.

use super::Family;

pub const FAMILIES: &[Family] = &[];
