//! Convolution as a matrix product with a row for each pixel of the result.

use std::ops::Range;
use std::ptr::null;

use crate::call::Call;
use crate::product::{Product, ROWS};
use crate::simd::*;
use crate::threads::{self, piece};
use crate::{Axis, PANEL};

/// Weights of up to this many elements stay in the second cache, so tasks can be small.
const CACHED_WEIGHTS: usize = 1 << 15;
/// The most rows of a task, with such weights and with larger ones, and its most columns.
const TASK_ROWS: [usize; 2] = [8 * ROWS, 24 * ROWS];
const TASK_COLUMNS: usize = 16 * PANEL;

pub fn run(call: &Call) {
    let ([batch, height, width, columns], depth) = (call.dims, depth(call));
    let rows = batch * height * width;
    // With few rows, the time goes into reading the weights.
    let threads = threads::count_for(rows.max(4).saturating_mul(call.weights.len()));
    // Each thread reads all of one factor and a part of the other, which should be the larger.
    let by_columns = columns > rows;
    let is_large = depth * columns > CACHED_WEIGHTS;
    let mut row_pieces = rows.div_ceil(TASK_ROWS[usize::from(is_large)]);
    // Patches would be gathered again for each piece of the columns.
    let mut column_pieces = if reads_in_place(call) { columns.div_ceil(TASK_COLUMNS) } else { 1 };
    let shared = if by_columns { &mut column_pieces } else { &mut row_pieces };
    *shared = shared.next_multiple_of(threads);
    let unit = if rows >= 16 * ROWS * threads * 4 { ROWS } else { 2 };
    threads::run(threads, row_pieces * column_pieces, &|task| {
        let (row, column) = match by_columns {
            true => (task % row_pieces, task / row_pieces),
            false => (task / column_pieces, task % column_pieces),
        };
        // SAFETY: each task has its own pair of pieces.
        unsafe {
            block(call, piece(rows, unit, row_pieces, row), piece(columns, PANEL, column_pieces, column))
        };
    });
}

/// The terms of each sum.
fn depth(call: &Call) -> usize {
    call.kernel.axes[0].taps * call.kernel.axes[1].taps * call.channels
}

/// Whether the image is the left factor just as it is.
fn reads_in_place(call: &Call) -> bool {
    let [_, height, width, _] = call.dims;
    let is_whole = matches!(&call.parts[..], [part] if part.shifts == [0; 2]);
    is_whole && call.gate.is_empty() && call.kernel.axes == [Axis::unit(height), Axis::unit(width)]
}

/// Computes some channels of some pixels, which are numbered through the whole batch.
///
/// # Safety
/// The block is inside the result, starts at a panel, and is no other thread's.
pub unsafe fn block(call: &Call, pixels: Range<usize>, columns: Range<usize>) {
    if pixels.is_empty() || columns.is_empty() {
        return;
    }
    let (depth, stride, activation) = (depth(call), call.dims[3], call.kernel.activation);
    let corner = pixels.start * stride + columns.start;
    let multiply = |left: &[f32], left_stride| unsafe {
        let out = call.output.0.add(corner);
        let product = Product {
            rows: pixels.len(),
            depth,
            columns: columns.len(),
            left: left.as_ptr(),
            left_stride,
            weights: call.weights[columns.start * depth..].as_ptr(),
            upcoming: call.weights.as_ptr().wrapping_add(if columns.end < stride {
                columns.end * depth
            } else {
                0
            }),
            bias: call.bias[columns.start..].as_ptr(),
            addend: call
                .residual
                .get(corner..)
                .filter(|rest| !rest.is_empty())
                .map_or(null(), <[f32]>::as_ptr),
            out,
            out_stride: stride,
            bounds: activation.bounds(),
        };
        product.run();
        activation.finish(out, pixels.len(), columns.len(), stride);
    };
    if reads_in_place(call) {
        return multiply(&call.parts[0].data[pixels.start * depth..pixels.end * depth], depth);
    }
    // The spare line takes what `copy` spills, and keeps the rows out of each other's cache sets.
    let left_stride = depth + PANEL;
    with_scratch(pixels.len() * left_stride, |patches| {
        vectorized!(simd => gather(simd, call, pixels.start, patches, left_stride));
        multiply(patches, left_stride);
    });
}

/// Fills each row of `patches` with what the window covers at one pixel, from `first` on.
#[inline(always)]
fn gather<S: Simd>(simd: S, call: &Call, first: usize, patches: &mut [f32], stride: usize) {
    let ([_, height, width, _], [down, across], channels) = (call.dims, call.kernel.axes, call.channels);
    let (mut image, mut y, mut x) = (first / width / height, first / width % height, first % width);
    let (run, whole) = (across.taps * channels, &call.parts[0]);
    let has_runs = call.parts.len() == 1 && whole.shifts[1] == 0 && across.dilation == 1;
    for patch in patches.chunks_exact_mut(stride) {
        let start = across.source(x, 0).filter(|&start| has_runs && start + across.taps <= across.length);
        for tap in 0..down.taps {
            let (mut at, row) = (tap * run, down.source(y, tap));
            if let (Some(row), Some(start)) = (row, start) {
                copy(simd, &whole.data[whole.index(image, row, start)..], &mut patch[at..], run);
                continue;
            }
            for tap in 0..across.taps {
                let Some((row, column)) = row.zip(across.source(x, tap)) else {
                    patch[at..at + channels].fill(0.0);
                    at += channels;
                    continue;
                };
                for part in &call.parts {
                    copy(simd, &part.data[part.index(image, row, column)..], &mut patch[at..], part.dims[3]);
                    at += part.dims[3];
                }
            }
        }
        if !call.gate.is_empty() {
            let gate = &call.gate[image * channels..][..channels];
            for (row, column) in
                (0..down.taps).flat_map(|row| (0..across.taps).map(move |column| (row, column)))
            {
                // Padding stays zero even where the gate is not finite.
                if down.source(y, row).and(across.source(x, column)).is_some() {
                    for (value, gate) in patch[row * run + column * channels..].iter_mut().zip(gate) {
                        *value *= gate;
                    }
                }
            }
        }
        x += 1;
        if x == width {
            (x, y) = (0, y + 1);
            if y == height {
                (y, image) = (0, image + 1);
            }
        }
    }
}

/// Copies `count` numbers, and perhaps the rest of the last line. Runs are too short to pay for a call.
#[inline(always)]
fn copy<S: Simd>(simd: S, from: &[f32], to: &mut [f32], count: usize) {
    let rounded = count.next_multiple_of(PANEL);
    match from.get(..rounded).filter(|_| count <= 4 * PANEL) {
        Some(from) => {
            let to = &mut to[..rounded];
            // Written out, since a loop would be turned back into a call.
            for at in [0, PANEL, 2 * PANEL, 3 * PANEL] {
                if at + PANEL <= rounded {
                    Line::from_slice(simd, &from[at..at + PANEL]).store_slice(&mut to[at..at + PANEL]);
                }
            }
        }
        None => to[..count].copy_from_slice(&from[..count]),
    }
}
