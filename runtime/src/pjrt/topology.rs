//! Devices that a plugin can compile for though they are not here.

use tf2hlo_program::Program;

use super::executable;
use super::plugin::Plugin;
use super::{Shared, ffi, slice, text, values};
use crate::device::{Code, Description};
use crate::{Error, Result};

pub struct Topology {
    plugin: Plugin,
    handle: Shared,
}

impl Topology {
    pub fn new(plugin: Plugin, wanted: &tf2hlo_targets::Topology) -> Result<Self> {
        let options = values::encode(&wanted.options);
        let request = ffi::TopologyCreate {
            topology_name: wanted.name.as_ptr(),
            topology_name_size: wanted.name.len(),
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the name and the options outlive the call.
        Ok(Self { plugin, handle: Shared(unsafe { plugin.call(request) }?.topology) })
    }

    pub fn platform(&self) -> Result<String> {
        let request = ffi::TopologyPlatformName { topology: self.handle.0, ..Default::default() };
        // SAFETY: the topology is alive, and owns the name.
        unsafe { self.plugin.call(request).map(|name| text(name.platform_name, name.platform_name_size)) }
    }

    /// The first device. The others are like it.
    pub fn describe(&self) -> Result<Description> {
        let request = ffi::TopologyDescriptions { topology: self.handle.0, ..Default::default() };
        // SAFETY: the topology is alive, and owns the descriptions.
        unsafe {
            let list = self.plugin.call(request)?;
            let first = slice(list.descriptions, list.num_descriptions).first();
            Description::read(self.plugin, *first.ok_or(Error::Device("it has no devices".to_owned()))?)
        }
    }

    /// The numbers by which a device assignment names the devices.
    pub fn ids(&self) -> Result<Vec<i64>> {
        let request = ffi::TopologyDescriptions { topology: self.handle.0, ..Default::default() };
        // SAFETY: the topology is alive, and owns the descriptions.
        unsafe {
            let list = self.plugin.call(request)?;
            slice(list.descriptions, list.num_descriptions)
                .iter()
                .map(|&each| values::id(self.plugin, each))
                .collect()
        }
    }

    pub fn compile(&self, source: &Program, options: &[u8]) -> Result<Code> {
        let request = ffi::Compile {
            topology: self.handle.0,
            program: &executable::program(source),
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the text and the options outlive the call, and nothing else has the executable.
        unsafe {
            let executable = self.plugin.call(request)?.executable;
            let code = Code::read(self.plugin, executable);
            self.plugin.call(ffi::ExecutableDestroy { executable, ..Default::default() })?;
            code
        }
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        let request = ffi::TopologyDestroy { topology: self.handle.0, ..Default::default() };
        // SAFETY: this owns the handle.
        let _ = unsafe { self.plugin.call(request) };
    }
}
