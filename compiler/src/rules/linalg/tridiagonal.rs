//! Tridiagonal matrices. The last entry of a superdiagonal and the first of a subdiagonal lie
//! outside the matrix, and are never read.

use super::matrix::*;
use crate::rules::prelude::*;

fn tridiagonal_mat_mul(op: &Op) -> Lowered {
    let (batch, x) = Batch::of(op.input(3)?)?;
    let [count, n, _] = x.shape()?;
    let band = |index| {
        let band = batch.operand(op.input(index)?, 1)?;
        ensure!(band.dim(COLUMNS)? == n, "{} does not have {n} columns", op.input_name(index));
        band.reshape(&[count, n, 1])
    };
    let (above, main, below) = (band(0)?, band(1)?, band(2)?);
    let mut y = main * x;
    if n > 1 {
        let (head, tail, zero) = (0..n - 1, 1..n, x.scalar_like(0));
        let from_above = below.slice_axis(ROWS, tail.clone())? * x.slice_axis(ROWS, head.clone())?;
        let from_below = above.slice_axis(ROWS, head)? * x.slice_axis(ROWS, tail)?;
        y = y + from_above.pad_axis(zero, ROWS, 1, 0)? + from_below.pad_axis(zero, ROWS, 0, 1)?;
    }
    op.result(batch.restore(y)?)
}

/// An equation is a row of three coefficients of consecutive unknowns, then its right-hand sides.
fn coefficient(equations: Value, index: i64) -> Result<Value> {
    equations.slice_axis(COLUMNS, index..index + 1)
}

fn right_sides(equations: Value) -> Result<Value> {
    equations.slice_axis(COLUMNS, 3..equations.dim(COLUMNS)?)
}

/// Drops the first coefficient, so that the equation starts at the next unknown.
fn advance(equation: Value) -> Result<Value> {
    let kept = equation.slice_axis(COLUMNS, 1..3)?.pad_axis(equation.scalar_like(0), COLUMNS, 0, 1)?;
    equation.builder().concat(&[kept, right_sides(equation)?], COLUMNS)
}

/// Gaussian elimination. Equation `k` starts at unknown `k - 1` before, and at unknown `k` after.
fn eliminate(equations: Value, pivoting: bool) -> Result<Value> {
    let (b, n) = (equations.builder(), equations.dim(ROWS)?);
    let state =
        b.for_loop(n - 1, &[equations, advance(equations.slice_axis(ROWS, 0..1)?)?], |k, state| {
            let (mut kept, mut other) = (state[1], line(equations, ROWS, k + 1)?);
            if pivoting {
                let stay = coefficient(kept, 0)?.abs().ge(coefficient(other, 0)?.abs());
                (kept, other) = (stay.select(kept, other), stay.select(other, kept));
            }
            let factor = coefficient(other, 0)? / coefficient(kept, 0)?;
            Ok(vec![with_line(state[0], ROWS, k, kept)?, advance(other - factor * kept)?])
        })?;
    with_line(state[0], ROWS, b.scalar(DType::I32, n - 1), state[1])
}

fn back_substitute(equations: Value) -> Result<Value> {
    let (n, rhs) = (equations.dim(ROWS)?, right_sides(equations)?);
    let zeros = rhs.slice_axis(ROWS, 0..1)?.constant_like(0);
    let state = equations.builder().for_loop(n, &[rhs, zeros, zeros], |step, state| {
        let k = -step + (n - 1);
        let equation = line(equations, ROWS, k)?;
        let known = right_sides(equation)?
            - coefficient(equation, 1)? * state[1]
            - coefficient(equation, 2)? * state[2];
        let unknown = known / coefficient(equation, 0)?;
        Ok(vec![with_line(state[0], ROWS, k, unknown)?, unknown, state[1]])
    })?;
    Ok(state[0])
}

/// A zero pivot is no error in TensorFlow: it spoils that matrix's whole solution.
fn tridiagonal_solve(op: &Op) -> Lowered {
    let ([diagonals, rhs], pivoting) = (op.inputs()?, op.attr("partial_pivoting")?);
    let (batch, bands) = Batch::of(diagonals)?;
    let [_, count, n] = bands.shape()?;
    ensure!(count == 3, "expected three diagonals, found {diagonals}");
    let rhs = batch.operand(rhs, n)?;
    if rhs.count() == 0 {
        return op.result(batch.restore(rhs)?);
    }
    let bands = bands.reverse(&[ROWS])?.transpose(&[0, COLUMNS, ROWS])?;
    let outside = positions(bands, ROWS)?.eq(n - 1) & positions(bands, COLUMNS)?.eq(2);
    let upper = eliminate(op.b.concat(&[outside.select(0, bands), rhs], COLUMNS)?, pivoting)?;
    let solvable = throughout(coefficient(upper, 0)?.ne(0))?;
    op.result(batch.restore(solvable.select(back_substitute(upper)?, failure(rhs)))?)
}

pub const RULES: Rules =
    &[rule("TridiagonalMatMul", tridiagonal_mat_mul), rule("TridiagonalSolve", tridiagonal_solve)];
