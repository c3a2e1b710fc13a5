//! Resizing an image along one axis.

use crate::Operand;
use crate::call::{Output, holds};
use crate::pixels::Pixels;
use crate::simd::*;
use crate::threads::{self, piece};

pub fn fits(axis: usize, [image, table]: [&Operand; 2], dims: [usize; 4]) -> bool {
    (1..=2).contains(&axis)
        && holds(image.dims, image.data)
        && (0..4).all(|other| other == axis || image.dims[other] == dims[other])
        && table.data.len() == 4 * dims[axis]
}

/// The operands must fit, and the result have the sizes `dims`.
pub fn run(axis: usize, [image, table]: [&Operand; 2], pixels: Pixels, dims: [usize; 4], result: &mut [f32]) {
    let ([_, height, width, channels], table) = (dims, table.data.as_chunks::<4>().0);
    let (threads, length) = (threads::count_for(8 * pixels.count() * channels), pixels.sizes[2] * channels);
    let (output, row) = (&Output(result.as_mut_ptr()), image.dims[2] * channels);
    threads::run(threads, 4 * threads, &|task| {
        for index in piece(pixels.rows(), 1, 4 * threads, task).map(|row| pixels.row_place(row)) {
            // SAFETY: each task has its own rows of the result.
            let out =
                unsafe { std::slice::from_raw_parts_mut(output.0.add(index * width * channels), length) };
            vectorized!(_simd => if axis == 1 {
                let rows = &image.data[index / height * image.dims[1] * row..];
                blend(table[index % height], rows, [image.dims[1], row], out);
            } else {
                for (out, &entry) in out.chunks_mut(channels).zip(table) {
                    blend(entry, &image.data[index * row..], [image.dims[2], channels], out);
                }
            });
        }
    });
}

/// Fills `out` from one or two of `count` runs that are `stride` apart.
#[inline(always)]
fn blend(
    [before, after, share, blends]: [f32; 4],
    from: &[f32],
    [count, stride]: [usize; 2],
    out: &mut [f32],
) {
    let [before, after] = [before, after].map(|at| &from[(at as usize).min(count - 1) * stride..]);
    for ((out, &before), &after) in out.iter_mut().zip(before).zip(after) {
        *out = if blends == 0.0 { before } else { before + (after - before) * share };
    }
}
