//! Arrays on a device.

use std::sync::Arc;

use tf2hlo_tensor::{Tensor, TensorType};

use super::{Client, Shared, ffi};
use crate::{Error, Result};

pub struct Buffer {
    client: Arc<Client>,
    pub(super) handle: Shared,
    ty: TensorType,
    /// The host memory that the device may be reading in place.
    host: Option<Tensor>,
}

impl Buffer {
    /// Puts a tensor on the device, without a copy where the device can read host memory.
    /// Such a buffer must not be donated.
    pub fn share(client: &Arc<Client>, tensor: &Tensor) -> Result<Self> {
        // Another device would go on reading the tensor after the call, even if the buffer is dropped.
        let semantics = if client.is_host { ffi::HOST_BUFFER_SHARED } else { ffi::HOST_BUFFER_COPIED };
        let mut buffer = Self::upload(client, tensor, semantics)?;
        buffer.host = Some(tensor.clone());
        Ok(buffer)
    }

    /// Copies a tensor into memory that the device owns.
    pub fn copy(client: &Arc<Client>, tensor: &Tensor) -> Result<Self> {
        Self::upload(client, tensor, ffi::HOST_BUFFER_COPIED)
    }

    fn upload(client: &Arc<Client>, tensor: &Tensor, semantics: i32) -> Result<Self> {
        let index = (ffi::BUFFER_TYPES.iter().position(|&(dtype, _)| dtype == tensor.dtype()))
            .ok_or_else(|| Error::Device(format!("a device cannot hold {}", tensor.ty())))?;
        let request = ffi::BufferFromHost {
            client: client.handle.0,
            data: tensor.bytes().as_ptr(),
            r#type: index as i32 + 1,
            dims: tensor.dims().as_ptr(),
            num_dims: tensor.dims().len(),
            host_buffer_semantics: semantics,
            device: client.device.0,
            ..Default::default()
        };
        // SAFETY: the bytes match the type and sizes. They outlive the call, and `share` keeps
        // them for as long as the buffer.
        unsafe {
            let made = client.plugin.call(request)?;
            let buffer = Self::adopt(client, made.buffer, tensor.ty().clone());
            let event = made.done_with_host_buffer;
            client.plugin.call(ffi::EventDestroy { event, ..Default::default() })?;
            Ok(buffer)
        }
    }

    /// # Safety
    /// `handle` is a buffer of this client that nothing else owns.
    pub(super) unsafe fn adopt(client: &Arc<Client>, handle: ffi::Handle, ty: TensorType) -> Self {
        Self { client: client.clone(), handle: Shared(handle), ty, host: None }
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The tensor that this buffer was shared from.
    pub fn host(&self) -> Option<&Tensor> {
        self.host.as_ref()
    }

    pub fn to_host(&self) -> Result<Tensor> {
        Tensor::build(self.ty.clone(), |bytes| {
            if bytes.is_empty() {
                return Ok(());
            }
            // Without a layout the bytes come in the device's order, which a TPU picks by shape.
            let order: Vec<_> = (0..self.ty.dims.len() as i64).rev().collect();
            let tiled = ffi::TiledLayout {
                minor_to_major: order.as_ptr(),
                minor_to_major_size: order.len(),
                ..Default::default()
            };
            let mut layout = ffi::MemoryLayout { tiled, r#type: ffi::LAYOUT_TILED, ..Default::default() };
            let request = ffi::BufferToHost {
                src: self.handle.0,
                host_layout: &mut layout,
                dst: bytes.as_mut_ptr(),
                dst_size: bytes.len(),
                ..Default::default()
            };
            let plugin = self.client.plugin;
            // SAFETY: the plugin checks the size, and the copy has ended before `bytes` does.
            unsafe { plugin.finish(plugin.call(request)?.event) }
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let request = ffi::BufferDestroy { buffer: self.handle.0, ..Default::default() };
        // SAFETY: this owns the handle.
        let _ = unsafe { self.client.plugin.call(request) };
    }
}
