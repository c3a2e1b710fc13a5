//! Memory for tensors, aligned so that a CPU device can use it without a copy.

use bytes::Bytes;

use crate::{Result, memory};

const ALIGNMENT: usize = 64;

/// Zeroed, aligned bytes that are still being filled.
pub(crate) struct Storage {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Storage {
    pub fn zeroed(len: usize) -> Result<Self> {
        memory::check(len)?;
        let mut memory: Vec<u8> =
            bytemuck::allocation::try_zeroed_vec(len + ALIGNMENT - 1).map_err(|()| memory::refused(len))?;
        memory::prefer_huge_pages(&mut memory);
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { memory, start, len })
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len]
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..self.start + self.len)
    }
}
