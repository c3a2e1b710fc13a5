//! Float arithmetic that rounds at each step, as TensorFlow's kernels do.
//!
//! XLA fuses a product with a sum, regroups constants, and multiplies by the reciprocal of a
//! constant divisor. Each changes only the last bit, but before a `floor` or a comparison that bit
//! picks another quantization level or another pixel. A `select` that changes no number hides the
//! pattern from XLA and, unlike a barrier, lets the formula stay one fused loop.

use crate::builder::{Operand, Value};

pub trait Exact<'c>: Sized {
    /// The same value, which is not merged into the arithmetic that uses it.
    fn rounded(self) -> Value<'c>;
    fn times(self, factor: impl Into<Operand<'c>>) -> Value<'c>;
    fn over(self, divisor: impl Into<Operand<'c>>) -> Value<'c>;
    /// C++'s `std::min`, which gives `self` if either is NaN.
    fn at_most(self, bound: impl Into<Operand<'c>>) -> Value<'c>;
    /// C++'s `std::max`, which gives `self` if either is NaN.
    fn at_least(self, bound: impl Into<Operand<'c>>) -> Value<'c>;
}

impl<'c> Exact<'c> for Value<'c> {
    fn rounded(self) -> Self {
        self.is_nan().select(f64::NAN, self)
    }

    fn times(self, factor: impl Into<Operand<'c>>) -> Self {
        (self * factor).rounded()
    }

    fn over(self, divisor: impl Into<Operand<'c>>) -> Self {
        (self / self.is_nan().select(self, divisor)).rounded()
    }

    fn at_most(self, bound: impl Into<Operand<'c>>) -> Self {
        let bound = bound.into().like(self);
        bound.lt(self).select(bound, self)
    }

    fn at_least(self, bound: impl Into<Operand<'c>>) -> Self {
        let bound = bound.into().like(self);
        self.lt(bound).select(bound, self)
    }
}
