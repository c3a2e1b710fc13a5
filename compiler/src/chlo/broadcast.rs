//! CHLO's implicit broadcasts, and `chlo.constant_like`.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Scalar, TensorType};

use crate::builder::{Builder, Value};
use crate::error::{Result, ensure};
use crate::ir::hlo::{Elementwise, Hlo};
use crate::rewrite::Rewritten;

pub fn expand(result: Value) -> Rewritten {
    match result.view() {
        Hlo::ConstantLike { like, value } => constant_like(result, like, value).map(Some),
        Hlo::Broadcasting { kind, operands, axes } => elementwise(result, kind, operands, &axes).map(Some),
        _ => Ok(None),
    }
}

fn is_static(value: Value) -> bool {
    value.dims().iter().all(|&size| size >= 0)
}

/// A plain constant if the shape is static, and a broadcast of one to the operand's shape if not.
fn constant_like<'c>(result: Value<'c>, like: Value<'c>, value: Scalar) -> Result<Value<'c>> {
    let b = result.builder();
    if is_static(result) {
        return b.full(result.dtype(), result.dims(), value);
    }
    let shape = shape_of(b, &[(like, (0..like.rank()).collect())], result.rank())?;
    Ok(dynamic_broadcast(b.scalar(result.dtype(), value), shape, &[], result.dims()))
}

fn elementwise<'c>(
    result: Value<'c>,
    kind: Elementwise,
    operands: Vec<Value<'c>>,
    explicit: &[usize],
) -> Result<Value<'c>> {
    let (b, mut placed) = (result.builder(), Vec::new());
    for operand in operands {
        ensure!(operand.rank() <= result.rank(), "cannot broadcast {operand} to {result}");
        let is_explicit = operand.rank() < result.rank() && explicit.len() == operand.rank();
        placed.push((
            operand,
            if is_explicit {
                explicit.to_vec()
            } else {
                (result.rank() - operand.rank()..result.rank()).collect()
            },
        ));
    }
    let operands: Vec<_> = if is_static(result) && placed.iter().all(|&(operand, _)| is_static(operand)) {
        placed.iter().map(|(operand, axes)| operand.broadcast_in_dim(result.dims(), axes)).try_collect()?
    } else {
        let shape = shape_of(b, &placed, result.rank())?;
        placed.iter().map(|(operand, axes)| dynamic_broadcast(*operand, shape, axes, result.dims())).collect()
    };
    let plain = b.unchecked(Hlo::Elementwise { kind, operands }, result.ty().clone());
    plain.producer().zip(result.producer()).inspect(|&(new, old)| new.copy_compare_type(old));
    Ok(plain)
}

/// The run-time shape that operands broadcast to, given the axes that each one is placed on.
fn shape_of<'c>(b: &'c Builder<'c>, placed: &[(Value<'c>, Vec<usize>)], rank: usize) -> Result<Value<'c>> {
    let size =
        |operand, axis| b.unchecked(Hlo::DimensionSize { operand, axis }, TensorType::new(DType::I32, []));
    let broadcast_size = |axis: usize| {
        let sizes = placed
            .iter()
            .filter_map(|(operand, axes)| Some(size(*operand, axes.iter().position(|&at| at == axis)?)));
        sizes.reduce(|m, n| m.eq(1).select(n, m)).unwrap_or_else(|| b.scalar(DType::I32, 1))
    };
    b.stack(&(0..rank).map(broadcast_size).collect_vec(), 0)
}

fn dynamic_broadcast<'c>(x: Value<'c>, shape: Value<'c>, axes: &[usize], dims: &[i64]) -> Value<'c> {
    x.builder().unchecked(Hlo::DynamicBroadcast { operand: x, shape, axes: axes.to_vec() }, x.with_dims(dims))
}
