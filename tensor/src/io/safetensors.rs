//! The safetensors format.

use std::io::Write;

use bytes::Bytes;
use itertools::Itertools;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use super::Fault;
use crate::{DType, Tensor, TensorType, Tensors};

const TYPES: [(DType, Dtype); 14] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

pub fn read(bytes: &Bytes) -> Result<Tensors, Fault> {
    let file = SafeTensors::deserialize(bytes);
    let views = file.map_err(|error| format!("it is damaged, or is not safetensors ({error})"))?.tensors();
    let tensor = |(name, view): (String, TensorView)| {
        let &(dtype, _) = (TYPES.iter().find(|(_, stored)| *stored == view.dtype()))
            .ok_or_else(|| format!("`{name}` has the unsupported type {}", view.dtype()))?;
        let dims = view.shape().iter().map(|&d| d as i64).collect_vec();
        let data = bytes.slice_ref(view.data());
        Ok((name, Tensor::from_bytes(TensorType::new(dtype, dims), data)?))
    };
    (views.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(tensor)).collect()
}

pub fn write(mut file: impl Write, tensors: &Tensors) -> Result<(), Fault> {
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        let &(_, stored) = (TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()))
            .ok_or_else(|| format!("safetensors cannot hold `{name}`, a {}; use .json", tensor.ty()))?;
        let shape = tensor.dims().iter().map(|&d| d as usize).collect();
        views.push((name, TensorView::new(stored, shape, tensor.bytes())?));
    }
    Ok(file.write_all(&safetensors::serialize(views, None)?)?)
}
