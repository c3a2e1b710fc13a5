//! LU factorization with partial pivoting, and the inverses, solutions and determinants it gives.

use tf2hlo_kernels::Factorization;

use super::library::factorize;
use super::matrix::*;
use super::triangular::{Triangle, solve_triangle};
use crate::rules::prelude::*;

struct Lu<'c> {
    /// `U`, with `L` below the diagonal.
    packed: Value<'c>,
    /// A column that says which row of the input each row of `L U` is.
    order: Value<'c>,
    /// The determinant of that permutation.
    parity: Value<'c>,
}

/// The first of the largest entries of a column, from row `k` down. A NaN is chosen only in row `k`.
fn pivot_row<'c>(column: Value<'c>, k: Value<'c>) -> Result<Value<'c>> {
    let (i, size) = (positions(column, ROWS)?, column.abs());
    let score = (i.lt(k) | size.is_nan()).select(-1, size);
    let best = score.eq(score.reduce_max(&[ROWS])?.expand_dims(ROWS)?) | (i.eq(k) & size.is_nan());
    (best & i.ge(k)).select(i, i32::MAX).reduce_min(&[ROWS])?.expand_dims(ROWS)
}

impl<'c> Lu<'c> {
    /// The library rounds in its own way, so a matrix that may be singular is left to the loop.
    fn of(a: Value<'c>) -> Result<Self> {
        let parts = match factorize(Factorization::Lu, &[a])? {
            Some(parts) => {
                let pivots = diagonal(parts[0])?.abs();
                let columns = a.abs().reduce_max(&[ROWS])?.expand_dims(ROWS)?;
                let sound = pivots.gt(columns * (4.0 * epsilon(a))) & pivots.is_finite();
                or_recompute(&[parts[0], parts[1].convert(DType::I32), parts[2]], sound, || {
                    Self::by_columns(a)
                })?
            }
            None => Self::by_columns(a)?,
        };
        Ok(Self { packed: parts[0], order: parts[1], parity: parts[2] })
    }

    fn by_columns(a: Value<'c>) -> Result<Vec<Value<'c>>> {
        let (b, [batch, n, _]) = (a.builder(), a.shape()?);
        let (i, j) = (positions(a, ROWS)?, positions(a, COLUMNS)?);
        let mut state = vec![a, i.broadcast_to(&[batch, n, 1])?, b.full(a.dtype(), &[batch, 1, 1], 1)?];
        if a.count() > 0 {
            state = b.for_loop(n, &state, |k, state| {
                let (a, order, parity) = (state[0], state[1], state[2]);
                let p = pivot_row(line(a, COLUMNS, k)?, k)?;
                let row_p = |x| total(i.eq(p).select(x, 0), ROWS);
                let swap =
                    |x| Result::<_>::Ok(i.eq(k).select(row_p(x)?, i.eq(p).select(line(x, ROWS, k)?, x)));
                let a = swap(a)?;
                let (u, column) = (line(a, ROWS, k)?, line(a, COLUMNS, k)?);
                let pivot = line(u, COLUMNS, k)?;
                let l = pivot.eq(0).select(column, column / pivot);
                // Masking the product keeps it from fusing with the subtraction. It then rounds as
                // in TensorFlow, and the same small matrices turn out to be singular.
                let reduced = a - (i.gt(k) & j.gt(k)).select(l * u, 0);
                Ok(vec![
                    (i.gt(k) & j.eq(k)).select(l, reduced),
                    swap(order)?,
                    p.eq(k).select(parity, -parity),
                ])
            })?;
        }
        Ok(state)
    }

    /// TensorFlow asks that the least pivot be positive, and its minimum sees a NaN only in first place.
    fn of_invertible(op: &Op<'c>, a: Value<'c>) -> Result<Self> {
        let lu = Self::of(a)?;
        let pivots = diagonal(lu.packed)?;
        let ok = positions(pivots, COLUMNS)?.eq(0).select(pivots.abs().gt(0), pivots.ne(0));
        op.check(ok, "the matrix is not invertible")?;
        Ok(lu)
    }

    /// Solves for right-hand sides whose rows are in the factorization's order.
    fn solve(&self, permuted: Value<'c>) -> Result<Value<'c>> {
        solve_triangle(
            self.packed,
            Triangle::Upper,
            solve_triangle(self.packed, Triangle::UnitLower, permuted)?,
        )
    }

    /// The determinant's sign, and the logarithm of its magnitude.
    fn log_determinant(&self) -> Result<[Value<'c>; 2]> {
        let (pivots, axes) = (diagonal(self.packed)?, [ROWS, COLUMNS]);
        let sign = pivots.sign().reduce(&axes, 1, |a, b| a * b)?;
        Ok([sign * self.parity.reshape(sign.dims())?, pivots.abs().log().sum(&axes)?])
    }
}

fn lu(op: &Op) -> Lowered {
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    let Lu { packed, order, .. } = Lu::of_invertible(op, a)?;
    op.results([
        batch.restore(packed)?,
        batch.unflatten(order.squeeze(COLUMNS)?.convert(op.result_dtype(1)?))?,
    ])
}

/// The first input, or its adjoint if the op says so.
fn coefficients<'c>(op: &Op<'c>) -> Result<(Batch<'c>, Value<'c>)> {
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    Ok((batch, if op.attr("adjoint")? { adjoint(a)? } else { a }))
}

fn matrix_inverse(op: &Op) -> Lowered {
    let (batch, a) = coefficients(op)?;
    let lu = Lu::of_invertible(op, a)?;
    op.result(batch.restore(lu.solve(lu.order.eq(positions(a, COLUMNS)?).convert(a.dtype()))?)?)
}

fn matrix_solve(op: &Op) -> Lowered {
    let (batch, a) = coefficients(op)?;
    let rhs = batch.operand(op.input(1)?, a.dim(ROWS)?)?;
    if rhs.count() == 0 {
        return op.result(batch.restore(rhs)?);
    }
    let (lu, [count, n, columns]) = (Lu::of_invertible(op, a)?, rhs.shape()?);
    let rows = op.b.iota(DType::I64, &[count, n], 0)? * n + lu.order.squeeze(COLUMNS)?.convert(DType::I64);
    op.result(batch.restore(lu.solve(rhs.reshape(&[count * n, columns])?.take(rows, 0)?)?)?)
}

/// Through logarithms, as in TensorFlow, so that no partial product overflows.
fn matrix_determinant(op: &Op) -> Lowered {
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    let [sign, log] = Lu::of(a)?.log_determinant()?;
    op.result(batch.restore(sign * log.exp().convert(sign.dtype()))?)
}

fn log_matrix_determinant(op: &Op) -> Lowered {
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    let [sign, log] = Lu::of(a)?.log_determinant()?;
    op.results([batch.restore(sign)?, batch.restore(log)?])
}

pub const RULES: Rules = &[
    rule("LogMatrixDeterminant", log_matrix_determinant),
    rule("Lu", lu),
    rule("MatrixDeterminant", matrix_determinant),
    rule("MatrixInverse", matrix_inverse),
    rule("MatrixSolve", matrix_solve),
];
