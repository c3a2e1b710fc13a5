//! Integers that may be known at compile time or only at run time, such as a loop's index.

use rustc_hash::FxHashMap;
use tf2hlo_tensor::Tensor;

use crate::builder::Builder;
use crate::ir::hlo::Elementwise::{Add, Convert, Mul, Neg, Sub};
use crate::ir::hlo::Hlo;
use crate::rules::prelude::*;

/// The most ops that [`difference`] looks at.
const MAX_STEPS: usize = 256;

#[derive(Clone, Copy)]
pub enum Position<'c> {
    Known(Size<'c>),
    /// An `i64` scalar.
    Runtime(Value<'c>),
}

impl<'c> Position<'c> {
    /// One element of an integer vector.
    pub fn of(vector: Value<'c>, index: usize) -> Result<Self> {
        ensure!(vector.dtype().is_integer(), "{vector} cannot be an index");
        if let Some(known) = known_element(vector, index as i64) {
            return Ok(Self::Known(known.into()));
        }
        let element = vector.index_axis(0, index as i64)?;
        let known = known_element(element, 0).map(Size::from).or_else(|| element.open_elements()?.pop());
        Ok(known.map_or_else(|| Self::Runtime(element.convert(DType::I64)), Self::Known))
    }

    /// One element of a vector input, which must be known at compile time.
    pub fn require(op: &Op<'c>, input: usize, index: usize) -> Result<Size<'c>> {
        match Self::of(op.input(input)?, index)? {
            Self::Known(known) => Ok(known),
            Self::Runtime(value) => Ok(value.require(&op.input_name(input))?.values::<i64>()?[0].into()),
        }
    }

    pub fn known(self) -> Option<Size<'c>> {
        match self {
            Self::Known(known) => Some(known),
            Self::Runtime(_) => None,
        }
    }

    pub fn value(self, b: &'c Builder<'c>) -> Value<'c> {
        match self {
            Self::Known(known) => b.size_scalar(DType::I64, known),
            Self::Runtime(value) => value,
        }
    }
}

fn known_element(x: Value, index: i64) -> Option<i64> {
    let tensor: Tensor = x.known()?;
    tensor.scalars().nth(index as usize).map(|element| element.to_i128() as i64)
}

/// `end[index] - begin[index]`, if the run-time terms of the two cancel, as in `i + 3` and `i`.
///
/// It takes no account of overflow, so whoever relies on the answer checks it at run time.
pub fn difference<'c>(end: Value<'c>, begin: Value<'c>, index: usize) -> Option<i64> {
    let (mut constant, mut unknowns) = (0_i64, FxHashMap::<_, i128>::default());
    // Each term is a factor times one element of a value.
    let mut terms = vec![(1_i64, end, index as i64), (-1, begin, index as i64)];
    for _ in 0..MAX_STEPS {
        let Some((factor, x, at)) = terms.pop() else {
            return unknowns.values().all(|&factor| factor == 0).then_some(constant);
        };
        let at = if x.volume().is(1) { 0 } else { at };
        if let Some(known) = known_element(x, at) {
            constant = constant.checked_add(factor.checked_mul(known)?)?;
        } else if let Some(expansion) = linear_terms(x, at) {
            for (inner, operand, at) in expansion {
                terms.push((factor.checked_mul(inner)?, operand, at));
            }
        } else {
            *unknowns.entry((x.raw(), at)).or_default() += i128::from(factor);
        }
    }
    None
}

/// An element of a scalar or vector, as a sum of multiples of the elements that it was made from.
fn linear_terms(x: Value<'_>, at: i64) -> Option<Vec<(i64, Value<'_>, i64)>> {
    if let Some((_, parts)) = x.parts() {
        let (part, offset) = parts.into_iter().rfind(|&(_, offset)| offset <= at)?;
        return Some(vec![(1, part, at - offset)]);
    }
    let is_vector = |operand: &Value| operand.rank() <= 1 && operand.dtype().is_integer();
    let (kind, operands) = match x.view() {
        Hlo::Reshape(a) if is_vector(&a) => return Some(vec![(1, a, at)]),
        Hlo::Slice { operand, starts, strides, .. } if is_vector(&operand) => {
            return Some(vec![(1, operand, starts.first()? + at * strides.first()?)]);
        }
        Hlo::Elementwise { kind, operands } | Hlo::Broadcasting { kind, operands, .. }
            if operands.iter().all(is_vector) =>
        {
            (kind, operands)
        }
        _ => return None,
    };
    let known = |operand: Value| known_element(operand, if operand.volume().is(1) { 0 } else { at });
    Some(match (kind, &operands[..]) {
        (Convert, &[a]) => vec![(1, a, at)],
        (Neg, &[a]) => vec![(-1, a, at)],
        (Add, &[a, b]) => vec![(1, a, at), (1, b, at)],
        (Sub, &[a, b]) => vec![(1, a, at), (-1, b, at)],
        (Mul, &[a, b]) => {
            vec![known(b).map(|factor| (factor, a, at)).or_else(|| Some((known(a)?, b, at)))?]
        }
        _ => return None,
    })
}
