//! Elementwise functions.

mod arithmetic;

use super::Family;

pub const FAMILIES: &[Family] = &[("Arithmetic", arithmetic::RULES)];
