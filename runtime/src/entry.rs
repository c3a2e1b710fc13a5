//! A program with the machine code that was made for it ahead of time, if any was.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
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
    pub convolutions: Convolutions,
    pub executable: Bytes,
}

/// How machine code convolves.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Convolutions {
    /// As well as its device can, or not at all.
    Usual,
    /// Without cuDNN, since it was compiled for a GPU that was absent.
    Slow,
    /// It fails at its launch. Formats 1 and 2 were compiled so for a GPU that was absent.
    Broken,
}

impl From<Program> for Entry {
    fn from(program: Program) -> Self {
        Self { program: Arc::new(program), code: None }
    }
}
