//! A program with the machine code that was made for it ahead of time, if any was.

use std::sync::Arc;

use bytes::Bytes;
use tf2hlo_program::Program;

use crate::machine::Machine;

#[derive(Clone)]
pub struct Entry {
    pub(crate) program: Arc<Program>,
    pub(crate) code: Option<StoredCode>,
}

#[derive(Clone)]
pub struct StoredCode {
    pub target: String,
    pub machine: Machine,
    /// The device memory that a call needs, if the plugin could tell.
    pub memory: Option<u64>,
    pub executable: Bytes,
}

impl From<Program> for Entry {
    fn from(program: Program) -> Self {
        Self { program: Arc::new(program), code: None }
    }
}
