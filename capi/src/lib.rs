//! The C API. `include/tf2hlo.h` is made from this source, with its comments.
//!
//! Invariant: no panic leaves a function, and a null pointer is an error, not a crash. Any other pointer
//! must be what the header says, which is the safety condition of every function.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod error;
mod model;
pub mod tensor;

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use error::{Result, guarded, made, tf2hlo_error};
use tf2hlo_runtime::Device;

/// A CPU, a GPU or a TPU. A model keeps its device open, so the two may be freed in any order.
pub struct tf2hlo_device(Device);

/// The library's version, such as "0.1.0". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tf2hlo_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Bounds the threads that compute at once in this process. Call it before opening a device.
#[unsafe(no_mangle)]
pub extern "C" fn tf2hlo_set_threads(count: usize) -> *mut tf2hlo_error {
    guarded(|| Ok(tf2hlo_runtime::set_threads(count)?))
}

/// Opens a device such as "cpu", "cuda:1" or "tpu". `plugin` is the path of a PJRT plugin, or NULL for the installed one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_device_open(
    name: *const c_char,
    plugin: *const c_char,
    out: *mut *mut tf2hlo_device,
) -> *mut tf2hlo_error {
    unsafe { made(out, || Ok(tf2hlo_device(Device::open_with(text(name, "name")?, path(plugin))?))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_device_free(device: *mut tf2hlo_device) {
    unsafe { free(device) }
}

unsafe fn free<T>(object: *mut T) {
    if !object.is_null() {
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            drop(unsafe { Box::from_raw(object) })
        })));
    }
}

unsafe fn given<'a, T>(pointer: *const T, argument: &str) -> Result<&'a T> {
    unsafe { pointer.as_ref() }.ok_or_else(|| tf2hlo_error::input(format!("`{argument}` is NULL")))
}

/// An array, which may be NULL if it is empty.
unsafe fn array<'a, T>(start: *const T, count: usize, argument: &str) -> Result<&'a [T]> {
    if count == 0 {
        Ok(&[])
    } else {
        unsafe { given(start, argument).map(|_| std::slice::from_raw_parts(start, count)) }
    }
}

unsafe fn text<'a>(start: *const c_char, argument: &str) -> Result<&'a str> {
    let text = unsafe { given(start, argument).map(|_| CStr::from_ptr(start)) }?;
    text.to_str().map_err(|_| tf2hlo_error::input(format!("`{argument}` is not UTF-8")))
}

unsafe fn optional_text<'a>(start: *const c_char, argument: &str) -> Result<Option<&'a str>> {
    (!start.is_null()).then(|| unsafe { text(start, argument) }).transpose()
}

unsafe fn path<'a>(start: *const c_char) -> Option<&'a Path> {
    (!start.is_null()).then(|| Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(start) }.to_bytes())))
}

/// A name or a message can hold a zero byte, which would end it early.
fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
