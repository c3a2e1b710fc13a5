//! Constants.

use tf2hlo_program::Argument;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::symbols::any_open;
use super::{Builder, SizedType, Sizes, Value};
use crate::error::{Result, ensure, unsupported};
use crate::ir::hlo::Hlo;

/// The most bytes that a constant puts into the IR. A larger one is a weight.
const INLINE_BYTES: usize = 256;

fn scalar_tensor(dtype: DType, value: Scalar) -> Tensor {
    Tensor::from_scalars(TensorType::new(dtype, []), [value]).expect("a number fits a numeric scalar")
}

impl<'c> Builder<'c> {
    /// A tensor known at compile time. A large one becomes an argument, named after the node.
    pub fn constant(&'c self, tensor: &Tensor) -> Result<Value<'c>> {
        let (bytes, size) = (tensor.bytes(), tensor.dtype().size());
        if tensor.dtype() == DType::String {
            return Err(unsupported!("a device cannot hold strings"));
        }
        if bytes.len() <= INLINE_BYTES {
            return self.op1(Hlo::Constant(tensor.clone()), tensor.ty().clone());
        }
        match tensor.scalars().next() {
            Some(first) if bytes[size..] == bytes[..bytes.len() - size] => {
                self.full(tensor.dtype(), tensor.dims(), first)
            }
            _ => Ok(self.weight(self.location().to_string(), tensor)),
        }
    }

    /// An argument that always has this value.
    pub fn weight(&'c self, name: String, value: &Tensor) -> Value<'c> {
        self.argument(Argument::Weight { name, value: value.clone() }, value.ty())
    }

    /// A constant from its elements in row-major order, each cast to `dtype`.
    pub fn array(
        &'c self,
        dtype: DType,
        dims: &[i64],
        elements: impl IntoIterator<Item = impl Into<Scalar>>,
    ) -> Result<Value<'c>> {
        self.constant(&Tensor::from_scalars(TensorType::new(dtype, dims), elements)?)
    }

    /// A constant of rank 1.
    pub fn vector<T: Copy + Into<Scalar>>(&'c self, dtype: DType, elements: &[T]) -> Result<Value<'c>> {
        self.array(dtype, &[elements.len() as i64], elements.iter().copied())
    }

    /// A constant of rank 0.
    pub fn scalar(&'c self, dtype: DType, value: impl Into<Scalar>) -> Value<'c> {
        self.or_fault(self.full(dtype, &[], value), || self.scalar(DType::Bool, false))
    }

    /// A constant with one value everywhere.
    pub fn full(
        &'c self,
        dtype: DType,
        sizes: impl Sizes<'c>,
        value: impl Into<Scalar>,
    ) -> Result<Value<'c>> {
        if dtype == DType::String {
            return Err(unsupported!("a device cannot hold strings"));
        }
        let ty = SizedType::new(dtype, sizes);
        // A constant that is empty in the sample would not hold the value.
        if any_open(&ty.sizes) && ty.sizes.iter().any(|size| size.sample == 0) {
            return self.scalar(dtype, value.into()).broadcast_to(ty.sizes);
        }
        self.open_op1(Hlo::Constant(scalar_tensor(dtype, value.into())), ty, &[])
    }

    /// Each element's index along `axis`.
    pub fn iota(&'c self, dtype: DType, sizes: impl Sizes<'c>, axis: usize) -> Result<Value<'c>> {
        let sizes = sizes.to_sizes();
        ensure!(axis < sizes.len(), "shape {sizes:?} has no axis {axis}");
        self.open_op1(Hlo::Iota { axis }, SizedType { dtype, sizes }, &[])
    }
}

impl<'c> Value<'c> {
    /// A constant of this value's type and shape.
    pub fn constant_like(self, value: impl Into<Scalar>) -> Self {
        let (b, value) = (self.builder, value.into());
        if self.rank() == 0 {
            return b.scalar(self.dtype(), value);
        }
        self.alike(Hlo::ConstantLike { like: self, value }, self.dtype())
    }

    /// A scalar constant of this value's element type.
    pub fn scalar_like(self, value: impl Into<Scalar>) -> Self {
        self.builder.scalar(self.dtype(), value)
    }
}
