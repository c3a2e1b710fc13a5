//! Resampling an axis whose size is open. The source coordinates of `resize.rs` are computed at run
//! time here, with the same rounding at each step.

use super::resize::{Axis, CUBIC_STEPS};
use super::taps::{check_table, repeated};
use crate::rules::prelude::*;
use crate::rules::quantize::exact::Exact;

#[derive(Clone, Copy)]
pub struct OpenAxis<'c> {
    pub from: Size<'c>,
    pub to: Size<'c>,
    pub align_corners: bool,
    pub half_pixel: bool,
}

impl<'c> OpenAxis<'c> {
    /// Its tables, if both sizes are numbers.
    pub fn fixed(self) -> Option<Axis> {
        self.from.constant().and(self.to.constant()).map(|_| self.pin())
    }

    pub fn pin(self) -> Axis {
        Axis::new(self.from.pin(), self.to.pin(), self.align_corners, self.half_pixel)
    }

    /// The `f32` quotient of the sizes. In `f64`, a device's inexact division still rounds to it.
    pub fn scale(self, x: Value<'c>) -> Value<'c> {
        let ends = (self.from.min(self.to) - 1).min(i64::from(self.align_corners));
        let [from, to] = [self.from, self.to].map(|size| x.builder().size_scalar(DType::F64, size - ends));
        (from / to).convert(DType::F32).rounded()
    }

    fn bound(self, position: Value<'c>) -> Value<'c> {
        position.convert(DType::I32).clamp(0, self.from - 1)
    }

    /// Source coordinates, in which pixel `i` spans `[i, i + 1)`.
    fn coordinates(self, x: Value<'c>) -> Result<Value<'c>> {
        let positions = x.builder().iota(DType::F32, [self.to], 0)?;
        Ok(if self.half_pixel { (positions + 0.5).rounded() } else { positions }.times(self.scale(x)))
    }

    /// Source coordinates, in which pixel `i` is at `i`.
    fn centers(self, x: Value<'c>) -> Result<Value<'c>> {
        self.coordinates(x).map(|at| if self.half_pixel { (at - 0.5).rounded() } else { at })
    }

    pub fn nearest(self, x: Value<'c>, axis: usize) -> Result<Value<'c>> {
        // The scale is rounded, which moves no pixel if it is a power of two or the centers are half-way.
        let is_regular = |times: &i64| {
            self.to.is(self.from * *times)
                && (*times == 1 || !self.align_corners && (self.half_pixel || times.count_ones() == 1))
        };
        if let Some(times) = (self.to / self.from).constant().filter(is_regular) {
            check_table(self.to)?;
            return repeated(x, axis, times);
        }
        let at = self.coordinates(x)?;
        x.take(self.bound(if self.align_corners { at.round_away() } else { at.floor() }), axis)
    }

    /// The pixels before and after each position, and how far it is toward the second.
    pub fn neighbors(self, x: Value<'c>, axis: usize) -> Result<[Value<'c>; 3]> {
        let at = self.centers(x)?;
        let (before, after) = (x.take(self.bound(at.floor()), axis)?, x.take(self.bound(at.ceil()), axis)?);
        Ok([before, after, (at - at.floor()).broadcast_in_dim(before.sizes(), &[axis])?])
    }

    pub fn cubic(self, x: Value<'c>, axis: usize) -> Result<Value<'c>> {
        let (a, at) = (if self.half_pixel { -0.5 } else { -0.75 }, self.centers(x)?);
        let near = |x: Value<'c>| x.polynomial(&[1.0, 0.0, -(a + 3.0), a + 2.0]);
        // The weight at distance `1 + x`, in a form that loses no digits.
        let far = |x: Value<'c>| a * x * (1.0 - x) * (1.0 - x);
        let t = ((at - at.floor()) * CUBIC_STEPS).round_even() / CUBIC_STEPS;
        let tap = |(offset, weight): (i32, Value<'c>)| {
            let position = at.floor().convert(DType::I32) + offset;
            let inside = self.bound(position);
            (inside, if self.half_pixel { inside.eq(position).select(weight, 0) } else { weight })
        };
        let taps = (-1..).zip([far(t), near(t), near(1.0 - t), far(1.0 - t)]).map(tap).collect_vec();
        let total = taps[1..].iter().fold(taps[0].1, |total, tap| total + tap.1);
        let term = |tap: usize| -> Result<Value<'c>> {
            let (picked, weight) = (x.take(taps[tap].0, axis)?, taps[tap].1);
            let weight = if self.half_pixel { weight / total } else { weight };
            Ok(picked * weight.broadcast_in_dim(picked.sizes(), &[axis])?)
        };
        (1..4).try_fold(term(0)?, |sum, tap| Ok(sum + term(tap)?))
    }

    /// The sum of the source pixels, each by the length of it that a resized pixel covers.
    pub fn area(self, x: Value<'c>, axis: usize) -> Result<Value<'c>> {
        let (b, scale, width) = (x.builder(), self.scale(x), self.from.div_ceil(self.to) + 2);
        // With both open, room for the most pixels and the most taps would be the square of the size.
        let width = if self.to.constant().is_some() { width } else { width.decide().into() };
        let [pixel, tap] = [0, 1].map(|axis| b.iota(DType::F32, [self.to, width], axis));
        let (pixel, tap) = (pixel?, tap?);
        let (start, end) = (pixel.times(scale), (pixel + 1.0).rounded().times(scale));
        let left = (start.floor() + tap).rounded();
        let is_within = left.lt(start) & (left + 1.0).gt(end);
        let covered = is_within.select(scale, end.min(left + 1.0) - start.max(left));
        let picked = x.take(self.bound(left), axis)?;
        let spread = |table: Value<'c>| table.broadcast_in_dim(picked.sizes(), &[axis, axis + 1]);
        spread(left.lt(end))?.select(picked * spread(covered)?, 0).sum(&[axis + 1])
    }
}
