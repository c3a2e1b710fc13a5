//! The optimizer: a table of passes that rewrite StableHLO and keep its meaning.
//!
//! A rewrite must hold for NaN, infinities and signed zeros, and must not undo a rounding that the
//! model relies on. A pass may build CHLO and leave unused ops behind. It finds neither implicit
//! broadcasts nor unused ops, and it finds special functions whole until the CHLO pass has run.

mod convolution;
mod counters;
mod dilation;
mod fusions;
mod kernels;
mod layers;
mod masks;
mod matching;
mod narrow;
mod pieces;
mod precision;
mod precompute;
mod profile;
mod recurrence;
mod repeats;
mod rounding;
mod scales;
mod simplify;

use std::env;

use itertools::Itertools;
use tf2hlo_program::Argument;
use tf2hlo_targets::{Target, Tuning};
use tf2hlo_tensor::Tensors;

use crate::builder::{Builder, OpenFunction, verify};
use crate::error::{Result, invalid, unsupported};
use crate::ir::hlo::{Hlo, Opcode};
use crate::ir::{Cursor, Function, Operation};
use crate::{chlo, rewrite};
pub use masks::write as write_masks;
pub use profile::add_ticks;
pub use repeats::merge as merge_repeats;

/// Names passes to skip, separated by commas.
const DISABLE: &str = "TF2HLO_DISABLE_PASSES";
/// If it is `1`, the program is verified after each pass.
const VERIFY: &str = "TF2HLO_VERIFY_PASSES";

pub struct Pass {
    pub name: &'static str,
    wanted: fn(Tuning) -> bool,
    run: Run,
}

type Run = for<'c> fn(&'c Builder<'c>, Tuning) -> Result<()>;

const fn pass(name: &'static str, wanted: fn(Tuning) -> bool, run: Run) -> Pass {
    Pass { name, wanted, run }
}

/// In the order in which they run.
pub const PASSES: &[Pass] = &[
    pass("fold-selects", |_| true, |b, _| simplify::fold_selects(b)),
    pass("merge-repeats", |_| true, |b, _| repeats::merge(b)),
    pass("keep-rounding", |_| true, |b, _| rounding::keep(b)),
    pass("unbatch-products", |t| t.save_work, |b, _| simplify::unbatch_products(b)),
    pass("recover-dilations", |t| t.save_work, |b, _| dilation::recover(b)),
    pass("fold-loop-counters", |t| t.save_work, |b, _| counters::fold(b)),
    pass("hoist-input-projections", |t| t.save_work, |b, _| recurrence::hoist_projections(b)),
    pass("narrow-to-slices", |t| t.save_work, |b, _| narrow::to_slices(b)),
    pass("merge-repeats", |t| t.save_work, |b, _| repeats::merge(b)),
    pass("widen-products", |t| t.call_kernels, |b, _| kernels::widen(b)),
    pass("fold-scales", |t| t.prepare_weights, |b, _| scales::fold(b)),
    pass("call-recurrence-kernels", |t| t.call_kernels, |b, _| layers::call_for_loops(b)),
    pass("call-layer-kernels", |t| t.call_kernels, |b, _| layers::call_for_layers(b)),
    pass("split-convolutions", |t| t.call_kernels, |b, _| convolution::split(b)),
    pass("call-dense-kernels", |t| t.call_kernels, |b, t| kernels::select(b, t.kernel_precision)),
    pass("shrink-tables", |t| t.call_kernels, |b, t| kernels::shrink_tables(b, t.kernel_precision)),
    pass("join-kernel-calls", |t| t.call_kernels, |b, _| kernels::join(b)),
    pass("hide-constants", |t| t.hide_constants, |b, _| rounding::hide_constants(b)),
    pass(chlo::PASS, |_| true, |b, _| legalize(b)),
    pass("fold-selects", |_| true, |b, _| simplify::fold_selects(b)),
    pass("ungroup-convolutions", |t| t.ungroup_convolutions, |b, _| convolution::ungroup(b)),
    pass("pointwise-to-dot", |t| t.pointwise_as_dot, |b, _| convolution::pointwise_to_dot(b)),
    pass("precompute", |_| true, |b, t| precompute::run(b, t.prepare_weights)),
    pass("expand-log1p", |t| t.expand_log1p, |b, _| simplify::expand_log1p(b)),
    pass("state-precision", |t| t.precision.is_some(), |b, t| precision::state(b, t.precision)),
    pass("merge-repeats", |_| true, |b, _| repeats::merge(b)),
    pass("bound-fusions", |t| t.bound_fusions, |b, _| fusions::bound(b)),
    pass("cut-long-blocks", |t| t.bound_fusions, |b, _| pieces::cut_long_blocks(b)),
];

pub fn pass_names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().map(|pass| pass.name).unique()
}

/// Turns what the rules built into StableHLO. Without a tuning, no other pass runs.
pub fn run<'c>(b: &'c Builder<'c>, tuning: Option<Tuning>) -> Result<()> {
    let _span = tracing::info_span!("optimize").entered();
    let (disabled, verifies) = (disabled_passes()?, env::var_os(VERIFY).is_some_and(|value| value == "1"));
    b.drop_assumptions();
    tidy(b)?;
    if verifies {
        verify(b).map_err(|error| error.within("the program is broken before the first pass"))?;
    }
    let is_wanted = |pass: &&Pass| tuning.map_or(pass.name == chlo::PASS, pass.wanted);
    for pass in PASSES.iter().filter(is_wanted).filter(|pass| !disabled.contains(&pass.name)) {
        pass.apply(b, tuning.unwrap_or_default(), verifies)?;
    }
    match b.entry().walk().into_iter().find(|op| !op.is_stablehlo()) {
        Some(op) => Err(unsupported!("{}: `{}` has no expansion to StableHLO", op.location(), op.name())),
        None => Ok(()),
    }
}

/// Leaves only StableHLO.
fn legalize<'c>(b: &'c Builder<'c>) -> Result<()> {
    let ops_before = b.ops_made();
    write_masks(b)?;
    if b.ops_made() > ops_before {
        tidy(b)?;
    }
    chlo::legalize(b, b.entry())
}

/// The one pass that an answer depends on, for a function whose sizes are to stay open. It must have no
/// `chlo.constant_like`. The pass adds only elementwise ops, which get the sizes of their operands.
pub fn keep_rounding<'c>(b: &'c Builder<'c>, function: &mut OpenFunction<'c>) -> Result<()> {
    tidy(b)?;
    rounding::keep(b)?;
    let is_alike = |op: &Operation| op.elementwise().is_some() || op.is(Opcode::ConstantLike);
    for op in b.entry().walk().into_iter().filter(is_alike) {
        if let Some(sizes) = op.operands().iter().find_map(|operand| function.sizes.get(operand)).cloned() {
            function.sizes.entry(op.results()[0]).or_insert(sizes);
        }
    }
    b.take_fault()
}

fn disabled_passes() -> Result<Vec<&'static str>> {
    let names = env::var_os(DISABLE).unwrap_or_default();
    let known = |name: &str| {
        pass_names().find(|known| *known == name).ok_or_else(|| {
            invalid!("{DISABLE} names `{name}`, which is no pass; expected: {}", pass_names().join(", "))
        })
    };
    names.to_string_lossy().split(',').map(str::trim).filter(|name| !name.is_empty()).map(known).collect()
}

/// Establishes what every pass expects.
fn tidy<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::remove_dead(b.entry());
    chlo::expand_broadcasts(b, b.entry())
}

impl Pass {
    fn apply<'c>(&self, b: &'c Builder<'c>, tuning: Tuning, verifies: bool) -> Result<()> {
        let _span = tracing::info_span!("pass", name = self.name).entered();
        let ops_before = b.ops_made();
        (self.run)(b, tuning)?;
        b.take_fault()?;
        if b.ops_made() > ops_before {
            tidy(b)?;
        }
        if verifies {
            verify(b).map_err(|error| error.within(format!("the pass `{}` broke the program", self.name)))?;
        }
        Ok(())
    }

    /// Runs the pass on a function from a file, as for the CPU. Weights that it makes become constants.
    pub fn apply_alone(&self, function: Function) -> Result<()> {
        let b = Builder::new(function.op.context(), Tensors::new());
        let mut arguments = function.body.arguments();
        let mut inputs = Vec::new();
        for &argument in &arguments {
            let name = format!("arg{}", argument.index());
            inputs.push(b.argument(Argument::Input { name }, b.value(argument)?.ty()).raw());
        }
        let results = function.body.splice(Cursor::End(b.entry()), &inputs);
        b.yield_values(&results.into_iter().map(|raw| b.value(raw)).collect::<Result<Vec<_>>>()?);

        verify(&b)?;
        tidy(&b)?;
        self.apply(&b, Target::Cpu.tuning(), true)?;

        let (end, location) = (Cursor::End(function.body), function.op.location());
        for added in b.entry().arguments() {
            if let Some(Argument::Weight { value, .. }) = b.meaning(added) {
                let types = [value.ty().clone()];
                arguments.extend(<Hlo>::Constant(value).create(end, location, &types).results());
            }
        }
        function.body.add_return(location, &b.entry().splice(end, &arguments));
        rewrite::remove_dead(function.body);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Context, MAIN};

    #[test]
    fn the_verifier_names_the_pass_that_broke_the_program() {
        let text = r#"module { func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
            %0 = "stablehlo.tanh"(%x) : (tensor<2xf32>) -> tensor<2xf32>
            %1 = "stablehlo.negate"(%0) : (tensor<2xf32>) -> tensor<2xf32>
            return %1 : tensor<2xf32>
        } }"#;
        let erases_a_used_op = pass(
            "careless",
            |_| true,
            |b, _| {
                b.entry().operations()[0].erase();
                Ok(())
            },
        );
        let context = Context::new();
        let main = context.parse(text, "test").unwrap().function(MAIN).unwrap();
        let message = erases_a_used_op.apply_alone(main).unwrap_err().to_string();
        assert!(message.contains("`careless` broke") && message.contains("not defined before"), "{message}");
    }
}
