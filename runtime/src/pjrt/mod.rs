//! A safe wrapper over the PJRT C API.
//!
//! PJRT's objects are thread-safe, so all of these are `Send` and `Sync`. Buffers and executables
//! keep their client alive, and plugins are never unloaded. Every call has finished on the device
//! when it returns.
#![allow(unsafe_code)]

mod buffer;
mod client;
mod executable;
mod ffi;
mod group;
mod inline;
mod kernels;
mod plugin;
mod topology;
mod values;
mod view;

use buffer::Buffer;
use client::Client;
use executable::Executable;
pub use group::Group;
pub use plugin::Plugin;
pub use topology::Topology;

/// A handle that may move between threads.
#[derive(Clone, Copy)]
struct Shared(ffi::Handle);

// SAFETY: the PJRT API may be called on any of its objects from any thread.
unsafe impl Send for Shared {}
unsafe impl Sync for Shared {}

/// Views an array that the plugin returned, which may be null when it is empty.
///
/// # Safety
/// `start` points at `len` values that outlive the slice.
unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// Copies a string that the plugin returned.
///
/// # Safety
/// `start` points at `len` bytes.
unsafe fn text(start: *const u8, len: usize) -> String {
    String::from_utf8_lossy(unsafe { slice(start, len) }).into_owned()
}
