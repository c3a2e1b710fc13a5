//! Fourier transforms, Cholesky factors and triangular systems, by their definitions and in f64.

use std::f64::consts::TAU;

use itertools::Itertools;
use num_complex::Complex64;
use tf2hlo_tensor::{Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated};
use crate::builder::ints_of;
use crate::ir::{Attr, Operation};

fn complexes(x: &Tensor) -> Vec<Complex64> {
    x.scalars().map(Scalar::to_complex).collect()
}

/// The case of an attribute such as `#stablehlo<fft_type RFFT>`.
fn case(op: Operation, name: &str) -> Option<String> {
    let Attr::Dialect(_, text) = op.attr(name)? else { return None };
    text.rsplit(' ').next().map(str::to_owned)
}

fn is_set(op: Operation, name: &str) -> bool {
    op.attr(name) == Some(Attr::Bool(true))
}

pub fn fft<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (lengths, kind) = (ints_of(op, "fft_length"), case(op, "fft_type").ok_or(Blocked::Op(op.name()))?);
    let (mut values, mut dims) = (complexes(&x[0]), x[0].dims().to_vec());
    if values.is_empty() || ty.dims.contains(&0) {
        return Tensor::build(ty.clone(), |_| Ok(()));
    }
    for (axis, &length) in (dims.len() - lengths.len()..).zip(&lengths) {
        let (n, given, wanted) = (length as usize, dims[axis] as usize, ty.dims[axis] as usize);
        let (turn, scale) = if kind.starts_with('I') { (TAU, (n as f64).recip()) } else { (-TAU, 1.0) };
        let roots = (0..n).map(|k| Complex64::cis(turn * k as f64 / n as f64)).collect_vec();
        let inner = dims[axis + 1..].iter().product::<i64>() as usize;
        let mut next = Vec::new();
        for block in values.chunks(given * inner) {
            for (k, i) in (0..wanted).cartesian_product(0..inner) {
                // The half that a real signal's spectrum leaves out mirrors the other.
                let term = |j: usize| {
                    if j < given { block[j * inner + i] } else { block[(n - j) * inner + i].conj() }
                };
                next.push((0..n).map(|j| term(j) * roots[j * k % n]).sum::<Complex64>() * scale);
            }
        }
        (values, dims[axis]) = (next, ty.dims[axis]);
    }
    Ok(Tensor::from_scalars(ty.clone(), values)?)
}

/// A matrix that is not positive definite gives NaN, from the pivot that shows it onward.
pub fn cholesky<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    if !is_set(op, "lower") {
        return Err(Blocked::Op(op.name()));
    }
    let (n, mut values) = (ty.dims[ty.dims.len() - 1] as usize, complexes(&x[0]));
    for l in values.chunks_mut((n * n).max(1)) {
        for (i, j) in (0..n).cartesian_product(0..n) {
            let rest =
                || l[i * n + j] - (0..j).map(|k| l[i * n + k] * l[j * n + k].conj()).sum::<Complex64>();
            l[i * n + j] = match i.cmp(&j) {
                std::cmp::Ordering::Less => Complex64::ZERO,
                std::cmp::Ordering::Equal => rest().re.sqrt().into(),
                std::cmp::Ordering::Greater => rest() / l[j * n + j].re,
            };
        }
    }
    Ok(Tensor::from_scalars(ty.clone(), values)?)
}

/// Solves `a x = b` by substitution.
pub fn triangular_solve<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    if !is_set(op, "left_side") || case(op, "transpose_a").is_none_or(|case| case != "NO_TRANSPOSE") {
        return Err(Blocked::Op(op.name()));
    }
    let (lower, unit) = (is_set(op, "lower"), is_set(op, "unit_diagonal"));
    let [n, width] = [2, 1].map(|back| ty.dims[ty.dims.len() - back] as usize);
    let (matrices, mut values) = (complexes(&x[0]), complexes(&x[1]));
    for (a, b) in matrices.chunks((n * n).max(1)).zip(values.chunks_mut((n * width).max(1))) {
        for (step, column) in (0..n).cartesian_product(0..width) {
            let (i, solved) = if lower { (step, 0..step) } else { (n - 1 - step, n - step..n) };
            let rest = b[i * width + column]
                - solved.map(|k| a[i * n + k] * b[k * width + column]).sum::<Complex64>();
            b[i * width + column] = if unit { rest } else { rest.fdiv(a[i * n + i]) };
        }
    }
    Ok(Tensor::from_scalars(ty.clone(), values)?)
}
