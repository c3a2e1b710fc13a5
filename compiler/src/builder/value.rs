//! A symbolic tensor that carries its type.

use std::fmt;

use tf2hlo_tensor::axes::axis_in;
use tf2hlo_tensor::{DType, TensorType};

use super::{Builder, Size, SizedType, Sizes};
use crate::error::{Result, invalid};
use crate::ir::hlo::{Elementwise, Hlo, Opcode};
use crate::ir::{self, Operation};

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

    pub fn producer(self) -> Option<Operation<'c>> {
        self.raw.producer()
    }

    /// The op that makes this value.
    pub fn view(self) -> Hlo<'c, Self> {
        self.producer().map_or(Hlo::Other, |op| self.builder.view(op))
    }

    /// The operands, if an [`Hlo::Elementwise`] of this kind makes this value: `let [x, y] = sum.made_by(Add)?`.
    pub fn made_by<const N: usize>(self, kind: Elementwise) -> Option<[Self; N]> {
        self.wrap(self.raw.made_by::<N>(kind)?)
    }

    /// Like [`Self::made_by`], for another op whose attributes do not matter.
    pub fn operands_of<const N: usize>(self, opcode: Opcode) -> Option<[Self; N]> {
        self.wrap(self.producer().filter(|op| op.is(opcode))?.operands())
    }

    fn wrap<const N: usize>(self, values: impl IntoIterator<Item = ir::Value<'c>>) -> Option<[Self; N]> {
        values
            .into_iter()
            .map(|raw| self.builder.value(raw).ok())
            .collect::<Option<Vec<_>>>()?
            .try_into()
            .ok()
    }

    pub fn is_used_once(self) -> bool {
        self.raw.is_used_once()
    }

    /// Gives the users of this value another one, and erases the op whose only result it is.
    pub fn replace_with(self, other: Self) {
        self.producer().into_iter().for_each(|op| op.replace_with(&[other.raw]));
    }

    /// The type in plain numbers, which pins any open size. So do all methods that give an `i64`.
    pub fn ty(self) -> &'c TensorType {
        self.builder.pin_sizes(self.raw);
        self.ty
    }

    pub fn dtype(self) -> DType {
        self.ty.dtype
    }

    pub fn dims(self) -> &'c [i64] {
        &self.ty().dims
    }

    pub fn rank(self) -> usize {
        self.ty.dims.len()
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
        self.size(axis).map(Size::pin)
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

/// Sizes, which may be open.
impl<'c> Value<'c> {
    pub fn sizes(self) -> Vec<Size<'c>> {
        self.builder.open_sizes(self.raw).unwrap_or_else(|| self.ty.dims.to_sizes())
    }

    pub fn size(self, axis: usize) -> Result<Size<'c>> {
        self.sizes().get(axis).copied().ok_or_else(|| invalid!("{self} has no axis {axis}"))
    }

    pub fn sizes_at(self, axes: &[usize]) -> Result<Vec<Size<'c>>> {
        axes.iter().map(|&axis| self.size(axis)).collect()
    }

    /// The sizes of a tensor that must have rank `N`: `let [n, h, w, c] = x.size_array()?`.
    pub fn size_array<const N: usize>(self) -> Result<[Size<'c>; N]> {
        self.sizes().try_into().map_err(|_| invalid!("expected a tensor of rank {N}, found {self}"))
    }

    /// The leading sizes and the last `N`.
    pub fn trailing_sizes<const N: usize>(self) -> Result<(Vec<Size<'c>>, [Size<'c>; N])> {
        let split = self.sizes().split_last_chunk().map(|(leading, last)| (leading.to_vec(), *last));
        split.ok_or_else(|| invalid!("expected a tensor of rank {N} or more, found {self}"))
    }

    /// The number of elements.
    pub fn volume(self) -> Size<'c> {
        self.sizes().into_iter().product()
    }

    pub fn is_empty(self) -> bool {
        self.sizes().into_iter().any(|size| size == 0)
    }

    pub fn has_open_size(self) -> bool {
        self.builder.open_sizes(self.raw).is_some_and(|sizes| super::symbols::any_open(&sizes))
    }

    pub fn sized_type(self) -> SizedType<'c> {
        SizedType { dtype: self.dtype(), sizes: self.sizes() }
    }

    /// This element type with other sizes.
    pub fn with_sizes(self, sizes: impl Sizes<'c>) -> SizedType<'c> {
        SizedType::new(self.dtype(), sizes)
    }

    /// Makes an op whose result has this value's sizes.
    pub(super) fn alike(self, op: Hlo<'c, Self>, dtype: DType) -> Self {
        match self.builder.open_sizes(self.raw) {
            Some(sizes) => self.builder.open_unchecked(op, &[SizedType { dtype, sizes }])[0],
            None => self.builder.unchecked(op, TensorType::new(dtype, &*self.ty.dims)),
        }
    }
}

impl<'c> From<Value<'c>> for ir::Value<'c> {
    fn from(value: Value<'c>) -> Self {
        value.raw
    }
}

/// Displays the type, for messages.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_open_size() { self.sized_type().fmt(f) } else { self.ty.fmt(f) }
    }
}
