//! Replacing large convolutions, products with fixed weights, poolings and sorts, together with the
//! elementwise ops around them, by calls of `tf2hlo-kernels`.

mod activation;
mod chain;
mod dense;
mod epilogue;
mod format;
mod image;
mod order;
mod phases;
mod pooling;
mod tables;
pub mod weights;

use tf2hlo_targets::Precision;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::hlo::Opcode;
pub use chain::join;
pub use format::widen;
pub use phases::interleave;
pub use tables::shrink as shrink_tables;

/// With fewer multiplications than this, an op is better off among XLA's fusions.
const MIN_WORK: i64 = 1 << 17;

pub fn select<'c>(b: &'c Builder<'c>, allowed: Precision) -> Result<()> {
    let mut packed = weights::Cache::default();
    for op in b.entry().walk() {
        let Some(opcode) = op.opcode().filter(|_| !op.is_erased()) else { continue };
        b.build_before(op);
        let outcome = match (opcode, b.result(op)) {
            (Opcode::Convolution, Some(sum)) => dense::convolution(sum, &mut packed, allowed),
            (Opcode::Dot, Some(sum)) => dense::product(sum, &mut packed, allowed),
            (Opcode::Reduce | Opcode::ReduceWindow, Some(result)) => pooling::select(result),
            (Opcode::CustomCall, Some(result)) => phases::take_epilogue(result),
            (Opcode::Sort | Opcode::Reduce, _) => order::select(b, op),
            _ => continue,
        };
        outcome.map_err(|error| op.error(error))?;
    }
    let mut products =
        b.entry().walk().into_iter().filter(|op| op.is(Opcode::Dot) || op.is(Opcode::Convolution));
    let left = products.find(|op| b.precision_of(&op.location().name(), allowed) != Precision::F32);
    if let Some(op) = left.filter(|_| !packed.has_narrow()) {
        tracing::warn!(
            "`{}` multiplies in f32: {allowed} is for products with fixed weights",
            op.location().name()
        );
    }
    Ok(())
}
