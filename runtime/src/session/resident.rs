//! Results of one cluster that stay on its accelerator for the next.
//!
//! Such a result is a [`Tensor`] that has a type and no elements. Whatever reads elements calls [`fetch`] first.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use tf2hlo_tensor::{Tensor, TensorType, Tensors, strided};

use super::array::Array;
use crate::Result;

/// An integer result of up to this many elements is fetched at once, since it may choose the next program.
const MAX_SETTING: usize = 64;

struct Resident {
    /// It may have padding, and so be larger than the tensor.
    array: Arc<Array>,
    on_host: OnceCell<Tensor>,
}

pub fn is_worth_keeping(ty: &TensorType) -> bool {
    ty.dtype.is_float() || ty.count().is_ok_and(|count| count > MAX_SETTING)
}

pub fn keep(array: Array) -> Tensor {
    Tensor::on_device(array.ty.clone(), Arc::new(Resident { array: array.into(), on_host: OnceCell::new() }))
}

fn resident(x: &Tensor) -> Option<&Arc<Resident>> {
    x.device_array()
}

pub fn is_on_device(x: &Tensor) -> bool {
    resident(x).is_some()
}

/// The array on the device, if it has just the tensor's sizes.
pub fn array_of(x: &Tensor) -> Option<&Arc<Array>> {
    resident(x).map(|it| &it.array).filter(|array| array.ty == *x.ty())
}

/// The tensor with its elements on the host.
pub fn fetch(x: &Tensor) -> Result<Tensor> {
    let Some(Resident { array, on_host }) = resident(x).map(Arc::as_ref) else { return Ok(x.clone()) };
    resized(on_host.get_or_try_init(|| array.to_host())?, x.dims())
}

pub fn fetch_all(tensors: &Tensors) -> Result<Tensors> {
    tensors.iter().map(|(name, x)| Ok((name.clone(), fetch(x)?))).collect()
}

/// Cuts a tensor to these sizes, or pads it with anything. Neither moves one whose array has the room.
pub fn resized(x: &Tensor, dims: &[i64]) -> Result<Tensor> {
    match resident(x) {
        _ if x.dims() == dims => Ok(x.clone()),
        Some(it) if it.array.ty.dims == dims || it.array.ty == *x.ty() && fits(dims, x.dims()) => {
            Ok(Tensor::on_device(TensorType::new(x.dtype(), dims), it.clone()))
        }
        _ => Ok(strided::block(&fetch(x)?, &vec![0; dims.len()], dims)?),
    }
}

fn fits(dims: &[i64], room: &[i64]) -> bool {
    dims.iter().zip(room).all(|(size, room)| size <= room)
}
