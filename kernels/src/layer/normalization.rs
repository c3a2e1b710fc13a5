//! Softmax and normalization of each row.

use crate::PANEL;
use crate::activation::exp;
use crate::call::Output;
use crate::pixels::Pixels;
use crate::simd::*;
use crate::threads::{self, piece};

/// When a row's mean is taken off. Formulas that are equal on paper round differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Centering {
    /// Never, as in T5.
    None,
    /// `(x - mean) * scale + offset`.
    First,
    /// `x * scale + (offset - mean * scale)`, as in Keras.
    Last,
}

/// Shares the true rows among the threads. `cost` is what one number takes, in multiplications of a product.
fn share(
    x: &[f32],
    rows: Pixels,
    width: usize,
    cost: usize,
    result: &mut [f32],
    work: impl Fn(&[f32], &mut [f32]) + Sync,
) {
    assert_eq!(x.len(), result.len());
    let (threads, output) = (threads::count_for(rows.count() * width * cost), &Output(result.as_mut_ptr()));
    threads::run(threads, 4 * threads, &|task| {
        for run in rows.runs(piece(rows.count(), 1, 4 * threads, task)) {
            let part = &x[run.start * width..run.end * width];
            // SAFETY: each task has its own rows of the result, which is as long as `x`.
            work(part, unsafe {
                std::slice::from_raw_parts_mut(output.0.add(run.start * width), part.len())
            });
        }
    });
}

/// Of the first `width` numbers in rows that have `room` for more.
pub fn softmax(x: &[f32], rows: Pixels, [width, room]: [usize; 2], result: &mut [f32]) {
    share(x, rows, room, 16, result, |x, result| {
        with_scratch(width.next_multiple_of(PANEL), |padded| {
            vectorized!(simd => for (row, out) in x.chunks(room).zip(result.chunks_mut(room)) {
                padded[..width].copy_from_slice(&row[..width]);
                softmax_in_place(simd, padded, width);
                out[..width].copy_from_slice(&padded[..width]);
            })
        })
    });
}

/// Each row is padded to whole lines. A NaN anywhere, or a greatest value that is infinite, reaches the
/// sum and from there every share of its row.
#[inline(always)]
pub fn softmax_in_place<S: Simd>(simd: S, rows: &mut [f32], width: usize) {
    /// Each step is taken for so many rows, so that none waits for the last one's reduction.
    const TOGETHER: usize = 8;
    let length = width.div_ceil(PANEL).max(1);
    for rows in rows.as_chunks_mut::<PANEL>().0.chunks_mut(TOGETHER * length) {
        let mut numbers = [0.0; TOGETHER];
        for (lines, greatest) in rows.chunks_exact_mut(length).zip(&mut numbers) {
            if !width.is_multiple_of(PANEL) {
                lines[length - 1][width % PANEL..].fill(f32::NEG_INFINITY);
            }
            let mut most = Line::splat(simd, f32::NEG_INFINITY);
            for line in &*lines {
                most = most.max(Line::from_slice(simd, line));
            }
            *greatest = most.reduce_max();
        }
        for (lines, number) in rows.chunks_exact_mut(length).zip(&mut numbers) {
            let mut sums = Line::splat(simd, 0.0);
            for line in lines {
                let powers = exp(Line::from_slice(simd, line) - *number);
                powers.store_slice(line);
                sums += powers;
            }
            *number = 1.0 / sums.reduce_sum();
        }
        for (lines, scale) in rows.chunks_exact_mut(length).zip(numbers) {
            for line in lines {
                (Line::from_slice(simd, line) * scale).store_slice(line);
            }
        }
    }
}

/// The mean of `x - center`, or of its square.
#[inline(always)]
fn moment<S: Simd, const SQUARE: bool>(simd: S, row: &[f32], center: f32) -> f32 {
    let mut total = 0.0;
    // Short sums keep the rounding of a long row small.
    for run in row.chunks(64 * PANEL) {
        let ((lines, rest), mut sums) = (run.as_chunks::<PANEL>(), Line::splat(simd, 0.0));
        for line in lines {
            let x = Line::from_slice(simd, line) - center;
            sums = if SQUARE { x.mul_add(x, sums) } else { sums + x };
        }
        let rest = rest.iter().map(|x| if SQUARE { (x - center) * (x - center) } else { x - center });
        total += f64::from(sums.reduce_sum() + rest.sum::<f32>());
    }
    total as f32 / row.len() as f32
}

pub fn normalize(
    x: &[f32],
    rows: Pixels,
    [factors, offsets]: [&[f32]; 2],
    centering: Centering,
    epsilon: f32,
    result: &mut [f32],
) {
    let width = factors.len();
    share(x, rows, width, 8, result, |x, result| {
        vectorized!(simd => for (row, out) in x.chunks(width).zip(result.chunks_mut(width)) {
            let mean = if centering == Centering::None { 0.0 } else { moment::<_, false>(simd, row, 0.0) };
            let inverse = 1.0 / (moment::<_, true>(simd, row, mean) + epsilon).sqrt();
            for (((out, x), factor), offset) in out.iter_mut().zip(row).zip(factors).zip(offsets) {
                *out = match centering {
                    Centering::Last => x * (inverse * factor) + (offset - mean * (inverse * factor)),
                    _ => (x - mean) * inverse * factor + offset,
                };
            }
        })
    });
}
