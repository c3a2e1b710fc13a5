//! Keeping XLA's fusions short. It copies a chain of cheap ops into each fusion that uses it, so the
//! sum that runs through a deep residual network takes quadratic time to compile, and to run.

use rustc_hash::FxHashMap;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::{self, Cursor};

/// The longest chain before a value that is written to memory anyway, and before any other.
const MAX_CHAIN: [usize; 2] = [12, 256];

/// Ops that read their operands from memory and write their results to it.
fn ends_fusion(name: &str) -> bool {
    let name = name.trim_start_matches("stablehlo.");
    matches!(name, "dot_general" | "convolution" | "custom_call" | "optimization_barrier" | "while" | "case")
}

pub fn run<'c>(b: &'c Builder<'c>) -> Result<()> {
    let mut chains: FxHashMap<ir::Value, usize> = FxHashMap::default();
    for op in b.entry().walk().into_iter().filter(|op| !ends_fusion(op.name())) {
        let [raw] = op.results()[..] else { continue };
        let mut chain =
            1 + op.operands().iter().filter_map(|operand| chains.get(operand)).max().unwrap_or(&0);
        // The scalars inside a reduction are no tensors in memory.
        let in_function = || op.parent().is_none_or(|parent| ends_fusion(parent.name()));
        if chain > MAX_CHAIN[0] && in_function() {
            let uses = raw.uses();
            let is_written = |&(user, _): &(ir::Operation, usize)| ends_fusion(user.name());
            let is_reshaped = |&(user, _): &(ir::Operation, usize)| {
                user.name() == "stablehlo.reshape" && user.results()[0].uses().iter().any(is_written)
            };
            if chain > MAX_CHAIN[1]
                || uses.len() > 1 && uses.iter().any(|it| is_written(it) || is_reshaped(it))
            {
                b.set_cursor(Cursor::after(op));
                b.set_location(op.location());
                let staged = b.value(raw)?.barrier().raw();
                uses.into_iter().for_each(|(user, index)| user.set_operand(index, staged));
                chain = 0;
            }
        }
        chains.insert(raw, chain);
    }
    Ok(())
}
