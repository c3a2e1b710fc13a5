//! TensorFlow 1's quantized tensors: integers that span a range of floats, shifted so that zero is exact.
//!
//! Its kernels convert in two ways, which differ in the last bit. Whole tensors go through f32, and
//! single numbers through f64.

use super::exact::Exact;
use crate::rules::prelude::*;

#[derive(Clone, Copy)]
pub struct Range<'c> {
    pub min: Value<'c>,
    pub max: Value<'c>,
    /// The type of the integers.
    pub dtype: DType,
}

impl<'c> Range<'c> {
    /// The range that two inputs give to `levels`.
    pub fn read(op: &Op<'c>, [min, max]: [usize; 2], levels: Value) -> Result<Self> {
        let end = |index| {
            let end = op.input(index)?;
            let fits = end.dtype() == DType::F32 && end.volume() == 1;
            ensure!(fits, "{} is {end}, expected one float", op.input_name(index));
            end.reshape(&[0_i64; 0])
        };
        ensure!(levels.dtype().is_integer(), "{levels} is not quantized");
        Ok(Self { min: end(min)?, max: end(max)?, dtype: levels.dtype() })
    }

    /// From `-max` to `max`.
    pub fn symmetric(max: Value<'c>, dtype: DType) -> Self {
        Self { min: -max, max, dtype }
    }

    /// Gives the op's results.
    pub fn give(self, op: &Op<'c>, levels: Value<'c>) -> Lowered {
        op.results([levels.convert(self.dtype), self.min, self.max])
    }

    pub fn check_not_empty(self, op: &Op<'c>) -> Lowered {
        op.check(self.max.gt(self.min), "the maximum of a range must be greater than its minimum")
    }

    /// The least and the greatest integer.
    pub fn ends(self) -> [f64; 2] {
        self.dtype.integer_range().map_or([0.0; 2], |(first, last)| [first as f64, last as f64])
    }

    pub fn width(self) -> Value<'c> {
        (self.max - self.min).rounded()
    }

    fn is_point(self) -> Value<'c> {
        self.min.eq(self.max)
    }

    /// The number of levels, and the width with one more step, in f64.
    fn span(self) -> (f64, Value<'c>) {
        let [first, last] = self.ends();
        let count = last - first + 1.0;
        (count, self.width().convert(DType::F64).times(count / (count - 1.0)))
    }

    /// The float that each level stands for, through f64.
    pub fn value_of(self, levels: Value<'c>) -> Value<'c> {
        let (count, span) = self.span();
        let step = span.over(count);
        let narrow = step.convert(DType::F32);
        let start = self.min.over(narrow).round_away().times(narrow).convert(DType::F64);
        let values = start + (levels.convert(DType::F64) - self.ends()[0]).times(step);
        self.is_point().select(self.min, values.convert(DType::F32))
    }

    /// The `i64` level of each float, through f64. It may lie beyond the integers' type.
    pub fn level_of(self, values: Value<'c>) -> Value<'c> {
        let (count, span) = self.span();
        let scale = span.constant_like(count).over(span);
        let [steps, start] = [values, self.min].map(|x| x.convert(DType::F64).times(scale).round_away());
        self.is_point().select(0, steps - start).convert(DType::I64) + self.ends()[0]
    }

    /// Like [`Self::level_of`], within the integers' type.
    pub fn nearest_level(self, values: Value<'c>) -> Value<'c> {
        let [first, last] = self.ends();
        self.level_of(values).clamp(first, last).convert(self.dtype)
    }

    /// The `i32` level of zero, which may lie beyond the integers' type.
    pub fn zero_level(self) -> Value<'c> {
        self.level_of(self.min.constant_like(0)).convert(DType::I32)
    }

    /// Like [`Self::value_of`], through f32.
    pub fn dequantize(self, levels: Value<'c>) -> Value<'c> {
        let [first, last] = self.ends();
        let step = self.width().convert(DType::F64).over(last - first).convert(DType::F32);
        let start = self.is_point().select(self.min, self.min.over(step).round_away().times(step));
        (start - step.times(first)).rounded() + levels.convert(DType::F32).times(step)
    }

    /// Like [`Self::nearest_level`], through f32.
    pub fn quantize(self, values: Value<'c>) -> Value<'c> {
        /// The greatest `f32` that an `i32` holds.
        const GREATEST: f64 = 2_147_483_520.0;
        let [first, last] = self.ends();
        let scale = ((last - first) / self.width().convert(DType::F64)).convert(values.dtype());
        let scale = self.is_point().select(0, scale);
        let start = (self.min.times(scale).round_away() - first).rounded();
        (values.times(scale).round_away() - start).clamp(first, last.min(GREATEST)).convert(self.dtype)
    }

    /// The range of `i32` products of levels that are counted from their zeros.
    pub fn of_products(self, other: Self) -> Self {
        let [a, b] = [self, other].map(|range| range.width().over(range.ends()[1] - range.ends()[0]));
        let step = a.times(b);
        Self { min: step.times(i32::MIN), max: step.times(i32::MAX), dtype: DType::I32 }
    }
}

/// The inputs of an op on two quantized tensors: both tensors, then the range of each.
pub fn operands<'c>(op: &Op<'c>) -> Result<[(Value<'c>, Range<'c>); 2]> {
    let [x, y] = op.inputs()?;
    Ok([(x, Range::read(op, [2, 3], x)?), (y, Range::read(op, [4, 5], y)?)])
}

/// The first input, and the range that follows it.
pub fn operand<'c>(op: &Op<'c>) -> Result<(Value<'c>, Range<'c>)> {
    let x = op.input(0)?;
    Ok((x, Range::read(op, [1, 2], x)?))
}
