//! Replacing large convolutions, products with fixed weights and poolings, together with the
//! elementwise ops around them, by calls of `tf2hlo-kernels`.

mod activation;
mod chain;
mod dense;
mod epilogue;
mod image;
mod phases;
mod pooling;
pub mod weights;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::hlo::Opcode;
pub use chain::join;
pub use phases::interleave;

/// With fewer multiplications than this, an op is better off among XLA's fusions.
const MIN_WORK: i64 = 1 << 17;

pub fn select<'c>(b: &'c Builder<'c>) -> Result<()> {
    let mut packed = weights::Cache::default();
    for op in b.entry().walk() {
        let (Some(opcode), Some(result)) = (op.opcode(), b.result(op)) else { continue };
        if op.is_erased() {
            continue;
        }
        b.build_before(op);
        let outcome = match opcode {
            Opcode::Convolution => dense::convolution(result, &mut packed),
            Opcode::Dot => dense::product(result, &mut packed),
            Opcode::Reduce | Opcode::ReduceWindow => pooling::select(result),
            Opcode::CustomCall => phases::take_epilogue(result),
            _ => continue,
        };
        outcome.map_err(|error| op.error(error))?;
    }
    Ok(())
}
