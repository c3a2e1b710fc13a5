//! CHLO's implicit broadcasts, and `chlo.constant_like`.

use itertools::Itertools;
use tf2hlo_tensor::{DType, TensorType};

use crate::builder::{Builder, Value, axes_attr, axes_of};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Attr, Operation};
use crate::rewrite::{operands, result};

/// The ops that stay in CHLO once their operands have one shape.
const SPECIAL: [&str; 3] = ["next_after", "polygamma", "zeta"];

fn is_static(value: Value) -> bool {
    value.dims().iter().all(|&size| size >= 0)
}

/// A plain constant if the shape is static, and a broadcast of one to the operand's shape if not.
pub fn constant_like<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Value<'c>> {
    let ([like], result) = (operands(b, op)?, result(b, op)?);
    let value = op
        .attr("value")
        .and_then(|attr| attr.as_scalar())
        .ok_or_else(|| invalid!("has no numeric `value`"))?;
    if is_static(result) {
        return b.full(result.dtype(), result.dims(), value);
    }
    let shape = shape_of(b, &[(like, (0..like.rank()).collect())], result.rank())?;
    Ok(dynamic_broadcast(b.scalar(result.dtype(), value), shape, &[], result.dims()))
}

pub fn elementwise<'c>(b: &'c Builder<'c>, op: Operation<'c>, name: &str) -> Result<Value<'c>> {
    let (result, explicit) = (result(b, op)?, axes_of(op, "broadcast_dimensions"));
    let mut placed = Vec::new();
    for operand in op.operands() {
        let operand = b.value(operand)?;
        ensure!(operand.rank() <= result.rank(), "cannot broadcast {operand} to {result}");
        let is_explicit = operand.rank() < result.rank() && explicit.len() == operand.rank();
        placed.push((
            operand,
            if is_explicit {
                explicit.clone()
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
    let attrs = op.attrs().into_iter().filter_map(|(name, attr)| match attr {
        Attr::Dialect(_, case) => Some((name, Attr::Dialect("stablehlo".into(), case))),
        _ => None,
    });
    let dialect = if SPECIAL.contains(&name) { "chlo" } else { "stablehlo" };
    Ok(b.unchecked(&format!("{dialect}.{name}"), &operands, &attrs.collect_vec(), result.ty().clone()))
}

/// The run-time shape that operands broadcast to, given the axes that each one is placed on.
fn shape_of<'c>(b: &'c Builder<'c>, placed: &[(Value<'c>, Vec<usize>)], rank: usize) -> Result<Value<'c>> {
    let size = |operand: Value<'c>, axis: usize| {
        let attrs = [("dimension", Attr::Int(axis as i64))];
        b.unchecked("stablehlo.get_dimension_size", &[operand], &attrs, TensorType::new(DType::I32, []))
    };
    let broadcast_size = |axis: usize| {
        let sizes = placed
            .iter()
            .filter_map(|(operand, axes)| Some(size(*operand, axes.iter().position(|&at| at == axis)?)));
        sizes.reduce(|m, n| m.eq(1).select(n, m)).unwrap_or_else(|| b.scalar(DType::I32, 1))
    };
    b.stack(&(0..rank).map(broadcast_size).collect_vec(), 0)
}

fn dynamic_broadcast<'c>(x: Value<'c>, shape: Value<'c>, axes: &[usize], dims: &[i64]) -> Value<'c> {
    let attrs = [("broadcast_dimensions", axes_attr(axes))];
    x.builder().unchecked("stablehlo.dynamic_broadcast_in_dim", &[x, shape], &attrs, x.with_dims(dims))
}
