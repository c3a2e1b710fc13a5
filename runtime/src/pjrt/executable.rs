//! Compiled programs.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::{Argument, Program};

use super::{Buffer, Client, Plugin, Shared, ffi, slice};
use crate::device::Code;
use crate::{Error, Result};

pub struct Executable {
    client: Arc<Client>,
    handle: Shared,
    results: usize,
    /// The positions of the variables among the arguments. An older bundle's code asks for them to be
    /// donated, and the plugin gives it copies instead.
    variables: Vec<i64>,
}

impl Code {
    /// # Safety
    /// `executable` is a live `PJRT_Executable` of this plugin.
    pub(super) unsafe fn read(plugin: Plugin, executable: ffi::Handle) -> Result<Self> {
        // SAFETY: the bytes are copied before their deleter runs.
        let bytes = unsafe {
            let done = plugin.call(ffi::ExecutableSerialize { executable, ..Default::default() })?;
            let bytes = slice(done.serialized_bytes, done.serialized_bytes_size).to_vec();
            if let Some(delete) = done.serialized_executable_deleter {
                delete(done.serialized_executable);
            }
            bytes
        };
        let stats = unsafe { plugin.call(ffi::MemoryStats { executable, ..Default::default() }) };
        let memory = stats.ok().and_then(|stats| {
            // A donated argument is counted among both the arguments and the results.
            let results = stats.output_size_in_bytes.saturating_sub(stats.alias_size_in_bytes);
            let rest =
                [stats.generated_code_size_in_bytes, stats.argument_size_in_bytes, stats.temp_size_in_bytes];
            rest.into_iter().fold(results, i64::saturating_add).try_into().ok()
        });
        Ok(Self { bytes, memory })
    }
}

/// The result points into `source`.
pub(super) fn program(source: &Program) -> ffi::Program {
    let format = "mlir";
    ffi::Program {
        code: source.code().as_ptr(),
        code_size: source.code().len(),
        format: format.as_ptr(),
        format_size: format.len(),
        ..Default::default()
    }
}

impl Executable {
    pub fn compile(client: &Arc<Client>, source: &Program, options: &[u8]) -> Result<Self> {
        let request = ffi::ClientCompile {
            client: client.handle.0,
            program: &program(source),
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the text and the options outlive the call.
        let handle = unsafe { client.plugin.call(request) }?.executable;
        Self::adopt(client, handle, source)
    }

    /// Loads what [`Self::code`] gave. The plugin may abort on other bytes, so the caller
    /// verifies a checksum first. Any `options` replace those that it was compiled with.
    pub fn deserialize(client: &Arc<Client>, source: &Program, bytes: &[u8], options: &[u8]) -> Result<Self> {
        let request = ffi::DeserializeAndLoad {
            client: client.handle.0,
            serialized_executable: bytes.as_ptr(),
            serialized_executable_size: bytes.len(),
            overridden_serialized_compile_options: if options.is_empty() { null() } else { options.as_ptr() },
            overridden_serialized_compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the bytes and the options outlive the call.
        let handle = unsafe { client.plugin.call(request) }?.loaded_executable;
        Self::adopt(client, handle, source)
    }

    fn adopt(client: &Arc<Client>, handle: ffi::Handle, source: &Program) -> Result<Self> {
        let (client, handle) = (client.clone(), Shared(handle));
        let mesh = source.mesh_or_single();
        let places = source.arguments.iter().zip(&mesh.arguments);
        let variables = places.filter(|(argument, _)| matches!(argument, Argument::State { .. }));
        let variables = variables.map(|(_, &(position, _))| position as i64).collect();
        let loaded = Self { client, handle, results: mesh.arity()[1], variables };
        // `execute` sizes its list of outputs by `results`.
        let found = loaded.inspect(|executable| {
            let request = ffi::ExecutableNumOutputs { executable, ..Default::default() };
            // SAFETY: the executable is alive during `inspect`.
            Ok(unsafe { loaded.client.plugin.call(request) }?.num_outputs)
        })?;
        match loaded.results {
            expected if expected == found => Ok(loaded),
            expected => {
                Err(Error::Device(format!("the executable has {found} results, expected {expected}")))
            }
        }
    }

    fn inspect<T>(&self, look: impl FnOnce(ffi::Handle) -> Result<T>) -> Result<T> {
        let (plugin, loaded_executable) = (self.client.plugin, self.handle.0);
        let request = ffi::LoadedGetExecutable { loaded_executable, ..Default::default() };
        // SAFETY: this owns the loaded executable, and destroys the view of it after its last use.
        unsafe {
            let executable = plugin.call(request)?.executable;
            let seen = look(executable);
            plugin.call(ffi::ExecutableDestroy { executable, ..Default::default() })?;
            seen
        }
    }

    /// Whether the executable is assigned to just these devices, in this order.
    pub(super) fn runs_on(&self, devices: &[Shared]) -> Result<bool> {
        let request = ffi::LoadedDevices { executable: self.handle.0, ..Default::default() };
        // SAFETY: this owns the executable, which owns the list.
        let assigned = unsafe {
            let list = self.client.plugin.call(request)?;
            slice(list.addressable_devices, list.num_addressable_devices)
        };
        Ok(assigned.iter().eq(devices.iter().map(|device| &device.0)))
    }

    /// The bytes that a call allocates for its results and what it computes on the way.
    pub fn working_memory(&self) -> Option<u64> {
        let plugin = self.client.plugin;
        // SAFETY: the executable is alive during `inspect`.
        let stats = self.inspect(|executable| unsafe {
            plugin.call(ffi::MemoryStats { executable, ..Default::default() })
        });
        stats
            .ok()
            .and_then(|it| it.temp_size_in_bytes.saturating_add(it.output_size_in_bytes).try_into().ok())
    }

    pub fn code(&self) -> Result<Code> {
        // SAFETY: the executable is alive during `inspect`.
        self.inspect(|executable| unsafe { Code::read(self.client.plugin, executable) })
    }

    /// Runs to the end, on each device with its share of the arguments.
    pub(super) fn execute(&self, devices: &[Shared], arguments: &[&Buffer]) -> Result<Vec<Buffer>> {
        let (count, num_args) = (devices.len(), arguments.len() / devices.len());
        let arguments = arguments.iter().map(|buffer| buffer.handle.0).collect_vec();
        let mut outputs: Vec<ffi::Handle> = vec![null_mut(); count * self.results];
        let mut done = vec![null_mut(); count];
        let (first_argument, first_output) = (arguments.as_ptr(), outputs.as_mut_ptr());
        let argument_lists = (0..count).map(|n| first_argument.wrapping_add(n * num_args)).collect_vec();
        let output_lists = (0..count).map(|n| first_output.wrapping_add(n * self.results)).collect_vec();
        let mut options = ffi::ExecuteOptions {
            non_donatable_input_indices: self.variables.as_ptr(),
            num_non_donatable_input_indices: self.variables.len(),
            ..Default::default()
        };
        let request = ffi::LoadedExecute {
            executable: self.handle.0,
            options: &mut options,
            argument_lists: argument_lists.as_ptr(),
            num_devices: count,
            num_args,
            output_lists: output_lists.as_ptr(),
            device_complete_events: done.as_mut_ptr(),
            // An executable for several devices knows them.
            execute_device: if count == 1 { devices[0].0 } else { null_mut() },
            ..Default::default()
        };
        // SAFETY: there is a place for each result, and the arguments outlive the execution.
        unsafe {
            let launch = || self.client.plugin.call(request);
            match self.client.plugin.inline.filter(|_| count == 1) {
                Some(inline) => inline.around(launch)?,
                None => launch()?,
            };
            let results = outputs.into_iter().map(|handle| Buffer::adopt(&self.client, handle)).collect();
            // Every device is waited for, even after one has failed.
            let ended =
                done.into_iter().map(|event| self.client.plugin.finish(event)).fold(Ok(()), Result::and);
            ended.map(|()| results)
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // In a forked child, a thread of the parent's may have left it half changed.
        if self.client.process != crate::fork::process_id() {
            return;
        }
        let request = ffi::LoadedDestroy { executable: self.handle.0, ..Default::default() };
        // SAFETY: this owns the handle.
        let _ = unsafe { self.client.plugin.call(request) };
    }
}
