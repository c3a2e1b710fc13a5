//! Constants, in text from which XLA's parser reads the same bits.

use std::fmt::{self, Display};

use itertools::Itertools;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::syntax::Shape;
use super::{Computation, Instruction};
use crate::error::Result;
use crate::ir::Value;
use crate::ir::hlo::Hlo;

/// Whether this is a constant whose text is one number, and so is better repeated than passed on.
pub fn is_short(value: Value) -> bool {
    matches!(value.view(), Hlo::Constant(elements) if elements.count() <= 1)
}

impl Computation<'_, '_> {
    pub(super) fn constant(&mut self, elements: Tensor, ty: &TensorType) -> Result<Instruction> {
        let scalar = match elements.count() {
            // The literal of an empty tensor would still need braces for each index of its outer axes.
            0 => Tensor::from_scalars(TensorType::new(ty.dtype, []), [0])?,
            _ if elements.ty() == ty => return self.literal(&elements),
            _ => elements,
        };
        let operand = self.literal(&scalar)?;
        Ok(self.spread(operand, ty.clone()))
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
