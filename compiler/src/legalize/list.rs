//! Tensor lists as buffers.

use crate::builder::Value;

#[derive(Clone)]
pub struct List<'c> {
    pub buffer: Value<'c>,
}
