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
mod cpu_code;
mod device;
mod entry;
mod environment;
mod error;
mod exit;
mod fork;
mod instance;
mod machine;
mod pjrt;
#[doc(hidden)]
pub mod profile;
mod session;
mod threads;
#[cfg(feature = "xla-rs")]
mod xla_rs;

pub use bundle::{Bundle, Compiled, LoadedBundle};
pub use device::Device;
use error::Result;
pub use error::{Error, ErrorKind};
pub use tf2hlo_host::{Attribute, register_op};
pub use tf2hlo_program::{Dim, InputShapes, OpenShape, Port, Signature};
pub use tf2hlo_tensor::{DType, Tensor, Tensors, io};
pub use threads::set_threads;
#[doc(hidden)]
pub use {
    backend::Backend,
    device::{Description, Engine, Object},
    entry::Entry,
    exit::wait_for_compiles,
    instance::{CompileLimit, Compiler, Fit, Instance, Wanted, poll_for_interrupts},
    session::{Executable, Session},
};
