//! What patterns ask of a value.

use tf2hlo_tensor::{DType, Scalar, Tensor};

use super::masks::Masked;
use crate::builder::Value;
use crate::ir::hlo::{Hlo, Opcode};

/// The same elements in the same order, as they were before any reshape or mask that fills nothing.
pub fn unshaped(value: Value) -> Value {
    let source =
        value.operands_of(Opcode::Reshape).map_or_else(|| Masked::of(value).bare(), |[source]| source);
    if source.raw() == value.raw() { value } else { unshaped(source) }
}

/// What a value's elements were before any broadcast or reshape.
pub fn unrepeated(mut value: Value) -> Value {
    while let Some([source]) =
        value.operands_of(Opcode::Broadcast).or_else(|| value.operands_of(Opcode::Reshape))
    {
        value = source;
    }
    value
}

/// The elements of [`unrepeated`], if constants decide them. A constant that repeats a number has one.
pub fn distinct_elements(value: Value) -> Option<Tensor> {
    let source = Some(unrepeated(value)).filter(|source| source.is_fixed())?;
    if let Hlo::Constant(elements) = source.view() { Some(elements) } else { source.known() }
}

/// The one value of all the elements, if constants decide that. 0 and -0 are two values.
pub fn uniform(value: Value) -> Option<Scalar> {
    let elements = distinct_elements(value)?;
    let (first, bytes, size) = (elements.scalars().next()?, elements.bytes(), elements.dtype().size());
    (bytes[size..] == bytes[..bytes.len() - size]).then_some(first)
}

/// Like [`uniform`], for f32.
pub fn splat(value: Value) -> Option<f32> {
    uniform(value).map(|scalar| scalar.to_f64() as f32)
}

pub fn floats(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(Scalar::to_f64).collect()
}

/// Whether a kernel could take this as its data.
pub fn is_data(value: Value) -> bool {
    value.dtype() == DType::F32 && value.count() > 0 && !value.is_fixed()
}

/// Whether `(x + first) + second` may round away digits of `x` that `x + (first + second)` keeps: the two
/// nearly cancel everywhere, or large ones do somewhere, or `first` is so large that a later offset could.
/// The shorter list repeats.
pub fn offsets_cancel(first: &[f64], second: &[f64]) -> bool {
    // Five bits, which moves a result of size 1 by 2e-6 in f32.
    const LOSS: f64 = 32.0;
    let pairs = first.iter().cycle().zip(second.iter().cycle()).take(first.len().max(second.len()));
    let (mut largest_term, mut largest_sum) = (0.0_f64, 0.0_f64);
    for (term, sum) in pairs.map(|(a, b)| (a.abs(), (a + b).abs())) {
        if term > LOSS * sum.clamp(1.0, 8.0) {
            return true;
        }
        (largest_term, largest_sum) = (largest_term.max(term), largest_sum.max(sum));
    }
    largest_term > LOSS * largest_sum
}
