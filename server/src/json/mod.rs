//! JSON in requests and replies. As in Serving, `NaN` and `Infinity` stand bare, and bytes as `{"b64": ...}`.
//!
//! Tensors are read and written straight from and to the text. A tree of values would take many times
//! the memory.

mod read;
mod write;

pub use read::{Elements, Fields, Reader, each_field, each_item, is_base64, reader, string, syntax};
pub use write::{Values, check_size, float, quoted, separated};
