//! What the factorizations share. They work on stacks of shape `[batch, rows, columns]`, and keep
//! vectors and scalars at that rank, so that they broadcast against the matrices.

use crate::builder::types_of;
use crate::rules::prelude::*;

pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;

/// The batch sizes and the type that an op's matrices came with.
pub struct Batch<'c>(&'c [i64], DType);

impl<'c> Batch<'c> {
    /// Flattens the batch axes into one, and widens halves.
    pub fn of(x: Value<'c>) -> Result<(Self, Value<'c>)> {
        ensure!(x.dtype().real().is_float(), "expected floats or complex numbers, found {x}");
        let (dims, [m, n]) = x.trailing()?;
        if m.max(n) > i32::MAX.into() {
            return Err(unsupported!("the matrices of {x} are too large"));
        }
        Ok((Self(dims, x.dtype()), x.widen().reshape(&[dims.iter().product(), m, n])?))
    }

    pub fn of_square(x: Value<'c>) -> Result<(Self, Value<'c>)> {
        let (_, [m, n]) = x.trailing()?;
        ensure!(m == n, "expected square matrices, found {x}");
        Self::of(x)
    }

    /// Flattens another operand, which must have this batch and type, and this many rows.
    pub fn operand(&self, x: Value<'c>, rows: i64) -> Result<Value<'c>> {
        let (Self(dims, dtype), stack) = Self::of(x)?;
        let fits = (dims, dtype) == (self.0, self.1) && stack.dim(ROWS)? == rows;
        ensure!(fits, "expected a batch {:?} of {} matrices with {rows} rows, found {x}", self.0, self.1);
        Ok(stack)
    }

    /// Gives a result the batch axes back.
    pub fn unflatten(&self, x: Value<'c>) -> Result<Value<'c>> {
        x.reshape(&[self.0, &x.dims()[1..]].concat())
    }

    /// Gives a result the batch axes and the type back.
    pub fn restore(&self, x: Value<'c>) -> Result<Value<'c>> {
        self.unflatten(x.convert(self.1))
    }
}

/// `fast` if all of `sound` is true. Only otherwise does `careful` run.
pub fn or_recompute<'c>(
    fast: &[Value<'c>],
    sound: Value<'c>,
    careful: impl FnOnce() -> Result<Vec<Value<'c>>>,
) -> Result<Vec<Value<'c>>> {
    let (b, types, sound) = (sound.builder(), types_of(fast), sound.all(&[0, ROWS, COLUMNS])?);
    if sound.compute().is_some_and(|flag| flag.bytes() == [1]) {
        return Ok(fast.to_vec());
    }
    let branches = [b.region(&[], &types, |_| careful())?, b.region(&[], &types, |_| Ok(fast.to_vec()))?];
    b.case(sound.convert(DType::I32), &branches)
}

/// The row or column numbers of a stack, with size 1 on the other axes.
pub fn positions(x: Value, axis: usize) -> Result<Value> {
    let mut dims = [1; 3];
    dims[axis] = x.dim(axis)?;
    x.builder().iota(DType::I32, &dims, axis)
}

fn starts(axis: usize, index: Value) -> [Value; 3] {
    let mut starts = [index.scalar_like(0); 3];
    starts[axis] = index;
    starts
}

/// The row or column with this run-time index.
pub fn line<'c>(x: Value<'c>, axis: usize, index: Value<'c>) -> Result<Value<'c>> {
    let mut sizes = x.shape::<3>()?;
    sizes[axis] = 1;
    x.dynamic_slice(&starts(axis, index), &sizes)
}

pub fn with_line<'c>(x: Value<'c>, axis: usize, index: Value<'c>, line: Value<'c>) -> Result<Value<'c>> {
    x.dynamic_update_slice(line, &starts(axis, index))
}

/// The sum along an axis, which stays with size 1.
pub fn total(x: Value, axis: usize) -> Result<Value> {
    x.sum(&[axis])?.expand_dims(axis)
}

/// Whether a condition holds throughout each matrix.
pub fn throughout(condition: Value) -> Result<Value> {
    condition.all(&[ROWS, COLUMNS])?.keep_dims(&[ROWS, COLUMNS])
}

pub fn adjoint(x: Value) -> Result<Value> {
    x.conj().transpose(&[0, COLUMNS, ROWS])
}

/// The main diagonal, as a row.
pub fn diagonal(x: Value) -> Result<Value> {
    let [batch, m, n] = x.shape()?;
    x.reshape(&[batch, 1, m * n])?.slice(&[0; 3], &[batch, 1, m.min(n) * n], &[1, 1, n + 1])
}

/// `m` by `n` identity matrices, with the batch and type of `like`.
pub fn identity(like: Value, m: i64, n: i64) -> Result<Value> {
    let zeros = like.builder().full(like.dtype(), &[like.dim(0)?, m, n], 0)?;
    Ok(positions(zeros, ROWS)?.eq(positions(zeros, COLUMNS)?).select(1, zeros))
}

/// The self-adjoint matrices that have this lower triangle, but for the diagonal's imaginary part.
pub fn self_adjoint(x: Value) -> Result<Value> {
    let (i, j) = (positions(x, ROWS)?, positions(x, COLUMNS)?);
    Ok(i.gt(j).select(x, i.eq(j).select(x.real().convert(x.dtype()), adjoint(x)?)))
}

/// `|x|²`, which is real.
pub fn squared(x: Value) -> Value {
    if x.dtype().is_complex() { squared(x.real()) + squared(x.imag()) } else { x * x }
}

pub fn finite(x: Value) -> Value {
    if x.dtype().is_complex() { x.real().is_finite() & x.imag().is_finite() } else { x.is_finite() }
}

/// The distance from 1 to the next number.
pub fn epsilon(x: Value) -> f64 {
    if x.dtype().real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The least positive normal number.
pub fn tiny(x: Value) -> f64 {
    if x.dtype().real() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// What TensorFlow fills a failed result with: C++'s `quiet_NaN()`, which is zero for complex types.
pub fn failure(x: Value) -> f64 {
    if x.dtype().is_complex() { 0.0 } else { f64::NAN }
}
