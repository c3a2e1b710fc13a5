//! Quantization. Quantized types such as `qint8` appear as the integers that store them.

mod channels;
pub mod exact;
mod fake;
mod products;
mod ranged;
mod uniform;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("Simulated quantization", fake::RULES),
    ("Quantization to a range", ranged::RULES),
    ("Uniform quantization", uniform::RULES),
    ("Uniformly quantized products", products::RULES),
];
