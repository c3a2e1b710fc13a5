//! The families of devices, each with one PJRT plugin.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::options::{self, Flag};
use crate::{Baseline, Compilation, Error, Result, Setting, Settings, Wheels, cpu, cuda, tpu};

/// By default XLA skips roundings to narrow floats.
const KEEP_ROUNDING: (&str, Flag) = ("xla_allow_excess_precision", Flag::Off);
const DISABLE_PASSES: &str = "xla_disable_hlo_passes";
/// One evaluator folds constants for all platforms. It keeps subnormal numbers and transposes some gathers,
/// and we fold constants ourselves.
const FOLDING_PASS: &str = "constant_folding";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Platform {
    Cpu,
    Cuda,
    Tpu,
    /// That of a plugin which the user names, and of which nothing is assumed.
    Other,
}

impl Platform {
    /// Those whose plugins tf2hlo can install.
    pub const KNOWN: [Self; 3] = [Self::Cpu, Self::Cuda, Self::Tpu];

    /// Except for `Other`, this is also what the plugin calls itself.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Tpu => "tpu",
            Self::Other => "plugin",
        }
    }

    pub fn wheels(self) -> Result<&'static Wheels> {
        match self {
            Self::Cpu => Ok(&cpu::WHEELS),
            Self::Cuda => Ok(&cuda::WHEELS),
            Self::Tpu => Ok(&tpu::WHEELS),
            Self::Other => Err(Error("`plugin` stands for a plugin of your own; pass --plugin PATH".into())),
        }
    }

    /// The plugin to run on, which is the `chosen` one or else the installed one.
    ///
    /// Hardware is looked for first, so that no plugin is loaded just to find none: libtpu would
    /// ask the network.
    pub fn plugin_to_run(self, chosen: Option<&Path>) -> Result<PathBuf> {
        match chosen {
            Some(plugin) if tpu::is_libtpu(plugin) => Self::Tpu.check_present()?,
            // A container may have a GPU and none of the files that show it.
            Some(_) if self == Self::Cuda => {}
            _ => self.check_present()?,
        }
        chosen.map_or_else(|| self.wheels()?.find(true), |path| Ok(path.to_owned()))
    }

    /// Fails unless this machine has the hardware.
    pub fn check_present(self) -> Result<()> {
        match self {
            Self::Tpu if !tpu::is_present() => Err(Error(tpu::ABSENT.to_owned())),
            Self::Cuda if !cuda::is_present() => Err(Error(cuda::ABSENT.to_owned())),
            _ => Ok(()),
        }
    }

    /// The variables to set before loading a plugin to run on. A `chosen` one may be libtpu under
    /// any name, which may ask the network only where there is a TPU.
    pub fn environment_to_run(chosen: Option<&Path>) -> Vec<(&'static str, &'static str)> {
        if chosen.is_some() && !tpu::is_present() { tpu::environment() } else { Vec::new() }
    }

    /// The plugin to compile with where there is no device, and the environment variables that
    /// must be set before it is loaded.
    pub fn plugin_to_compile(
        self,
        chosen: Option<&Path>,
    ) -> Result<(PathBuf, Vec<(&'static str, &'static str)>)> {
        let plugin = chosen.map_or_else(|| self.wheels()?.find(false), |path| Ok(path.to_owned()))?;
        let may_be_libtpu = self == Self::Tpu || chosen.is_some();
        Ok((plugin, if may_be_libtpu { tpu::environment() } else { Vec::new() }))
    }

    /// What the client for the devices with these ordinals has. Any other client has all that there are.
    pub fn client_devices(self, ordinals: &[usize]) -> Option<Vec<usize>> {
        match self {
            Self::Cpu => Some((0..=ordinals.iter().copied().max().unwrap_or(0)).collect()),
            // It takes memory on each GPU that it has, and compiles for the first.
            Self::Cuda => Some(BTreeSet::from_iter(ordinals).into_iter().copied().collect()),
            Self::Tpu | Self::Other => None,
        }
    }

    /// Options for a PJRT client with these [`Self::client_devices`].
    pub fn client_options(self, devices: &[usize]) -> Settings {
        match self {
            // The default is four devices with a thread each, which slows a machine of fewer cores.
            Self::Cpu => vec![("cpu_device_count", Setting::Int(devices.len() as i64))],
            // By default the plugin takes three quarters of each GPU at once, and never more.
            Self::Cuda => vec![
                ("preallocate", Setting::Bool(false)),
                ("memory_fraction", Setting::Float(0.95)),
                ("visible_devices", Setting::Ints(devices.iter().map(|&ordinal| ordinal as i64).collect())),
            ],
            Self::Tpu | Self::Other => Vec::new(),
        }
    }

    /// A serialized `CompileOptionsProto`.
    pub fn compile_options(self, how: &Compilation) -> Vec<u8> {
        let (mut flags, mut disabled) = (vec![KEEP_ROUNDING], vec![FOLDING_PASS]);
        match self {
            // XNNPACK waits for XLA's threads, of which all others may be waiting in a collective.
            Self::Cpu if how.devices.len() > 1 => flags.push(("xla_cpu_use_xnnpack", Flag::Off)),
            Self::Cpu if how.is_small => disabled.push(cpu::THREADING_PASS),
            Self::Cuda if how.avoids_cudnn => disabled.push(cuda::CUDNN_PASS),
            _ => {}
        }
        if self == Self::Cpu {
            disabled.push(cpu::BARRIER_PASS);
            flags.push(cpu::KEEP_NAN);
            flags.extend(how.baseline.map(Baseline::flag));
        }
        let disabled = disabled.join(",");
        flags.push((DISABLE_PASSES, Flag::Text(&disabled)));
        options::encode(&how.devices, how.partitions, if self == Self::Other { &[] } else { &flags })
    }

    /// The CPU's flags, which include those of the others, as they are written in `XLA_FLAGS`.
    pub fn xla_flags() -> String {
        let text = |(name, value)| match value {
            Flag::Off => format!(" --{name}=false"),
            Flag::Text(text) => format!(" --{name}={text}"),
        };
        [cpu::KEEP_NAN, KEEP_ROUNDING, (DISABLE_PASSES, Flag::Text(FOLDING_PASS))].map(text).concat()
    }

    /// How the answers of a program that computes in f64 differ here from what its types promise.
    pub fn f64_caveat(self) -> Option<&'static str> {
        (self == Self::Tpu).then_some(tpu::NO_F64)
    }

    /// The processor features that code compiled here may rely on.
    pub fn host_features(self) -> Vec<&'static str> {
        if self == Self::Cpu { cpu::features() } else { Vec::new() }
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = Self::KNOWN.into_iter().chain([Self::Other]);
        all.find(|platform| platform.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error(format!("`{text}` is not supported; expected cpu, cuda, tpu or plugin")))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
