//! Arrays on a device.

use std::sync::Arc;

use tf2hlo_targets::Platform;
use tf2hlo_tensor::{Tensor, TensorType};

use super::{Client, Shared, ffi};
use crate::{Error, Result};

pub struct Buffer {
    pub(super) client: Arc<Client>,
    pub(super) handle: Shared,
    /// The host memory that the device may be reading in place.
    host: Option<Tensor>,
}

impl Buffer {
    /// Puts a tensor on one of the client's devices, without a copy on the CPU.
    pub(super) fn upload(client: &Arc<Client>, device: Shared, tensor: &Tensor) -> Result<Self> {
        // Another device would go on reading the tensor after the call, even if the buffer is dropped.
        let in_place = client.platform == Platform::Cpu;
        let index = (ffi::BUFFER_TYPES.iter().position(|&(dtype, _)| dtype == tensor.dtype()))
            .ok_or_else(|| Error::Device(format!("a device cannot hold {}", tensor.ty())))?;
        let request = ffi::BufferFromHost {
            client: client.handle.0,
            data: tensor.bytes().as_ptr(),
            r#type: index as i32 + 1,
            dims: tensor.dims().as_ptr(),
            num_dims: tensor.dims().len(),
            host_buffer_semantics: if in_place { ffi::HOST_BUFFER_SHARED } else { ffi::HOST_BUFFER_COPIED },
            device: device.0,
            ..Default::default()
        };
        // SAFETY: the bytes match the type and sizes. They outlive the call, and `host` keeps
        // them for as long as the buffer.
        unsafe {
            let made = client.plugin.call(request)?;
            let mut buffer = Self::adopt(client, made.buffer);
            buffer.host = in_place.then(|| tensor.clone());
            let event = made.done_with_host_buffer;
            client.plugin.call(ffi::EventDestroy { event, ..Default::default() })?;
            Ok(buffer)
        }
    }

    /// # Safety
    /// `handle` is a buffer of this client that nothing else owns.
    pub(super) unsafe fn adopt(client: &Arc<Client>, handle: ffi::Handle) -> Self {
        Self { client: client.clone(), handle: Shared(handle), host: None }
    }

    pub fn bytes(&self) -> Result<u64> {
        let request = ffi::BufferSize { buffer: self.handle.0, ..Default::default() };
        // SAFETY: this owns the handle.
        Ok(unsafe { self.client.plugin.call(request) }?.on_device_size_in_bytes as u64)
    }

    pub fn to_host(&self, ty: &TensorType) -> Result<Tensor> {
        Tensor::build(ty.clone(), |bytes| {
            if bytes.is_empty() {
                return Ok(());
            }
            // Without a layout the bytes come in the device's order, which a TPU picks by shape.
            let order: Vec<_> = (0..ty.dims.len() as i64).rev().collect();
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
