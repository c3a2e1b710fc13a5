//! Running one op on tensors.

use itertools::Itertools;
use tf2hlo_tensor::strided::broadcast;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated, complex, indexing, linalg, movement, product, reduction, scalar};
use crate::builder::{Dot, ints_of};
use crate::ir::{Attr, Operation, Value};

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
        "stablehlo.dot_general" => product::dot,
        _ => return None,
    })
}

/// The ops that a device runs so much better that they are never folded.
fn unfolded(name: &str) -> Option<Step> {
    Some(match name {
        "stablehlo.convolution" => product::convolution,
        "stablehlo.select_and_scatter" => reduction::select_and_scatter,
        "stablehlo.fft" => linalg::fft,
        "stablehlo.cholesky" => linalg::cholesky,
        "stablehlo.triangular_solve" => linalg::triangular_solve,
        "stablehlo.reduce_precision" => reduce_precision,
        _ => return None,
    })
}

pub fn is_unfolded(name: &str) -> bool {
    unfolded(name).is_some()
}

/// Whether the op, or one in its regions, is one of [`complex::function`], or a region reads bits.
/// A device may treat branch cuts and NaNs otherwise, so such an op is never folded.
pub fn is_left_to_device(owner: Operation) -> bool {
    let is_complex = |result: &Value| result.ty().dtype().is_some_and(DType::is_complex);
    owner.walk().into_iter().any(|op| match scalar::base_name(op.name()) {
        "bitcast_convert" => op != owner,
        name => complex::function(name).is_some() && op.results().iter().any(is_complex),
    })
}

pub fn is_foldable(name: &str) -> bool {
    let several =
        ["stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.sort", "stablehlo.optimization_barrier"];
    single(name).is_some() || several.contains(&name) || scalar::is_elementwise(name)
}

/// How many products of floats take as long as one element of an elementwise op.
const PRODUCTS_PER_ELEMENT: u64 = 16;

/// Roughly the number of elements that running the op touches. Folding counts each product as one,
/// so that it leaves large ones to the device; a `whole` program has no such choice.
pub fn work(op: Operation, whole: bool) -> u64 {
    let count = |value: &Value| value.tensor_type().and_then(|ty| ty.count().ok()).unwrap_or(0) as u64;
    let operands = op.operands();
    let (produced, read) =
        (op.results().iter().map(count).sum::<u64>(), operands.iter().map(count).sum::<u64>());
    let dims = |operand: usize| operands[operand].tensor_type().map_or(&[][..], |ty| &ty.dims);
    let last = |operand| dims(operand).last().map_or(1, |&size| size as u64);
    let window = |places: u64| {
        ints_of(op, "window_dimensions")
            .into_iter()
            .fold(places * 4, |work, size| work.saturating_mul(size as u64))
    };
    let products = |depth: u64| match produced.saturating_mul(depth) {
        all if whole && operands[0].ty().dtype().is_some_and(DType::is_float) => {
            read + produced + all / PRODUCTS_PER_ELEMENT
        }
        all => all,
    };
    match op.name() {
        "stablehlo.reshape" | "stablehlo.return" | "func.return" => 0,
        "stablehlo.dot_general" => {
            products(Dot::of(op).contract[0].iter().map(|&axis| dims(0)[axis] as u64).product())
        }
        "stablehlo.convolution" => products(count(&operands[1]) / last(1).max(1)),
        "stablehlo.fft" => {
            produced.max(read).saturating_mul(ints_of(op, "fft_length").iter().sum::<i64>() as u64) / 4
        }
        "stablehlo.cholesky" | "stablehlo.triangular_solve" => products(last(0)),
        "stablehlo.reduce_window" => window(produced),
        "stablehlo.select_and_scatter" => window(count(&operands[1])).saturating_add(produced),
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
        name => Ok(vec![single(name).or_else(|| unfolded(name)).unwrap_or(elementwise)(
            op, operands, results[0],
        )?]),
    }
}

fn constant<'c>(op: Operation<'c>, _: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    match op.attr("value") {
        Some(Attr::Dense(tensor)) if tensor.ty() == ty => Ok(tensor),
        other => {
            let value = other.and_then(|attr| attr.as_scalar()).ok_or(Blocked::Op(op.name()))?;
            Ok(broadcast(&Tensor::from_scalars(TensorType::new(ty.dtype, []), [value])?, &ty.dims)?)
        }
    }
}

/// Rounds to a narrower format that has no subnormal numbers, and keeps the type.
fn reduce_precision<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let [exponent, mantissa] =
        ["exponent_bits", "mantissa_bits"].map(|name| ints_of(op, name).pop().unwrap_or(64) as i32);
    let own_exponent = match ty.dtype {
        DType::F16 => 5,
        DType::F64 => 11,
        _ => 8,
    };
    let round = |x: f64| {
        let (fraction, power) = libm::frexp(x);
        let rounded =
            libm::ldexp(libm::ldexp(fraction, mantissa + 1).round_ties_even(), power - mantissa - 1);
        let bias = (1 << (exponent.min(own_exponent) - 1)) - 1;
        match rounded.abs() {
            size if exponent < own_exponent && size >= libm::ldexp(2.0, bias) => f64::INFINITY.copysign(x),
            size if exponent < own_exponent && size < libm::ldexp(2.0, -bias) => 0.0_f64.copysign(x),
            _ => rounded,
        }
    };
    Ok(Tensor::from_scalars(ty.clone(), x[0].scalars().map(|x| round(x.to_f64())))?)
}

fn elementwise<'c>(op: Operation<'c>, operands: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let operands: Vec<_> = operands.iter().map(|operand| broadcast(operand, &ty.dims)).try_collect()?;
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
