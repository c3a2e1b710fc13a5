//! A safe layer over melior and MLIR's C API.
//!
//! Invariant: nothing is freed before its [`Context`]. Every op lives under one root op, and
//! erasing an op only unlinks its operands and parks it there. So handles are `Copy`, cannot
//! dangle, and need no lifetime but the context's. A compilation uses one context.
#![allow(unsafe_code)]

mod attribute;
mod block;
mod context;
mod function;
pub mod hlo;
mod names;
mod operation;
mod types;
mod value;

pub use attribute::Attr;
pub use block::{Block, Cursor};
pub use context::{Context, Location};
pub use function::{Function, Module};
pub use names::*;
pub use operation::{NewOp, Operation};
pub use types::{Element, Type};
pub use value::Value;

use mlir_sys::MlirStringRef;

fn string_ref(bytes: &[u8]) -> MlirStringRef {
    MlirStringRef { data: bytes.as_ptr().cast(), length: bytes.len() }
}

/// # Safety
/// The string outlives `'a`, as those that a context interns outlive its handles.
unsafe fn bytes<'a>(string: MlirStringRef) -> &'a [u8] {
    match string.length {
        0 => &[],
        length => unsafe { std::slice::from_raw_parts(string.data.cast(), length) },
    }
}

/// # Safety
/// As for [`bytes`].
unsafe fn text<'a>(string: MlirStringRef) -> &'a str {
    std::str::from_utf8(unsafe { bytes(string) }).unwrap_or("\u{fffd}")
}

/// Defines a `Copy` handle that compares and hashes by identity.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'c> {
            pub(super) context: &'c $crate::ir::Context,
            pub(super) raw: $raw,
        }

        impl<'c> $name<'c> {
            pub(super) fn nullable(context: &'c $crate::ir::Context, raw: $raw) -> Option<Self> {
                (!raw.ptr.is_null()).then_some(Self { context, raw })
            }
        }

        impl PartialEq for $name<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.raw.ptr == other.raw.ptr
            }
        }

        impl Eq for $name<'_> {}

        impl std::hash::Hash for $name<'_> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.raw.ptr.hash(state);
            }
        }
    };
}

use handle;
