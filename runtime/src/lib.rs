//! Runs compiled TensorFlow models on PJRT devices. It builds without LLVM.
//!
//! ```no_run
//! use tf2hlo_runtime::{Bundle, Device, io};
//!
//! let model = Bundle::open("model.hlopkg")?.load(&Device::open("cpu")?);
//! let outputs = model.run(None, &io::read("inputs.npz")?)?;
//! # Ok::<(), tf2hlo_runtime::Error>(())
//! ```

mod backend;
mod bundle;
mod device;
mod launch;
mod machine;
mod pjrt;
mod session;
#[cfg(feature = "xla-rs")]
mod xla_rs;

use std::path::PathBuf;

#[doc(hidden)]
pub use backend::Backend;
pub use bundle::{Bundle, Compiled, LoadedBundle};
pub use device::Device;
#[doc(hidden)]
pub use device::{Access, Description, Engine, Object};
#[doc(hidden)]
pub use launch::{Launcher, Turn};
#[doc(hidden)]
pub use session::{Executable, Session};
pub use tf2hlo_program::{Port, Signature};
pub use tf2hlo_tensor::{DType, Tensor, Tensors, io};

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

type Result<T, E = Error> = std::result::Result<T, E>;
