//! Element types, shapes and host tensors, and the files that hold them.

#[doc(hidden)]
pub mod axes;
mod convert;
mod dtype;
pub mod io;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod proto;
mod scalar;
mod shape;
mod storage;
#[doc(hidden)]
pub mod strided;
mod tensor;
mod typed;
#[doc(hidden)]
pub mod writer;

use std::path::PathBuf;

pub use dtype::DType;
pub use scalar::Scalar;
pub use shape::{Shape, TensorType};
pub use tensor::{Element, Tensor};

/// Tensors by name, in the order they were added.
pub type Tensors = indexmap::IndexMap<String, Tensor>;

/// Why a tensor could not be made, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {}: {reason}", path.display())]
    Read { path: PathBuf, reason: String },
    #[error("cannot write {}: {reason}", path.display())]
    Write { path: PathBuf, reason: String },
    #[error("{0}")]
    Invalid(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)*)));
        }
    };
}
use ensure;
