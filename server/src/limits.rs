//! Bounds on the memory that requests take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tf2hlo_tensor::Tensors;

use crate::status::{Result, Status};

/// Work on more bytes than this would keep a thread from its other connections for too long.
const QUICK_BYTES: usize = 256 << 10;

/// What the tensors of one request may still take.
#[derive(Clone)]
pub struct Room {
    limit: usize,
    used: usize,
}

impl Room {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    #[inline]
    pub fn take(&mut self, bytes: usize) -> Result<()> {
        self.used = self.used.saturating_add(bytes);
        if self.used <= self.limit { Ok(()) } else { Err(too_large("its tensors take", self.limit)) }
    }
}

pub fn too_large(subject: &str, limit: usize) -> Status {
    Status::resource_exhausted(format!(
        "the request is too large: {subject} over {limit} bytes (--max-request-bytes)"
    ))
}

/// The bytes of all requests that are being read or are waiting.
pub struct Pending {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// Some of those bytes, until it is dropped.
pub struct Held {
    used: Arc<AtomicUsize>,
    bytes: usize,
    limit: usize,
}

impl Pending {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn hold(&self, bytes: usize) -> Result<Held> {
        let mut held = Held { used: self.used.clone(), bytes: 0, limit: self.limit };
        held.grow(bytes).map(|()| held)
    }
}

impl Held {
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).map(|_| self.bytes += bytes).map_err(|_| {
            let limit = self.limit;
            Status::unavailable(format!(
                "the server is overloaded: its requests take {limit} bytes (--max-pending-bytes)"
            ))
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}

pub fn memory(tensors: &Tensors) -> usize {
    tensors.values().map(|tensor| tensor.memory()).sum()
}

/// Reads or writes so many bytes, while another thread takes over this one's connections if they are many.
pub fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > QUICK_BYTES { tokio::task::block_in_place(work) } else { work() }
}
