//! Convolution as a matrix product with a row for each pixel of the result.

use std::ops::Range;
use std::ptr::null;

use crate::PANEL;
use crate::call::Call;
use crate::product::{Product, ROWS};
use crate::simd::*;
use crate::threads::{self, piece};

/// A factor of up to this many elements stays in the second cache, so tasks can be small.
const CACHED: usize = 1 << 15;
/// The most rows of a task, with such weights and with larger ones, and its most columns.
const TASK_ROWS: [usize; 2] = [8 * ROWS, 18 * ROWS];
const TASK_COLUMNS: usize = 32 * PANEL;

pub fn run(call: &Call) {
    let (rows, columns, depth) = (call.pixels.count(), call.dims[3], depth(call));
    // With few rows, the time goes into reading the weights.
    let threads = threads::count_for(rows.max(4).saturating_mul(call.weights.len()));
    // Each thread reads all of one factor and a part of the other, which should be the larger.
    let by_columns = columns > rows;
    let is_large = depth * columns > CACHED;
    let mut row_pieces = rows.div_ceil(TASK_ROWS[usize::from(is_large)]);
    // Patches would be gathered again for each piece of the columns.
    let mut column_pieces = if reads_in_place(call) { columns.div_ceil(TASK_COLUMNS) } else { 1 };
    // Several tasks for each thread even out their speeds, as long as each task stays efficient.
    let panels = columns.div_ceil(PANEL);
    if threads > 1 && by_columns {
        let least = if rows * depth > CACHED { 12 } else { 3 };
        let wanted = if reads_in_place(call) { (4 * threads).min(panels / least) } else { 1 };
        column_pieces = column_pieces.max(wanted).next_multiple_of(threads).min(panels);
        row_pieces = row_pieces.max(threads / column_pieces);
    } else if threads > 1 {
        let wanted = if is_large { 1 } else { (4 * threads).min(rows / (4 * ROWS)) };
        row_pieces = row_pieces.max(wanted).next_multiple_of(threads);
    }
    let unit = if rows >= 7 * ROWS * row_pieces && row_pieces != threads { ROWS } else { 2 };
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
pub fn depth(call: &Call) -> usize {
    call.kernel.axes[0].taps * call.kernel.axes[1].taps * call.channels
}

/// Whether the image is the left factor just as it is.
fn reads_in_place(call: &Call) -> bool {
    call.is_pointwise && call.gate.is_empty()
}

/// Computes some channels of some true pixels, which are numbered through the whole batch.
///
/// # Safety
/// The block is inside the result, starts at a panel, and is no other thread's.
pub unsafe fn block(call: &Call, pixels: Range<usize>, columns: Range<usize>) {
    if pixels.is_empty() || columns.is_empty() {
        return;
    }
    let (depth, stride, activation) = (depth(call), call.dims[3], call.kernel.activation);
    let (first, last) = (call.pixels.place(pixels.start), call.pixels.place(pixels.end - 1));
    // Pixels with padding between them still share tiles, and so each reading of the weights.
    let mut distances = Vec::new();
    if last - first >= pixels.len() {
        distances.reserve(pixels.len());
        call.pixels.runs(pixels.clone()).for_each(|run| distances.extend(run.start - first..run.end - first));
    }
    let places = if distances.is_empty() { null() } else { distances.as_ptr() };
    let corner = first * stride + columns.start;
    let next_column = if columns.end < stride { columns.end } else { 0 };
    let addend = if call.residual.is_empty() { null() } else { call.residual[corner..].as_ptr() };
    let multiply = |left: &[f32], left_stride, left_places| unsafe {
        let out = call.output.0.add(corner);
        let product = Product {
            rows: pixels.len(),
            depth,
            columns: columns.len(),
            left: left.as_ptr(),
            left_stride,
            weights: call.weights[columns.start * depth..].as_ptr(),
            upcoming: call.weights[next_column * depth..].as_ptr(),
            bias: call.bias[columns.start..].as_ptr(),
            addend,
            out,
            out_stride: stride,
            bounds: activation.bounds(),
            places: [left_places, places],
        };
        product.run();
        for run in call.pixels.runs(pixels.clone()) {
            activation.finish(out.add((run.start - first) * stride), run.len(), columns.len(), stride);
        }
    };
    if reads_in_place(call) {
        return multiply(&call.parts[0].data[first * depth..(last + 1) * depth], depth, places);
    }
    with_patches(call, pixels.clone(), |patches, left_stride| multiply(patches, left_stride, null()));
}

/// Lends the left factor's rows for some true pixels, by their number among those.
pub fn with_rows(
    call: &Call,
    pixels: Range<usize>,
    work: impl for<'a> FnOnce(&'a dyn Fn(usize) -> &'a [f32]),
) {
    let (depth, first) = (depth(call), pixels.start);
    match reads_in_place(call) {
        true => work(&|row| &call.parts[0].data[call.pixels.place(first + row) * depth..][..depth]),
        false => with_patches(call, pixels, |patches, stride| work(&|row| &patches[row * stride..][..depth])),
    }
}

/// Lends a copy of the left factor's rows for some true pixels, with their stride.
fn with_patches(call: &Call, pixels: Range<usize>, work: impl FnOnce(&[f32], usize)) {
    // The spare line takes what `copy` spills, and keeps the rows out of each other's cache sets.
    let stride = depth(call) + PANEL;
    with_scratch(pixels.len() * stride, |patches| {
        match call.gate {
            [] => vectorized!(simd => gather(simd, call, pixels, patches, stride)),
            _ => vectorized!(_simd => gate(call, pixels.start, patches, stride)),
        }
        work(patches, stride);
    });
}

/// Fills each row of `patches` with one pixel times its image's gate, from `first` on.
#[inline(always)]
fn gate(call: &Call, first: usize, patches: &mut [f32], stride: usize) {
    let (area, channels) = (call.dims[1] * call.dims[2], call.channels);
    for (pixel, patch) in (first..).zip(patches.chunks_exact_mut(stride)) {
        let pixel = call.pixels.place(pixel);
        let values = &call.parts[0].data[pixel * channels..][..channels];
        for ((out, value), gate) in patch.iter_mut().zip(values).zip(&call.gate[pixel / area * channels..]) {
            *out = value * gate;
        }
    }
}

/// Fills each row of `patches` with what the window covers at one pixel.
#[inline(always)]
fn gather<S: Simd>(simd: S, call: &Call, mut pixels: Range<usize>, patches: &mut [f32], stride: usize) {
    let ([_, height, width], [down, across], channels) = (call.pixels.sizes, call.kernel.axes, call.channels);
    let (run, whole, first) = (across.taps * channels, &call.parts[0], pixels.start);
    // At columns below this, a row of the window is one run of the image.
    let has_runs = call.parts.len() == 1 && whole.shifts[1] == 0 && across.dilation == 1;
    let run_starts = if has_runs { (across.length + 1).saturating_sub(across.taps) } else { 0 };
    while !pixels.is_empty() {
        let (line, left) = (pixels.start / width, pixels.start % width);
        let (image, count) = (line / height, pixels.len().min(width - left));
        let patches = &mut patches[(pixels.start - first) * stride..][..count * stride];
        for tap in 0..down.taps {
            let targets = patches.chunks_exact_mut(stride).map(|patch| &mut patch[tap * run..]);
            let Some(row) = down.source(line % height, tap) else {
                targets.for_each(|to| to[..run].fill(0.0));
                continue;
            };
            let from = &whole.data[whole.index(image, row, 0)..];
            for (x, mut to) in (left..).zip(targets) {
                let start = across.offset(x, 0) as usize;
                if start < run_starts {
                    copy(simd, &from[start * channels..], to, run);
                    continue;
                }
                for tap in 0..across.taps {
                    for part in &call.parts {
                        let count = part.dims[3];
                        match across.source(x, tap) {
                            Some(column) => {
                                copy(simd, &part.data[part.index(image, row, column)..], to, count)
                            }
                            None => to[..count].fill(0.0),
                        }
                        to = &mut to[count..];
                    }
                }
            }
        }
        pixels.start += count;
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
