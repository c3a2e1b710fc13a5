//! 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2015).
//!
//! A tile of `M × M` results comes from `N × N` inputs, `N = M + 2`, with `N²` products for each
//! pair of channels instead of `9 M²`. The polynomials are evaluated at 0, ±1 and infinity for
//! `M = 2`, and at 0, ±A, ±B and infinity for `M = 4`.
//!
//! Every input of a tile takes part in the rounding of all its results. So a tile in which anything
//! is not finite, or in which one pixel is far smaller than the rest, is computed again directly.

use std::ops::Range;
use std::ptr::null;

use crate::activation::clamp;
use crate::call::Call;
use crate::product::{Product, ROWS};
use crate::simd::*;
use crate::threads::{self, piece};
use crate::{PANEL, dense};

/// These are exact in binary, and round several times less than the usual 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;
/// How many times smaller than the mean of its tile a pixel may be.
const MAX_SPREAD: f32 = 64.0;
/// The most tiles of a task, with weights that stay in the second cache and with larger ones.
const TASK_TILES: [usize; 2] = [2 * ROWS, 6 * ROWS];
const CACHED_WEIGHTS: usize = 1 << 16;

/// Turns packed weights `[panels, 9, channels, 16]` into `[(side + 2)², panels, channels, 16]`.
pub fn transform_weights(side: usize, channels: usize, packed: &[f32], transformed: &mut [f32]) {
    let points: &[f32] = if side == 2 { &[0.0, 1.0, -1.0] } else { &[0.0, A, -A, B, -B] };
    let factors = |index: usize| match points.get(index) {
        Some(&p) => {
            let divisor: f64 = points.iter().filter(|&&q| q != p).map(|&q| f64::from(p - q)).product();
            [1.0, p, p * p].map(|power| f64::from(power) / divisor)
        }
        None => [0.0, 0.0, 1.0],
    };
    let (run, size) = (channels * PANEL, transformed.len());
    threads::prepare(transformed.chunks_mut(packed.len() / 9).enumerate(), size, |(index, plane)| {
        let [down, across] = [index / (side + 2), index % (side + 2)].map(factors);
        let factors: [f32; 9] = std::array::from_fn(|tap| (down[tap / 3] * across[tap % 3]) as f32);
        for (out, taps) in plane.chunks_mut(run).zip(packed.chunks(9 * run)) {
            let (out, taps) =
                (&mut out[..run], std::array::from_fn::<_, 9, _>(|tap| &taps[tap * run..][..run]));
            for at in 0..run {
                out[at] = (0..9).fold(0.0, |sum, tap| sum + factors[tap] * taps[tap][at]);
            }
        }
    });
}

/// Whether tiles of this side beat a direct convolution on a result of these true sizes.
pub fn pays(side: usize, [batch, height, width]: [usize; 3]) -> bool {
    let tiles = batch * height.div_ceil(side) * width.div_ceil(side);
    tiles >= 2 * ROWS && tiles * (side + 2).pow(2) <= 6 * batch * height * width
}

pub fn run<const M: usize, const N: usize>(call: &Call) {
    let ([batch, height, width], columns) = (call.pixels.sizes, call.dims[3]);
    let grid = [height.div_ceil(M), width.div_ceil(M)];
    let tiles = batch * grid[0] * grid[1];
    let threads = threads::count_for(tiles.saturating_mul(call.transformed.len()));
    let is_large = usize::from(call.transformed.len() > CACHED_WEIGHTS);
    let most = TASK_TILES[is_large];
    // With few tiles, the time goes into reading the weights, so each thread reads only some.
    let column_pieces = (threads * most / 2).div_ceil(tiles).clamp(1, threads.min(columns / PANEL));
    let tile_pieces = tiles.div_ceil(most).next_multiple_of(threads.div_ceil(column_pieces));
    let unit = if tiles >= 16 * ROWS * threads { ROWS } else { 2 };
    threads::run(threads, tile_pieces * column_pieces, &|task| {
        let mut lanes = piece(columns - columns % PANEL, PANEL, column_pieces, task / tile_pieces);
        if columns - lanes.end < PANEL {
            lanes.end = columns;
        }
        let tiles = piece(tiles, unit, tile_pieces, task % tile_pieces);
        if !tiles.is_empty() {
            // SAFETY: each task has its own tiles and channels, and at least a line of those.
            unsafe { block::<M, N>(call, grid, tiles, lanes) };
        }
    });
}

/// # Safety
/// The block is inside the result, is no other thread's, starts at a panel and fills one.
unsafe fn block<const M: usize, const N: usize>(
    call: &Call,
    grid: [usize; 2],
    tiles: Range<usize>,
    lanes: Range<usize>,
) {
    let ([_, height, width], outputs, channels) = (call.pixels.sizes, call.dims[3], call.channels);
    let corner = |tile: usize| [tile / grid[1] / grid[0], tile / grid[1] % grid[0] * M, tile % grid[1] * M];
    let columns = lanes.len().next_multiple_of(PANEL);
    // A plane has a row for each tile. An odd number of lines keeps the planes in different cache sets.
    let [in_plane, out_plane] =
        [channels, columns].map(|row| ((tiles.len() * row).div_ceil(PANEL) | 1) * PANEL);
    with_scratch(N * N * (in_plane + out_plane) + channels, |scratch| unsafe {
        let (planes, zeros) = scratch.split_at_mut(N * N * (in_plane + out_plane));
        zeros.fill(0.0);
        let inputs = planes.as_mut_ptr();
        let sums = inputs.add(N * N * in_plane);
        for (row, tile) in tiles.clone().enumerate() {
            let to = inputs.add(row * channels);
            vectorized!(simd => spread::<_, N>(simd, call, corner(tile), zeros, to, in_plane));
        }
        let weights = |point: usize| {
            call.transformed
                .as_ptr()
                .add(point % (N * N) * (call.transformed.len() / (N * N)) + lanes.start * channels)
        };
        for point in 0..N * N {
            let product = Product {
                rows: tiles.len(),
                depth: channels,
                columns,
                left: inputs.add(point * in_plane),
                left_stride: channels,
                weights: weights(point),
                upcoming: weights(point + 1),
                bias: null(),
                addend: null(),
                out: sums.add(point * out_plane),
                out_stride: columns,
                bounds: None,
                places: [null(); 2],
            };
            product.run();
        }
        for (row, tile) in tiles.clone().enumerate() {
            let (from, [image, y, x]) = (sums.add(row * columns), corner(tile));
            let (first, size) = ((image * height + y) * width + x, [M.min(height - y), M.min(width - x)]);
            let place = (image * call.dims[1] + y) * call.dims[2] + x;
            let is_sound =
                vectorized!(simd => collect::<_, M, N>(simd, call, from, out_plane, place, size, &lanes));
            for down in 0..size[0] {
                let first = first + down * width;
                if is_sound {
                    let out = call.output.0.add((place + down * call.dims[2]) * outputs + lanes.start);
                    call.kernel.activation.finish(out, size[1], lanes.len(), outputs);
                } else {
                    dense::block(call, first..first + size[1], lanes.clone());
                }
            }
        }
    });
}

/// Transforms a tile's inputs into one row of each plane.
#[inline(always)]
unsafe fn spread<S: Simd, const N: usize>(
    simd: S,
    call: &Call,
    [image, y, x]: [usize; 3],
    zeros: &[f32],
    mut to: *mut f32,
    plane: usize,
) {
    let [down, across] = call.kernel.axes;
    let zero = S::f32s::splat(simd, 0.0);
    let mut half = [[zero; N]; N];
    for part in &call.parts {
        let mut pixels = [[zeros.as_ptr(); N]; N];
        for i in 0..N {
            let Some(row) = down.source(y + i, 0) else { continue };
            let row = part.index(image, row, 0);
            for j in 0..N {
                if let Some(column) = across.source(x + j, 0) {
                    pixels[i][j] = unsafe { part.data.as_ptr().add(row + part.index(0, 0, column)) };
                }
            }
        }
        let next_tile = part.index(0, 0, N - 2);
        for lane in cover(part.dims[3], S::f32s::LEN) {
            // The first two rows and columns of a tile are the last two of earlier ones.
            if lane % PANEL == 0 {
                for i in 2..N {
                    for j in 2..N {
                        prefetch(pixels[i][j].wrapping_add(next_tile + lane));
                    }
                }
            }
            for i in 0..N {
                let mut row = [zero; N];
                for j in 0..N {
                    row[j] = unsafe { load(simd, pixels[i][j].add(lane)) };
                }
                half[i] = evaluate(row);
            }
            for j in 0..N {
                let mut column = [zero; N];
                for i in 0..N {
                    column[i] = half[i][j];
                }
                let column = evaluate(column);
                for i in 0..N {
                    unsafe { store(to.add((i * N + j) * plane + lane), column[i]) };
                }
            }
        }
        to = unsafe { to.add(part.dims[3]) };
    }
}

/// Transforms one row of each plane into the `size` pixels from `first` on, and says whether they
/// can be trusted.
#[inline(always)]
unsafe fn collect<S: Simd, const M: usize, const N: usize>(
    simd: S,
    call: &Call,
    from: *const f32,
    plane: usize,
    first: usize,
    size: [usize; 2],
    lanes: &Range<usize>,
) -> bool {
    let ([.., width, outputs], bounds) = (call.dims, call.kernel.activation.bounds());
    let zero = S::f32s::splat(simd, 0.0);
    let (mut half, mut magnitudes) = ([[zero; M]; N], [[zero; M]; M]);
    for lane in cover(lanes.len(), S::f32s::LEN) {
        for j in 0..N {
            let mut column = [zero; N];
            for i in 0..N {
                column[i] = unsafe { load(simd, from.add((i * N + j) * plane + lane)) };
            }
            half[j] = interpolate(column);
        }
        let bias: S::f32s = unsafe { load(simd, call.bias.as_ptr().add(lanes.start + lane)) };
        for i in 0..M {
            let mut row = [zero; N];
            for j in 0..N {
                row[j] = half[j][i];
            }
            let row: [_; M] = interpolate(row);
            for j in 0..M {
                let mut value = row[j] + bias;
                magnitudes[i][j] += value.abs();
                if i < size[0] && j < size[1] {
                    let at = (first + i * width + j) * outputs + lanes.start + lane;
                    if !call.residual.is_empty() {
                        value += unsafe { load::<S, S::f32s>(simd, call.residual.as_ptr().add(at)) };
                    }
                    if let Some(bounds) = bounds {
                        value = clamp(simd, value, bounds);
                    }
                    unsafe { store(call.output.0.add(at), value) };
                    prefetch(call.output.0.wrapping_add(at + M * outputs));
                }
            }
        }
    }
    let (mut total, mut least) = (zero, magnitudes[0][0]);
    for i in 0..M {
        for j in 0..M {
            total += magnitudes[i][j];
            if i < size[0] && j < size[1] {
                least = least.min(magnitudes[i][j]);
            }
        }
    }
    let mean = total.reduce_sum() / (M * M) as f32;
    mean.is_finite() && mean <= MAX_SPREAD * least.reduce_sum()
}

/// For each point `p`, the inputs weighted by the coefficients of `∏(x - q)` over the other points.
#[inline(always)]
fn evaluate<S: Simd, V: Floats<S>, const N: usize>(d: [V; N]) -> [V; N] {
    let mut out = d;
    match d[..] {
        [d0, d1, d2, d3] => out.copy_from_slice(&[d2 - d0, d2 + d1, d2 - d1, d3 - d1]),
        [d0, d1, d2, d3, d4, d5] => {
            let (even_a, odd_a) = (d2.mul_add(-B * B, d4), d1.mul_add(-B * B, d3));
            let (even_b, odd_b) = (d2.mul_add(-A * A, d4), d1.mul_add(-A * A, d3));
            out.copy_from_slice(&[
                d0.mul_add(-B * B, d2).mul_add(-A * A, even_a),
                odd_a.mul_add(A, even_a),
                odd_a.mul_add(-A, even_a),
                odd_b.mul_add(B, even_b),
                odd_b.mul_add(-B, even_b),
                odd_a.mul_add(-A * A, d3.mul_add(-B * B, d5)),
            ]);
        }
        _ => unreachable!(),
    }
    out
}

/// Result `i` is the sum over the points of `p^i` times the product at `p`.
#[inline(always)]
fn interpolate<S: Simd, V: Floats<S>, const M: usize, const N: usize>(m: [V; N]) -> [V; M] {
    let mut out = [m[0]; M];
    match m[..] {
        [m0, m1, m2, m3] => out.copy_from_slice(&[m0 + m1 + m2, m1 - m2 + m3]),
        [m0, m1, m2, m3, m4, m5] => {
            let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
            out.copy_from_slice(&[
                m0 + even_a + even_b,
                odd_a.mul_add(A, odd_b * B),
                even_a.mul_add(A * A, even_b * (B * B)),
                odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, m5)),
            ]);
        }
        _ => unreachable!(),
    }
    out
}
