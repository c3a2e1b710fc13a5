//! Eigenvalues, singular values and least squares.

use tf2hlo_kernels::Factorization;

use super::jacobi::{diagonalize, orthogonalize};
use super::library::factorize;
use super::matrix::*;
use super::qr::householder;
use super::triangular::{Triangle, cholesky_factor, solve_triangle};
use crate::rules::prelude::*;

/// Gives a row of values and the matrices of vectors as results. Vectors that were not asked for
/// have the shape `[0]`, as the graph declares.
fn spectrum<'c>(op: &Op<'c>, batch: &Batch<'c>, parts: &[Value<'c>]) -> Lowered {
    op.result(batch.restore(parts[0].squeeze(ROWS)?)?)?;
    (1..op.result_count()).try_for_each(|index| match parts.get(index) {
        Some(&vectors) => op.result(batch.restore(vectors)?),
        None => op.result(op.b.full(op.result_dtype(index)?, &[0], 0)?),
    })
}

/// Reads the lower triangle.
fn eigensystem(a: Value, vectors: bool) -> Result<Vec<Value>> {
    let n = a.dim(ROWS)?;
    if let Some(parts) = factorize(Factorization::Eigen { vectors }, &[a])? {
        return Ok(parts);
    }
    if n > 1 && a.count() > 0 {
        return diagonalize(self_adjoint(a)?, vectors);
    }
    Ok([diagonal(a)?.real()].into_iter().chain(vectors.then_some(identity(a, n, n)?)).collect())
}

fn self_adjoint_eig(op: &Op) -> Lowered {
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    if a.dim(ROWS)? > 1 {
        let unread = positions(a, ROWS)?.lt(positions(a, COLUMNS)?);
        op.check(unread | finite(a), "the matrix has NaN or infinite values, and so no eigenvalues")?;
    }
    spectrum(op, &batch, &eigensystem(a, op.attr("compute_v")?)?)
}

/// `max_iter` and `epsilon` only say how far XLA's answer may be from the converged one.
fn xla_self_adjoint_eig(op: &Op) -> Lowered {
    op.ignore(&["max_iter", "epsilon"]);
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    spectrum(op, &batch, &eigensystem(if op.attr("lower")? { a } else { adjoint(a)? }, true)?)
}

/// The singular values as a row, then `U` and `V` if `vectors`.
fn singular_system(a: Value, vectors: bool, full: bool) -> Result<Vec<Value>> {
    let [batch, m, n] = a.shape()?;
    if m < n {
        let mut parts = singular_system(adjoint(a)?, vectors, full)?;
        parts[1..].reverse();
        return Ok(parts);
    }
    if a.count() == 0 {
        let values = a.builder().full(a.dtype().real(), &[batch, 1, n], 0)?;
        let bases = [identity(a, m, if full { m } else { n })?, identity(a, n, n)?];
        return Ok([&[values][..], if vectors { &bases } else { &[] }].concat());
    }
    if let Some(parts) = factorize(Factorization::Singular { vectors, full }, &[a])? {
        return Ok(parts);
    }
    let mut parts = orthogonalize(a, vectors)?;
    if vectors {
        // Unlike a division by the lengths, QR gives a whole basis even where some of them are zero.
        let [q, r] = householder(parts[1], full)?;
        let flipped = diagonal(r)?.real().lt(0);
        parts[1] =
            flipped.pad_axis(flipped.scalar_like(false), COLUMNS, 0, q.dim(COLUMNS)? - n)?.select(-q, q);
    }
    let valid = throughout(finite(a))?;
    Ok(parts.into_iter().map(|part| valid.select(part, failure(a))).collect())
}

fn svd(op: &Op) -> Lowered {
    let (batch, a) = Batch::of(op.input(0)?)?;
    spectrum(op, &batch, &singular_system(a, op.attr("compute_uv")?, op.attr("full_matrices")?)?)
}

fn xla_svd(op: &Op) -> Lowered {
    op.ignore(&["max_iter", "epsilon", "precision_config"]);
    let (batch, a) = Batch::of(op.input(0)?)?;
    spectrum(op, &batch, &singular_system(a, true, true)?)
}

/// `(aᴴ a + λ I)⁻¹ aᴴ rhs`, or `aᴴ (a aᴴ + λ I)⁻¹ rhs` if that system is the smaller one.
fn normal_equations<'c>(op: &Op<'c>, a: Value<'c>, rhs: Value<'c>, lambda: Value<'c>) -> Result<Value<'c>> {
    let solve = |gram: Value<'c>, rhs| {
        let n = gram.dim(ROWS)?;
        let (l, exists) = cholesky_factor(gram + identity(gram, n, n)? * lambda.convert(a.dtype()))?;
        op.check(exists, "the matrix is rank deficient or ill-conditioned")?;
        solve_triangle(adjoint(l)?, Triangle::Upper, solve_triangle(l, Triangle::Lower, rhs)?)
    };
    let (a_h, [_, m, n]) = (adjoint(a)?, a.shape()?);
    if m >= n { solve(a_h.matmul(a)?, a_h.matmul(rhs)?) } else { a_h.matmul(solve(a.matmul(a_h)?, rhs)?) }
}

/// `V Σ⁺ Uᴴ rhs`, the shortest of the best solutions.
fn pseudo_solve<'c>(a: Value<'c>, rhs: Value<'c>) -> Result<Value<'c>> {
    let parts = singular_system(a, true, false)?;
    let (s, u, v) = (parts[0], parts[1], parts[2]);
    let cutoff = s.slice_axis(COLUMNS, 0..1)? * (epsilon(a) * s.dim(COLUMNS)? as f64);
    (v * s.le(cutoff).select(0, 1.0 / s).convert(a.dtype())).matmul(adjoint(u)?.matmul(rhs)?)
}

/// Only the fast method uses the regularizer.
fn matrix_solve_ls(op: &Op) -> Lowered {
    let ([a, rhs, lambda], fast) = (op.inputs()?, op.attr("fast")?);
    let (batch, a) = Batch::of(a)?;
    let rhs = batch.operand(rhs, a.dim(ROWS)?)?;
    if a.dim(0)? > 0 {
        ensure!(lambda.rank() == 0, "`l2_regularizer` is {lambda}, expected a scalar");
        op.check(lambda.ge(0), "`l2_regularizer` must not be negative")?;
    }
    let x = match fast {
        _ if a.count() == 0 || rhs.count() == 0 => adjoint(a)?.matmul(rhs)?,
        true => normal_equations(op, a, rhs, lambda)?,
        false => pseudo_solve(a, rhs)?,
    };
    op.result(batch.restore(x)?)
}

pub const RULES: Rules = &[
    rule("MatrixSolveLs", matrix_solve_ls),
    rule("SelfAdjointEigV2", self_adjoint_eig),
    rule("Svd", svd),
    rule("XlaSelfAdjointEig", xla_self_adjoint_eig),
    rule("XlaSvd", xla_svd),
];
