//! The gradient of a depthwise convolution with respect to its filter.

use std::sync::OnceLock;

use crate::call::Call;
use crate::simd::vectorized;
use crate::threads::{self, piece};

/// A fixed number, so that the order of the sums does not depend on the cores.
const PIECES: usize = 16;

/// The window's taps are the pixels of the gradient, and its positions are the filter's taps.
pub fn run(call: &Call) {
    let (size, rows) =
        (call.dims.iter().product::<usize>(), call.parts[0].dims[0] * call.kernel.axes[0].taps);
    let threads = threads::count_for((rows * call.kernel.axes[1].taps).saturating_mul(4 * size));
    let parts: [OnceLock<Vec<f32>>; PIECES] = Default::default();
    threads::run(threads, PIECES, &|task| {
        let (mut total, mut sums, zeros) = (vec![0.0; size], vec![0.0; size], vec![0.0; call.channels]);
        for index in piece(rows, 1, PIECES, task) {
            sums.fill(0.0);
            vectorized!(_simd => row(call, index, &zeros, &mut sums));
            add(&mut total, &sums);
        }
        parts[task].get_or_init(|| total);
    });
    // SAFETY: this is the whole result, and no task has touched it.
    let result = unsafe { std::slice::from_raw_parts_mut(call.output.0, size) };
    result.fill(0.0);
    parts.iter().filter_map(OnceLock::get).for_each(|part| add(result, part));
}

fn add(total: &mut [f32], part: &[f32]) {
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
}

/// Adds the terms of one row of the gradient, numbered through the whole batch. Padding is multiplied
/// too, since the gradient need not be finite.
#[inline(always)]
fn row(call: &Call, index: usize, zeros: &[f32], sums: &mut [f32]) {
    let ([down, across], [_, _, width, channels], part) = (call.kernel.axes, call.dims, &call.parts[0]);
    let gradients = call.weights[index * across.taps * channels..].chunks_exact(channels).take(across.taps);
    for (i, sums) in sums.chunks_exact_mut(width * channels).enumerate() {
        let row =
            down.source(i, index % down.taps).map(|row| &part.data[part.index(index / down.taps, row, 0)..]);
        for (j, sums) in sums.chunks_exact_mut(channels).enumerate() {
            for (x, gradient) in gradients.clone().enumerate() {
                let values =
                    row.zip(across.source(j, x)).map_or(zeros, |(row, column)| &row[column * channels..]);
                accumulate(sums, values, gradient);
            }
        }
    }
}

#[inline(always)]
fn accumulate(sums: &mut [f32], left: &[f32], right: &[f32]) {
    for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
        *sum += left * right;
    }
}
