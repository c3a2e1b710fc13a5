//! Replacing large convolutions, products with fixed weights and poolings, together with the
//! elementwise ops around them, by calls of `tf2hlo-kernels`.

mod activation;
mod chain;
mod dense;
mod epilogue;
mod image;
mod pooling;
pub mod weights;

use itertools::Itertools;
use tf2hlo_tensor::{DType, TensorType};

use super::matching::{direction, producer, uniform, unshaped};
use super::{cleanup, convolution};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::{Attr, Cursor, Operation};
use crate::{chlo, rewrite};
pub use activation::hold_error_functions;

/// With fewer multiplications than this, an op is better off among XLA's fusions.
const MIN_WORK: i64 = 1 << 17;

pub fn run<'c>(b: &'c Builder<'c>) -> Result<()> {
    let _span = tracing::info_span!("select kernels").entered();
    rewrite::apply(b, b.entry(), &[chlo::expand, convolution::split_phases, convolution::split_groups])?;
    let mut packed = weights::Cache::default();
    for op in b.entry().walk() {
        if op.is_erased() {
            continue;
        }
        b.set_cursor(Cursor::Before(op));
        b.set_location(op.location());
        let outcome = match op.name() {
            "stablehlo.convolution" => dense::convolution(b, op, &mut packed),
            "stablehlo.dot_general" => dense::product(b, op, &mut packed),
            "stablehlo.reduce" | "stablehlo.reduce_window" => pooling::select(b, op),
            _ => continue,
        };
        outcome.map_err(|error| op.error(error))?;
    }
    cleanup::remove_dead(b.entry());
    rewrite::apply(b, b.entry(), &[chain::join])?;
    activation::release_error_functions(b)?;
    chlo::legalize(b, b.entry())
}

/// Makes the custom call that `code` describes. Operands and result are f32 of rank 4 at most.
pub fn call<'c>(
    b: &'c Builder<'c>,
    code: Vec<i64>,
    operands: &[Value<'c>],
    dims: &[i64],
) -> Result<Value<'c>> {
    let row_major = |rank: usize| {
        Attr::Other(format!("dense<{:?}> : tensor<{rank}xindex>", (0..rank).rev().collect_vec()))
    };
    let attrs = [
        ("call_target_name", Attr::string(tf2hlo_kernels::TARGET)),
        // This version is XLA's foreign function interface.
        ("api_version", Attr::Int32(4)),
        ("backend_config", Attr::Dict(vec![("code".into(), Attr::Ints(code))])),
        ("operand_layouts", Attr::List(operands.iter().map(|x| row_major(x.rank())).collect())),
        ("result_layouts", Attr::List(vec![row_major(dims.len())])),
    ];
    b.op1("stablehlo.custom_call", operands, &attrs, TensorType::new(DType::F32, dims))
}

/// The op that makes `value` with its operands, if it is this one of StableHLO.
fn made_by<'c, const N: usize>(value: Value<'c>, name: &str) -> Option<(Operation<'c>, [Value<'c>; N])> {
    let op = producer(value, name)?;
    Some((op, rewrite::operands(value.builder(), op).ok()?))
}

fn is_used_once(value: Value) -> bool {
    value.raw().is_used_once()
}

/// The number that fills a fixed value.
fn splat(value: Value) -> Option<f32> {
    uniform(value).map(|scalar| scalar.to_f64() as f32)
}

/// Whether a kernel could take this as its data.
fn is_data(value: Value) -> bool {
    value.dtype() == DType::F32 && value.count() > 0 && !value.is_fixed()
}
