//! `softmax(changes(q kᵀ)) v` for each head. The scores of a few queries at a time stay in the cache.

use std::ops::Range;
use std::ptr::null;

use super::normalization::softmax_in_place;
use crate::PANEL;
use crate::call::Output;
use crate::product::{Product, ROWS};
use crate::simd::*;
use crate::threads::{self, piece};

/// The queries whose scores are held at once.
const BLOCK: usize = 8 * ROWS;

/// Where a matrix for each head lies in a buffer, so that nothing is sliced or transposed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub offset: usize,
    /// The heads of one example. They are numbered through the whole batch.
    pub heads: usize,
    /// Of an example, a head, a row and a column. The last is 1, or 0 in a change.
    pub strides: [usize; 4],
}

/// What an operand does to the scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Add,
    Multiply,
    /// Puts this where the operand is zero.
    Mask(f32),
}

/// The operands are the queries, the keys, the values, and one for each change.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// Of the whole batch.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// The length of a query, and of a value.
    pub sizes: [usize; 2],
    pub views: [View; 3],
    pub changes: Vec<(Change, View)>,
    /// The result is `[examples, queries, interleaved, size]`, which has the heads first if this is 1.
    pub interleaved: usize,
}

impl View {
    #[inline(always)]
    fn start(&self, head: usize, row: usize) -> usize {
        let [example, own, down, _] = self.strides;
        self.offset + head / self.heads * example + head % self.heads * own + row * down
    }

    fn fits(&self, [heads, rows, columns]: [usize; 3], len: usize) -> bool {
        let last = || {
            let mut reach =
                [heads.checked_div(self.heads)?, self.heads, rows, columns].into_iter().zip(self.strides);
            reach.try_fold(self.offset, |at, (size, stride)| {
                at.checked_add(size.checked_sub(1)?.checked_mul(stride)?)
            })
        };
        last().is_some_and(|last| last < len) && heads.is_multiple_of(self.heads) && self.strides[3] <= 1
    }

    fn encode(self) -> impl Iterator<Item = usize> {
        [self.offset, self.heads].into_iter().chain(self.strides)
    }

    fn decode([offset, heads, strides @ ..]: [usize; 6]) -> Self {
        Self { offset, heads, strides }
    }
}

impl Attention {
    /// Six integers for the sizes and for each view, and two more before the view of a change.
    pub(super) fn encode(&self) -> impl Iterator<Item = i64> {
        let changes = self.changes.iter().flat_map(|&(change, view)| {
            let tagged = match change {
                Change::Add => [0, 0],
                Change::Multiply => [1, 0],
                Change::Mask(fill) => [2, fill.to_bits() as usize],
            };
            tagged.into_iter().chain(view.encode())
        });
        let sizes = [self.heads, self.queries, self.keys, self.sizes[0], self.sizes[1], self.interleaved];
        sizes
            .into_iter()
            .chain(self.views.into_iter().flat_map(View::encode))
            .chain(changes)
            .map(|n| n as i64)
    }

    pub(super) fn decode(code: &[i64]) -> Option<Self> {
        let code: Vec<usize> = code.iter().map(|&n| n.try_into().ok()).collect::<Option<_>>()?;
        let (fixed, changes) = code.split_at_checked(24)?;
        let (&[[heads, queries, keys, depth, size, interleaved], q, k, v], (changes, [])) =
            (fixed.as_chunks::<6>().0, changes.as_chunks::<8>())
        else {
            return None;
        };
        let change = |&[tag, fill, view @ ..]: &[usize; 8]| {
            let kinds = [Change::Add, Change::Multiply, Change::Mask(f32::from_bits(fill as u32))];
            Some((*kinds.get(tag)?, View::decode(view)))
        };
        let (views, changes) =
            ([q, k, v].map(View::decode), changes.iter().map(change).collect::<Option<_>>()?);
        Some(Self { heads, queries, keys, sizes: [depth, size], views, changes, interleaved })
    }

    pub(super) fn fits(&self, operands: &[&[f32]], result: usize) -> bool {
        let Self { heads, queries, keys, sizes: [depth, size], .. } = *self;
        let main = self.views.iter().zip([[queries, depth], [keys, depth], [keys, size]]);
        let views = main.chain(self.changes.iter().map(|(_, view)| (view, [queries, keys])));
        operands.len() == 3 + self.changes.len()
            && views
                .zip(operands)
                .all(|((view, [rows, columns]), x)| view.fits([heads, rows, columns], x.len()))
            && self.views.iter().all(|view| view.strides[3] == 1)
            && [heads, queries, size].into_iter().try_fold(1, usize::checked_mul) == Some(result)
            && heads.is_multiple_of(self.interleaved)
    }

    /// The operands and the result must fit, and the true sizes be no larger than this one's own.
    pub(super) fn run(&self, operands: &[&[f32]], [heads, queries, keys]: [usize; 3], result: &mut [f32]) {
        let (size, interleaved) = (self.sizes[1], self.interleaved);
        let strides = [self.queries * interleaved * size, size, interleaved * size, 1];
        let to = View { offset: 0, heads: interleaved, strides };
        match keys {
            0 => result.fill(0.0),
            _ => Self { heads, queries, keys, ..self.clone() }.share(operands, to, result),
        }
    }

    fn share(&self, operands: &[&[f32]], to: View, result: &mut [f32]) {
        // Packing the keys and values costs about as much as eight more queries.
        let work = [self.heads, self.queries + 8, self.keys, self.sizes[0] + self.sizes[1]];
        let threads = threads::count_for(work.into_iter().fold(1, usize::saturating_mul));
        let pieces =
            if self.heads.is_multiple_of(threads) || self.heads >= 8 * threads { 1 } else { threads };
        let output = &Output(result.as_mut_ptr());
        threads::run(threads, self.heads * pieces, &|task| {
            let queries = piece(self.queries, ROWS, pieces, task % pieces);
            if !queries.is_empty() {
                // SAFETY: each task has its own queries of a head.
                unsafe { self.head(operands, task / pieces, queries, to, output) };
            }
        });
    }

    /// # Safety
    /// The operands and the result fit, and no other thread has these queries of this head.
    unsafe fn head(
        &self,
        operands: &[&[f32]],
        head: usize,
        queries: Range<usize>,
        to: View,
        output: &Output,
    ) {
        let (Self { keys, sizes: [depth, size], .. }, width) = (self, self.keys.next_multiple_of(PANEL));
        let from = self.views[0];
        let lengths = [width * depth, size.next_multiple_of(PANEL) * keys, BLOCK * width];
        with_scratch(lengths.iter().sum(), |scratch| {
            let (packed_keys, rest) = scratch.split_at_mut(lengths[0]);
            let (packed_values, scores) = rest.split_at_mut(lengths[1]);
            vectorized!(simd => self.pack(simd, operands, head, packed_keys, packed_values));
            for first in queries.clone().step_by(BLOCK) {
                let rows = BLOCK.min(queries.end - first);
                let scoring = Product {
                    rows,
                    depth: *depth,
                    columns: width,
                    left: operands[0][from.start(head, first)..].as_ptr(),
                    left_stride: from.strides[2],
                    weights: packed_keys.as_ptr(),
                    upcoming: packed_keys.as_ptr(),
                    bias: null(),
                    addend: null(),
                    out: scores.as_mut_ptr(),
                    out_stride: width,
                    bounds: None,
                    places: [null(); 2],
                };
                unsafe { scoring.run() };
                vectorized!(simd => {
                    self.change(simd, &operands[3..], head, first, &mut scores[..rows * width], width);
                    softmax_in_place(simd, &mut scores[..rows * width], *keys);
                });
                let mixing = Product {
                    depth: *keys,
                    columns: *size,
                    left: scores.as_ptr(),
                    left_stride: width,
                    weights: packed_values.as_ptr(),
                    out: output.0.wrapping_add(to.start(head, first)),
                    out_stride: to.strides[2],
                    ..scoring
                };
                unsafe { mixing.run() };
            }
        });
    }

    /// Lays out the transposed keys and the values as panels. Past the last column, any numbers will do.
    #[inline(always)]
    fn pack<S: Simd>(&self, simd: S, operands: &[&[f32]], head: usize, keys: &mut [f32], values: &mut [f32]) {
        let ([depth, size], [_, key_view, value_view]) = (self.sizes, self.views);
        let (keys, values) = (keys.as_chunks_mut::<PANEL>().0, values.as_chunks_mut::<PANEL>().0);
        let starts = [key_view, value_view].map(|view| view.start(head, 0));
        let key = |index: usize| {
            &operands[1][starts[0] + index.min(self.keys - 1) * key_view.strides[2]..][..depth]
        };
        let whole = depth / PANEL * PANEL;
        for (panel, lines) in keys.chunks_mut(depth).enumerate() {
            for (column, lines) in (0..whole).step_by(PANEL).zip(lines.chunks_mut(PANEL)) {
                let mut square = [Line::splat(simd, 0.0); PANEL];
                for row in 0..PANEL {
                    square[row] = Line::from_slice(simd, &key(panel * PANEL + row)[column..][..PANEL]);
                }
                transposed(square).iter().zip(lines).for_each(|(line, to)| line.store_slice(to));
            }
        }
        for index in 0..self.keys {
            for (line, &x) in keys[index / PANEL * depth + whole..].iter_mut().zip(&key(index)[whole..]) {
                line[index % PANEL] = x;
            }
            let (lines, rest) = operands[2][starts[1] + index * value_view.strides[2]..][..size].as_chunks();
            for (panel, line) in lines.iter().enumerate() {
                values[panel * self.keys + index] = *line;
            }
            if !rest.is_empty() {
                values[lines.len() * self.keys + index][..rest.len()].copy_from_slice(rest);
            }
        }
    }

    /// Changes rows of `width` scores, from the query `first` on.
    #[inline(always)]
    fn change<S: Simd>(
        &self,
        simd: S,
        operands: &[&[f32]],
        head: usize,
        first: usize,
        scores: &mut [f32],
        width: usize,
    ) {
        for ((change, view), operand) in self.changes.iter().zip(operands) {
            let (start, [.., down, across]) = (view.start(head, first), view.strides);
            macro_rules! each {
                (|$score:ident, $x:ident| $new:expr) => {
                    for (index, scores) in scores.chunks_exact_mut(width).enumerate() {
                        let (row, lines) =
                            (&operand[start + index * down..], scores.as_chunks_mut::<PANEL>().0);
                        let (own, rest) = row[..self.keys * across].as_chunks::<PANEL>();
                        // This stands for all the lines after those that the operand has whole.
                        let mut last = [row[0]; PANEL];
                        if !rest.is_empty() {
                            last[..rest.len()].copy_from_slice(rest);
                        }
                        for (at, line) in lines.iter_mut().enumerate() {
                            let ($score, $x) = (
                                Line::from_slice(simd, line),
                                Line::from_slice(simd, own.get(at).unwrap_or(&last)),
                            );
                            $new.store_slice(line);
                        }
                    }
                };
            }
            match *change {
                Change::Add => each!(|score, x| score + x),
                Change::Multiply => each!(|score, x| score * x),
                Change::Mask(fill) => each!(|score, x| x.simd_eq(0.0).select(Line::splat(simd, fill), score)),
            }
        }
    }
}

/// Four perfect shuffles of the lines transpose them.
#[inline(always)]
fn transposed<S: Simd>(mut lines: [Line<S>; PANEL]) -> [Line<S>; PANEL] {
    for _ in 0..PANEL.ilog2() {
        let old = lines;
        for row in 0..PANEL / 2 {
            (lines[2 * row], lines[2 * row + 1]) = old[row].interleave(old[row + PANEL / 2]);
        }
    }
    lines
}
