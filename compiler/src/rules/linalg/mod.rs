//! Linear algebra and Fourier transforms.

use super::Family;

pub const FAMILIES: &[Family] = &[];
