//! Running one op on tensors.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated, indexing, movement, reduction, scalar};
use crate::builder::Dot;
use crate::ir::{Attr, Operation};

type Step = for<'c> fn(Operation<'c>, &[Tensor], &TensorType) -> Evaluated<'c>;

/// The ops with one result that are not elementwise.
fn single(name: &str) -> Option<Step> {
    Some(match name {
        "stablehlo.constant" | "chlo.constant_like" => constant,
        "stablehlo.iota" => movement::iota,
        "stablehlo.reshape" => |_, x, ty| Ok(x[0].reshape(&ty.dims)?),
        "stablehlo.bitcast_convert" => movement::bitcast,
        "stablehlo.broadcast_in_dim" => movement::broadcast_in_dim,
        "stablehlo.transpose" => movement::transpose,
        "stablehlo.slice" => movement::slice,
        "stablehlo.reverse" => movement::reverse,
        "stablehlo.pad" => movement::pad,
        "stablehlo.concatenate" => movement::concatenate,
        "stablehlo.dynamic_slice" => movement::dynamic_slice,
        "stablehlo.dynamic_update_slice" => movement::dynamic_update_slice,
        "stablehlo.gather" => indexing::gather,
        "stablehlo.scatter" => indexing::scatter,
        "stablehlo.dot_general" => reduction::dot,
        _ => return None,
    })
}

pub fn is_interpreted(name: &str) -> bool {
    let several =
        ["stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.sort", "stablehlo.optimization_barrier"];
    single(name).is_some() || several.contains(&name) || scalar::is_elementwise(name)
}

/// Roughly the number of elements that running the op touches.
pub fn work(op: Operation, operands: &[Tensor], results: &[&TensorType]) -> u64 {
    let produced = results.iter().map(|ty| ty.count().unwrap_or(0) as u64).sum::<u64>();
    let read = operands.iter().map(|operand| operand.count() as u64).sum::<u64>();
    match op.name() {
        "stablehlo.reshape" => 0,
        "stablehlo.dot_general" => {
            let depth = Dot::of(op).contract[0].iter().map(|&axis| operands[0].dims()[axis] as u64).product();
            produced.saturating_mul(depth)
        }
        "stablehlo.reduce_window" => {
            let sizes = crate::builder::ints_of(op, "window_dimensions");
            sizes.into_iter().fold(produced * 4, |work, size| work.saturating_mul(size as u64))
        }
        "stablehlo.sort" => read * 64,
        "stablehlo.reduce" | "stablehlo.scatter" => read * 4,
        _ => produced,
    }
}

pub fn run<'c>(
    op: Operation<'c>,
    operands: &[Tensor],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    match op.name() {
        "stablehlo.optimization_barrier" => Ok(operands.to_vec()),
        "stablehlo.reduce" => reduction::reduce(op, operands, results),
        "stablehlo.reduce_window" => reduction::reduce_window(op, operands, results),
        "stablehlo.sort" => reduction::sort(op, operands),
        name => Ok(vec![single(name).unwrap_or(elementwise)(op, operands, results[0])?]),
    }
}

fn constant<'c>(op: Operation<'c>, _: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    match op.attr("value") {
        Some(Attr::Dense(tensor)) if tensor.ty() == ty => Ok(tensor),
        other => {
            let value = other.and_then(|attr| attr.as_scalar()).ok_or(Blocked::Op(op.name()))?;
            movement::broadcast(&Tensor::from_scalars(TensorType::new(ty.dtype, []), [value])?, &ty.dims)
        }
    }
}

fn elementwise<'c>(op: Operation<'c>, operands: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let operands: Vec<_> =
        operands.iter().map(|operand| movement::broadcast(operand, &ty.dims)).try_collect()?;
    if let ([a, b], DType::F32, "multiply") = (&operands[..], ty.dtype, scalar::base_name(op.name())) {
        return multiply_f32(a, b);
    }
    let function = scalar::Function::of(op)?;
    let mut elements = operands.iter().map(Tensor::scalars).collect_vec();
    let mut arguments = [Scalar::Bool(false); 3];
    let results = (0..ty.count()?).map(|_| {
        for (argument, element) in arguments.iter_mut().zip(elements.iter_mut().filter_map(Iterator::next)) {
            *argument = element;
        }
        function.apply(arguments)
    });
    Ok(Tensor::from_scalars(ty.clone(), results)?)
}

/// Folding scales into weights multiplies whole models, so this is worth a vectorized loop.
fn multiply_f32<'c>(a: &Tensor, b: &Tensor) -> Evaluated<'c> {
    let flush = |x: f32| if x.is_subnormal() { 0.0_f32.copysign(x) } else { x };
    Tensor::build(a.ty().clone(), |out| {
        let pairs = a.bytes().as_chunks().0.iter().zip(b.bytes().as_chunks().0);
        for (out, (&a, &b)) in out.as_chunks_mut().0.iter_mut().zip(pairs) {
            *out = flush(flush(f32::from_le_bytes(a)) * flush(f32::from_le_bytes(b))).to_le_bytes();
        }
        Ok(())
    })
}
