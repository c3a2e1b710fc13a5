//! Resampling one axis at positions that are known at compile time.
//!
//! A dense matrix would do the same sums, but its zeros would spread a NaN over the whole image.

use tf2hlo_tensor::Scalar;

use crate::error::Error;
use crate::rules::prelude::*;

/// The most entries in one axis's table.
const LONGEST_TABLE: i64 = 1 << 22;
/// Up to this many taps are added one by one, which XLA fuses better than a reduction.
const UNROLLED: usize = 12;

/// For each position of the result, the source positions that it sums, with their weights.
pub type Taps = Vec<Vec<(i64, f32)>>;

/// Guards the tables that are built on the host.
pub fn check_table<'c>(entries: impl Into<Size<'c>>) -> Result<()> {
    match entries.into() <= LONGEST_TABLE {
        true => Ok(()),
        false => Err(Error::Limit(format!("resampling an axis takes more than {LONGEST_TABLE} weights"))),
    }
}

/// A constant with the shape of `x` that varies along one axis.
pub fn along<'c>(
    x: Value<'c>,
    axis: usize,
    dtype: DType,
    elements: &[impl Copy + Into<Scalar>],
) -> Result<Value<'c>> {
    x.builder().vector(dtype, elements)?.broadcast_in_dim(x.sizes(), &[axis])
}

/// Each position of an axis, so many times in a row.
pub fn repeated(x: Value<'_>, axis: usize, times: i64) -> Result<Value<'_>> {
    let (mut spread, mut merged) = (x.sizes(), x.sizes());
    spread.insert(axis + 1, times.into());
    merged[axis] = merged[axis] * times;
    x.expand_dims(axis + 1)?.broadcast_to(&spread)?.reshape(&merged)
}

/// The given positions of an axis. Regular patterns become slices and broadcasts.
pub fn pick<'c>(x: Value<'c>, axis: usize, positions: &[i64]) -> Result<Value<'c>> {
    let (size, count) = (x.dim(axis)?, positions.len() as i64);
    let repeats = count / size.max(1);
    if count == repeats * size && (0..).zip(positions).all(|(i, &at)| at == i / repeats) {
        return repeated(x, axis, repeats);
    }
    match (positions, positions.iter().tuple_windows().map(|(a, b)| b - a).all_equal_value()) {
        (&[first, .., last], Ok(step @ 1..)) => {
            let (mut starts, mut limits, mut steps) = (vec![0; x.rank()], x.sizes(), vec![1; x.rank()]);
            (starts[axis], limits[axis], steps[axis]) = (first, (last + 1).into(), step);
            x.slice(&starts, &limits, &steps)
        }
        _ => x.take(x.builder().vector(DType::I32, positions)?, axis),
    }
}

/// The taps that take a gradient back to a source axis of this size.
pub fn transposed(taps: &Taps, size: i64) -> Taps {
    let mut readers = vec![Vec::new(); size as usize];
    for (reader, row) in (0..).zip(taps) {
        for &(at, weight) in row {
            readers[at as usize].push((reader, weight));
        }
    }
    readers
}

/// The terms of [`resample`], on a new axis after `axis`. Short rows are filled up with zeros.
pub fn terms<'c>(x: Value<'c>, axis: usize, taps: &Taps) -> Result<Value<'c>> {
    let width = taps.iter().map(Vec::len).max().unwrap_or(0);
    let (b, dims) = (x.builder(), [taps.len() as i64, width as i64]);
    check_table(dims[0] * dims[1])?;
    let entries = taps.iter().flat_map(|row| row.iter().copied().pad_using(width, |_| (-1, 0.0)));
    let (positions, weights): (Vec<_>, Vec<_>) = entries.unzip();
    let (positions, weights) = (b.array(DType::I32, &dims, positions)?, b.array(x.dtype(), &dims, weights)?);
    let picked = x.take(positions, axis)?;
    let spread = |table: Value<'c>| table.broadcast_in_dim(picked.sizes(), &[axis, axis + 1]);
    Ok(spread(positions.ge(0))?.select(picked * spread(weights)?, 0))
}

/// `result[i] = sum of weight * x[position]` over `taps[i]`.
pub fn resample<'c>(x: Value<'c>, axis: usize, taps: &Taps) -> Result<Value<'c>> {
    let Some(width @ 1..=UNROLLED) = taps.iter().map(Vec::len).max() else {
        return terms(x, axis, taps)?.sum(&[axis + 1]);
    };
    let term = |tap: usize| -> Result<Value<'c>> {
        let (positions, weights): (Vec<_>, Vec<_>) =
            taps.iter().map(|row| row.get(tap).copied().unwrap_or_default()).unzip();
        let picked = pick(x, axis, &positions)?;
        let term = picked * along(picked, axis, x.dtype(), &weights)?;
        let present = taps.iter().map(|row| tap < row.len()).collect_vec();
        Ok(if present.contains(&false) {
            along(term, axis, DType::Bool, &present)?.select(term, 0)
        } else {
            term
        })
    };
    (1..width).try_fold(term(0)?, |sum, tap| Ok(sum + term(tap)?))
}
