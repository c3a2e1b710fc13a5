//! Reductions, running sums and ranges of integers and booleans.

use super::prelude::*;

/// Folds from `start`, which is first clamped to the type's range.
fn reduce(
    attrs: &Attrs,
    start: i128,
    step: impl Fn(i128, i128) -> i128 + Send + Sync + 'static,
) -> Result<Kernel> {
    let keep: bool = attrs.get("keep_dims")?;
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let rank = x.dims().len();
        let axes: Vec<_> = inputs.ints(1)?.into_iter().map(|axis| axis_in(axis, rank)).try_collect()?;
        ensure!(axes.iter().all_unique(), "the axes {axes:?} have a repeat");
        let sizes = |reduced: Option<i64>| -> Vec<i64> {
            (0..rank)
                .filter_map(|axis| if axes.contains(&axis) { reduced } else { Some(x.dims()[axis]) })
                .collect()
        };
        let (kept, (least, most)) = (sizes(Some(1)), x.dtype().integer_range().unwrap_or((0, 1)));
        let mut totals = filled(start.clamp(least, most), product(&kept))?;
        let are_last = axes.iter().all(|&axis| axis + axes.len() >= rank);
        if let (true, Ok(numbers)) = (are_last, x.values::<i32>()) {
            fold_rows(&numbers, &mut totals, |wide| wide as i32, &step);
        } else if let (true, Ok(numbers)) = (are_last, x.values::<i64>()) {
            fold_rows(&numbers, &mut totals, |wide| wide as i64, &step);
        } else {
            for (value, at) in whole_numbers(x)?.zip(View::broadcast(&kept, rank).positions(x.dims())) {
                totals[at as usize] = step(totals[at as usize], value);
            }
        }
        Ok([Tensor::from_scalars(TensorType::new(x.dtype(), sizes(keep.then_some(1))), totals)?])
    })
}

/// Folds an equal run of the numbers into each total, which wraps around as their type does. Several
/// folds run side by side, since each step would otherwise wait for the one before it.
fn fold_rows<T: Copy + Into<i128>>(
    numbers: &[T],
    totals: &mut [i128],
    wrap: impl Fn(i128) -> T,
    step: impl Fn(i128, i128) -> i128,
) {
    let step = |total: T, x: T| wrap(step(total.into(), x.into()));
    for (row, total) in numbers.chunks((numbers.len() / totals.len().max(1)).max(1)).zip(totals) {
        let ((runs, rest), start) = (row.as_chunks::<16>(), wrap(*total));
        let lanes =
            runs.iter().copied().reduce(|lanes, run| std::array::from_fn(|at| step(lanes[at], run[at])));
        *total = lanes.iter().flatten().chain(rest).fold(start, |total, &x| step(total, x)).into();
    }
}

fn cumsum(attrs: &Attrs) -> Result<Kernel> {
    let (exclusive, reverse): (bool, bool) = (attrs.get("exclusive")?, attrs.get("reverse")?);
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let axis = axis_in(inputs.int_scalar(1)?, x.dims().len())?;
        room_for(x.count(), 2 * size_of::<i128>())?;
        let (mut values, width) = (whole_numbers(x)?.collect_vec(), product(&x.dims()[axis + 1..]));
        for block in values.chunks_mut(product(&x.dims()[axis..]).max(1)) {
            let (mut sums, count) = (vec![0; width], block.len());
            for at in (0..count).map(|at| if reverse { count - 1 - at } else { at }) {
                let before = sums[at % width];
                sums[at % width] += block[at];
                block[at] = if exclusive { before } else { sums[at % width] };
            }
        }
        Ok([Tensor::from_scalars(x.ty().clone(), values)?])
    })
}

/// `ceil((limit - start) / delta)`, which is negative if the steps lead away from `limit`.
pub fn range_count(start: i128, limit: i128, delta: i128) -> Result<i64> {
    ensure!(delta != 0, "`delta` is zero");
    let count = (limit - start).unsigned_abs().div_ceil(delta.unsigned_abs()).min(i64::MAX as u128) as i64;
    Ok(if (limit > start) == (delta > 0) { count } else { -count })
}

fn range(inputs: Inputs) -> Result<[Tensor; 1]> {
    let [start, limit, delta] = [inputs.int(0)?, inputs.int(1)?, inputs.int(2)?].map(i128::from);
    let count = range_count(start, limit, delta)?;
    ensure!(count >= 0, "steps of {delta} do not lead from {start} to {limit}");
    let values = (0..count).map(|index| start + i128::from(index) * delta);
    Ok([Tensor::from_scalars(TensorType::new(inputs.tensor(0)?.dtype(), [count]), values)?])
}

pub const KERNELS: Kernels = &[
    host("All", |attrs| reduce(attrs, 1, i128::min)).takes(integers_or_booleans),
    host("Any", |attrs| reduce(attrs, 0, i128::max)).takes(integers_or_booleans),
    host("Cumsum", cumsum).takes(integers_or_booleans),
    host("Max", |attrs| reduce(attrs, i128::MIN, i128::max)).takes(integers_or_booleans),
    host("Min", |attrs| reduce(attrs, i128::MAX, i128::min)).takes(integers_or_booleans),
    host("Prod", |attrs| reduce(attrs, 1, i128::wrapping_mul)).takes(integers_or_booleans),
    host("Range", |_| kernel(range)).takes(integers_or_booleans),
    host("Sum", |attrs| reduce(attrs, 0, i128::wrapping_add)).takes(integers_or_booleans),
];
