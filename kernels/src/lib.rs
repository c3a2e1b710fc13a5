//! Vectorized kernels that programs for the CPU reach through one custom call.
//!
//! The compiler describes a [`Kernel`] and packs its weights; the runtime hands [`execute`] the
//! buffers. Bundles store both the description and the packed weights, so neither depends on the
//! processor, and a change to either needs a new [`TARGET`].
//!
//! The inner loops use raw pointers. All of them rest on one argument: `Kernel::run` checks every
//! operand's sizes against the description, coordinates outside an image are never dereferenced, and
//! the tasks of one call write disjoint parts of its result.
#![allow(unsafe_code)]
// Loops over constant ranges unroll, which is what keeps small arrays in registers.
#![allow(clippy::needless_range_loop)]

mod activation;
mod call;
mod chain;
mod dense;
mod depthwise;
mod float_mode;
mod gradient;
mod interleave;
mod kernel;
mod layer;
mod narrow;
mod pack;
mod pixels;
mod pooling;
mod product;
mod routine;
mod simd;
#[cfg(test)]
mod tests;
pub mod threads;
mod winograd;

pub use activation::Activation;
pub use call::Operand;
pub use chain::Chain;
pub use kernel::{Axis, Kernel, Method};
pub use layer::{Action, Attention, Centering, Change, Instruction, Layer, Place, Recurrence, View};
pub use narrow::Format;
pub use pack::{Matrix, PANEL};
pub use routine::{Array, Elements, Factorization, Routine};
pub use winograd::{pays as winograd_pays, transform_weights};

/// The name of the custom call.
pub const TARGET: &str = "tf2hlo.kernel.v1";

/// Runs the kernel that `code` describes, to fill `result`, which has the sizes `dims`. Any number of
/// threads may call at once.
///
/// `sizes` is empty, or has the true sizes of padded arrays, as [`Kernel`], [`Chain`] and [`Layer`] list
/// them. The operands' padding then reaches no true result, and the result's padding is not written.
pub fn execute(
    code: &[i64],
    operands: &[Operand],
    sizes: &[i32],
    dims: [usize; 4],
    result: &mut [f32],
) -> Result<(), String> {
    let unknown = || format!("there is no kernel {code:?}");
    match code.first() {
        Some(&chain::TAG) => Chain::decode(code).ok_or_else(unknown)?.run(operands, sizes, dims, result),
        Some(100..) => Layer::decode(code).ok_or_else(unknown)?.run(operands, sizes, dims, result),
        _ => Kernel::decode(code).ok_or_else(unknown)?.run(operands, sizes, dims, result),
    }
}
