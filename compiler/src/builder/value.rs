//! A symbolic tensor that carries its type.

use std::fmt;

use tf2hlo_tensor::axes::axis_in;
use tf2hlo_tensor::{DType, TensorType};

use super::Builder;
use crate::error::{Result, invalid};
use crate::ir;

#[derive(Clone, Copy)]
pub struct Value<'c> {
    pub(super) builder: &'c Builder<'c>,
    pub(super) raw: ir::Value<'c>,
    pub(super) ty: &'c TensorType,
}

impl<'c> Value<'c> {
    pub fn builder(self) -> &'c Builder<'c> {
        self.builder
    }

    pub fn raw(self) -> ir::Value<'c> {
        self.raw
    }

    pub fn ty(self) -> &'c TensorType {
        self.ty
    }

    pub fn dtype(self) -> DType {
        self.ty.dtype
    }

    pub fn dims(self) -> &'c [i64] {
        &self.ty.dims
    }

    pub fn rank(self) -> usize {
        self.dims().len()
    }

    /// The number of elements.
    pub fn count(self) -> i64 {
        self.dims().iter().product()
    }

    /// The sizes of a tensor that must have rank `N`: `let [n, h, w, c] = x.shape()?`.
    pub fn shape<const N: usize>(self) -> Result<[i64; N]> {
        self.dims().try_into().map_err(|_| invalid!("expected a tensor of rank {N}, found {self}"))
    }

    /// The leading sizes and the last `N`: `let (batch, [m, n]) = x.trailing()?`.
    pub fn trailing<const N: usize>(self) -> Result<(&'c [i64], [i64; N])> {
        let split = self.dims().split_last_chunk().map(|(leading, last)| (leading, *last));
        split.ok_or_else(|| invalid!("expected a tensor of rank {N} or more, found {self}"))
    }

    /// Resolves an axis that may count from the end.
    pub fn axis(self, axis: i64) -> Result<usize> {
        Ok(axis_in(axis, self.rank())?)
    }

    /// The size of an axis.
    pub fn dim(self, axis: usize) -> Result<i64> {
        self.dims().get(axis).copied().ok_or_else(|| invalid!("{self} has no axis {axis}"))
    }

    /// This element type with other sizes.
    pub fn with_dims(self, dims: impl Into<Vec<i64>>) -> TensorType {
        TensorType::new(self.dtype(), dims)
    }

    /// These sizes with another element type.
    pub fn with_dtype(self, dtype: DType) -> TensorType {
        TensorType::new(dtype, self.dims())
    }
}

/// Displays the type, for messages.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty.fmt(f)
    }
}
