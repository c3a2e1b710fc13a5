//! Convolutions and matrix products in bf16 and in 8-bit integers.

mod format;
mod rows;
mod terms;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use crate::PANEL;
use crate::call::{Call, Output};
use crate::dense::{depth, with_rows};
use crate::product::ROWS;
use crate::simd::*;
use crate::threads::{self, piece};
pub use format::Format;
use terms::Terms;
use tile::{Block, WIDE};

/// The most rows of a task, which stay in the second cache while all the weights pass by.
const TASK_ROWS: usize = 22 * ROWS;
/// The rows that are gathered before they are converted.
const GATHERED: usize = 16;

pub fn run(call: &Call) {
    let is_bf16 = call.kernel.format == Format::Bf16;
    #[cfg(target_arch = "x86_64")]
    match (level().as_avx512(), level().as_avx2(), is_bf16) {
        (Some(simd), _, true) if is_x86_feature_detected!("avx512bf16") => {
            return share::<_, terms::Bf16>(simd, call);
        }
        (Some(simd), _, false) => return share::<_, terms::Vnni>(simd, call),
        (_, Some(simd), false) => return share::<_, terms::Pairs>(simd, call),
        _ => {}
    }
    match is_bf16 {
        true => vectorized!(simd => share::<_, terms::Floats>(simd, call)),
        false => vectorized!(simd => share::<_, terms::Integers>(simd, call)),
    }
}

/// Each thread reads all of one factor and a part of the other, which should be the larger.
#[inline(never)]
fn share<S: Simd, T: Terms<S>>(simd: S, call: &Call) {
    let (rows, columns, format) = (call.pixels.count(), call.dims[3], call.kernel.format);
    let (words, lines) = (format.words(depth(call)), format.lines(depth(call)));
    let stride = rows::length::<S, T>(words);
    let threads = threads::count_for(rows.max(4).saturating_mul(call.weights.len()));
    // SAFETY: each task below has its own rows or its own columns.
    let multiply = |left: &[f32], pixels: Range<usize>, columns: Range<usize>| unsafe {
        let places = Vec::from_iter(call.pixels.runs(pixels.clone()).flatten());
        Block { call, left, places: &places, words, lines }.multiply::<S, T>(simd, columns.clone());
        for run in call.pixels.runs(pixels) {
            let out = call.output.0.add(run.start * call.dims[3] + columns.start);
            call.kernel.activation.finish(out, run.len(), columns.len(), call.dims[3]);
        }
    };
    // Pieces of this many columns are in the cache when their activation is applied.
    let column_pieces = columns.div_ceil(4 * WIDE * PANEL);
    if rows >= columns || rows >= threads * TASK_ROWS * 2 / 3 {
        let count = rows.div_ceil(TASK_ROWS).next_multiple_of(threads);
        return threads::run(threads, count, &|task| {
            let pixels = piece(rows, 2, count, task);
            with_scratch(pixels.len() * stride, |left| {
                convert::<S, T>(simd, call, pixels.clone(), left, stride);
                for index in (0..column_pieces).filter(|_| !pixels.is_empty()) {
                    multiply(left, pixels.clone(), piece(columns, WIDE * PANEL, column_pieces, index));
                }
            });
        });
    }
    with_scratch(rows * stride, |left| {
        let (start, sharing) = (Output(left.as_mut_ptr()), threads.min(threads::count_for(16 * left.len())));
        threads::run(sharing, sharing, &|task| {
            let (pixels, start) = (piece(rows, 1, sharing, task), &start);
            // SAFETY: each task has its own rows.
            let own = unsafe {
                std::slice::from_raw_parts_mut(start.0.add(pixels.start * stride), pixels.len() * stride)
            };
            convert::<S, T>(simd, call, pixels, own, stride);
        });
        let count = column_pieces.next_multiple_of(threads);
        let unit = if columns >= count * WIDE * PANEL { WIDE * PANEL } else { PANEL };
        threads::run(threads, count, &|task| multiply(left, 0..rows, piece(columns, unit, count, task)));
    });
}

/// Fills `out` with a converted row for each of these pixels.
fn convert<S: Simd, T: Terms<S>>(simd: S, call: &Call, pixels: Range<usize>, out: &mut [f32], stride: usize) {
    for (first, out) in pixels.step_by(GATHERED).zip(out.chunks_mut(GATHERED * stride)) {
        with_rows(call, first..first + out.len() / stride, |row| {
            simd.vectorize(
                #[inline(always)]
                || {
                    for (index, out) in out.chunks_exact_mut(stride).enumerate() {
                        rows::convert::<S, T>(simd, call.kernel.format, row(index), out);
                    }
                },
            );
        });
    }
}
