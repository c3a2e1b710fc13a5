//! Random numbers, with the bits of TensorFlow's CPU kernels.
//!
//! An op is a source, which says where its stream of bits starts, and a distribution, which
//! turns the stream into values.

mod choice;
mod distribution;
mod philox;
mod rejection;
mod rounding;
mod source;
mod truncated;

use tf2hlo_tensor::TensorType;

use super::Family;
use super::prelude::*;

pub const FAMILIES: &[Family] = &[
    ("Random numbers", distribution::RULES),
    ("Random numbers: bounded normals", truncated::RULES),
    ("Random numbers: gamma, Poisson and binomial", rejection::RULES),
    ("Random choices", choice::RULES),
    ("Random rounding", rounding::RULES),
    ("Random keys and states", source::RULES),
];

/// The type of a result whose sizes are input `index`.
fn requested_type(op: &Op, index: usize, result: usize) -> Result<TensorType> {
    let shape = op.input(index)?;
    ensure!(shape.rank() == 1, "`shape` is {shape}, expected a vector");
    let ty = TensorType::new(op.result_dtype(result)?, op.ints(index)?);
    ty.count()?;
    Ok(ty)
}
