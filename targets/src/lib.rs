//! What differs between the machines that tf2hlo compiles for: the plugin, its options, and the
//! lowerings that run best there.

mod cpu;
mod cuda;
mod options;
mod platform;
mod plugin;
mod target;
mod tpu;

pub use cpu::Baseline;
pub use options::{Compilation, Setting, Settings};
pub use platform::Platform;
pub use plugin::{Wheels, search_packages};
pub use target::{Accelerator, Precision, Processor, Target, Topology, Tuning};

/// Why a target or its plugin cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;
