//! Image ops.

use super::Family;

pub const FAMILIES: &[Family] = &[];
