//! Masks, which say where the padding of a tensor lies and what it holds.

use tf2hlo_tensor::DType;

use super::Value;
use crate::error::Result;
use crate::ir::hlo::{Extent, Hlo};

impl<'c> Value<'c> {
    /// See [`Hlo::Mask`].
    pub fn mask(self, fill: Self, extents: Vec<Extent<Self>>) -> Self {
        if extents.is_empty() {
            return self;
        }
        self.alike(Hlo::Mask { operand: self, fill, extents }, self.dtype())
    }

    /// What [`Self::mask`] gives, in plain ops.
    pub fn fill_padding(self, fill: Self, extents: &[Extent<Self>]) -> Result<Self> {
        Ok(match self.true_positions(extents)? {
            Some(is_true) => is_true.select(self, fill.broadcast_to(self.dims())?),
            None => self,
        })
    }

    /// Flags in this shape that are false in the padding that is to be filled, if there is any.
    pub fn true_positions(self, extents: &[Extent<Self>]) -> Result<Option<Self>> {
        let mut flags = Vec::new();
        for &Extent { axis, stride, capacity, size, .. } in extents.iter().filter(|it| it.is_filled) {
            let length = self.dim(axis)?;
            let positions = self.builder.iota(DType::I32, &[length], 0)?;
            let steps = if stride == 1 { positions } else { positions / stride };
            let digits = if stride * capacity >= length { steps } else { steps % capacity };
            flags.push(digits.lt(size).broadcast_in_dim(self.dims(), &[axis])?);
        }
        Ok(flags.into_iter().reduce(|a, b| a & b))
    }
}
