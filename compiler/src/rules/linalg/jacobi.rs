//! Jacobi's method, which rotates pairs of columns until a self-adjoint matrix is diagonal.
//!
//! Each step rotates column `i` of the left half with column `i` of the right half, for all `i` at
//! once, and then moves the columns as players move in a round-robin tournament. After a sweep of
//! `n - 1` steps every pair has met, and every column is back in its place. An odd `n` is padded
//! with a zero column, which no rotation touches.

use std::f64::consts::LOG2_E;

use super::matrix::*;
use crate::rules::prelude::*;

/// Convergence is quadratic, and takes about ten sweeps.
const MAX_SWEEPS: i64 = 60;

fn halves(x: Value, axis: usize) -> Result<[Value; 2]> {
    let n = x.dim(axis)?;
    Ok([x.slice_axis(axis, 0..n / 2)?, x.slice_axis(axis, n / 2..n)?])
}

/// One step's rotations `[c, s; -s̄, c]`, as rows with an entry for each pair.
struct Rotations<'c> {
    s: Value<'c>,
    /// `s / (1 + c)`. Updates in terms of it stay unitary when `c` rounds to 1.
    tau: Value<'c>,
    /// Whether any pair was far enough from diagonal to call for another sweep.
    significant: Value<'c>,
}

impl<'c> Rotations<'c> {
    /// The smaller rotations that make each `[α, γ; γ̄, β]` diagonal. `γ` counts against
    /// `√|α β| + floor`, and may have a rounding error of `noise` epsilons of that.
    fn new(alpha: Value<'c>, beta: Value<'c>, gamma: Value<'c>, floor: f64, noise: f64) -> Result<Self> {
        let (size, dtype) = (gamma.abs(), gamma.dtype());
        let negligible = (alpha.abs().sqrt() * beta.abs().sqrt() + floor) * epsilon(gamma);
        let zeta = (beta - alpha) / (2.0 * size);
        let t = 1.0 / (zeta.abs() + (1.0 + zeta * zeta).sqrt());
        let c = 1.0 / (1.0 + t * t).sqrt();
        let active = size.gt(negligible);
        let s = (zeta.lt(0).select(-t, t) * c).convert(dtype) * gamma.sign();
        let significant = size.gt(negligible * noise).any(&[0, ROWS, COLUMNS])?;
        Ok(Self { s: active.select(s, 0), tau: active.select(s / (1.0 + c).convert(dtype), 0), significant })
    }

    /// `x J` for columns or `Jᴴ x` for rows, in the order of the next step.
    fn apply(&self, x: Value<'c>, axis: usize) -> Result<Value<'c>> {
        let (s, tau) = if axis == ROWS { (adjoint(self.s)?, adjoint(self.tau)?) } else { (self.s, self.tau) };
        let [p, q] = halves(x, axis)?;
        let (p, q, h) = (p - s.conj() * (q + tau * p), q + s * (p - tau.conj() * q), p.dim(axis)?);
        if h == 1 {
            return x.builder().concat(&[p, q], axis);
        }
        let parts = [(p, 0..1), (q, 0..1), (p, 1..h - 1), (q, 1..h), (p, h - 1..h)];
        let parts: Vec<_> =
            parts.into_iter().map(|(half, range)| half.slice_axis(axis, range)).try_collect()?;
        x.builder().concat(&parts, axis)
    }
}

/// Rotates the columns of `a`, and its rows too if `two_sided`, until `choose` finds nothing left
/// to do. Returns `a` and, if `vectors`, the product of the rotations, both without the padding.
fn converge<'c>(
    a: Value<'c>,
    two_sided: bool,
    vectors: bool,
    choose: impl Fn(Value<'c>) -> Result<Rotations<'c>>,
) -> Result<Vec<Value<'c>>> {
    let (b, [_, m, n]) = (a.builder(), a.shape()?);
    let padded =
        a.pad(a.scalar_like(0), &[[0; 3], [0, if two_sided { n % 2 } else { 0 }, 0], [0, n % 2, 0]])?;
    let mut initial = vec![b.scalar(DType::I32, 0), b.scalar(DType::Bool, true), padded];
    if vectors {
        initial.push(identity(a, n, n + n % 2)?);
    }
    let step = |_, state: &[Value<'c>]| {
        let rotations = choose(state[1])?;
        let mut next = vec![state[0] | rotations.significant];
        for &x in &state[1..] {
            next.push(rotations.apply(x, COLUMNS)?);
        }
        if two_sided {
            next[1] = rotations.apply(next[1], ROWS)?;
        }
        Ok(next)
    };
    let sweep = |state: &[Value<'c>]| {
        let start = [&[b.scalar(DType::Bool, false)], &state[2..]].concat();
        Ok([vec![state[0] + 1], b.for_loop(n + n % 2 - 1, &start, step)?].concat())
    };
    let state = b.while_loop(&initial, |state| Ok(state[0].lt(MAX_SWEEPS) & state[1]), sweep)?;
    state[2..]
        .iter()
        .zip([m, n])
        .map(|(x, rows)| x.slice_axis(ROWS, 0..rows)?.slice_axis(COLUMNS, 0..n))
        .collect()
}

/// A power of two near each matrix's largest entry. Dividing by it is exact, and keeps squares in range.
fn magnitude(a: Value) -> Result<Value> {
    let largest = a.abs().reduce_max(&[ROWS, COLUMNS])?.keep_dims(&[ROWS, COLUMNS])?;
    let least = tiny(a).log2() + 1.0;
    Ok(largest.constant_like(2).pow((largest.log() * LOG2_E).floor().clamp(least, -least)))
}

/// Orders the columns so that the row `keys` ascends.
fn sort_columns<'c>(x: Value<'c>, keys: Value<'c>) -> Result<Value<'c>> {
    Ok(x.builder().sort(&[keys.broadcast_to(x.dims())?, x], COLUMNS, |a, b| Ok(a[0].lt(b[0])))?[1])
}

/// The eigenvalues of self-adjoint matrices as an ascending row, then the eigenvectors if `vectors`.
pub fn diagonalize(a: Value, vectors: bool) -> Result<Vec<Value>> {
    let scale = magnitude(a)?;
    let rotated = converge(a / scale.convert(a.dtype()), true, vectors, |a| {
        let ([alpha, beta], [top, bottom]) = (halves(diagonal(a)?.real(), COLUMNS)?, halves(a, ROWS)?);
        // Rounding leaves a skew part that no rotation removes, and the mean leaves it out.
        let gamma = 0.5 * (diagonal(halves(top, COLUMNS)?[1])? + diagonal(bottom)?.conj());
        Rotations::new(alpha, beta, gamma, epsilon(a), 8.0)
    })?;
    let values = diagonal(rotated[0])?.real();
    [&[values * scale], &rotated[1..]].concat().into_iter().map(|x| sort_columns(x, values)).collect()
}

/// Finds a unitary `V` for which `a V` has orthogonal columns, by diagonalizing `aᴴ a` without
/// forming it. Returns their lengths as a descending row, then, if `vectors`, a multiple of `a V`, and `V`.
pub fn orthogonalize(a: Value, vectors: bool) -> Result<Vec<Value>> {
    let (scale, noise) = (magnitude(a)?, 2.0 * (a.dim(ROWS)? as f64).sqrt());
    let rotated = converge(a / scale.convert(a.dtype()), false, vectors, |a| {
        let ([p, q], [alpha, beta]) = (halves(a, COLUMNS)?, halves(total(squared(a), ROWS)?, COLUMNS)?);
        Rotations::new(alpha, beta, total(p.conj() * q, ROWS)?, epsilon(a).powi(2), noise)
    })?;
    let lengths = total(squared(rotated[0]), ROWS)?.sqrt();
    let results = [&[lengths * scale][..], if vectors { &rotated[..] } else { &[] }].concat();
    results.into_iter().map(|x| sort_columns(x, -lengths)).collect()
}
