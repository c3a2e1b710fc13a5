//! Float arithmetic that rounds at each step, as TensorFlow's kernels do.
//!
//! XLA fuses a product with a sum, regroups constants, and multiplies by the reciprocal of a
//! constant divisor. Each changes only the last bit, but before a `floor` or a comparison that bit
//! picks another quantization level or another pixel.

use crate::builder::{Operand, Value};

pub trait Exact<'c>: Sized {
    fn times(self, factor: impl Into<Operand<'c>>) -> Value<'c>;
    fn over(self, divisor: impl Into<Operand<'c>>) -> Value<'c>;
    /// C++'s `std::min`, which gives `self` if either is NaN.
    fn at_most(self, bound: impl Into<Operand<'c>>) -> Value<'c>;
    /// C++'s `std::max`, which gives `self` if either is NaN.
    fn at_least(self, bound: impl Into<Operand<'c>>) -> Value<'c>;
}

impl<'c> Exact<'c> for Value<'c> {
    fn times(self, factor: impl Into<Operand<'c>>) -> Self {
        (self * factor).rounded()
    }

    fn over(self, divisor: impl Into<Operand<'c>>) -> Self {
        (self / self.opaque_operand(divisor)).rounded()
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
