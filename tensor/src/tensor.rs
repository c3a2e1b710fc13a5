//! The host tensor.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, RefUnwindSafe};
use std::sync::Arc;

use bytemuck::Pod;
use bytes::{Bytes, BytesMut};

use crate::storage::Storage;
use crate::{DType, Error, Result, Scalar, TensorType};

/// A Rust type that is laid out like one element of a tensor.
pub trait Element: Pod {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32);
elements!(u64 => U64, half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

/// An immutable row-major array on the host. Clones share their elements.
///
/// Tensors are equal when their types and bits are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    ty: TensorType,
    data: Data,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Data {
    Numbers(Bytes),
    Strings(Arc<Vec<Vec<u8>>>),
    OnDevice(Handle),
}

/// What keeps a tensor as safe to share and to unwind past as its other kinds of data do.
trait Array: Any + Send + Sync + RefUnwindSafe {}

impl<T: Any + Send + Sync + RefUnwindSafe> Array for T {}

/// Equal only to its clones.
#[derive(Clone)]
struct Handle(Arc<dyn Array>);

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

impl Tensor {
    /// Copies `values` into a tensor of the given sizes.
    pub fn new<T: Element>(dims: &[i64], values: &[T]) -> Result<Self> {
        let ty = TensorType::new(T::DTYPE, dims);
        expect_count(&ty, values.len())?;
        Self::build(ty, |bytes| {
            bytes.copy_from_slice(bytemuck::cast_slice(values));
            Ok(())
        })
    }

    /// Like [`Self::new`], without a copy of the values in between.
    #[doc(hidden)]
    pub fn from_values<T: Element>(dims: &[i64], values: impl IntoIterator<Item = T>) -> Result<Self> {
        let (ty, mut values) = (TensorType::new(T::DTYPE, dims), values.into_iter());
        Self::build(ty.clone(), |bytes| {
            let elements = bytemuck::cast_slice_mut(bytes).iter_mut().zip(&mut values);
            let written = elements.map(|(element, value)| *element = value).count();
            expect_count(&ty, written + usize::from(values.next().is_some()))
        })
    }

    /// Wraps little-endian elements without copying them.
    pub fn from_bytes(ty: TensorType, bytes: Bytes) -> Result<Self> {
        let (expected, found) = (ty.bytes()?, bytes.len());
        if ty.dtype == DType::String || expected != found {
            return Err(Error::Invalid(format!("{ty} takes {expected} bytes, but there are {found}")));
        }
        let data = Data::Numbers(bytes);
        Ok(Self { ty, data })
    }

    /// Makes a tensor of zeros, 64-byte aligned, and lets `fill` write its bytes.
    pub fn build<E: From<Error>>(
        ty: TensorType,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut storage = Storage::zeroed(ty.bytes()?)?;
        fill(storage.bytes_mut())?;
        Ok(Self::from_bytes(ty, storage.freeze())?)
    }

    /// Makes a tensor from one scalar per element, each cast to the element type.
    pub fn from_scalars(
        ty: TensorType,
        scalars: impl IntoIterator<Item = impl Into<Scalar>>,
    ) -> Result<Self> {
        let (dtype, mut scalars) = (ty.dtype, scalars.into_iter());
        Self::build(ty.clone(), |bytes| {
            let elements = bytes.chunks_exact_mut(dtype.size().max(1));
            let written = (elements.zip(&mut scalars))
                .map(|(element, scalar)| scalar.into().write(dtype, element))
                .count();
            expect_count(&ty, written + usize::from(scalars.next().is_some()))
        })
    }

    pub fn from_strings(dims: &[i64], strings: Vec<Vec<u8>>) -> Result<Self> {
        let ty = TensorType::new(DType::String, dims);
        expect_count(&ty, strings.len())?;
        let data = Data::Strings(strings.into());
        Ok(Self { ty, data })
    }

    /// A tensor without elements, which stands for an array on a device. It never leaves the runtime.
    #[doc(hidden)]
    pub fn on_device(ty: TensorType, array: impl Any + Send + Sync) -> Self {
        Self { ty, data: Data::OnDevice(Handle(Arc::new(AssertUnwindSafe(array)))) }
    }

    /// What [`Self::on_device`] was given.
    #[doc(hidden)]
    pub fn device_array<T: Any>(&self) -> Option<&T> {
        let Data::OnDevice(Handle(array)) = &self.data else { return None };
        (&**array as &dyn Any).downcast_ref::<AssertUnwindSafe<T>>().map(|array| &array.0)
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn dims(&self) -> &[i64] {
        &self.ty.dims
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.dims().iter().product::<i64>() as usize
    }

    /// The elements' little-endian bytes; none for strings.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Numbers(bytes) => bytes,
            _ => &[],
        }
    }

    /// The elements of a string tensor; none for numbers.
    pub fn strings(&self) -> &[Vec<u8>] {
        match &self.data {
            Data::Strings(strings) => strings,
            _ => &[],
        }
    }

    /// The elements, which must be of type `T`. They are copied only if they are not aligned.
    pub fn values<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        if self.dtype() != T::DTYPE {
            let (found, expected) = (self.dtype(), T::DTYPE);
            return Err(Error::Invalid(format!("the tensor holds {found}, not {expected}")));
        }
        Ok(bytemuck::try_cast_slice(self.bytes())
            .map_or_else(|_| Cow::Owned(bytemuck::pod_collect_to_vec(self.bytes())), Cow::Borrowed))
    }

    /// The numeric elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + Clone + '_ {
        let dtype = self.dtype();
        (self.bytes().chunks_exact(dtype.size().max(1))).map(move |bytes| Scalar::read(dtype, bytes))
    }

    /// The bytes that the elements take in memory.
    #[doc(hidden)]
    pub fn memory(&self) -> usize {
        self.bytes().len() + self.strings().iter().map(|it| it.len() + size_of_val(it)).sum::<usize>()
    }

    /// The same tensor, with its numbers in aligned memory of its own.
    #[doc(hidden)]
    pub fn copied(&self) -> Result<Self> {
        let Data::Numbers(bytes) = &self.data else { return Ok(self.clone()) };
        Self::copy_of(self.ty.clone(), bytes)
    }

    pub(crate) fn copy_of(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        Self::build(ty, |own| {
            own.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// Whether another tensor may hold the same elements.
    #[doc(hidden)]
    pub fn is_shared(&self) -> bool {
        match &self.data {
            Data::Numbers(bytes) => !bytes.is_unique(),
            Data::Strings(strings) => Arc::strong_count(strings) > 1,
            Data::OnDevice(_) => true,
        }
    }

    /// The bytes, to keep and to change. They are copied only if they are shared or not aligned.
    #[doc(hidden)]
    pub fn into_own_bytes(self) -> Result<BytesMut> {
        let Data::Numbers(mut bytes) = self.data else { return Ok(BytesMut::new()) };
        if !bytes.is_unique() || !bytes.as_ptr().addr().is_multiple_of(self.ty.dtype.size()) {
            let mut storage = Storage::zeroed(bytes.len())?;
            storage.bytes_mut().copy_from_slice(&bytes);
            bytes = storage.freeze();
        }
        Ok(bytes.into())
    }

    /// The same elements under other sizes.
    pub fn reshape(&self, dims: &[i64]) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), dims);
        expect_count(&ty, self.count())?;
        let data = self.data.clone();
        Ok(Self { ty, data })
    }
}

fn expect_count(ty: &TensorType, found: usize) -> Result<()> {
    match ty.count()? {
        expected if expected == found => Ok(()),
        expected => Err(Error::Invalid(format!("{ty} has {expected} elements, but there are {found}"))),
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The type and the first few elements.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{}", self.ty)?;
        for scalar in self.scalars().take(SHOWN) {
            match scalar {
                Scalar::Float(x) if self.dtype() != DType::F64 => write!(f, " {:?}", x as f32)?,
                Scalar::Float(x) => write!(f, " {x:?}")?,
                other => write!(f, " {other}")?,
            }
        }
        for string in self.strings().iter().take(SHOWN) {
            write!(f, " \"{}\"", string.escape_ascii())?;
        }
        f.write_str(if self.count() > SHOWN { " ..." } else { "" })
    }
}
