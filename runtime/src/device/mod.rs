//! Devices by name.

mod cache;
mod engine;

use std::cell::LazyCell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use once_map::OnceMap;
use tf2hlo_program::{Language, Program};
use tf2hlo_targets::{Baseline, Platform, Target};

use crate::entry::{Convolutions, StoredCode};
use crate::machine::Machine;
use crate::{Entry, Error, Result, cpu_code, pjrt};
use cache::{DiskCache, Key};
pub use engine::{Code, Description, Engine, Object};

/// Each CPU device has a thread of its own.
const MAX_ORDINAL: usize = 255;

/// How the names of the `xla` crate's devices start.
const XLA_RS: &str = "xla-rs:";

/// One device of a back end. Clones share it.
#[derive(Clone)]
pub struct Device {
    pub(crate) engine: Arc<dyn Engine>,
    /// The engines for programs on several devices, by their ordinals.
    groups: Arc<OnceMap<Vec<usize>, Arc<dyn Engine>>>,
    cache: Option<DiskCache>,
    target: Target,
    ordinal: usize,
    pub(crate) machine: Machine,
    pub(crate) description: Description,
}

impl Device {
    /// Opens a device such as `cpu`, `cpu:1`, `cuda` or `tpu` through its installed plugin.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, None)
    }

    /// Like [`Self::open`], through the plugin at the given path if there is one. The device
    /// of a plugin for any other platform is named `plugin`.
    pub fn open_with(name: &str, plugin: Option<&Path>) -> Result<Self> {
        let _span = tracing::info_span!("open device").entered();
        let plain = name.strip_prefix(XLA_RS).unwrap_or(name);
        let (kind, ordinal) = plain.split_once(':').unwrap_or((plain, "0"));
        let unknown = |why| Error::Device(format!("there is no device `{name}`: {why}"));
        let platform: Platform = kind.parse().map_err(|error| unknown(format!("{error}")))?;
        let ordinal = (ordinal.parse().ok().filter(|&ordinal| ordinal <= MAX_ORDINAL))
            .ok_or_else(|| unknown(format!("expected a number up to {MAX_ORDINAL} after the colon")))?;
        let open = if plain == name { open_pjrt } else { open_xla_rs };
        Self::of_engine(open(platform, ordinal, plugin)?, platform, ordinal)
    }

    #[doc(hidden)]
    pub fn of_engine(engine: Arc<dyn Engine>, platform: Platform, ordinal: usize) -> Result<Self> {
        let (identity, description) = engine.describe()?;
        let machine = Machine::new(platform, identity, &description);
        Ok(Self {
            engine,
            groups: Arc::default(),
            cache: DiskCache::from_environment()?,
            target: Target::local(platform),
            ordinal,
            machine,
            description,
        })
    }

    /// The same device, compiling every program anew.
    #[doc(hidden)]
    pub fn without_cache(self) -> Self {
        Self { cache: None, ..self }
    }

    /// The language that programs for this device must be in.
    #[doc(hidden)]
    pub fn language(&self) -> Language {
        self.engine.language()
    }

    #[doc(hidden)]
    pub fn is_reference(&self) -> bool {
        self.engine.is_reference()
    }

    /// Whether programs for this device should call `tf2hlo-kernels`.
    #[doc(hidden)]
    pub fn wants_kernels(&self) -> bool {
        std::env::var_os("TF2HLO_KERNELS").is_none_or(|value| value != "0") && self.engine.has_kernels()
    }

    fn check_kernels(&self, program: &Program) -> Result<()> {
        if !program.needs.kernels || self.engine.has_kernels() {
            return Ok(());
        }
        let name = if self.engine.is_reference() { "reference".to_owned() } else { self.to_string() };
        Err(Error::Device(format!(
            "the program calls tf2hlo's CPU kernels, which `{name}` cannot\n\
             help: compile the model for this device, or as a portable bundle, with --portable"
        )))
    }

    /// What to compile for, to run here.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The plugin's platform and version.
    pub fn plugin(&self) -> &str {
        &self.machine.plugin
    }

    /// What the plugin calls the hardware, such as `TPU v5 lite`.
    pub fn kind(&self) -> &str {
        &self.description.kind
    }

    /// The devices that a program runs on, which are counted from this one.
    pub(crate) fn engine_for(&self, program: &Program) -> Result<Arc<dyn Engine>> {
        let Some(mesh) = &program.mesh else { return Ok(self.engine.clone()) };
        let ordinals: Vec<_> =
            mesh.devices.iter().map(|offset| offset.saturating_add(self.ordinal)).collect();
        let count = ordinals.len();
        let group = match ordinals.iter().find(|&&ordinal| ordinal > MAX_ORDINAL) {
            Some(ordinal) => {
                Err(Error::Device(format!("there is no device {ordinal}; the last is {MAX_ORDINAL}")))
            }
            None => self.groups.try_insert_cloned(ordinals, |ordinals| self.engine.group(ordinals)),
        };
        group.map_err(|why| {
            let name = &program.signature;
            Error::Device(format!("signature `{name}` runs on {count} devices from `{self}` on: {why}"))
        })
    }

    /// An entry's own code if that fits, or else code from the cache on disk, or else new code. The cache
    /// comes first if the entry's code convolves slowly.
    pub(crate) fn load(&self, Entry { program, code }: &Entry) -> Result<Object> {
        self.check_kernels(program)?;
        let engine = self.engine_for(program)?;
        let deserialize =
            |bytes: &[u8]| tracing::info_span!("PJRT load").in_scope(|| engine.deserialize(program, bytes));
        let place = LazyCell::new(|| {
            let Description { kind, architecture, memory } = &self.description;
            let device = format!("{}\n{kind}\n{architecture}\n{memory:?}", self.machine.plugin);
            let (cache, settings) = self.cache.as_ref().zip(engine.code_settings(program))?;
            Some((cache, Key::new(&[program.stablehlo.as_bytes(), &settings, device.as_bytes()])))
        });
        let cached = || place.as_ref().and_then(|(cache, key)| deserialize(&cache.get(key)?).ok());
        let is_slow = |code: &StoredCode| code.convolutions == Convolutions::Slow;
        if let Some(executable) = code.as_ref().filter(|code| is_slow(code)).and_then(|_| cached()) {
            return Ok(executable);
        }
        let tunes = || std::env::var_os("TF2HLO_TUNE").is_some_and(|value| value == "1");
        if let Some(code) = code.as_ref().filter(|code| !(is_slow(code) && tunes())) {
            match self.fitting(code).and_then(|bytes| deserialize(&bytes).map_err(|error| error.to_string()))
            {
                Ok(executable) if is_slow(code) => {
                    tracing::warn!(
                        "`{}` was compiled without a GPU, so it convolves without cuDNN; \
                         one run with TF2HLO_TUNE=1 puts faster code in the cache",
                        program.signature
                    );
                    return Ok(executable);
                }
                Ok(executable) => return Ok(executable),
                Err(why) => tracing::warn!(
                    "compiling the bundle's StableHLO for {}, since its executable does not fit: {why}",
                    code.target
                ),
            }
        }
        note_caveat(self.target.platform(), program);
        if let Some(executable) = cached() {
            return Ok(executable);
        }
        let executable = self.compile(program, None)?;
        if let Some((cache, key)) = &*place {
            let _span = tracing::info_span!("write cache").entered();
            // A plugin need not be able to save its code.
            engine.serialize(&executable).iter().for_each(|code| cache.put(key, &code.bytes));
        }
        Ok(executable)
    }

    /// A bundle's machine code as this device is to load it, or why it cannot.
    fn fitting(&self, code: &StoredCode) -> Result<Bytes, String> {
        match code.machine.misfit(&self.machine) {
            Some(why) => Err(why),
            None if code.convolutions == Convolutions::Broken => {
                Err("its convolutions name no engine of cuDNN's".into())
            }
            None if self.target.platform() == Platform::Cpu => {
                Ok(cpu_code::without_checked_features(&code.executable)
                    .map_or(code.executable.clone(), Bytes::from))
            }
            None => Ok(code.executable.clone()),
        }
    }

    pub(crate) fn compile(&self, program: &Program, baseline: Option<Baseline>) -> Result<Object> {
        let _span = tracing::info_span!("PJRT compile").entered();
        if self.language() != program.language {
            return Err(Error::Device(format!(
                "`{self}` takes HLO text, and a bundle holds StableHLO\nhelp: run the model itself there"
            )));
        }
        let engine = self.engine_for(program)?;
        baseline.map_or_else(|| engine.compile(program), |level| engine.compile_for(program, level))
    }
}

fn open_pjrt(platform: Platform, ordinal: usize, plugin: Option<&Path>) -> Result<Arc<dyn Engine>> {
    let path = platform.plugin_to_run(plugin)?;
    let plugin = pjrt::Plugin::load(&path, platform, &Platform::environment_to_run(plugin))?;
    if plugin.is_libtpu() {
        Platform::Tpu.check_present()?;
    }
    let group = pjrt::Group::open(plugin, platform, &[ordinal])?;
    check_platform(&path, &group.platform()?, platform)?;
    Ok(Arc::new(group))
}

#[cfg(feature = "xla-rs")]
use crate::xla_rs::open as open_xla_rs;

#[cfg(not(feature = "xla-rs"))]
fn open_xla_rs(platform: Platform, _: usize, _: Option<&Path>) -> Result<Arc<dyn Engine>> {
    Err(Error::Device(format!(
        "there is no device `{XLA_RS}{platform}`: this build lacks the xla-rs back end\n\
         help: build with `--features xla-rs`, or use `{platform}`"
    )))
}

/// Refuses a plugin that would stand in for another platform's unnoticed.
pub(crate) fn check_platform(plugin: &Path, found: &str, wanted: Platform) -> Result<()> {
    if wanted == Platform::Other || found == wanted.name() {
        return Ok(());
    }
    Err(Error::Device(format!(
        "{} is a plugin for `{found}`, expected one for `{wanted}`\n\
         help: leave out --plugin and TF2HLO_PLUGIN, or name the device `plugin`",
        plugin.display()
    )))
}

pub(crate) fn note_caveat(platform: Platform, program: &Program) {
    if let Some(caveat) = platform.f64_caveat().filter(|_| program.needs.f64) {
        tracing::warn!("{caveat}");
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.language() == Language::Hlo { XLA_RS } else { "" })?;
        match self.ordinal {
            0 => write!(f, "{}", self.target),
            ordinal => write!(f, "{}:{ordinal}", self.target),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
