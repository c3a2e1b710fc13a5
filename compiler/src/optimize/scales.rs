//! Folding per-channel scales and offsets, such as batch normalization's, into the convolution or
//! matrix product before them: `(conv(x, w) + b) * s` is `conv(x, w * s) + b * s`.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::matching::{floats, offsets_cancel};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::{Add, Mul, Sub};
use crate::ir::hlo::Hlo;
use crate::rewrite::{self, Rewritten};

/// A larger scale could make a weight infinite, and its product with an input of zero NaN.
const MAX_SCALE: f64 = 1e6;

pub fn fold<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| matches!(op.elementwise(), Some(Add | Sub | Mul)), folded)
}

fn folded(result: Value) -> Rewritten {
    let Hlo::Elementwise { kind, operands } = result.view() else { return Ok(None) };
    // Narrow floats are rounded after each op, and TensorFlow's answer depends on that.
    let (&[left, right], DType::F32 | DType::F64) = (&operands[..], result.dtype()) else { return Ok(None) };
    let split = |affine, other| Some((Affine::of(affine)?, PerChannel::of(other)?));
    let Some((Affine { product, offset }, by)) =
        split(left, right).or_else(|| split(right, left).filter(|_| kind != Sub))
    else {
        return Ok(None);
    };
    let (product, offset) = match (kind, offset) {
        (Add, None) => return Ok(None),
        (Sub, None) => (product, Some(-by.vector()?)),
        (Mul, offset) if can_scale(result, &by, offset.as_ref()) => {
            let scale = by.vector()?;
            (scaled(product, scale)?, offset.map(|offset| offset.vector().map(|it| it * scale)).transpose()?)
        }
        (Add, Some(offset)) if !offsets_cancel(&offset.numbers, &by.numbers) => {
            (product, Some(offset.vector()? + by.vector()?))
        }
        (Sub, Some(offset)) if !offsets_cancel(&offset.numbers, &by.negated()) => {
            (product, Some(offset.vector()? - by.vector()?))
        }
        _ => return Ok(None),
    };
    Ok(Some(match offset {
        Some(offset) => product + offset.broadcast_to(product.dims())?,
        None => product,
    }))
}

/// A sum of zeros is +0 whatever its weights, but +0 times a negative scale is -0. So a scale that is
/// not positive needs an offset, before or after it, that hides the sign of a zero.
fn can_scale(result: Value, scale: &PerChannel, offset: Option<&PerChannel>) -> bool {
    let added_next = added_to(result);
    scale.numbers.iter().enumerate().all(|(channel, &scale)| {
        let is_shifted = scale < 0.0 && offset.is_some_and(|offset| offset.numbers[channel] != 0.0);
        let loses_sign = added_next.as_ref().is_some_and(|next| next[channel].total_cmp(&-0.0).is_ne());
        scale.abs() <= MAX_SCALE && (scale > 0.0 || is_shifted || loses_sign)
    })
}

/// The number for each channel that the only use of `value` adds to it.
fn added_to(value: Value) -> Option<Vec<f64>> {
    let (user, index) = value.raw().uses().into_iter().exactly_one().ok()?;
    match (value.builder().view(user), index) {
        (Hlo::Elementwise { kind: Add, operands }, _) => Some(PerChannel::of(operands[1 - index])?.numbers),
        (Hlo::Elementwise { kind: Sub, operands }, 0) => Some(PerChannel::of(operands[1])?.negated()),
        _ => None,
    }
}

/// A product with fixed weights, perhaps plus an offset, that nothing else uses.
struct Affine<'c> {
    product: Value<'c>,
    offset: Option<PerChannel<'c>>,
}

impl<'c> Affine<'c> {
    fn of(value: Value<'c>) -> Option<Self> {
        match value.made_by(Add) {
            Some([product, offset]) if value.is_used_once() && is_product(product) => {
                Some(Self { product, offset: Some(PerChannel::of(offset)?) })
            }
            _ => is_product(value).then_some(Self { product: value, offset: None }),
        }
    }
}

/// Whether this is used once, and is a product whose last axis is the last axis of fixed weights.
fn is_product(value: Value) -> bool {
    let weights = match value.view() {
        Hlo::Convolution { kernel, .. } => kernel,
        Hlo::Dot { right, how, .. } if right.rank() > 0 && !how.used(1).contains(&(right.rank() - 1)) => {
            right
        }
        _ => return false,
    };
    value.is_used_once() && weights.is_fixed()
}

/// The broadcast of a value that is fixed, finite, and varies on the last axis alone.
struct PerChannel<'c> {
    source: Value<'c>,
    numbers: Vec<f64>,
}

impl<'c> PerChannel<'c> {
    fn of(value: Value<'c>) -> Option<Self> {
        let Hlo::Broadcast { operand: source, axes } = value.view() else { return None };
        let is_vector = axes.last() == Some(&value.rank().checked_sub(1)?)
            && source.dims().last() == Some(&source.count())
            && source.dims().last() == value.dims().last();
        let numbers = floats(&is_vector.then(|| source.known())??);
        numbers.iter().all(|number| number.is_finite()).then_some(Self { source, numbers })
    }

    fn vector(&self) -> Result<Value<'c>> {
        self.source.reshape(&[self.source.count()])
    }

    fn negated(&self) -> Vec<f64> {
        self.numbers.iter().map(|number| -number).collect()
    }
}

fn scaled<'c>(product: Value<'c>, scale: Value<'c>) -> Result<Value<'c>> {
    let times_scale = |value: Value<'c>| scale.broadcast_to(value.dims()).map(|scale| value * scale);
    match product.view() {
        Hlo::Convolution { input, kernel, how, .. } => input.convolve(times_scale(kernel)?, &how),
        Hlo::Dot { left, right, how, .. } => left.dot(times_scale(right)?, &how),
        _ => times_scale(product),
    }
}
