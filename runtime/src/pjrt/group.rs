//! Some of a client's devices, as the runtime's engine.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::Program;
use tf2hlo_targets::Platform;
use tf2hlo_tensor::{Tensor, TensorType};

use super::{Buffer, Client, Executable, Plugin, Shared};
use crate::Result;
use crate::device::{Access, Code, Description, Engine, Object};

pub struct Group {
    client: Arc<Client>,
    devices: Vec<Shared>,
}

impl Group {
    pub fn open(plugin: Plugin, platform: Platform, ordinals: &[usize]) -> Result<Self> {
        let count = ordinals.iter().max().map_or(1, |last| last + 1);
        Self::of(Client::new(plugin, platform, count)?, ordinals)
    }

    fn of(client: Arc<Client>, ordinals: &[usize]) -> Result<Self> {
        let devices = ordinals.iter().map(|&ordinal| client.device(ordinal)).try_collect()?;
        Ok(Self { client, devices })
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
        self.client.platform == Platform::Cpu && super::kernels::offer(self.client.plugin)
    }

    fn group(&self, ordinals: &[usize]) -> Result<Arc<dyn Engine>> {
        let client = &self.client;
        // A CPU client has just the devices that were asked for, and any other has all there are.
        let grows = client.platform == Platform::Cpu && ordinals.iter().any(|&n| client.device(n).is_err());
        Ok(Arc::new(match grows {
            true => Self::open(client.plugin, client.platform, ordinals)?,
            false => Self::of(client.clone(), ordinals)?,
        }))
    }

    fn upload(&self, device: usize, tensor: &Tensor, access: Access) -> Result<Object> {
        Buffer::upload(&self.client, self.devices[device], tensor, access).map(Object::new)
    }

    fn download(&self, buffer: &Object, ty: &TensorType) -> Result<Tensor> {
        buffer.get::<Buffer>()?.to_host(ty)
    }

    fn compile(&self, program: &Program) -> Result<Object> {
        let options = self.client.platform.compile_options();
        Executable::compile(&self.client, &program.stablehlo, &options, program.results.len())
            .map(Object::new)
    }

    fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>> {
        let arguments: Vec<_> = arguments.iter().map(|buffer| buffer.get()).try_collect()?;
        let results = executable.get::<Executable>()?.execute(&self.devices, &arguments)?;
        Ok(results.into_iter().map(Object::new).collect())
    }

    fn serialize(&self, executable: &Object) -> Result<Code> {
        executable.get::<Executable>()?.code()
    }

    fn deserialize(&self, program: &Program, bytes: &[u8]) -> Result<Object> {
        Executable::deserialize(&self.client, bytes, program.results.len()).map(Object::new)
    }
}
