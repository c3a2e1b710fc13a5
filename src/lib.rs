//! Compiles TensorFlow models to StableHLO and runs them on PJRT devices, without TensorFlow.
//!
//! ```no_run
//! use tf2hlo::{Device, Model, io};
//!
//! let model = Model::open("saved_model")?.load(&Device::open("cpu")?);
//! let outputs = model.run(None, &io::read("inputs.npz")?)?;
//! # Ok::<(), tf2hlo::Error>(())
//! ```
//!
//! A program that only runs bundles can depend on `tf2hlo-runtime`, which needs no LLVM.

mod bundling;
#[doc(hidden)]
pub mod cli;
mod cluster_inputs;
mod export;
mod frontend;
mod harness;
mod loaded;
mod merging;
mod model;
mod padding_test;
mod ranges;
mod served;
mod sizes_seen;

pub use export::{to_vhlo, write_with_weights};
pub use loaded::{LoadOptions, LoadedModel};
/// That of the command and of the Python module. Host ops make a block for each string, and large tensors anew
/// in each call, and it does both several times as fast as glibc.
#[doc(hidden)]
pub use mimalloc::MiMalloc as Allocator;
pub use model::Model;
pub use tf2hlo_compiler::{Request, Selection, Stage};
pub use tf2hlo_program::{Dim, InputShapes, OpenShape, Port, Signature};
pub use tf2hlo_runtime::{
    Attribute, Bundle, Compiled, Device, ErrorKind, LoadedBundle, register_op, set_threads,
};
pub use tf2hlo_targets::{Precision, Target};
pub use tf2hlo_tensor::{DType, Shape, Tensor, TensorType, Tensors, io};

/// Why a model, an input or a device was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Compile(#[from] tf2hlo_compiler::Error),
    #[error(transparent)]
    Runtime(#[from] tf2hlo_runtime::Error),
    #[error(transparent)]
    Signature(#[from] tf2hlo_program::SignatureError),
    #[error(transparent)]
    Tensor(#[from] tf2hlo_tensor::Error),
    /// Something was asked of a bundle that needs the model it was made from.
    #[error("a bundle is compiled already, so {0} needs the original model")]
    AlreadyCompiled(&'static str),
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Compile(error) => kind_of(error),
            Self::Runtime(error) => error.kind(),
            Self::Signature(_) => ErrorKind::Input,
            Self::Tensor(error) => error.into(),
            Self::AlreadyCompiled(_) => ErrorKind::Unsupported,
        }
    }
}

/// A message of the library, with another interface's way to register an op.
#[doc(hidden)]
pub fn respelled(message: &str, how_to_register: &str) -> String {
    message.replace(tf2hlo_compiler::REGISTER_IN_RUST, how_to_register)
}

fn kind_of(error: &tf2hlo_compiler::Error) -> ErrorKind {
    use tf2hlo_compiler::Error::*;
    match error {
        File(_) => ErrorKind::File,
        Input(_) => ErrorKind::Input,
        Invalid(_) => ErrorKind::Invalid,
        Limit(_) => ErrorKind::Limit,
        // One invalid node is enough for TensorFlow to reject the model too.
        Nodes { refusals, .. } => {
            let kinds = refusals.iter().map(|refusal| kind_of(&refusal.error));
            kinds.min_by_key(|kind| *kind != ErrorKind::Invalid).unwrap_or(ErrorKind::Invalid)
        }
        _ => ErrorKind::Unsupported,
    }
}

pub type Result<T> = std::result::Result<T, Error>;
