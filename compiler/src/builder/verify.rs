//! Checking a program with static shapes that something other than the builder may have changed.
//!
//! Each op is built once more from its view, which runs the builder's own checks and infers the types
//! that the op should have.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_tensor::{DType, TensorType};

use super::{Builder, Value};
use crate::error::{Result, ensure, invalid};
use crate::ir::hlo::{Elementwise, Hlo, Opcode};
use crate::ir::{self, Block, Operation};

pub fn verify<'c>(b: &'c Builder<'c>) -> Result<()> {
    let _span = tracing::info_span!("verify").entered();
    let scratch = b.context().block(&[]);
    let verified = b.inside(scratch, || verify_block(b, b.entry(), &mut FxHashSet::default()));
    scratch.operations().into_iter().for_each(Operation::erase);
    verified
}

/// `visible` holds the values that are defined before the block, in the blocks around it.
fn verify_block<'c>(
    b: &'c Builder<'c>,
    block: Block<'c>,
    visible: &mut FxHashSet<ir::Value<'c>>,
) -> Result<()> {
    let mut defined = block.arguments();
    typed(b, defined.clone())?;
    visible.extend(&defined);
    for op in block.operations() {
        if !op.operands().iter().all(|operand| visible.contains(operand)) {
            return Err(op.error("uses a value that is not defined before it"));
        }
        if op.is(Opcode::Return) != op.next().is_none() {
            return Err(op.error("is misplaced: a block must end in its only return"));
        }
        op.regions().into_iter().try_for_each(|region| verify_block(b, region, visible))?;
        verify_op(b, op).map_err(|error| op.error(format!("is wrong: {error}")))?;
        visible.extend(op.results());
        defined.extend(op.results());
    }
    for value in defined {
        visible.remove(&value);
    }
    Ok(())
}

/// The types of values that must be numeric tensors of static shape.
fn typed<'c>(b: &'c Builder<'c>, values: Vec<ir::Value<'c>>) -> Result<Vec<TensorType>> {
    let ty = |raw| {
        let ty = b.value(raw)?.ty();
        ensure!(
            ty.dtype != DType::String && ty.count().is_ok(),
            "{} is not a static tensor of numbers",
            raw.ty()
        );
        Ok(ty.clone())
    };
    values.into_iter().map(ty).collect()
}

fn verify_op<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<()> {
    let (view, found) = (b.view(op), typed(b, op.results())?);
    ensure!(!matches!(view, Hlo::Other), "it is not in a form that tf2hlo writes");
    ensure!(
        !found.is_empty()
            || op.is(Opcode::Return)
            || op.is(Opcode::While)
            || op.is(Opcode::Case)
            || op.is(Opcode::Barrier),
        "it has no result"
    );
    let inferred = infer(b, view.clone(), &found);
    if let Some(expected) = b.take_fault().and(inferred)? {
        ensure!(
            found == expected,
            "it gives ({}), expected ({})",
            found.iter().join(", "),
            expected.iter().join(", ")
        );
    }
    let known = view.attr_names(&found);
    match op.attr_names().into_iter().find(|name| !known.contains(name)) {
        Some(name) => Err(invalid!("tf2hlo does not write its attribute `{name}`")),
        None => Ok(()),
    }
}

/// The types of the results. None for the ops that no pass looks into, which PJRT checks.
fn infer<'c>(
    b: &'c Builder<'c>,
    view: Hlo<'c, Value<'c>>,
    found: &[TensorType],
) -> Result<Option<Vec<TensorType>>> {
    let first = |x: &[Value<'c>], _: &[Value<'c>]| Ok(x.to_vec());
    let scalars = |values: &[Value<'c>]| values.iter().map(|value| value.with_dims([])).collect_vec();
    let flag = [TensorType::new(DType::Bool, [])];
    let region = |block: Block<'c>, takes: &[TensorType], gives: &[TensorType]| {
        let fits = block.first().is_some()
            && typed(b, block.arguments())? == takes
            && typed(b, block.yielded())? == gives;
        ensure!(
            fits,
            "a region must take ({}) and give ({})",
            takes.iter().join(", "),
            gives.iter().join(", ")
        );
        Ok(())
    };
    let reducer = |block, inputs: &[Value<'c>]| {
        region(block, &[scalars(inputs), scalars(inputs)].concat(), &scalars(inputs))
    };
    let (dtype, dims) = found.first().map_or((DType::Bool, &[][..]), |ty| (ty.dtype, &ty.dims));
    let results = match view {
        Hlo::Constant(value) if value.dims().is_empty() => {
            return Ok(Some(vec![TensorType::new(value.dtype(), dims)]));
        }
        Hlo::Constant(value) => return Ok(Some(vec![value.ty().clone()])),
        Hlo::ConstantLike { like, .. } => return Ok(Some(vec![like.with_dtype(dtype)])),
        Hlo::Iota { axis } => vec![b.iota(dtype, dims, axis)?],
        Hlo::Elementwise { kind, operands } => {
            let skipped = usize::from(kind == Elementwise::Select && operands[0].rank() == 0);
            ensure!(operands[skipped..].iter().map(|x| x.dims()).all_equal(), "its operands differ in shape");
            vec![b.elementwise(kind, &operands, dtype)]
        }
        Hlo::Broadcasting { kind, operands, axes } if axes.is_empty() => {
            vec![b.elementwise(kind, &operands, dtype)]
        }
        Hlo::Broadcasting { .. } => return Err(invalid!("only NumPy's broadcasting is expected here")),
        Hlo::ReducePrecision { operand, .. } | Hlo::Sharding { operand, .. } | Hlo::Mask { operand, .. } => {
            vec![operand]
        }
        Hlo::Bitcast(operand) => vec![operand.bitcast(dtype)?],

        Hlo::Reshape(operand) => vec![operand.reshape(dims)?],
        Hlo::Transpose { operand, permutation } => vec![operand.transpose(&permutation)?],
        Hlo::Broadcast { operand, axes } => vec![operand.broadcast_in_dim(dims, &axes)?],
        Hlo::Slice { operand, starts, limits, strides } => vec![operand.slice(&starts, &limits, &strides)?],
        Hlo::Reverse { operand, axes } => vec![operand.reverse(&axes)?],
        Hlo::Pad { operand, fill, padding } => vec![operand.pad(fill, &padding)?],
        Hlo::Concatenate { parts, axis } => vec![b.concat(&parts, axis)?],

        Hlo::DynamicSlice { operand, starts, sizes } => vec![operand.dynamic_slice(&starts, &sizes)?],
        Hlo::DynamicUpdateSlice { operand, update, starts } => {
            vec![operand.dynamic_update_slice(update, &starts)?]
        }
        Hlo::Gather { operand, indices, how } => vec![operand.gather(indices, &how)?],
        Hlo::Scatter { operand, indices, updates, how, combine } => {
            reducer(combine, &[operand])?;
            vec![operand.scatter(indices, updates, &how, |old, _| Ok(old))?]
        }

        // Operands that were rounded to bf16 still give f32.
        Hlo::Dot { left, right, how, .. } => vec![widened(left.dot(right, &how)?, dtype)],
        Hlo::Convolution { input, kernel, how, .. } => vec![widened(input.convolve(kernel, &how)?, dtype)],

        Hlo::Reduce { inputs, initial, axes, combine } => {
            reducer(combine, &inputs)?;
            ensure!(axes.is_sorted(), "its axes are not in order");
            b.reduce(&inputs, &initial, &axes, first)?
        }
        Hlo::ReduceWindow { inputs, initial, windows, combine } => {
            reducer(combine, &inputs)?;
            b.reduce_window(&inputs, &initial, &windows, first)?
        }
        Hlo::SelectAndScatter { operand, source, initial, windows, keep, combine } => {
            region(keep, &scalars(&[operand, operand]), &flag)?;
            reducer(combine, &[operand])?;
            vec![operand.select_and_scatter(
                source,
                initial,
                &windows,
                |x, y| Ok(x.eq(y)),
                |old, _| Ok(old),
            )?]
        }
        Hlo::Sort { inputs, axis, before } => {
            region(before, &scalars(&inputs.iter().flat_map(|&input| [input; 2]).collect_vec()), &flag)?;
            inputs[0].check_axes(&[axis])?;
            ensure!(inputs.iter().map(|input| input.dims()).all_equal(), "its operands differ in shape");
            inputs
        }

        Hlo::While { initial, condition, body } => {
            region(condition, found, &flag)?;
            region(body, found, found)?;
            initial
        }
        Hlo::Case { index, branches } => {
            ensure!(*index.ty() == TensorType::new(DType::I32, []), "its index is {index}, expected i32[]");
            return branches.into_iter().try_for_each(|branch| region(branch, &[], found)).map(|()| None);
        }
        Hlo::Return(_) => Vec::new(),
        Hlo::Barrier(values) => values,
        _ => return Ok(None),
    };
    Ok(Some(results.iter().map(|value| value.ty().clone()).collect()))
}

fn widened(product: Value, found: DType) -> Value {
    if (product.dtype(), found) == (DType::BF16, DType::F32) { product.widen() } else { product }
}
