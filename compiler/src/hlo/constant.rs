//! Constants, in text from which XLA's parser reads the same bits.

use std::fmt::{self, Display};

use itertools::Itertools;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::syntax::Shape;
use super::{Computation, Instruction, unknown};
use crate::error::Result;
use crate::ir::{Attr, Operation, Value};

pub const OP: &str = "stablehlo.constant";

/// Whether this is a constant whose text is one number, and so is better repeated than passed on.
pub fn is_short(value: Value) -> bool {
    value.producer().filter(|op| op.name() == OP).is_some_and(|op| match op.attr("value") {
        Some(Attr::Dense(tensor)) => tensor.count() <= 1,
        other => matches!(other, Some(Attr::Splat(..))),
    })
}

impl Computation<'_, '_> {
    pub(super) fn constant(&mut self, op: Operation) -> Result<Instruction> {
        let (scalar, dims) = match op.attr("value") {
            Some(Attr::Dense(tensor)) if tensor.count() > 0 => return self.literal(&tensor),
            // The literal of an empty tensor would still need braces for each index of its outer axes.
            Some(Attr::Dense(empty)) => {
                (Tensor::from_scalars(TensorType::new(empty.dtype(), []), [0])?, empty.dims().to_vec())
            }
            Some(Attr::Splat(scalar, dims)) => (scalar, dims),
            _ => return Err(unknown(op)),
        };
        let (operand, ty) = (self.literal(&scalar)?, TensorType::new(scalar.dtype(), dims));
        Ok(self.spread(operand, ty))
    }

    fn literal(&mut self, tensor: &Tensor) -> Result<Instruction> {
        let (dtype, shape) = (tensor.dtype(), Shape::Array(tensor.ty().clone()));
        // XLA's parser copies a NaN from the real part into the imaginary one.
        if dtype.is_complex() && tensor.scalars().any(|element| element.to_f64().is_nan()) {
            let mut part = |index| {
                let bytes = tensor.bytes().chunks(dtype.real().size()).skip(index).step_by(2);
                let ty = TensorType::new(dtype.real(), tensor.dims());
                self.literal(&Tensor::from_bytes(ty, bytes.flatten().copied().collect())?)
            };
            let parts = [part(0)?, part(1)?];
            return Ok(self.add("complex", shape, &parts, &[]));
        }
        Ok(self.line("constant", shape, Literal(tensor), &[]))
    }
}

/// The elements of a tensor that has some, in nested braces.
struct Literal<'a>(&'a Tensor);

impl Display for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tensor, dtype) = (self.0, self.0.dtype());
        let spans = tensor.dims().iter().rev().scan(1, |span, &size| {
            *span *= size as usize;
            Some(*span)
        });
        let spans = spans.collect_vec();
        let edges = |index: usize| spans.iter().take_while(move |&&span| index.is_multiple_of(span));
        for (index, (element, bytes)) in tensor.scalars().zip(tensor.bytes().chunks(dtype.size())).enumerate()
        {
            f.write_str(if index == 0 { "" } else { ", " })?;
            edges(index).try_for_each(|_| f.write_str("{"))?;
            match element {
                Scalar::Float(x) => Float(x, dtype, bytes).fmt(f),
                Scalar::Complex(z) => {
                    let (part, (re, im)) = (dtype.real(), bytes.split_at(bytes.len() / 2));
                    write!(f, "({}, {})", Float(z.re, part, re), Float(z.im, part, im))
                }
                Scalar::Bool(_) | Scalar::Int(_) => element.fmt(f),
            }?;
            edges(index + 1).try_for_each(|_| f.write_str("}"))?;
        }
        Ok(())
    }
}

/// A float's value, its type, and its bytes, which alone keep a NaN's sign and payload.
struct Float<'a>(f64, DType, &'a [u8]);

impl Display for Float<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(value, dtype, bytes) = self;
        if value.is_nan() {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let width = match dtype {
                DType::BF16 => 7,
                DType::F16 => 10,
                DType::F32 => 23,
                _ => 52,
            };
            f.write_str(if bits >> (dtype.bits() - 1) == 0 { "nan" } else { "-nan" })?;
            return match bits & ((1 << width) - 1) {
                quiet if quiet == 1 << (width - 1) => Ok(()),
                payload => write!(f, "({payload:#x})"),
            };
        }
        // XLA reads an f64 and rounds it, which for a rare f32's shortest digits gives its neighbour.
        let survives = |short: &String| short.parse().is_ok_and(|read: f64| f64::from(read as f32) == value);
        match (dtype == DType::F32).then(|| format!("{:?}", value as f32)).filter(survives) {
            Some(short) => f.write_str(&short),
            None => write!(f, "{value:?}"),
        }
    }
}
