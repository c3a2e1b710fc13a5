//! Running one op on tensors.

use itertools::Itertools;
use tf2hlo_tensor::strided::{self, View, broadcast};
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated, complex, indexing, linalg, movement, product, reduction, scalar};
use crate::ir::hlo::{Elementwise, Hlo, Opcode, Window};
use crate::ir::{Operation, Value};

/// Whether the op is computed at compile time, when its operands are known.
pub fn is_foldable(op: Operation) -> bool {
    use Opcode::*;
    match op.opcode() {
        Some(Constant | ConstantLike | Iota | Bitcast | Barrier) => true,
        Some(Reshape | Broadcast | Transpose | Slice | Reverse | Pad | Concatenate) => true,
        Some(DynamicSlice | DynamicUpdateSlice | Gather | Scatter | Dot | Reduce | ReduceWindow | Sort) => {
            true
        }
        Some(_) => false,
        None => op.elementwise().is_some_and(scalar::is_interpreted),
    }
}

/// Whether the op is interpreted but never folded, since a device runs it so much better.
pub fn is_unfolded(op: Operation) -> bool {
    use Opcode::*;
    matches!(
        op.opcode(),
        Some(Convolution | SelectAndScatter | Fft | Cholesky | TriangularSolve | ReducePrecision)
    )
}

/// Whether the op, or one in its regions, is one of [`complex::function`], or a region reads bits.
/// A device may treat branch cuts and NaNs otherwise, so such an op is never folded.
pub fn is_left_to_device(owner: Operation) -> bool {
    let is_complex = |result: &Value| result.ty().dtype().is_some_and(DType::is_complex);
    owner.walk().into_iter().any(|op| match op.elementwise() {
        Some(kind) => complex::function(kind).is_some() && op.results().iter().any(is_complex),
        None => op.is(Opcode::Bitcast) && op != owner,
    })
}

/// How many products of floats take as long as one element of an elementwise op.
const PRODUCTS_PER_ELEMENT: u64 = 16;

/// Roughly the number of elements that running the op touches. Unless it `multiplies`, each product
/// counts as one, so that large ones are left to the device.
pub fn work(op: Operation, view: &Hlo, multiplies: bool) -> u64 {
    let count = |value: &Value| value.tensor_type().and_then(|ty| ty.count().ok()).unwrap_or(0) as u64;
    let operands = op.operands();
    let (produced, read) =
        (op.results().iter().map(count).sum::<u64>(), operands.iter().map(count).sum::<u64>());
    let dims = |operand: usize| operands[operand].tensor_type().map_or(&[][..], |ty| &ty.dims);
    let last = |operand| dims(operand).last().map_or(1, |&size| size as u64);
    let window = |places: u64, windows: &[Window]| {
        windows.iter().fold(places * 4, |work, window| work.saturating_mul(window.size as u64))
    };
    let products = |depth: u64| match produced.saturating_mul(depth) {
        all if multiplies && operands[0].ty().dtype().is_some_and(DType::is_float) => {
            read + produced + all / PRODUCTS_PER_ELEMENT
        }
        all => all,
    };
    match view {
        Hlo::Reshape(_) => 0,
        Hlo::Dot { how, .. } => products(how.contract[0].iter().map(|&axis| dims(0)[axis] as u64).product()),
        Hlo::Convolution { kernel, .. } => products(count(kernel) / last(1).max(1)),
        Hlo::Fft { lengths, .. } => produced.max(read).saturating_mul(lengths.iter().sum::<i64>() as u64) / 4,
        Hlo::Cholesky(_) | Hlo::TriangularSolve { .. } => products(last(0)),
        Hlo::ReduceWindow { windows, .. } => window(produced, windows),
        Hlo::SelectAndScatter { source, windows, .. } => {
            window(count(source), windows).saturating_add(produced)
        }
        Hlo::Sort { .. } => read * 64,
        Hlo::Reduce { .. } | Hlo::Scatter { .. } => read * 4,
        _ => produced,
    }
}

/// `x` holds the values of the op's operands.
pub fn run<'c>(
    op: Operation<'c>,
    view: Hlo<'c>,
    x: &[Tensor],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    let (ty, dims) = (results[0], &results[0].dims);
    let whole = || View::of(x[0].dims());
    Ok(vec![match view {
        Hlo::Barrier(_) => return Ok(x.to_vec()),
        Hlo::Reduce { axes, combine, .. } => return reduction::reduce(&axes, combine, x, results),
        Hlo::ReduceWindow { windows, combine, .. } => {
            return reduction::reduce_window(&windows, combine, x, results);
        }
        Hlo::Sort { axis, before, .. } => return reduction::sort(axis, before, x),
        Hlo::SelectAndScatter { windows, keep, combine, .. } => {
            reduction::select_and_scatter(&windows, [keep, combine], x, ty)?
        }

        Hlo::Constant(value) => broadcast(&value, dims)?,
        Hlo::ConstantLike { value, .. } => {
            broadcast(&Tensor::from_scalars(TensorType::new(ty.dtype, []), [value])?, dims)?
        }
        Hlo::Iota { axis } => movement::iota(axis, ty)?,
        Hlo::Elementwise { kind, .. } | Hlo::Broadcasting { kind, .. } => elementwise(op, kind, x, ty)?,
        Hlo::ReducePrecision { exponent_bits, mantissa_bits, .. } => {
            reduce_precision(exponent_bits, mantissa_bits, x, ty)?
        }
        Hlo::Bitcast(_) => Tensor::from_bytes(ty.clone(), x[0].bytes().to_vec().into())?,

        Hlo::Reshape(_) => x[0].reshape(dims)?,
        Hlo::Broadcast { axes, .. } => View::repeating(x[0].dims(), axes, dims.len()).read(&x[0], dims)?,
        Hlo::Transpose { permutation, .. } => whole().select(&permutation).read(&x[0], dims)?,
        Hlo::Slice { starts, strides, .. } => {
            whole().starting_at(&starts).stepping(&strides).read(&x[0], dims)?
        }
        Hlo::Reverse { axes, .. } => whole().reversed(dims, &axes).read(&x[0], dims)?,
        Hlo::Pad { padding, .. } => movement::pad(&padding, x, ty)?,
        Hlo::Concatenate { axis, .. } => strided::concat(&x.iter().collect_vec(), axis)?,
        Hlo::DynamicSlice { .. } => movement::dynamic_slice(x, ty)?,
        Hlo::DynamicUpdateSlice { .. } => movement::dynamic_update_slice(x, ty)?,
        Hlo::Gather { how, .. } => indexing::gather(&how, x, ty)?,
        Hlo::Scatter { how, combine, .. } => indexing::scatter(&how, combine, x, ty)?,

        Hlo::Dot { how, .. } => product::dot(&how, x, ty)?,
        Hlo::Convolution { how, .. } => product::convolution(&how, x, ty)?,
        Hlo::Fft { kind, lengths, .. } => linalg::fft(kind, &lengths, x, ty)?,
        Hlo::Cholesky(_) => linalg::cholesky(x, ty)?,
        Hlo::TriangularSolve { lower, unit_diagonal, .. } => {
            linalg::triangular_solve(lower, unit_diagonal, x, ty)?
        }
        _ => return Err(Blocked::Op(op.name())),
    }])
}

/// Rounds to a narrower format that has no subnormal numbers, and keeps the type.
fn reduce_precision<'c>(exponent: i32, mantissa: i32, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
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

fn elementwise<'c>(
    op: Operation<'c>,
    kind: Elementwise,
    operands: &[Tensor],
    ty: &TensorType,
) -> Evaluated<'c> {
    let operands: Vec<_> = operands.iter().map(|operand| broadcast(operand, &ty.dims)).try_collect()?;
    if let ([a, b], DType::F32, Elementwise::Mul) = (&operands[..], ty.dtype, kind) {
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
