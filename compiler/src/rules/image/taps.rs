//! Resampling one axis at positions that are known at compile time.
//!
//! A dense matrix would do the same sums, but its zeros would spread a NaN over the whole image.

use crate::builder::Scatter;
use crate::error::Error;
use crate::rules::prelude::*;

/// The most entries in one axis's table.
const LONGEST_TABLE: i64 = 1 << 24;
/// Up to this many taps are added one by one, which XLA fuses better than a reduction.
const UNROLLED: usize = 4;

/// For each position of the result, the source positions that it sums, with their weights.
pub type Taps = Vec<Vec<(i64, f32)>>;

/// Guards the tables that are built on the host.
pub fn check_table(entries: i64) -> Result<()> {
    match entries <= LONGEST_TABLE {
        true => Ok(()),
        false => Err(Error::Limit(format!("resampling an axis takes more than {LONGEST_TABLE} weights"))),
    }
}

/// A constant that varies along one axis of `x`, and broadcasts against it.
pub fn along<'c>(x: Value<'c>, axis: usize, elements: &[f32]) -> Result<Value<'c>> {
    x.builder().vector(x.dtype(), elements)?.broadcast_in_dim(x.dims(), &[axis])
}

/// The given positions of an axis. Regular patterns become slices and broadcasts.
pub fn pick<'c>(x: Value<'c>, axis: usize, positions: &[i64]) -> Result<Value<'c>> {
    let (size, count) = (x.dim(axis)?, positions.len() as i64);
    let repeats = count / size;
    if count == repeats * size && (0..).zip(positions).all(|(i, &at)| at == i / repeats) {
        let (mut spread, mut merged) = (x.dims().to_vec(), x.dims().to_vec());
        spread.insert(axis + 1, repeats);
        merged[axis] = count;
        return x.expand_dims(axis + 1)?.broadcast_to(&spread)?.reshape(&merged);
    }
    match (positions, positions.iter().tuple_windows().map(|(a, b)| b - a).all_equal_value()) {
        (&[first, .., last], Ok(step @ 1..)) => {
            let (mut starts, mut limits, mut steps) =
                (vec![0; x.rank()], x.dims().to_vec(), vec![1; x.rank()]);
            (starts[axis], limits[axis], steps[axis]) = (first, last + 1, step);
            x.slice(&starts, &limits, &steps)
        }
        _ => x.take(x.builder().vector(DType::I32, positions)?, axis),
    }
}

/// The transpose of [`Value::take`]: adds each slice of `x` to its position on an axis of this
/// size. Positions out of range are dropped.
pub fn add_at<'c>(x: Value<'c>, positions: Value<'c>, axis: usize, size: i64) -> Result<Value<'c>> {
    let window = x.other_axes(&(axis..axis + positions.rank()).collect_vec());
    let mut dims = x.dims_at(&window)?;
    dims.insert(axis, size);
    let how = Scatter {
        update_window_dims: window,
        inserted_window_dims: vec![axis],
        scatter_dims_to_operand_dims: vec![axis],
    };
    let zeros = x.builder().full(x.dtype(), &dims, 0)?;
    zeros.scatter(positions.expand_dims(positions.rank())?, x, &how, |old, new| Ok(old + new))
}

/// Positions and weights as `[positions, taps]`. Short rows are filled up with position -1.
fn tables<'c>(x: Value<'c>, taps: &Taps) -> Result<[Value<'c>; 2]> {
    let width = taps.iter().map(Vec::len).max().unwrap_or(0);
    let entries = taps.iter().flat_map(|row| row.iter().copied().pad_using(width, |_| (-1, 0.0)));
    let (positions, weights): (Vec<_>, Vec<_>) = entries.unzip();
    let (b, dims) = (x.builder(), [taps.len() as i64, width as i64]);
    Ok([b.array(DType::I32, &dims, positions)?, b.array(x.dtype(), &dims, weights)?])
}

/// `result[i] = sum of weight * x[position]` over `taps[i]`.
pub fn resample<'c>(x: Value<'c>, axis: usize, taps: &Taps) -> Result<Value<'c>> {
    if let Ok(width @ 1..=UNROLLED) = taps.iter().map(Vec::len).all_equal_value() {
        let term = |tap: usize| -> Result<Value<'c>> {
            let (positions, weights): (Vec<_>, Vec<_>) = taps.iter().map(|row| row[tap]).unzip();
            let picked = pick(x, axis, &positions)?;
            Ok(picked * along(picked, axis, &weights)?)
        };
        return (1..width).try_fold(term(0)?, |sum, tap| Ok(sum + term(tap)?));
    }
    let [positions, weights] = tables(x, taps)?;
    let picked = x.take(positions, axis)?;
    let spread = |table: Value<'c>| table.broadcast_in_dim(picked.dims(), &[axis, axis + 1]);
    spread(positions.ge(0))?.select(picked * spread(weights)?, 0).sum(&[axis + 1])
}

/// The transpose of [`resample`], for a source axis of this size.
pub fn distribute<'c>(gradient: Value<'c>, axis: usize, taps: &Taps, size: i64) -> Result<Value<'c>> {
    let [positions, weights] = tables(gradient, taps)?;
    let mut dims = gradient.dims().to_vec();
    dims.insert(axis + 1, positions.dim(1)?);
    let shares = gradient.expand_dims(axis + 1)? * weights.broadcast_in_dim(&dims, &[axis, axis + 1])?;
    add_at(shares, positions, axis, size)
}
