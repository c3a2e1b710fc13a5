//! The elements that a slice selects, which are of a fixed shape but may lie anywhere.

use super::position::Position;
use crate::rules::prelude::*;

/// Evenly spaced positions on one axis.
#[derive(Clone, Copy)]
pub struct Span<'c> {
    /// The lowest of them.
    pub low: Position<'c>,
    pub count: i64,
    /// Negative if they are visited from the highest down.
    pub stride: i64,
}

impl<'c> Span<'c> {
    pub fn contiguous(low: Position<'c>, count: i64) -> Self {
        Self { low, count, stride: 1 }
    }

    fn step(self) -> i64 {
        if self.count > 1 { self.stride.abs() } else { 1 }
    }

    /// The length from the lowest position to the highest, with both.
    fn extent(self) -> i64 {
        (self.count - 1) * self.step() + 1
    }
}

/// One span for each axis of a tensor.
pub struct Block<'c>(pub Vec<Span<'c>>);

impl<'c> Block<'c> {
    fn each<T>(&self, field: impl Fn(Span<'c>) -> T) -> Vec<T> {
        self.0.iter().copied().map(field).collect()
    }

    pub fn dims(&self) -> Vec<i64> {
        self.each(|span| span.count)
    }

    fn reversed_axes(&self) -> Vec<usize> {
        self.0.iter().positions(|span| span.stride < 0).collect()
    }

    fn known_corner(&self) -> Option<Vec<i64>> {
        self.0.iter().map(|span| span.low.known()).collect()
    }

    fn corner(&self, x: Value<'c>) -> Vec<Value<'c>> {
        self.each(|span| span.low.value(x.builder()))
    }

    /// An empty tensor can be indexed only where a check has failed.
    fn misses(&self, x: Value<'c>) -> bool {
        x.count() == 0 || self.dims().contains(&0)
    }

    pub fn read(&self, x: Value<'c>) -> Result<Value<'c>> {
        if self.misses(x) {
            return x.builder().full(x.dtype(), &self.dims(), 0);
        }
        let extents = self.each(Span::extent);
        let (source, starts) = match self.known_corner() {
            Some(starts) => (x, starts),
            None => (x.dynamic_slice(&self.corner(x), &extents)?, vec![0; x.rank()]),
        };
        let limits = starts.iter().zip(extents).map(|(start, extent)| start + extent).collect_vec();
        source.slice(&starts, &limits, &self.each(Span::step))?.reverse(&self.reversed_axes())
    }

    /// The block's values in the order and at the spacing that they have in the tensor.
    fn spread(&self, values: Value<'c>) -> Result<Value<'c>> {
        let gaps = self.each(|span| [0, 0, span.step() - 1]);
        values.reverse(&self.reversed_axes())?.pad(values.scalar_like(0), &gaps)
    }

    /// `x` with the block replaced by `values`, which have its shape.
    pub fn write(&self, x: Value<'c>, values: Value<'c>) -> Result<Value<'c>> {
        if self.misses(x) {
            return Ok(x);
        }
        let (corner, mut patch) = (self.corner(x), self.spread(values)?);
        if patch.dims() != values.dims() {
            let selected = self.spread(x.builder().full(DType::Bool, values.dims(), true)?)?;
            patch = selected.select(patch, x.dynamic_slice(&corner, patch.dims())?);
        }
        x.dynamic_update_slice(patch, &corner)
    }

    /// Like [`Self::write`], into zeros of the given shape.
    pub fn embed(&self, dims: &[i64], values: Value<'c>) -> Result<Value<'c>> {
        let zeros = values.builder().full(values.dtype(), dims, 0)?;
        if self.misses(zeros) {
            return Ok(zeros);
        }
        let patch = self.spread(values)?;
        let Some(starts) = self.known_corner() else {
            return zeros.dynamic_update_slice(patch, &self.corner(zeros));
        };
        let edges = itertools::izip!(starts, patch.dims(), dims);
        let edges = edges.map(|(start, extent, size)| [start, size - start - extent, 0]);
        patch.pad(values.scalar_like(0), &edges.collect_vec())
    }
}
