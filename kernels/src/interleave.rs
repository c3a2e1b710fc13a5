//! Putting together the phases of a transposed convolution.

use crate::call::Call;
use crate::simd::*;
use crate::threads::{self, piece};

pub fn run(call: &Call) {
    let (rows, width, channels) = (call.pixels.rows(), call.pixels.sizes[2], call.dims[3]);
    let threads = threads::count_for(8 * rows * width * channels);
    threads::run(threads, 4 * threads, &|task| {
        for index in piece(rows, 1, 4 * threads, task).map(|row| call.pixels.row_place(row)) {
            // SAFETY: each task has its own rows of the result.
            unsafe {
                let out = call.output.0.add(index * call.dims[2] * channels);
                let row = std::slice::from_raw_parts_mut(out, width * channels);
                vectorized!(_simd => fill(call, index, row));
                call.kernel.activation.finish(out, width, channels, channels);
            }
        }
    });
}

/// One row of the result, numbered through the whole batch.
#[inline(always)]
fn fill(call: &Call, index: usize, row: &mut [f32]) {
    let ([_, height, _, channels], [down, across]) = (call.dims, call.kernel.axes.map(|axis| axis.taps));
    let (image, y) = (index / height, index % height);
    let [low, high] = call.kernel.activation.bounds().unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
    for (phase, part) in call.parts[y % down * across..][..across].iter().enumerate() {
        let pixels = part.data[part.index(image, y / down, 0)..].chunks(channels);
        for (to, from) in row.chunks_mut(channels).skip(phase).step_by(across).zip(pixels) {
            for ((to, value), bias) in to.iter_mut().zip(from).zip(call.bias) {
                let sum = if low > value + bias { low } else { value + bias };
                *to = if high < sum { high } else { sum };
            }
        }
    }
}
