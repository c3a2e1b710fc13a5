//! Linear algebra and Fourier transforms.

mod einsum;
mod product;

use super::Family;

pub const FAMILIES: &[Family] = &[("Matrix products", product::RULES), ("Einstein summation", einsum::RULES)];
