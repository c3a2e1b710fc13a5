//! Results of the CPU as tensors, without a copy.

use bytes::Bytes;
use tf2hlo_tensor::{Tensor, TensorType};

use super::{Buffer, Shared, ffi, slice};
use crate::Result;

/// A smaller result is copied, so that it does not keep the client alive.
const MIN_BYTES: usize = 1 << 16;

struct View {
    _buffer: Buffer,
    start: Shared,
    len: usize,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer is alive, and nothing else has it to donate or delete.
        unsafe { slice(self.start.0.cast(), self.len) }
    }
}

impl Buffer {
    /// For a buffer of the CPU, whose results are in row-major order.
    pub(super) fn into_tensor(self, ty: &TensorType) -> Result<Tensor> {
        let request = ffi::BufferPointer { buffer: self.handle.0, ..Default::default() };
        // SAFETY: this owns the handle.
        let start = Shared(unsafe { self.client.plugin.call(request) }?.device_memory_ptr);
        let len = self.bytes()? as usize;
        let tensor = Tensor::from_bytes(ty.clone(), Bytes::from_owner(View { _buffer: self, start, len }))?;
        if len >= MIN_BYTES {
            return Ok(tensor);
        }
        Tensor::build(ty.clone(), |bytes| {
            bytes.copy_from_slice(tensor.bytes());
            Ok(())
        })
    }
}
