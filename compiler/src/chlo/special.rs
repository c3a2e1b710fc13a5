//! Special functions.

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Operation;

pub fn expand<'c>(_b: &'c Builder<'c>, _op: Operation<'c>, _name: &str) -> Result<Option<Value<'c>>> {
    Ok(None)
}
