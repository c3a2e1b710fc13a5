//! The module's ops that have regions, call functions, or give several results.

use tf2hlo_tensor::TensorType;

use super::step::{Step, only};
use super::structured::index_numbers;
use super::{custom, token};
use crate::builder::{Scatter, Window};
use crate::ir::hlo::{Hlo, RandomAlgorithm};
use crate::rules::prelude::*;
use crate::rules::xla::movement::index_vectors;
use crate::rules::xla::numbers::{axes, windows_of};
use crate::vhlo::bytecode::{entry, malformed};
use crate::vhlo::read::Type;

/// None if the op is not one of these.
pub fn lower<'c>(step: &Step<'_, '_, 'c>, name: &str) -> Result<Option<Vec<Value<'c>>>> {
    let (b, inputs) = (step.b, &step.inputs[..]);
    let (operands, initial) = inputs.split_at(inputs.len() / 2);
    let combine = |x: &[Value<'c>], y: &[Value<'c>]| step.scalar_region(0, &[x, y].concat());
    Ok(Some(match name {
        "call" => step.module.call(step.attr("callee")?.text()?, inputs)?,
        "composite" => step.module.call(step.attr("decomposition")?.text()?, inputs)?,
        "custom_call" => custom::lower(step)?,
        "after_all" | "create_token" => vec![token(step.module.op)],
        "optimization_barrier" => inputs.iter().map(|input| input.barrier()).collect(),
        "case" => branch(step, step.input(0)?)?,
        "if" => branch(step, (!step.input(0)?).convert(DType::I32))?,
        "while" => {
            b.while_loop(inputs, |state| only(step.region(0, state)?), |state| step.region(1, state))?
        }
        "reduce" => b.reduce(operands, initial, &step.attr("dimensions")?.axes()?, combine)?,
        "reduce_window" => b.reduce_window(operands, initial, &windows(step)?, combine)?,
        "sort" => b.sort(inputs, step.input(0)?.axis(step.attr("dimension")?.int()?)?, |x, y| {
            only(step.scalar_region(0, &x.iter().interleave(y).copied().collect_vec())?)
        })?,
        "select_and_scatter" => vec![step.input(0)?.select_and_scatter(
            step.input(1)?,
            step.input(2)?,
            &windows(step)?,
            |x, y| only(step.scalar_region(0, &[x, y])?),
            |x, y| only(step.scalar_region(1, &[x, y])?),
        )?],
        "scatter" => vec![scatter(step)?],
        "rng_bit_generator" => random_bits(step)?,
        _ => return Ok(None),
    }))
}

/// A branch that constants decide is lowered alone, since the others may be for other platforms.
fn branch<'c>(step: &Step<'_, '_, 'c>, index: Value<'c>) -> Result<Vec<Value<'c>>> {
    let (b, last) = (step.b, step.node.regions.len().checked_sub(1).ok_or_else(malformed)?);
    b.take_fault()?;
    ensure!(index.rank() == 0 && index.dtype() == DType::I32, "the branch index is {index}, expected i32[]");
    if let Some(index) = index.known() {
        return step
            .region(usize::try_from(index.values::<i32>()?[0]).map_or(last, |index| index.min(last)), &[]);
    }
    let arm = |index| b.open_region(&[], |_| step.region(index, &[]).map(|results| b.yield_values(&results)));
    let arms: Vec<_> = (0..=last).map(|index| arm(index).map(|(block, ())| block)).try_collect()?;
    b.case(index, &arms)
}

fn random_bits<'c>(step: &Step<'_, '_, 'c>) -> Result<Vec<Value<'c>>> {
    use RandomAlgorithm::*;
    let (state, bits) = (step.input(0)?, step.module.tables.ty(entry(&step.node.results, 1)?.1)?);
    let algorithm = step.attr("rng_algorithm")?.case("rng_algorithm", &[Default, ThreeFry, Philox])?;
    let Type::Tensor(dtype, shape) = bits else { return Err(malformed()) };
    let bits =
        TensorType::new(dtype, shape.static_dims().ok_or_else(|| invalid!("its result has shape {shape}"))?);
    ensure!(state.dtype() == DType::U64 && matches!(state.dims(), [2 | 3]), "the state is {state}");
    step.b.op(Hlo::RandomBits { state, algorithm }, &[state.ty().clone(), bits])
}

fn windows(step: &Step) -> Result<Vec<Window>> {
    let [strides, padding, bases, gaps] =
        ["window_strides", "padding", "base_dilations", "window_dilations"].map(|name| step.list(name));
    windows_of(&step.list("window_dimensions")?, [strides?, padding?, bases?, gaps?])
}

fn scatter<'c>(step: &Step<'_, '_, 'c>) -> Result<Value<'c>> {
    let [x, indices, updates] = step.inputs[..] else {
        return Err(unsupported!("it updates several tensors at once"));
    };
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    ];
    let numbers = index_numbers(step, names)?;
    let (indices, scatter_dims_to_operand_dims, inserted_window_dims) = index_vectors(x, indices, &numbers)?;
    let how = Scatter {
        update_window_dims: axes(&numbers.window)?,
        inserted_window_dims,
        scatter_dims_to_operand_dims,
    };
    x.scatter(indices, updates, &how, |old, new| only(step.scalar_region(0, &[old, new])?))
}
