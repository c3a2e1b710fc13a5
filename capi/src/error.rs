//! Errors, and the guard that turns a panic into one.

use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use tf2hlo_runtime::ErrorKind;

pub type Result<T> = std::result::Result<T, tf2hlo_error>;

/// What kind of thing went wrong. Messages may be reworded and kinds stay, though more may come.
pub type tf2hlo_kind = i32;
/// A file could not be read, or it is a damaged bundle.
pub const TF2HLO_FILE: tf2hlo_kind = 1;
/// The model is not valid, or not for these sizes or values. TensorFlow would reject it too.
pub const TF2HLO_INVALID: tf2hlo_kind = 2;
/// An argument, the signature's name, the inputs or the state are not what the function or the model takes.
pub const TF2HLO_INPUT: tf2hlo_kind = 3;
/// A node failed while running, as it does in TensorFlow.
pub const TF2HLO_CHECK: tf2hlo_kind = 4;
/// TensorFlow can do this, and tf2hlo or this build of it cannot.
pub const TF2HLO_UNSUPPORTED: tf2hlo_kind = 5;
/// One of tf2hlo's limits was passed.
pub const TF2HLO_LIMIT: tf2hlo_kind = 6;
/// The device or its plugin cannot be used, or it failed.
pub const TF2HLO_DEVICE: tf2hlo_kind = 7;
/// A bug in tf2hlo.
pub const TF2HLO_INTERNAL: tf2hlo_kind = 8;

/// Why a function failed.
#[derive(Clone)]
pub struct tf2hlo_error {
    kind: tf2hlo_kind,
    message: CString,
}

impl tf2hlo_error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let kind = match kind {
            ErrorKind::File => TF2HLO_FILE,
            ErrorKind::Invalid => TF2HLO_INVALID,
            ErrorKind::Input => TF2HLO_INPUT,
            ErrorKind::Check => TF2HLO_CHECK,
            ErrorKind::Unsupported => TF2HLO_UNSUPPORTED,
            ErrorKind::Limit => TF2HLO_LIMIT,
            ErrorKind::Device => TF2HLO_DEVICE,
            _ => TF2HLO_INTERNAL,
        };
        Self { kind, message: crate::c_text(&message.to_string()) }
    }

    pub fn input(message: String) -> Self {
        Self::new(ErrorKind::Input, message)
    }
}

impl From<tf2hlo_runtime::Error> for tf2hlo_error {
    fn from(error: tf2hlo_runtime::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

#[cfg(feature = "compiler")]
impl From<tf2hlo::Error> for tf2hlo_error {
    fn from(error: tf2hlo::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

pub fn guarded(work: impl FnOnce() -> Result<()>) -> *mut tf2hlo_error {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let why =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let message = crate::c_text(&format!("a bug in tf2hlo: {}", why.unwrap_or("it panicked")));
        Err(tf2hlo_error { kind: TF2HLO_INTERNAL, message })
    });
    outcome.map_or_else(|error| Box::into_raw(error.into()), |()| null_mut())
}

/// Puts what `find` gives into `out`, or else NULL.
pub unsafe fn found<T>(out: *mut *const T, find: impl FnOnce() -> Result<*const T>) -> *mut tf2hlo_error {
    guarded(|| unsafe {
        if out.is_null() {
            return Err(tf2hlo_error::input("`out` is NULL".to_owned()));
        }
        out.write(std::ptr::null());
        find().map(|object| out.write(object))
    })
}

/// Like [`found`], for an object that the caller is to free.
pub unsafe fn made<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> *mut tf2hlo_error {
    unsafe { found::<T>(out.cast(), || Ok(Box::into_raw(Box::new(make()?)))) }
}

/// It is 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_error_kind(error: *const tf2hlo_error) -> tf2hlo_kind {
    unsafe { error.as_ref() }.map_or(0, |error| error.kind)
}

/// The text lives as long as the error. It is empty for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_error_message(error: *const tf2hlo_error) -> *const c_char {
    unsafe { error.as_ref() }.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_error_free(error: *mut tf2hlo_error) {
    unsafe { crate::free(error) }
}
