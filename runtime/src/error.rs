//! Why a model could not be loaded or run.

use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device or its plugin cannot be used, or it refused a request.
    #[error("{0}")]
    Device(String),
    #[error("cannot load bundle {}: {reason}", path.display())]
    Bundle { path: PathBuf, reason: String },
    /// The inputs or the saved state do not fit.
    #[error("{0}")]
    Input(String),
    /// A server does not let the model compile now.
    #[doc(hidden)]
    #[error("{0}")]
    MayNotCompile(String),
    /// A run-time check failed, where TensorFlow would raise an error too.
    #[error("node `{node}` ({op}) failed: {message}")]
    Check { node: String, op: String, message: String },
    #[error(transparent)]
    Signature(#[from] tf2hlo_program::SignatureError),
    #[error(transparent)]
    Target(#[from] tf2hlo_targets::Error),
    #[error(transparent)]
    Tensor(#[from] tf2hlo_tensor::Error),
}

/// What kind of thing went wrong, for a caller to act on. Messages may be reworded, and kinds stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written, or it is a damaged bundle or file of tensors.
    File,
    /// The model is not valid, or not for these sizes or values. TensorFlow would reject it too.
    Invalid,
    /// The signature's name, the inputs or the state are not what the model or the bundle takes.
    Input,
    /// A node failed while running, as it does in TensorFlow.
    Check,
    /// TensorFlow can do this, and tf2hlo cannot.
    Unsupported,
    /// One of tf2hlo's limits was passed.
    Limit,
    /// The device, the target or the plugin cannot be used, or it failed.
    Device,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Device(_) | Self::Target(_) => ErrorKind::Device,
            Self::Bundle { .. } => ErrorKind::File,
            Self::Input(_) | Self::Signature(_) => ErrorKind::Input,
            Self::MayNotCompile(_) => ErrorKind::Limit,
            Self::Check { .. } => ErrorKind::Check,
            Self::Tensor(error) => error.into(),
        }
    }
}

#[doc(hidden)]
impl From<&tf2hlo_tensor::Error> for ErrorKind {
    fn from(error: &tf2hlo_tensor::Error) -> Self {
        match error {
            tf2hlo_tensor::Error::Read { .. } | tf2hlo_tensor::Error::Write { .. } => Self::File,
            _ => Self::Input,
        }
    }
}
