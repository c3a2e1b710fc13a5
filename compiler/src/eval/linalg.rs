//! Fourier transforms, Cholesky factors and triangular systems, by their definitions and in f64.

use std::f64::consts::TAU;

use itertools::Itertools;
use num_complex::Complex64;
use tf2hlo_tensor::{Scalar, Tensor, TensorType};

use super::Evaluated;
use crate::ir::hlo::FftKind;

fn complexes(x: &Tensor) -> Vec<Complex64> {
    x.scalars().map(Scalar::to_complex).collect()
}

pub fn fft<'c>(kind: FftKind, lengths: &[i64], x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let is_inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
    let (mut values, mut dims) = (complexes(&x[0]), x[0].dims().to_vec());
    if values.is_empty() || ty.dims.contains(&0) {
        return Tensor::build(ty.clone(), |_| Ok(()));
    }
    for (axis, &length) in (dims.len() - lengths.len()..).zip(lengths) {
        let (n, given, wanted) = (length as usize, dims[axis] as usize, ty.dims[axis] as usize);
        let (turn, scale) = if is_inverse { (TAU, (n as f64).recip()) } else { (-TAU, 1.0) };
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
pub fn cholesky<'c>(x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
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
pub fn triangular_solve<'c>(lower: bool, unit: bool, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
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
