//! The elements that a slice selects, which are of a fixed shape but may lie anywhere.

use super::position::Position;
use crate::rules::prelude::*;

/// Evenly spaced positions on one axis.
#[derive(Clone, Copy)]
pub struct Span<'c> {
    /// The lowest of them.
    pub low: Position<'c>,
    pub count: Size<'c>,
    /// Negative if they are visited from the highest down.
    pub stride: i64,
}

impl<'c> Span<'c> {
    pub fn contiguous(low: Position<'c>, count: Size<'c>) -> Self {
        Self { low, count, stride: 1 }
    }

    fn step(self) -> i64 {
        if self.count.bounds()[1] > 1 { self.stride.saturating_abs() } else { 1 }
    }

    /// The length from the lowest position to the highest, with both.
    fn extent(self) -> Size<'c> {
        (self.count - 1) * self.step() + 1
    }
}

/// One span for each axis of a tensor.
pub struct Block<'c>(pub Vec<Span<'c>>);

impl<'c> Block<'c> {
    fn each<T>(&self, field: impl Fn(Span<'c>) -> T) -> Vec<T> {
        self.0.iter().copied().map(field).collect()
    }

    pub fn sizes(&self) -> Vec<Size<'c>> {
        self.each(|span| span.count)
    }

    fn reversed_axes(&self) -> Vec<usize> {
        self.0.iter().positions(|span| span.stride < 0).collect()
    }

    fn known_corner(&self) -> Option<Vec<Size<'c>>> {
        self.0.iter().map(|span| span.low.known()).collect()
    }

    fn corner(&self, x: Value<'c>) -> Vec<Value<'c>> {
        self.each(|span| span.low.value(x.builder()))
    }

    /// An empty tensor can be indexed only where a check has failed.
    fn misses(&self, x: Value<'c>) -> bool {
        // A plain slice needs no special case, and so no guard, for the sizes at which it is empty.
        let is_plain = self.0.iter().all(|span| span.stride == 1 && span.low.known().is_some());
        x.sizes().into_iter().chain(self.sizes()).any(|size| size.is(0) || !is_plain && size < 1)
    }

    pub fn read(&self, x: Value<'c>) -> Result<Value<'c>> {
        if self.misses(x) {
            return x.builder().full(x.dtype(), self.sizes(), 0);
        }
        let extents = self.each(Span::extent);
        let (source, starts) = match self.known_corner() {
            Some(starts) => (x, starts),
            None => (x.dynamic_slice(&self.corner(x), &extents)?, vec![0.into(); x.rank()]),
        };
        let limits = starts.iter().zip(extents).map(|(&start, extent)| start + extent).collect_vec();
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
        if self.0.iter().any(|span| span.step() > 1) {
            let selected = self.spread(x.builder().full(DType::Bool, values.sizes(), true)?)?;
            patch = selected.select(patch, x.dynamic_slice(&corner, patch.sizes())?);
        }
        x.dynamic_update_slice(patch, &corner)
    }

    /// Like [`Self::write`], into zeros of the given shape.
    pub fn embed(&self, sizes: &[Size<'c>], values: Value<'c>) -> Result<Value<'c>> {
        let zeros = values.builder().full(values.dtype(), sizes, 0)?;
        if self.misses(zeros) {
            return Ok(zeros);
        }
        let patch = self.spread(values)?;
        let Some(starts) = self.known_corner() else {
            return zeros.dynamic_update_slice(patch, &self.corner(zeros));
        };
        let edges = itertools::izip!(starts, patch.sizes(), sizes);
        let edges = edges.map(|(start, extent, &size)| [start, size - start - extent, 0.into()]);
        patch.pad(values.scalar_like(0), &edges.collect_vec())
    }
}
