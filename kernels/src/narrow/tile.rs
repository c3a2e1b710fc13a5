//! The product of converted rows and narrow weights, on one thread.

use std::ops::Range;

use fearless_simd::i32x16;

use super::rows;
use super::terms::{Terms, Words};
use crate::PANEL;
use crate::activation::{clamp, clamp_one};
use crate::call::Call;
use crate::product::ROWS;
use crate::simd::*;

/// The panels of a tile where there are registers for more than one.
pub const WIDE: usize = 4;

/// From this many rows on, weights that take several steps are taken apart once, and not by each tile.
const MANY_ROWS: usize = 4 * ROWS;

pub struct Block<'a> {
    pub call: &'a Call<'a>,
    /// Converted rows.
    pub left: &'a [f32],
    /// The pixel of the result for each of them.
    pub places: &'a [usize],
    /// The lines of a panel that hold terms, and all its lines.
    pub words: usize,
    pub lines: usize,
}

impl Block<'_> {
    /// # Safety
    /// The block is inside the result, starts at a panel, and is no other thread's.
    pub unsafe fn multiply<S: Simd, T: Terms<S>>(&self, simd: S, columns: Range<usize>) {
        let (mut panel, end) = (columns.start / PANEL, columns.end.div_ceil(PANEL));
        let has_registers = S::f32s::LEN == PANEL;
        let mut strips = |parts: &mut [f32]| {
            while panel < end {
                panel += unsafe {
                    match end - panel {
                        WIDE.. if has_registers => self.strip::<S, T, WIDE>(simd, panel, parts),
                        2.. if has_registers => self.strip::<S, T, 2>(simd, panel, parts),
                        _ => self.strip::<S, T, 1>(simd, panel, parts),
                    }
                };
            }
        };
        match T::PARTS > 1 && self.places.len() >= MANY_ROWS {
            true => {
                with_scratch(if has_registers { WIDE } else { 1 } * self.words * T::PARTS * PANEL, strips)
            }
            false => strips(&mut []),
        }
    }

    /// All the rows, for `N` panels. It gives `N`. `parts` is room for their weights, or empty.
    #[inline(never)]
    unsafe fn strip<S: Simd, T: Terms<S>, const N: usize>(
        &self,
        simd: S,
        panel: usize,
        parts: &mut [f32],
    ) -> usize {
        simd.vectorize(
            #[inline(always)]
            || {
                let (rows, size) = (self.places.len(), self.lines * PANEL);
                let is_apart = T::PARTS > 1 && !parts.is_empty();
                if is_apart {
                    self.take_apart::<S, T>(simd, panel..panel + N, parts);
                }
                // Between them, the tiles fetch the next strip, or a line of it for each word.
                let pace = (N * PANEL).div_ceil(rows.div_ceil(ROWS)).min(PANEL);
                let (mut row, mut ahead) = (0, self.call.weights.as_ptr().wrapping_add((panel + N) * size));
                while row < rows {
                    let (fetch, parts) = ((ahead, pace), parts.as_ptr());
                    row += unsafe {
                        match rows - row {
                            ..=4 | 7 | 8 if is_apart => {
                                self.tile::<S, T, 4, N, true>(simd, row, panel, fetch, parts)
                            }
                            _ if is_apart => self.tile::<S, T, ROWS, N, true>(simd, row, panel, fetch, parts),
                            1 => self.tile::<S, T, 1, N, false>(simd, row, panel, fetch, parts),
                            ..=4 | 7 | 8 => self.tile::<S, T, 4, N, false>(simd, row, panel, fetch, parts),
                            _ => self.tile::<S, T, ROWS, N, false>(simd, row, panel, fetch, parts),
                        }
                    };
                    ahead = ahead.wrapping_add(self.words * pace);
                }
            },
        );
        N
    }

    /// Writes a line for each step of these panels, in the order of a converted row's words.
    #[inline(always)]
    fn take_apart<S: Simd, T: Terms<S>>(&self, simd: S, panels: Range<usize>, out: &mut [f32]) {
        const BLOCK: usize = PANEL * PANEL;
        let mut out = out.chunks_exact_mut(T::PARTS * BLOCK);
        for panel in panels {
            let weights = &self.call.weights[panel * self.lines * PANEL..][..self.words * PANEL];
            for (block, out) in weights.chunks_exact(BLOCK).zip(&mut out) {
                for at in (0..BLOCK).step_by(PANEL) {
                    let words = Line::from_slice(simd, &block[at..at + PANEL]).to_bits();
                    for part in 0..T::PARTS {
                        Line::from_bits(T::part(words, part))
                            .store_slice(&mut out[part * BLOCK + at..][..PANEL]);
                    }
                }
            }
        }
    }

    /// Up to `M` rows from `row` on. It gives `M`. If `IS_APART`, it multiplies with `parts`.
    #[inline(always)]
    unsafe fn tile<S: Simd, T: Terms<S>, const M: usize, const N: usize, const IS_APART: bool>(
        &self,
        simd: S,
        row: usize,
        panel: usize,
        (mut ahead, pace): (*const f32, usize),
        parts: *const f32,
    ) -> usize {
        let (size, stride) = (self.lines * PANEL, rows::length::<S, T>(self.words));
        let count = M.min(self.places.len() - row);
        unsafe {
            let mut weights = self.call.weights.as_ptr().add(panel * size);
            let mut lefts = [self.left.as_ptr().cast::<u32>(); M];
            for m in 0..M {
                lefts[m] = lefts[m].add((row + m.min(count - 1)) * stride);
            }
            let mut sums = [[Words::splat(simd, 0); N]; M];
            macro_rules! add {
                ($step:expr, $n:ident => $weights:expr) => {
                    let mut line = sums[0];
                    for $n in 0..N {
                        line[$n] = $weights;
                    }
                    for m in 0..M {
                        let left = Words::splat(simd, *lefts[m].add($step));
                        for n in 0..N {
                            sums[m][n] = T::add(sums[m][n], left, line[n]);
                        }
                    }
                };
            }
            if IS_APART {
                let steps = self.words * T::PARTS;
                for word in 0..self.words {
                    prefetch(ahead);
                    ahead = ahead.wrapping_add(pace);
                    for step in word * T::PARTS..(word + 1) * T::PARTS {
                        add!(step, n => load::<S, Line<S>>(simd, parts.add((n * steps + step) * PANEL)).to_bits());
                    }
                }
                weights = weights.add(self.words * PANEL);
            } else {
                // Unrolled, the loop over a block spills its sums.
                let block_length = if T::PARTS == 1 { self.words } else { std::hint::black_box(PANEL) };
                // One part at a time, so that the registers hold only its weights beside the sums.
                for block in 0..if T::PARTS == 1 { 1 } else { self.words / PANEL } {
                    macro_rules! parts {
                        ($($part:literal)*) => {$(
                            for word in (0..block_length).filter(|_| $part < T::PARTS) {
                                if M > 1 && $part == 0 {
                                    prefetch(ahead);
                                    ahead = ahead.wrapping_add(pace);
                                }
                                let step = (block * T::PARTS + $part) * PANEL + word;
                                add!(step, n => T::part(load::<S, Line<S>>(simd, weights.add(n * size + word * PANEL)).to_bits(), $part));
                            }
                        )*};
                    }
                    parts!(0 1 2 3);
                    weights = weights.add(block_length * PANEL);
                }
            }

            let mut spilled = [[[0.0; PANEL]; N]; M];
            for m in 0..M {
                for n in 0..N {
                    store(spilled[m][n].as_mut_ptr(), Line::from_bits(sums[m][n]));
                }
            }
            for m in 0..count {
                let ending = &self.left[(row + m + 1) * stride - PANEL..][..2];
                let start = self.places[row + m] * self.call.dims[3];
                for n in 0..N {
                    let mut sum = Line::from_slice(simd, &spilled[m][n]);
                    if T::COUNT == 4 {
                        let scales: Line<S> = load(simd, weights.add(n * size));
                        let totals = load::<S, Line<S>>(simd, weights.add(n * size + PANEL)).to_bits();
                        let exact: i32x16<S> = (sum.to_bits() - totals * ending[1].to_bits()).bitcast();
                        sum = exact.to_float::<Line<S>>() * ending[0] * scales;
                    }
                    self.finish(simd, sum, start, (panel + n) * PANEL);
                }
            }
        }
        M
    }

    /// Stores a line of the result, in the pixel that begins at `start`.
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, sum: Line<S>, start: usize, column: usize) {
        let Call { bias, residual, output, dims: [.., columns], kernel, .. } = *self.call;
        let (at, bounds) = (start + column, kernel.activation.bounds());
        unsafe {
            let mut sum = sum + load::<S, Line<S>>(simd, bias.as_ptr().add(column));
            if column + PANEL > columns {
                return self.finish_edge(&sum.to_array()[..columns - column], at);
            }
            if !residual.is_empty() {
                sum += load::<S, Line<S>>(simd, residual.as_ptr().add(at));
            }
            if let Some(bounds) = bounds {
                sum = clamp(simd, sum, bounds);
            }
            store(output.0.add(at), sum);
        }
    }

    #[inline(never)]
    unsafe fn finish_edge(&self, sums: &[f32], start: usize) {
        let Call { residual, output, kernel, .. } = self.call;
        for (at, &sum) in (start..).zip(sums) {
            let sum = residual.get(at).map_or(sum, |addend| sum + addend);
            unsafe { *output.0.add(at) = clamp_one(sum, kernel.activation.bounds()) };
        }
    }
}
