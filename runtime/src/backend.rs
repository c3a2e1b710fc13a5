//! Making machine code for a target, whose device need not be here.

use std::path::Path;

use tf2hlo_program::{Language, Mesh, Program};
use tf2hlo_targets::{Compilation, Platform, Target};

use crate::device::{Code, check_platform, note_caveat};
use crate::entry::{Convolutions, StoredCode};
use crate::machine::Machine;
use crate::{Device, Entry, Error, Result, cpu_code, pjrt};

/// A plugin that is ready to compile for one target.
pub struct Backend {
    target: Target,
    means: Means,
    machine: Machine,
    /// The bytes that one device holds.
    memory: Option<u64>,
}

enum Means {
    Device(Device),
    Topology(pjrt::Plugin, pjrt::Topology),
}

impl Backend {
    /// Loads the target's installed plugin, or the one at the given path.
    pub fn open(target: &Target, plugin: Option<&Path>) -> Result<Self> {
        let platform = target.platform();
        let Some(wanted) = target.topology() else {
            return Ok(Self::on(&Device::open_with(platform.name(), plugin)?, target));
        };
        let _span = tracing::info_span!("open topology").entered();
        let (path, environment) = platform.plugin_to_compile(plugin)?;
        let plugin = pjrt::Plugin::load(&path, platform, &environment)?;
        let topology = pjrt::Topology::new(plugin, &wanted).map_err(|error| {
            Error::Device(format!("{} cannot compile for `{target}`: {error}", path.display()))
        })?;
        check_platform(&path, &topology.platform()?, platform)?;
        let description = topology.describe()?;
        Ok(Self {
            target: target.clone(),
            means: Means::Topology(plugin, topology),
            machine: Machine::new(platform, plugin.identity(platform.name())?, &description),
            memory: description.memory,
        })
    }

    /// Compiles on a device, for a target of its platform.
    pub fn on(device: &Device, target: &Target) -> Self {
        let (machine, memory) = (device.machine.clone(), device.description.memory);
        Self { target: target.clone(), means: Means::Device(device.clone()), machine, memory }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The device that it compiles on, unless the target needs none.
    pub fn device(&self) -> Option<&Device> {
        if let Means::Device(device) = &self.means { Some(device) } else { None }
    }

    /// Compiles for several of the devices that are not here.
    fn compile_over(&self, plugin: pjrt::Plugin, mesh: &Mesh, program: &Program) -> Result<Code> {
        let needed = mesh.devices.iter().max().map_or(1, |last| last + 1);
        let wanted =
            self.target.topology_of(needed).ok_or_else(|| Error::Device("it has no topology".into()))?;
        let topology = pjrt::Topology::new(plugin, &wanted)?;
        let present = topology.ids()?;
        let ids: Option<Vec<_>> = mesh.devices.iter().map(|&device| present.get(device).copied()).collect();
        let ids = ids.ok_or_else(|| {
            Error::Device(format!(
                "it needs {needed} devices, and the slice has {}\n\
                 help: name a larger slice; tpu:v5e:2x2 has 4 devices, and tpu:v5e:2x4 has 8",
                present.len()
            ))
        })?;
        topology.compile(program, &self.options_without_device(ids, mesh.partitions))
    }

    /// With no GPU to time them on, XLA names no engine of cuDNN's, and such a convolution fails at its launch.
    fn options_without_device(&self, devices: Vec<i64>, partitions: usize) -> Vec<u8> {
        let how = Compilation { devices, partitions, avoids_cudnn: true, ..Compilation::default() };
        self.target.platform().compile_options(&how)
    }

    /// Compiles a program that was lowered for this target.
    pub fn compile(&self, program: Program) -> Result<Entry> {
        crate::fork::check()?;
        let _running = crate::exit::delay();
        note_caveat(self.target.platform(), &program);
        let Code { bytes, memory } = self.machine_code(&program)?;
        let (target, machine) = (self.target.to_string(), self.machine_for(&program, &bytes));
        let is_absent_gpu = self.target.platform() == Platform::Cuda && self.device().is_none();
        let lacks_cudnn = is_absent_gpu && program.needs.convolves;
        let convolutions = if lacks_cudnn { Convolutions::Slow } else { Convolutions::Usual };
        let code = StoredCode { target, machine, memory, convolutions, executable: bytes.into() };
        Ok(Entry { code: Some(code), ..program.into() })
    }

    /// What the code needs of a machine. For a level of CPU, that is read from its instructions.
    fn machine_for(&self, program: &Program, code: &[u8]) -> Machine {
        let mut machine = self.machine.clone();
        if let Some(level) = self.target.baseline() {
            let is_used = cpu_code::extensions_used(code);
            machine
                .features
                .retain(|name| level.has(name) || is_used.as_ref().is_none_or(|is_used| is_used(name)));
            for name in machine.features.iter().filter(|name| !level.has(name)) {
                tracing::warn!(
                    "XLA's code for `{}` also needs {name}, so a processor without that compiles it when it is loaded",
                    program.signature
                );
            }
        }
        machine
    }

    fn machine_code(&self, program: &Program) -> Result<Code> {
        let (name, target) = (&program.signature, &self.target);
        let fail = |why| Error::Device(format!("cannot compile signature `{name}` for {target}: {why}"));
        let code = match &self.means {
            Means::Device(device) if device.language() == Language::Hlo => {
                return Err(Error::Device(format!(
                    "`{device}` cannot save machine code, so it makes no bundles"
                )));
            }
            Means::Device(device) => {
                device.compile(program, target.baseline()).and_then(|code| device.engine.serialize(&code))
            }
            Means::Topology(plugin, topology) => {
                let _span = tracing::info_span!("PJRT compile").entered();
                match &program.mesh {
                    Some(mesh) => self.compile_over(*plugin, mesh, program),
                    None => topology.compile(program, &self.options_without_device(Vec::new(), 1)),
                }
            }
        };
        let too_large = |why| {
            fail(format!(
                "it does not fit: {why}\nhelp: use a smaller batch, a larger device or more --partitions"
            ))
        };
        let code = code.map_err(|error| match error.to_string() {
            why if why.contains("Ran out of memory") => too_large(why.trim_end().to_owned()),
            why => fail(why),
        })?;
        match code.memory.zip(self.memory) {
            Some((needed, present)) if needed > present => {
                let [needed, present] = [needed, present].map(|bytes| bytes as f64 / 1e9);
                Err(too_large(format!("it needs {needed:.3} GB, and the device has {present:.3} GB")))
            }
            _ => Ok(code),
        }
    }
}
