//! The eigenvalues, the principal square root and the logarithm of a matrix, from its complex Schur form.

use std::ops::{Index, IndexMut};

use realfft::num_complex::Complex64;

use super::prelude::*;

/// The QR steps for one eigenvalue, and the square roots for one logarithm, after which there is no answer.
const MAX_STEPS: usize = 100;

#[derive(Clone)]
struct Matrix {
    size: usize,
    elements: Vec<Complex64>,
}

impl Index<[usize; 2]> for Matrix {
    type Output = Complex64;

    fn index(&self, [row, column]: [usize; 2]) -> &Complex64 {
        &self.elements[row * self.size + column]
    }
}

impl IndexMut<[usize; 2]> for Matrix {
    fn index_mut(&mut self, [row, column]: [usize; 2]) -> &mut Complex64 {
        &mut self.elements[row * self.size + column]
    }
}

impl Matrix {
    fn from_fn(size: usize, element: impl Fn(usize, usize) -> Complex64) -> Self {
        Self { size, elements: (0..size * size).map(|at| element(at / size, at % size)).collect() }
    }

    fn times(&self, other: &Self) -> Self {
        Self::from_fn(self.size, |i, j| (0..self.size).map(|k| self[[i, k]] * other[[k, j]]).sum())
    }

    /// This times `scale`, plus `shift` times the identity.
    fn affine(&self, scale: f64, shift: f64) -> Self {
        Self::from_fn(self.size, |i, j| self[[i, j]] * scale + if i == j { shift } else { 0.0 })
    }

    fn norm(&self) -> f64 {
        self.elements.iter().map(|z| z.norm()).sum()
    }
}

/// `a = u t u*`, for a unitary `u`.
struct Schur {
    t: Matrix,
    u: Matrix,
}

impl Schur {
    /// Changes the basis vectors `k` and `k + 1` so that the vector `(a, b)` has no second component.
    fn rotate(&mut self, k: usize, a: Complex64, b: Complex64) {
        if b == Complex64::ZERO {
            return;
        }
        let length = a.norm().hypot(b.norm());
        let (c, s, t) = (a / length, b / length, &mut self.t);
        for j in 0..t.size {
            let (x, y) = (t[[k, j]], t[[k + 1, j]]);
            (t[[k, j]], t[[k + 1, j]]) = (c.conj() * x + s.conj() * y, c * y - s * x);
        }
        for m in [t, &mut self.u] {
            for i in 0..m.size {
                let (x, y) = (m[[i, k]], m[[i, k + 1]]);
                (m[[i, k]], m[[i, k + 1]]) = (c * x + s * y, c.conj() * y - s.conj() * x);
            }
        }
    }

    /// Clears an element of `t` against the one above it.
    fn clear(&mut self, row: usize, column: usize) {
        self.rotate(row - 1, self.t[[row - 1, column]], self.t[[row, column]]);
        self.t[[row, column]] = Complex64::ZERO;
    }

    /// Makes `t` triangular: first but for one diagonal, and then by QR steps with Wilkinson's shifts.
    fn of(a: Matrix) -> Option<Self> {
        let size = a.size;
        let mut schur = Self { u: a.affine(0.0, 1.0), t: a };
        for column in 0..size {
            (column + 2..size).rev().for_each(|row| schur.clear(row, column));
        }
        let (mut last, mut steps) = (size - 1, 0);
        while last > 0 {
            let t = &schur.t;
            let splits = |&k: &usize| {
                t[[k, k - 1]].norm() <= f64::EPSILON * (t[[k, k]].norm() + t[[k - 1, k - 1]].norm())
            };
            let first = (1..=last).rev().find(splits).unwrap_or(0);
            if first > 0 {
                schur.t[[first, first - 1]] = Complex64::ZERO;
            }
            (last, steps) = if first == last { (last - 1, 0) } else { (last, steps + 1) };
            match steps {
                0 => {}
                MAX_STEPS => return None,
                _ => schur.step(first, last, steps % 10 == 0),
            }
        }
        Some(schur)
    }

    /// One QR step on a block. An `unusual` shift breaks a cycle.
    fn step(&mut self, first: usize, last: usize, unusual: bool) {
        let t = &self.t;
        let (corner, below) = (t[[last, last]], t[[last, last - 1]]);
        let half = (t[[last - 1, last - 1]] - corner) / 2.0;
        let root = (half * half + below * t[[last - 1, last]]).sqrt();
        let nearer = if (half + root).norm() < (half - root).norm() { half + root } else { half - root };
        let shift = corner + if unusual { below * Complex64::new(0.75, 0.5) } else { nearer };
        self.rotate(first, t[[first, first]] - shift, t[[first + 1, first]]);
        (first + 2..=last).for_each(|row| self.clear(row, row - 2));
    }
}

/// Of an upper triangular matrix, column by column.
fn square_root(t: &Matrix) -> Option<Matrix> {
    let mut root = t.clone();
    for j in 0..t.size {
        root[[j, j]] = t[[j, j]].sqrt();
        for i in (0..j).rev() {
            let known: Complex64 = (i + 1..j).map(|k| root[[i, k]] * root[[k, j]]).sum();
            root[[i, j]] = (t[[i, j]] - known) / (root[[i, i]] + root[[j, j]]);
        }
    }
    Some(root)
}

/// Of an upper triangular matrix. Square roots bring it so near the identity that a short series serves.
fn logarithm(t: &Matrix) -> Option<Matrix> {
    const RADIUS: f64 = 0.1;
    const TERMS: u32 = 16;
    let roots = std::iter::successors(Some(t.clone()), square_root).take(MAX_STEPS);
    let (x, halvings) = roots.map(|root| root.affine(1.0, -1.0)).zip(0..).find(|(x, _)| x.norm() < RADIUS)?;
    let series =
        (1..=TERMS).rfold(x.affine(0.0, 0.0), |sum, n| x.times(&sum.affine(-1.0, 1.0 / f64::from(n))));
    Some(series.affine(2.0_f64.powi(halvings), 0.0))
}

fn side(x: &Tensor) -> Result<usize> {
    room_for(x.count(), 8 * size_of::<Complex64>())?;
    match *x.dims() {
        [.., rows, columns] if rows == columns => Ok(rows as usize),
        _ => Err(invalid!("the input is {}, expected square matrices", x.ty())),
    }
}

/// The eigenvectors of an upper triangular matrix, as columns.
fn eigenvectors(t: &Matrix) -> Matrix {
    // It stands for the gap between equal eigenvalues.
    let tiny = Complex64::from((f64::EPSILON * t.norm()).max(f64::MIN_POSITIVE.sqrt()));
    let mut x = t.affine(0.0, 1.0);
    for j in 0..t.size {
        for i in (0..j).rev() {
            let (known, gap): (Complex64, _) =
                ((i + 1..=j).map(|k| t[[i, k]] * x[[k, j]]).sum(), t[[j, j]] - t[[i, i]]);
            x[[i, j]] = known / if gap == Complex64::ZERO { tiny } else { gap };
        }
    }
    x
}

/// Eigenvalues by rising magnitude, and eigenvectors of length one. For a real matrix, TensorFlow
/// gives them in an order that only its own iteration decides, so that is refused.
fn eigenvalues(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, with_vectors) = (attrs.result_dtype(0)?, attrs.get::<bool>("compute_v")?);
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let (size, mut values, mut vectors) = (side(x)?, Vec::new(), Vec::new());
        for elements in &x.scalars().map(Scalar::to_complex).chunks(size.saturating_mul(size).max(1)) {
            let schur = Schur::of(Matrix { size, elements: elements.collect() });
            let Schur { t, u } = schur.ok_or_else(|| invalid!("the eigenvalues do not converge"))?;
            let order =
                (0..size).sorted_by(|&a, &b| t[[a, a]].norm().total_cmp(&t[[b, b]].norm())).collect_vec();
            values.extend(order.iter().map(|&k| t[[k, k]]));
            if with_vectors {
                let v = u.times(&eigenvectors(&t));
                let lengths = (0..size)
                    .map(|j| (0..size).fold(0.0, |sum, i| v[[i, j]].norm().hypot(sum)))
                    .collect_vec();
                vectors.extend(Matrix::from_fn(size, |i, j| v[[i, order[j]]] / lengths[order[j]]).elements);
            }
        }
        let dims = x.dims();
        Ok([
            Tensor::from_scalars(TensorType::new(dtype, &dims[..dims.len() - 1]), values)?,
            Tensor::from_scalars(TensorType::new(dtype, if with_vectors { dims } else { &[0] }), vectors)?,
        ])
    })
}

/// Gives NaN for a matrix that has no such function, or none that is real.
fn apply(function: fn(&Matrix) -> Option<Matrix>) -> Result<Kernel> {
    /// Rounding leaves a real result with imaginary parts below this share of its norm.
    const NOISE: f64 = 1e-6;
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let size = side(x)?;
        let one = |elements: Vec<Complex64>| {
            let Schur { t, u } = Schur::of(Matrix { size, elements })?;
            let result = u.times(&function(&t)?).times(&Matrix::from_fn(size, |i, j| u[[j, i]].conj()));
            let noise = NOISE * result.norm();
            (x.dtype().is_complex() || result.elements.iter().all(|z| z.im.abs() <= noise))
                .then_some(result.elements)
        };
        let matrices = x.scalars().map(Scalar::to_complex).chunks(size.saturating_mul(size).max(1));
        let failed = || vec![Complex64::new(f64::NAN, f64::NAN); size * size];
        let results =
            matrices.into_iter().flat_map(|elements| one(elements.collect()).unwrap_or_else(failed));
        Ok([Tensor::from_scalars(x.ty().clone(), results)?])
    })
}

pub const KERNELS: Kernels = &[
    host("Eig", eigenvalues).takes(|types| types.all(DType::is_complex)),
    host("MatrixLogarithm", |_| apply(logarithm)),
    host("MatrixSquareRoot", |_| apply(square_root)),
];
