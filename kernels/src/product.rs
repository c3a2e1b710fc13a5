//! The matrix product on one thread, which every dense kernel comes down to.
//!
//! A tile of six rows by one panel stays in registers while it sums over a slice of the depth. That
//! slice of the panel stays in the cache for all the rows, while the next is fetched.

use std::ptr::null;

use fearless_simd::f32x8;

use crate::PANEL;
use crate::activation::{clamp, clamp_one};
use crate::simd::*;

/// The rows of a full tile.
pub const ROWS: usize = 6;
/// The most terms in a slice.
const SLICE: usize = 512;
/// The panels of a tile where there are registers for more than one.
const WIDE: usize = 4;

/// `out = clamp(left × weights + bias + addend)`. The bias is added after the products, as in
/// TensorFlow: a sum that started from a large bias would round each of them away.
#[derive(Clone, Copy)]
pub struct Product {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub left: *const f32,
    pub left_stride: usize,
    /// Whole panels, each of `depth` lines.
    pub weights: *const f32,
    /// The weights that will probably be needed after these. They are never read.
    pub upcoming: *const f32,
    /// Null, or whole panels.
    pub bias: *const f32,
    /// Null, or laid out like `out`.
    pub addend: *const f32,
    pub out: *mut f32,
    pub out_stride: usize,
    pub bounds: Option<[f32; 2]>,
    /// For `left` and for `out`: null, or how many strides from the start each row lies.
    pub places: [*const usize; 2],
}

/// # Safety
/// `places` is null, or has this row.
#[inline(always)]
unsafe fn place(places: *const usize, row: usize) -> usize {
    if places.is_null() { row } else { unsafe { *places.add(row) } }
}

impl Product {
    /// # Safety
    /// No size is zero, each pointer is valid for the sizes and strides, and no other thread uses `out`.
    pub unsafe fn run(&self) {
        vectorized!(simd => unsafe { self.slices(simd) })
    }

    #[inline(always)]
    unsafe fn slices<S: Simd>(&self, simd: S) {
        let panel_size = self.depth * PANEL;
        let most = if self.rows == 1 { 2 * SLICE } else { SLICE };
        let slice = if self.depth <= most {
            self.depth
        } else {
            self.depth.div_ceil(self.depth.div_ceil(most)).next_multiple_of(PANEL)
        };
        let has_registers = S::f32s::LEN == PANEL;
        for first in (0..self.depth).step_by(slice) {
            let (is_first, is_last) = (first == 0, first + slice >= self.depth);
            let weights = |column: usize| self.weights.wrapping_add(column * self.depth + first * PANEL);
            let mut column = 0;
            while column < self.columns {
                let remaining = self.columns - column;
                let panels = match remaining.div_ceil(PANEL) {
                    WIDE.. if has_registers || self.rows == 1 => WIDE,
                    2.. if has_registers => 2,
                    _ => 1,
                };
                let columns = remaining.min(panels * PANEL);
                let offset =
                    |start: *const f32| if start.is_null() { start } else { start.wrapping_add(column) };
                let strip = Self {
                    depth: slice.min(self.depth - first),
                    columns,
                    left: self.left.wrapping_add(first),
                    weights: weights(column),
                    upcoming: match (columns < remaining, is_last) {
                        (true, _) => weights(column + columns),
                        (false, false) => weights(0).wrapping_add(slice * PANEL),
                        (false, true) => self.upcoming,
                    },
                    bias: if is_first { offset(self.bias) } else { null() },
                    addend: offset(if is_first { self.addend } else { self.out }),
                    out: self.out.wrapping_add(column),
                    bounds: self.bounds.filter(|_| is_last),
                    ..*self
                };
                unsafe {
                    match panels {
                        WIDE if self.rows == 1 => {
                            strip.tile::<S, Line<S>, 1, WIDE>(simd, 0, 1, panel_size, 0)
                        }
                        WIDE if has_registers => strip.strip::<S, Line<S>, WIDE>(simd, panel_size),
                        2 if has_registers => strip.strip::<S, Line<S>, 2>(simd, panel_size),
                        _ if columns <= PANEL / 2 => strip.strip::<S, f32x8<S>, 1>(simd, panel_size),
                        _ => strip.strip::<S, Line<S>, 1>(simd, panel_size),
                    }
                }
                column += columns;
            }
        }
    }

    /// All the rows, for `N` panels that are `panel_size` apart. It is a function of its own so that
    /// the inner loop has the registers to itself.
    #[inline(never)]
    unsafe fn strip<S: Simd, V: Floats<S>, const N: usize>(&self, simd: S, panel_size: usize) {
        simd.vectorize(
            #[inline(always)]
            || {
                // Between them, the tiles fetch all of the upcoming slice, or a line for every four terms.
                let pace = (4 * PANEL * ROWS).div_ceil(self.rows).min(PANEL);
                let (mut row, mut part) = (0, *self);
                while row < self.rows {
                    row += match self.rows - row {
                        // Fewer than four rows would wait on the latency of their sums.
                        left @ (..=4 | 7 | 8) => {
                            unsafe { part.tile::<S, V, 4, N>(simd, row, left.min(4), panel_size, pace) };
                            4
                        }
                        left => {
                            unsafe {
                                part.tile::<S, V, ROWS, N>(simd, row, left.min(ROWS), panel_size, pace)
                            };
                            ROWS
                        }
                    };
                    part.upcoming = part.upcoming.wrapping_add(self.depth / 4 * pace);
                }
            },
        );
    }

    /// `count` rows from `row` on. Where that is less than `M`, the last is computed again.
    #[inline(always)]
    unsafe fn tile<S: Simd, V: Floats<S>, const M: usize, const N: usize>(
        &self,
        simd: S,
        row: usize,
        count: usize,
        panel_size: usize,
        pace: usize,
    ) {
        unsafe {
            let (mut lefts, start) = ([self.left; M], [V::splat(simd, 0.0); N]);
            // Only a tile of four rows can lack more than its last.
            let row_at = |m: usize| row + if M == ROWS && m < M - 1 { m } else { m.min(count - 1) };
            let mut outs = [0; M];
            for m in 0..M {
                lefts[m] = self.left.add(place(self.places[0], row_at(m)) * self.left_stride);
                outs[m] = place(self.places[1], row_at(m)) * self.out_stride;
                prefetch(self.out.add(outs[m]));
            }
            let (mut sums, mut upcoming) = ([start; M], self.upcoming);
            macro_rules! term {
                ($k:expr) => {
                    let mut weights = start;
                    for n in 0..N {
                        weights[n] = load(simd, self.weights.add(n * panel_size + $k * PANEL));
                    }
                    for m in 0..M {
                        let left = V::splat(simd, *lefts[m].add($k));
                        for n in 0..N {
                            sums[m][n] = left.mul_add(weights[n], sums[m][n]);
                        }
                    }
                };
            }
            let mut k = 0;
            while k + 4 <= self.depth {
                if M > 1 {
                    for n in 0..N {
                        prefetch(upcoming.wrapping_add(n * panel_size));
                    }
                    upcoming = upcoming.wrapping_add(pace);
                }
                term!(k);
                term!(k + 1);
                term!(k + 2);
                term!(k + 3);
                k += 4;
            }
            while k < self.depth {
                term!(k);
                k += 1;
            }

            if !self.bias.is_null() {
                for n in 0..N {
                    let bias = load::<S, V>(simd, self.bias.add(n * PANEL));
                    for m in 0..M {
                        sums[m][n] += bias;
                    }
                }
            }

            if self.columns < N * V::LEN {
                let mut spilled = [[[0.0; PANEL]; N]; M];
                for m in 0..M {
                    for n in 0..N {
                        store(spilled[m][n].as_mut_ptr(), sums[m][n]);
                    }
                }
                for (row, sums) in (row..row + count).zip(&spilled) {
                    self.finish_edge(place(self.places[1], row), &sums.as_flattened()[..self.columns]);
                }
                return;
            }
            macro_rules! each {
                ($sum:ident, $at:ident => $body:expr) => {
                    for m in 0..M {
                        for n in 0..N {
                            let ($sum, $at) = (&mut sums[m][n], outs[m] + n * PANEL);
                            $body;
                        }
                    }
                };
            }
            if !self.addend.is_null() {
                each!(sum, at => *sum += load::<S, V>(simd, self.addend.add(at)));
            }
            if let Some(bounds) = self.bounds {
                each!(sum, _at => *sum = clamp(simd, *sum, bounds));
            }
            each!(sum, at => store(self.out.add(at), *sum));
        }
    }

    /// Stores one row of a tile that overhangs the columns.
    #[inline(never)]
    unsafe fn finish_edge(&self, row: usize, sums: &[f32]) {
        for (at, &sum) in (row * self.out_stride..).zip(sums) {
            let sum = if self.addend.is_null() { sum } else { sum + unsafe { *self.addend.add(at) } };
            unsafe { *self.out.add(at) = clamp_one(sum, self.bounds) };
        }
    }
}
