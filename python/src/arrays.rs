//! Tensors as Python hands them over and takes them back: a name, a dtype, sizes and elements.

use std::fmt::Display;

use bytes::BytesMut;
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

/// The elements are copied, since Python may change them once the interpreter's lock is released.
pub fn tensors(py: Python, given: Vec<Given>) -> PyResult<Tensors> {
    let tensor = |dtype: &str, dims: Vec<i64>, elements| -> Result<Tensor, Box<dyn std::error::Error>> {
        let dtype = self::dtype(dtype)?;
        match elements {
            Elements::Strings(strings) => {
                Ok(Tensor::from_strings(&dims, strings.iter().map(|text| text.to_vec()).collect())?)
            }
            Elements::Numbers(buffer) => {
                Tensor::build(TensorType::new(dtype, dims), |bytes| Ok(buffer.copy_to_slice(py, bytes)?))
            }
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
