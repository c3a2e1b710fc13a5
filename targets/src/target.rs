//! Targets by name.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::{Baseline, Error, Platform, Result, Settings, cpu, cuda, tpu};

/// A kind of machine to compile for, parsed from a name such as `cpu`, `cpu:x86-64-v3`, `cuda:h100` or
/// `tpu:v5e:2x2`.
///
/// `cuda` and `tpu` alone mean this machine's own device, and `plugin` that of any other plugin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    #[default]
    Cpu,
    Accelerator(Accelerator),
    Processor(Processor),
}

/// A CPU that is named by its level, or that multiplies with less accuracy than f32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Processor {
    baseline: Option<Baseline>,
    precision: Precision,
}

/// Any target but the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Accelerator {
    platform: Platform,
    model: Option<Model>,
    precision: Precision,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Model {
    name: String,
    /// A GPU's `GpuTargetConfigProto`, as text. libtpu knows its chips by name.
    spec: Option<String>,
}

/// The least accuracy with which a device may multiply f32 matrices and convolve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    #[default]
    F32,
    /// TF32 on a GPU, and three passes of bf16 on a TPU.
    Tf32,
    /// Operands are rounded to bf16, and sums stay f32.
    Bf16,
    /// On the CPU, operands are scaled and rounded to 8 bits: weights for each channel, and the other
    /// factor for each row of each call.
    Int8,
}

impl Precision {
    #[doc(hidden)]
    pub const NAMES: [(&str, Self); 4] =
        [("f32", Self::F32), ("tf32", Self::Tf32), ("bf16", Self::Bf16), ("int8", Self::Int8)];
}

/// Parses `f32`, `tf32`, `bf16` or `int8`.
impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find_map(|(name, precision)| (name == text).then_some(precision));
        found
            .ok_or_else(|| Error(format!("there is no precision `{text}`; expected f32, tf32, bf16 or int8")))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|(_, known)| known == self).try_for_each(|(name, _)| f.write_str(name))
    }
}

/// The rewrites that a target gains from. The default is none: portable StableHLO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// Rewrite slices, loops, dilated convolutions and batched products so that they compute less.
    pub save_work: bool,
    /// Fold per-channel scales into weights, and compute what depends on weights alone just once.
    pub prepare_weights: bool,
    /// Keep XLA from replacing a constant divisor by its reciprocal, and from dropping `+ 0`.
    pub hide_constants: bool,
    /// Write a depthwise convolution as a sum of shifted slices, and split other grouped ones.
    pub ungroup_convolutions: bool,
    /// Write a 1x1 convolution as a matrix product.
    pub pointwise_as_dot: bool,
    /// Call `tf2hlo-kernels` for large convolutions, products and poolings, if the device has them.
    pub call_kernels: bool,
    /// End long chains of elementwise ops with barriers, and cut long blocks into pieces.
    pub bound_fusions: bool,
    pub expand_log1p: bool,
    /// State this precision on each matrix product and convolution.
    pub precision: Option<Precision>,
    /// What the kernels multiply weights in.
    pub kernel_precision: Precision,
}

/// The arguments from which a plugin describes devices that are not here.
pub struct Topology {
    pub name: String,
    pub options: Settings,
}

impl Target {
    /// The NVIDIA GPU that a file describes, in the text form of XLA's `GpuTargetConfigProto`.
    pub fn from_gpu_spec(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let spec = cuda::read_spec(path)
            .map_err(|why| Error(format!("cannot use the GPU description {}: {why}", path.display())))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self::new(Platform::Cuda, Some(Model { name, spec: Some(spec) })))
    }

    /// The same machine, allowed to multiply with less accuracy. A machine that lacks the precision takes
    /// the next higher one, and a warning is logged.
    pub fn with_precision(self, precision: Precision) -> Self {
        let honoured = self.honoured(precision);
        if honoured != precision {
            tracing::warn!("`{}` has no {precision}, so it multiplies in {honoured}", self.platform());
        }
        match self {
            Self::Accelerator(accelerator) => {
                Self::Accelerator(Accelerator { precision: honoured, ..accelerator })
            }
            _ => Self::processor(self.baseline(), honoured),
        }
    }

    fn processor(baseline: Option<Baseline>, precision: Precision) -> Self {
        match (baseline, precision) {
            (None, Precision::F32) => Self::Cpu,
            _ => Self::Processor(Processor { baseline, precision }),
        }
    }

    fn new(platform: Platform, model: Option<Model>) -> Self {
        match platform {
            Platform::Cpu => Self::Cpu,
            _ => Self::Accelerator(Accelerator { platform, model, precision: Precision::F32 }),
        }
    }
}

/// For the compiler and the runtime, and no part of the API that stays compatible.
#[doc(hidden)]
impl Target {
    pub fn local(platform: Platform) -> Self {
        Self::new(platform, None)
    }

    pub fn platform(&self) -> Platform {
        match self {
            Self::Cpu | Self::Processor(_) => Platform::Cpu,
            Self::Accelerator(accelerator) => accelerator.platform,
        }
    }

    pub fn baseline(&self) -> Option<Baseline> {
        if let Self::Processor(processor) = self { processor.baseline } else { None }
    }

    pub fn precision(&self) -> Precision {
        match *self {
            Self::Cpu => Precision::F32,
            Self::Accelerator(Accelerator { precision, .. })
            | Self::Processor(Processor { precision, .. }) => precision,
        }
    }

    /// What this machine multiplies in when it is allowed a precision.
    pub fn honoured(&self, precision: Precision) -> Precision {
        match (self.platform() == Platform::Cpu, precision) {
            (true, Precision::Tf32) => Precision::F32,
            (false, Precision::Int8) => Precision::Bf16,
            _ => precision,
        }
    }

    pub fn tuning(&self) -> Tuning {
        match self {
            Self::Cpu | Self::Processor(_) => Tuning { kernel_precision: self.precision(), ..cpu::TUNING },
            Self::Accelerator(Accelerator { precision, .. }) => Tuning {
                save_work: true,
                prepare_weights: true,
                precision: Some(*precision),
                ..Tuning::default()
            },
        }
    }

    /// What to compile against with no device, unless the target is this machine's own.
    pub fn topology(&self) -> Option<Topology> {
        self.topology_of(1)
    }

    /// Like [`Self::topology`], with this many GPUs. A TPU's slice has the chips that it has.
    pub fn topology_of(&self, gpus: usize) -> Option<Topology> {
        let Self::Accelerator(Accelerator { model: Some(model), .. }) = self else { return None };
        Some(
            model
                .spec
                .as_deref()
                .map_or_else(|| tpu::topology(&model.name), |spec| cuda::topology(spec, gpus)),
        )
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let Some((platform, name)) = lower.split_once(':') else { return lower.parse().map(Self::local) };
        let unknown = |why| Error(format!("there is no target `{text}`: {why}"));
        let platform = platform.parse().map_err(|Error(why)| unknown(why))?;
        let spec = match platform {
            Platform::Cuda => Some(cuda::spec(name).map_err(unknown)?),
            Platform::Tpu => tpu::check_name(name).map(|()| None).map_err(unknown)?,
            Platform::Cpu => {
                return Ok(Self::processor(Some(Baseline::parse(name).map_err(unknown)?), Precision::F32));
            }
            Platform::Other => return Err(unknown(format!("expected just `{platform}`"))),
        };
        Ok(Self::new(platform, Some(Model { name: name.to_owned(), spec })))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.platform())?;
        if let Self::Accelerator(Accelerator { model: Some(model), .. }) = self {
            write!(f, ":{}", model.name)?;
        }
        self.baseline().map_or(Ok(()), |level| write!(f, ":{}", level.name()))?;
        if self.precision() == Precision::F32 { Ok(()) } else { write!(f, " in {}", self.precision()) }
    }
}
