//! Cholesky factors and triangular systems.
//!
//! The library and StableHLO's ops for these work in blocks, and leave open what a NaN or a bad pivot does. So when
//! their result is suspect, a plain loop that behaves as TensorFlow's kernel computes it again.

use tf2hlo_kernels::Factorization;
use tf2hlo_tensor::axes::broadcast_dims;

use super::library::factorize;
use super::matrix::*;
use crate::ir::hlo::Hlo;
use crate::rules::prelude::*;

/// The part of a square matrix that a solver reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Triangle {
    Lower,
    /// The lower triangle, with ones for its diagonal.
    UnitLower,
    Upper,
}

/// Solves `a x = rhs`.
pub fn solve_triangle<'c>(a: Value<'c>, part: Triangle, rhs: Value<'c>) -> Result<Value<'c>> {
    if rhs.count() == 0 {
        return Ok(rhs);
    }
    let (lower, unit_diagonal) = (part != Triangle::Upper, part == Triangle::UnitLower);
    let x = match factorize(Factorization::Solve { lower, unit_diagonal }, &[a, rhs])? {
        Some(solved) => solved[0],
        None => a
            .builder()
            .op1(Hlo::TriangularSolve { matrix: a, right: rhs, lower, unit_diagonal }, rhs.ty().clone())?,
    };
    let sound = throughout(finite(x))? & throughout(diagonal(a)?.ne(0))?;
    Ok(or_recompute(&[x], sound, || Ok(vec![substitute(a, part, rhs)?]))?[0])
}

/// Forward or back substitution, in which a NaN reaches only the unknowns that depend on it.
fn substitute<'c>(a: Value<'c>, part: Triangle, rhs: Value<'c>) -> Result<Value<'c>> {
    let (n, i, lower) = (a.dim(ROWS)?, positions(a, ROWS)?, part != Triangle::Upper);
    let solved = a.builder().for_loop(n, &[rhs], |step, state| {
        let (k, x) = (if lower { step } else { -step + (n - 1) }, state[0]);
        let (column, row) = (line(a, COLUMNS, k)?, line(x, ROWS, k)?);
        let unknown = if part == Triangle::UnitLower { row } else { row / line(column, ROWS, k)? };
        let pending = if lower { i.gt(k) } else { i.lt(k) };
        Ok(vec![pending.select(x - column * unknown, i.eq(k).select(unknown, x))])
    })?;
    Ok(solved[0])
}

/// Two stacks of matrices, with their batch axes broadcast together.
fn common_batch<'c>(a: Value<'c>, b: Value<'c>) -> Result<[Value<'c>; 2]> {
    let ((left, a_dims), (right, b_dims)) = (a.trailing::<2>()?, b.trailing::<2>()?);
    let dims = broadcast_dims(left, right)?;
    Ok([a.broadcast_to(&[&dims[..], &a_dims].concat())?, b.broadcast_to(&[&dims[..], &b_dims].concat())?])
}

fn matrix_triangular_solve(op: &Op) -> Lowered {
    let [a, rhs] = common_batch(op.input(0)?, op.input(1)?)?;
    let (batch, a) = Batch::of_square(a)?;
    let rhs = batch.operand(rhs, a.dim(ROWS)?)?;
    let lower: bool = op.attr("lower")?;
    let (a, lower) = if op.attr("adjoint")? { (adjoint(a)?, !lower) } else { (a, lower) };
    op.result(batch.restore(solve_triangle(
        a,
        if lower { Triangle::Lower } else { Triangle::Upper },
        rhs,
    )?)?)
}

/// Cholesky's method by columns. A pivot that is not positive stays on the diagonal.
fn factor_by_columns(a: Value) -> Result<Value> {
    let (i, j) = (positions(a, ROWS)?, positions(a, COLUMNS)?);
    let factored = a.builder().for_loop(a.dim(ROWS)?, &[a], |k, state| {
        let (a, column) = (state[0], line(state[0], COLUMNS, k)?);
        let pivot = line(column, ROWS, k)?.real();
        let root = pivot.le(0).select(pivot, pivot.sqrt()).convert(a.dtype());
        let l = i.eq(k).select(root, column / root);
        Ok(vec![j.gt(k).select(a - l * adjoint(l)?, j.eq(k).select(l, a))])
    })?;
    Ok(factored[0])
}

/// A matrix whose lower triangle is the Cholesky factor, and whether each factor exists.
pub fn cholesky_factor(a: Value) -> Result<(Value, Value)> {
    let mut l = a;
    if a.count() > 0 {
        let fast = match factorize(Factorization::Cholesky, &[a])? {
            Some(factor) => factor[0],
            None => a.builder().op1(Hlo::Cholesky(self_adjoint(a)?), a.ty().clone())?,
        };
        l = or_recompute(&[fast], diagonal(fast)?.real().gt(0), || Ok(vec![factor_by_columns(a)?]))?[0];
    }
    Ok((l, throughout(!diagonal(l)?.real().le(0))?))
}

fn cholesky(op: &Op) -> Lowered {
    let (batch, a) = Batch::of_square(op.input(0)?)?;
    let (l, exists) = cholesky_factor(a)?;
    let lower = positions(a, ROWS)?.ge(positions(a, COLUMNS)?);
    op.result(batch.restore(lower.select(exists.select(l, failure(l)), 0))?)
}

/// Row `d` of a lower matrix's bands is its `d`-th diagonal below the main one, aligned to the right. An
/// upper matrix is a lower one with all axes reversed. Each step works on the rows that one equation spans.
fn banded_triangular_solve<'c>(op: &Op<'c>) -> Lowered {
    let [bands, rhs] = op.inputs()?;
    ensure!(
        bands.count() > 0 && rhs.count() > 0,
        "the bands {bands} or the right-hand sides {rhs} are empty"
    );
    let [bands, rhs] = common_batch(bands, rhs)?;
    let (batch, bands) = Batch::of(bands)?;
    let ([count, width, n], lower, is_adjoint) =
        (bands.shape()?, op.attr::<bool>("lower")?, op.attr("adjoint")?);
    let flipped = |x: Value<'c>, axes: &[usize]| if lower { Ok(x) } else { x.reverse(axes) };
    let (bands, rhs) = (flipped(bands, &[ROWS, COLUMNS])?, flipped(batch.operand(rhs, n)?, &[ROWS])?);
    let is_used = positions(bands, ROWS)?.le(positions(bands, COLUMNS)?);
    let bands = is_used.select(if is_adjoint { bands.conj() } else { bands }, 0).reverse(&[ROWS])?;
    let (padded, columns) = (rhs.pad_axis(rhs.scalar_like(0), ROWS, width - 1, 0)?, rhs.dim(COLUMNS)?);
    let solved = op.b.for_loop(n, &[padded], |step, state| {
        let k = if is_adjoint { -step + (n - 1) } else { step };
        let starts = [k.scalar_like(0), k, k.scalar_like(0)];
        let (rows, factors) =
            (state[0].dynamic_slice(&starts, &[count, width, columns])?, line(bands, COLUMNS, k)?);
        let (is_last, last) =
            (positions(rows, ROWS)?.eq(width - 1), |x: Value<'c>| x.slice_axis(ROWS, width - 1..width));
        let known = if is_adjoint {
            last(rows)?
        } else {
            last(rows)? - total(is_last.select(0, rows * factors), ROWS)?
        };
        let unknown = known / last(factors)?;
        let earlier = if is_adjoint { rows - factors * unknown } else { rows };
        Ok(vec![state[0].dynamic_update_slice(is_last.select(unknown, earlier), &starts)?])
    })?;
    op.result(batch.restore(flipped(solved[0].slice_axis(ROWS, width - 1..width - 1 + n)?, &[ROWS])?)?)
}

pub const RULES: Rules = &[
    rule("BandedTriangularSolve", banded_triangular_solve),
    rule("Cholesky", cholesky),
    rule("MatrixTriangularSolve", matrix_triangular_solve),
];
