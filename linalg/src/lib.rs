//! Factorizations of one row-major matrix, by faer. They have a crate of their own because faer's generic
//! code is slow to compile.

use faer::linalg::triangular_solve as solve;
use faer::traits::RealField;
use faer::traits::math_utils::{from_f64, is_finite, nan, zero};
use faer::{Mat, MatMut, MatRef, Par, Side};

/// What to compute from a matrix. Each comment lists the results, which follow each other in one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factorization {
    /// The lower factor, from the lower triangle. It is all NaN if there is none.
    Cholesky,
    /// The solution of a triangular system, whose right-hand sides are a second operand.
    Solve { lower: bool, unit_diagonal: bool },
    /// `U` with `L` below the diagonal, a column that says which row of the matrix each of their rows is,
    /// and the determinant of that permutation.
    Lu,
    /// `Q` and `R`. Unless `full`, their shared size is the smaller one of the matrix.
    Qr { full: bool },
    /// A row of ascending eigenvalues, from the lower triangle, and perhaps the eigenvectors.
    Eigen { vectors: bool },
    /// A row of descending singular values, and perhaps `U` and `V`.
    Singular { vectors: bool, full: bool },
}

impl Factorization {
    /// The sizes of the results for an `m` by `n` matrix, with this many right-hand sides, if it takes those.
    pub fn results(self, [m, n]: [usize; 2], sides: usize) -> Option<Vec<[usize; 2]>> {
        let inner = |full, size| if full { size } else { m.min(n) };
        Some(match self {
            Self::Qr { full } => vec![[m, inner(full, m)], [inner(full, m), n]],
            Self::Singular { vectors: false, .. } => vec![[1, m.min(n)]],
            Self::Singular { full, .. } => vec![[1, m.min(n)], [m, inner(full, m)], [n, inner(full, n)]],
            _ if m != n => return None,
            Self::Cholesky => vec![[n, n]],
            Self::Solve { .. } => vec![[n, sides]],
            Self::Lu => vec![[n, n], [n, 1], [1, 1]],
            Self::Eigen { vectors: false } => vec![[1, n]],
            Self::Eigen { vectors: true } => vec![[1, n], [n, n]],
        })
    }
}

/// A type that can be factorized.
pub trait Real: Copy + Send + Sync {
    /// Fills `out`, which has room for [`Factorization::results`]. It is false if the method did not converge.
    fn factorize(
        what: Factorization,
        matrix: &[Self],
        dims: [usize; 2],
        sides: &[Self],
        out: &mut [Self],
    ) -> bool;
}

macro_rules! real {
    ($($ty:ty)*) => {$(
        impl Real for $ty {
            fn factorize(what: Factorization, a: &[Self], dims: [usize; 2], sides: &[Self], out: &mut [Self]) -> bool {
                let a = MatRef::from_row_major_slice(a, dims[0], dims[1]);
                run(what, a, sides, Results(out), f64::from).is_some()
            }
        }
    )*};
}
real!(f32 f64);

/// The room for the results that are still to come.
struct Results<'a, T>(&'a mut [T]);

impl<'a, T: RealField + Copy> Results<'a, T> {
    fn next(&mut self, rows: usize, columns: usize) -> MatMut<'a, T> {
        let (own, rest) = std::mem::take(&mut self.0).split_at_mut(rows * columns);
        self.0 = rest;
        MatMut::from_row_major_slice_mut(own, rows, columns)
    }

    fn push(&mut self, x: MatRef<T>) {
        self.next(x.nrows(), x.ncols()).copy_from(x);
    }

    fn push_row(&mut self, values: impl ExactSizeIterator<Item = T>) {
        self.next(1, values.len()).row_mut(0).iter_mut().zip(values).for_each(|(to, value)| *to = value);
    }
}

fn run<T: RealField + Copy>(
    what: Factorization,
    a: MatRef<T>,
    sides: &[T],
    mut out: Results<T>,
    widen: fn(T) -> f64,
) -> Option<()> {
    let (m, n) = a.shape();
    match what {
        Factorization::Cholesky => match a.llt(Side::Lower) {
            Ok(factor) => out.push(factor.L()),
            Err(_) => out.0.fill(nan()),
        },
        Factorization::Solve { lower, unit_diagonal } => {
            out.0.copy_from_slice(sides);
            let x = out.next(n, sides.len() / n);
            match (lower, unit_diagonal) {
                (true, false) => solve::solve_lower_triangular_in_place(a, x, Par::Seq),
                (true, true) => solve::solve_unit_lower_triangular_in_place(a, x, Par::Seq),
                (false, false) => solve::solve_upper_triangular_in_place(a, x, Par::Seq),
                (false, true) => solve::solve_unit_upper_triangular_in_place(a, x, Par::Seq),
            }
        }
        Factorization::Lu => {
            let lu = a.partial_piv_lu();
            let (mut packed, order) = (out.next(n, n), lu.P().arrays().0);
            packed.copy_from(lu.L());
            packed.copy_from_triangular_upper(lu.U());
            out.push_row(order.iter().map(|&row| from_f64(row as f64)));
            out.0[0] = from_f64(parity(order));
        }
        // The other methods square the entries, so they work on a multiple that keeps the squares in range.
        _ => {
            let is_read = |i, j| i >= j || !matches!(what, Factorization::Eigen { .. });
            let mut a = Mat::from_fn(m, n, |i, j| if is_read(i, j) { a[(i, j)] } else { zero() });
            if !a.col_iter().all(|column| column.iter().all(is_finite)) {
                out.0.fill(nan());
                return Some(());
            }
            let largest = widen(a.norm_max());
            let limit = if size_of::<T>() == size_of::<f32>() { 126.0 } else { 1022.0 };
            let scale = largest.log2().floor().clamp(-limit, limit).exp2();
            a *= faer::Scale(from_f64::<T>(scale.recip()));
            return scaled(what, a.as_ref(), from_f64(scale), out);
        }
    }
    Some(())
}

/// Gives the results for `a` times `scale`.
fn scaled<T: RealField + Copy>(
    what: Factorization,
    a: MatRef<T>,
    scale: T,
    mut out: Results<T>,
) -> Option<()> {
    let rescaled = |x: &T| *x * scale;
    match what {
        Factorization::Qr { full } => {
            let qr = a.qr();
            out.push(if full { qr.compute_Q() } else { qr.compute_thin_Q() }.as_ref());
            out.0.fill(zero());
            let r = qr.thin_R() * faer::Scale(scale);
            out.push(r.as_ref());
        }
        Factorization::Eigen { vectors: false } => {
            out.push_row(a.self_adjoint_eigenvalues(Side::Lower).ok()?.iter().map(rescaled));
        }
        Factorization::Eigen { .. } => {
            let eigen = a.self_adjoint_eigen(Side::Lower).ok()?;
            out.push_row(eigen.S().column_vector().iter().map(rescaled));
            out.push(eigen.U());
        }
        Factorization::Singular { vectors: false, .. } => {
            out.push_row(a.singular_values().ok()?.iter().map(rescaled))
        }
        Factorization::Singular { full, .. } => {
            let svd = if full { a.svd() } else { a.thin_svd() }.ok()?;
            out.push_row(svd.S().column_vector().iter().map(rescaled));
            out.push(svd.U());
            out.push(svd.V());
        }
        _ => return None,
    }
    Some(())
}

/// The determinant of a permutation: each swap that sorts it changes the sign.
fn parity(order: &[usize]) -> f64 {
    let (mut order, mut sign) = (order.to_vec(), 1.0);
    for at in 0..order.len() {
        while let home = order[at]
            && home != at
        {
            order.swap(at, home);
            sign = -sign;
        }
    }
    sign
}
