//! What differs between the machines that tf2hlo compiles for: the plugin, its options, and the
//! lowerings that run best there.

mod cpu;
mod options;
mod plugin;

use std::fmt;
use std::str::FromStr;

pub use plugin::Wheel;

/// Why a target or its plugin cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

/// A kind of machine to compile for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    #[default]
    Cpu,
}

/// The rewrites that a target gains from. The default is none: portable StableHLO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// Fold per-channel scales into weights, and compute what depends on weights alone just once.
    pub prepare_weights: bool,
    /// Write a depthwise convolution as a sum of shifted slices, and split other grouped ones.
    pub ungroup_convolutions: bool,
    /// Write a 1x1 convolution as a matrix product.
    pub pointwise_as_dot: bool,
}

impl Target {
    /// Every target, for listing.
    pub fn all() -> Vec<Self> {
        vec![Self::Cpu]
    }

    /// The wheel that holds this target's PJRT plugin.
    pub fn wheel(&self) -> &'static Wheel {
        match self {
            Self::Cpu => &cpu::WHEEL,
        }
    }

    pub fn tuning(&self) -> Tuning {
        match self {
            Self::Cpu => cpu::TUNING,
        }
    }

    /// Options for a PJRT client that has at least `devices` devices.
    pub fn client_options(&self, devices: usize) -> Vec<(&'static str, i64)> {
        match self {
            Self::Cpu => vec![("cpu_device_count", devices as i64)],
        }
    }

    /// A serialized `CompileOptionsProto`.
    pub fn compile_options(&self) -> Vec<u8> {
        match self {
            Self::Cpu => options::encode(cpu::FLAGS),
        }
    }

    /// The processor features that code compiled here may rely on.
    pub fn host_features(&self) -> Vec<&'static str> {
        match self {
            Self::Cpu => cpu::features(),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            _ => Err(Error(format!("`{text}` is not supported; expected cpu"))),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
        }
    }
}
