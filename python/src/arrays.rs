//! Tensors as Python hands them over and takes them back: a name, a dtype, sizes and elements.

use std::fmt::Display;

use bytes::{Bytes, BytesMut};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};
use tf2hlo::{DType, Tensor, TensorType, Tensors};

use crate::errors::Error;

#[derive(FromPyObject)]
pub struct Given(String, String, Vec<i64>, Elements);

#[derive(FromPyObject)]
enum Elements {
    Numbers(PyBuffer<u8>),
    Strings(Vec<PyBackedBytes>),
}

pub type Returned<'py> = (String, String, Vec<i64>, Memory, Vec<Bound<'py, PyBytes>>);

/// Bytes that a numpy array takes over without a copy. Nothing else reads or writes them.
#[pyclass]
pub struct Memory(BytesMut);

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (interface, is_read_only) = (PyDict::new(py), false);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.0.len(),))?;
        interface.set_item("data", (self.0.as_mut_ptr().expose_provenance(), is_read_only))?;
        Ok(interface)
    }
}

pub fn dtype(name: &str) -> Result<DType, value::Error> {
    DType::deserialize(StrDeserializer::new(name))
}

/// A smaller array is copied faster than it is borrowed.
const MIN_BORROWED_BYTES: usize = 1 << 16;

/// A contiguous array of Python's, which stays alive and in place for as long as this does.
struct Borrowed(PyBuffer<u8>);

impl AsRef<[u8]> for Borrowed {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer is contiguous. The manual rules out writing to an input during its call.
        unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }
}

/// A vector of bytes may be a tokenizer's model, which a kernel remembers by its address.
fn may_borrow(buffer: &PyBuffer<u8>, ty: &TensorType) -> bool {
    buffer.len_bytes() >= MIN_BORROWED_BYTES
        && buffer.is_c_contiguous()
        && buffer.buf_ptr().addr().is_multiple_of(ty.dtype.size())
        && (ty.dtype != DType::U8 || ty.dims.len() > 1)
}

/// Copies of the arrays, which may be kept.
pub fn tensors(py: Python, given: Vec<Given>) -> PyResult<Tensors> {
    convert(py, given, false)
}

/// The inputs of one call, which are read in place where their layout allows.
pub fn inputs(py: Python, given: Vec<Given>) -> PyResult<Tensors> {
    convert(py, given, true)
}

fn convert(py: Python, given: Vec<Given>, borrows: bool) -> PyResult<Tensors> {
    let tensor = |dtype: &str, dims: Vec<i64>, elements| -> Result<Tensor, Box<dyn std::error::Error>> {
        let ty = TensorType::new(self::dtype(dtype)?, dims);
        match elements {
            Elements::Strings(strings) => {
                Ok(Tensor::from_strings(&ty.dims, strings.iter().map(|text| text.to_vec()).collect())?)
            }
            Elements::Numbers(buffer) if borrows && may_borrow(&buffer, &ty) => {
                Ok(Tensor::from_bytes(ty, Bytes::from_owner(Borrowed(buffer)))?)
            }
            Elements::Numbers(buffer) => Tensor::build(ty, |bytes| Ok(buffer.copy_to_slice(py, bytes)?)),
        }
    };
    let named = |Given(name, dtype, dims, elements)| match tensor(&dtype, dims, elements) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(Error::new_err(format!("`{name}`: {error}"))),
    };
    given.into_iter().map(named).collect()
}

pub fn arrays(py: Python<'_>, tensors: Tensors) -> PyResult<Vec<Returned<'_>>> {
    let array = |(name, x): (String, Tensor)| {
        let ty = x.ty().clone();
        let no_room = |why: &dyn Display| Error::new_err(format!("cannot copy `{name}`, a {ty}: {why}"));
        let text = x.strings().iter().map(Vec::len).sum();
        tf2hlo_tensor::memory::check(text).map_err(|error| no_room(&error))?;
        let string = |text: &Vec<u8>| PyBytes::new_with(py, text.len(), |to| fill(to, text));
        let strings = x.strings().iter().map(string).collect::<PyResult<_>>();
        let strings = strings.map_err(|_| no_room(&"out of memory"))?;
        let memory = Memory(x.into_own_bytes().map_err(|error| no_room(&error))?);
        Ok((name, ty.dtype.to_string(), ty.dims, memory, strings))
    };
    tensors.into_iter().map(array).collect()
}

fn fill(to: &mut [u8], from: &[u8]) -> PyResult<()> {
    to.copy_from_slice(from);
    Ok(())
}
