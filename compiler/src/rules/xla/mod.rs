//! The ops that mirror XLA's own.

use super::Family;

pub const FAMILIES: &[Family] = &[];
