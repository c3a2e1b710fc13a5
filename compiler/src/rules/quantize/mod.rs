//! Quantization. Quantized types such as `qint8` appear as the integers that store them.

mod arithmetic;
mod channels;
pub mod exact;
mod fake;
mod layers;
mod products;
mod range;
mod ranged;
mod uniform;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("Simulated quantization", fake::RULES),
    ("Quantization to a range", ranged::RULES),
    ("Arithmetic quantized to a range", arithmetic::RULES),
    ("Layers quantized to a range", layers::RULES),
    ("Uniform quantization", uniform::RULES),
    ("Uniformly quantized products", products::RULES),
];
