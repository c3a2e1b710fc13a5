//! Some of a client's devices, as the runtime's engine.

use std::sync::Arc;

use itertools::Itertools;
use once_cell::sync::OnceCell;
use tf2hlo_program::{Needs, Program};
use tf2hlo_targets::{Baseline, Compilation, Platform};
use tf2hlo_tensor::{Tensor, TensorType};

use super::{Buffer, Client, Executable, Plugin, Shared};
use crate::device::{Code, Description, Engine, Object};
use crate::{Error, Result};

pub struct Group {
    client: Arc<Client>,
    devices: Vec<Shared>,
    ordinals: Vec<usize>,
    /// What stands for it in a forked child.
    in_child: OnceCell<Box<Self>>,
}

impl Group {
    pub fn open(plugin: Plugin, platform: Platform, ordinals: &[usize]) -> Result<Self> {
        Self::of(Client::shared(plugin, platform, platform.client_devices(ordinals))?, ordinals)
    }

    fn of(client: Arc<Client>, ordinals: &[usize]) -> Result<Self> {
        let devices = ordinals.iter().map(|&ordinal| client.device(ordinal)).try_collect()?;
        Ok(Self { client, devices, ordinals: ordinals.to_vec(), in_child: OnceCell::new() })
    }

    /// The same devices, of a client whose threads are in this process.
    fn here(&self) -> Result<&Self> {
        let Client { plugin, platform, process, .. } = *self.client;
        if process == crate::fork::process_id() {
            return Ok(self);
        }
        self.in_child.get_or_try_init(|| Self::open(plugin, platform, &self.ordinals).map(Box::new))?.here()
    }

    fn options(&self, program: &Program, baseline: Option<Baseline>) -> Result<Vec<u8>> {
        let Needs { one_thread, convolves_unusually, .. } = program.needs;
        let mut how =
            Compilation { is_small: one_thread, avoids_cudnn: convolves_unusually, ..Compilation::default() };
        how.baseline = baseline;
        if let Some(mesh) = &program.mesh {
            how.devices = self.devices.iter().map(|&device| self.client.id(device)).try_collect()?;
            how.partitions = mesh.partitions;
        }
        Ok(self.client.platform.compile_options(&how))
    }

    fn compile_with(&self, program: &Program, baseline: Option<Baseline>) -> Result<Object> {
        let here = self.here()?;
        here.assigned(Executable::compile(&here.client, program, &self.options(program, baseline)?)?)
    }

    fn assigned(&self, executable: Executable) -> Result<Object> {
        if self.devices.len() > 1 && !executable.runs_on(&self.devices)? {
            return Err(Error::Device("it is assigned to other devices".into()));
        }
        Ok(Object::new(executable))
    }

    /// What the plugin calls itself.
    pub fn platform(&self) -> Result<String> {
        self.client.platform_name()
    }
}

impl Engine for Group {
    fn describe(&self) -> Result<(String, Description)> {
        Ok((self.client.plugin.identity(&self.platform()?)?, self.client.describe(self.devices[0])?))
    }

    fn has_kernels(&self) -> bool {
        // The device `plugin` may be a CPU too, and be given a bundle that was made for one.
        self.client.platform_name().is_ok_and(|name| name == Platform::Cpu.name())
            && super::kernels::offer(self.client.plugin)
    }

    fn group(&self, ordinals: &[usize]) -> Result<Arc<dyn Engine>> {
        let client = &self.client;
        let grows = ordinals.iter().any(|&ordinal| client.device(ordinal).is_err());
        Ok(Arc::new(match grows {
            true => Self::open(client.plugin, client.platform, ordinals)?,
            false => Self::of(client.clone(), ordinals)?,
        }))
    }

    fn upload(&self, device: usize, tensor: &Tensor) -> Result<Object> {
        let here = self.here()?;
        Buffer::upload(&here.client, here.devices[device], tensor).map(Object::new)
    }

    fn take(&self, result: Object, ty: &TensorType) -> Result<Tensor> {
        match self.client.platform {
            Platform::Cpu => result.into_inner::<Buffer>()?.into_tensor(ty),
            _ => self.download(&result, ty),
        }
    }

    fn download(&self, buffer: &Object, ty: &TensorType) -> Result<Tensor> {
        buffer.get::<Buffer>()?.to_host(ty)
    }

    fn bytes(&self, buffer: &Object) -> Result<u64> {
        buffer.get::<Buffer>()?.bytes()
    }

    fn compile(&self, program: &Program) -> Result<Object> {
        self.compile_with(program, None)
    }

    fn compile_for(&self, program: &Program, baseline: Baseline) -> Result<Object> {
        self.compile_with(program, Some(baseline))
    }

    fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>> {
        let arguments: Vec<_> = arguments.iter().map(|buffer| buffer.get()).try_collect()?;
        let results = executable.get::<Executable>()?.execute(&self.here()?.devices, &arguments)?;
        Ok(results.into_iter().map(Object::new).collect())
    }

    fn code_settings(&self, program: &Program) -> Option<Vec<u8>> {
        let Client { plugin, platform, .. } = *self.client;
        // On a GPU, the version is that of CUDA.
        let versions = format!("{platform}\n{}\n{}\n", plugin.build, self.client.platform_version().ok()?);
        Some([versions.into_bytes(), self.options(program, None).ok()?].concat())
    }

    fn host_memory(&self, executable: &Object) -> Option<u64> {
        executable
            .get::<Executable>()
            .ok()
            .filter(|_| self.client.platform == Platform::Cpu)?
            .working_memory()
    }

    fn serialize(&self, executable: &Object) -> Result<Code> {
        executable.get::<Executable>()?.code()
    }

    fn deserialize(&self, program: &Program, bytes: &[u8]) -> Result<Object> {
        let options = if program.mesh.is_some() { self.options(program, None)? } else { Vec::new() };
        let here = self.here()?;
        here.assigned(Executable::deserialize(&here.client, program, bytes, &options)?)
    }
}
