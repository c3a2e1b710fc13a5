//! Folding per-channel scales and offsets, such as batch normalization's, into the convolution or
//! matrix product before them: `(conv(x, w) + b) * s` is `conv(x, w * s) + b * s`.

use tf2hlo_tensor::DType;

use crate::builder::{Builder, Convolution, Dot, Value, axes_of};
use crate::error::Result;
use crate::ir::Operation;
use crate::rewrite::operands;

pub fn fold<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    let name @ ("stablehlo.add" | "stablehlo.subtract" | "stablehlo.multiply") = op.name() else {
        return Ok(None);
    };
    let [left, right] = operands(b, op)?;
    // Narrow floats are rounded after each op, and TensorFlow's answer depends on that.
    if !matches!(left.dtype(), DType::F32 | DType::F64) {
        return Ok(None);
    }
    let swapped = || Affine::of(right).filter(|_| name != "stablehlo.subtract").map(|affine| (affine, left));
    let Some((Affine { product, offset }, other)) =
        Affine::of(left).map(|affine| (affine, right)).or_else(swapped)
    else {
        return Ok(None);
    };
    if name == "stablehlo.add" && offset.is_none() {
        return Ok(None);
    }
    let Some(vector) = per_channel(other) else { return Ok(None) };
    let (vector, offset) = (as_vector(vector)?, offset.map(as_vector).transpose()?);
    let (product, offset) = match name {
        "stablehlo.add" => (product, offset.map(|offset| offset + vector)),
        "stablehlo.subtract" => (product, Some(offset.map_or(-vector, |offset| offset - vector))),
        _ => (scaled(product, vector)?, offset.map(|offset| offset * vector)),
    };
    Ok(Some(offset.map_or(product, |offset| product + offset)))
}

/// A product with fixed weights, perhaps plus a per-channel offset, that nothing else uses.
struct Affine<'c> {
    product: Value<'c>,
    offset: Option<Value<'c>>,
}

impl<'c> Affine<'c> {
    fn of(value: Value<'c>) -> Option<Self> {
        let op = sole_producer(value)?;
        if op.name() != "stablehlo.add" {
            return is_product(value).then_some(Self { product: value, offset: None });
        }
        let [product, offset] =
            operands(value.builder(), op).ok().filter(|&[product, _]| is_product(product))?;
        Some(Self { product, offset: Some(per_channel(offset)?) })
    }
}

fn sole_producer<'c>(value: Value<'c>) -> Option<Operation<'c>> {
    value.raw().producer().filter(|_| value.raw().is_used_once())
}

/// Whether this is a product whose last axis is the last axis of fixed weights.
fn is_product(value: Value) -> bool {
    let product = sole_producer(value)
        .filter(|op| matches!(op.name(), "stablehlo.convolution" | "stablehlo.dot_general"));
    let Some((op, Ok([_, weights]))) = product.map(|op| (op, operands(value.builder(), op))) else {
        return false;
    };
    let Dot { batch, contract } = Dot::of(op);
    weights.rank() > 0
        && !batch[1].iter().chain(&contract[1]).any(|&axis| axis == weights.rank() - 1)
        && weights.is_fixed()
}

/// What `value` is broadcast from, if that is fixed, finite, and varies on the last axis alone.
fn per_channel(value: Value) -> Option<Value> {
    let op = value.raw().producer().filter(|op| op.name() == "stablehlo.broadcast_in_dim")?;
    let [source] = operands(value.builder(), op).ok()?;
    let on_last_axis = axes_of(op, "broadcast_dimensions").last() == Some(&(value.rank().checked_sub(1)?));
    let is_vector = on_last_axis
        && source.dims().last() == Some(&source.count())
        && source.dims().last() == value.dims().last();
    (is_vector && source.known()?.scalars().all(|scalar| scalar.to_f64().is_finite())).then_some(source)
}

fn as_vector(source: Value) -> Result<Value> {
    source.reshape(&[source.count()])
}

fn scaled<'c>(product: Value<'c>, scale: Value<'c>) -> Result<Value<'c>> {
    let Some(op) = product.raw().producer() else { return Ok(product * scale) };
    let [x, weights] = operands(product.builder(), op)?;
    match op.name() {
        "stablehlo.convolution" => x.convolve(weights * scale, &Convolution::of(op, weights)),
        _ => x.dot(weights * scale, &Dot::of(op)),
    }
}
