//! A PJRT client, bound to one of its devices.

use std::sync::Arc;

use tf2hlo_targets::Platform;

use super::plugin::Plugin;
use super::{Description, Shared, ffi, slice, text, values};
use crate::{Error, Result};

pub struct Client {
    pub(super) plugin: Plugin,
    pub(super) handle: Shared,
    pub(super) device: Shared,
    /// Whether the device reads host memory in place.
    pub(super) is_host: bool,
}

impl Client {
    pub fn new(plugin: Plugin, platform: Platform, ordinal: usize) -> Result<Arc<Self>> {
        let settings = platform.client_options(ordinal + 1);
        let options = values::encode(&settings);
        let create = ffi::ClientCreate {
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the options outlive the call.
        let client = unsafe { plugin.call(create) }?.client;
        let (device, is_host) = (Shared(std::ptr::null_mut()), platform == Platform::Cpu);
        let mut owner = Self { plugin, handle: Shared(client), device, is_host };
        // SAFETY: the client is alive, and owns the list of its devices.
        let devices = unsafe {
            let list = plugin.call(ffi::ClientAddressableDevices { client, ..Default::default() })?;
            slice(list.addressable_devices, list.num_addressable_devices)
        };
        owner.device = Shared(*devices.get(ordinal).ok_or_else(|| {
            Error::Device(format!("there is no device {ordinal}; the plugin has {}", devices.len()))
        })?);
        Ok(Arc::new(owner))
    }

    pub fn platform(&self) -> Result<String> {
        let request = ffi::ClientPlatformName { client: self.handle.0, ..Default::default() };
        // SAFETY: the client is alive, and owns the name.
        unsafe { self.plugin.call(request).map(|name| text(name.platform_name, name.platform_name_size)) }
    }

    pub fn describe(&self) -> Result<Description> {
        let request = ffi::DeviceDescription { device: self.device.0, ..Default::default() };
        // SAFETY: the client is alive, and owns the device and its description.
        unsafe { Description::read(self.plugin, self.plugin.call(request)?.device_description) }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let client = self.handle.0;
        // SAFETY: whatever was made from the client holds it, so nothing of it is left.
        let _ = unsafe { self.plugin.call(ffi::ClientDestroy { client, ..Default::default() }) };
    }
}
