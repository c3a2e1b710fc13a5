//! A PJRT client, bound to one of its devices.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::plugin::Plugin;
use super::{Shared, ffi, slice};
use crate::{Error, Result};

pub struct Client {
    pub(super) plugin: Plugin,
    pub(super) handle: Shared,
    pub(super) device: Shared,
}

impl Client {
    pub fn new(plugin: &Path, options: &[(&str, i64)], ordinal: usize) -> Result<Arc<Self>> {
        let plugin = Plugin::load(plugin)?;
        let named = |&(name, value): &(&str, i64)| ffi::NamedValue {
            name: name.as_ptr(),
            name_size: name.len(),
            r#type: ffi::NAMED_INT64,
            int64_value: value,
            value_size: 1,
            ..Default::default()
        };
        let options = options.iter().map(named).collect_vec();
        let create = ffi::ClientCreate {
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the options outlive the call.
        let client = unsafe { plugin.call(create) }?.client;
        let mut owner = Self { plugin, handle: Shared(client), device: Shared(std::ptr::null_mut()) };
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

    /// The platform and the versions that an executable from this client depends on.
    pub fn identity(&self) -> Result<String> {
        let (plugin, client) = (self.plugin, self.handle.0);
        // SAFETY: the client is alive, and owns both strings.
        let (name, version) = unsafe {
            let name = plugin.call(ffi::ClientPlatformName { client, ..Default::default() })?;
            let version = plugin.call(ffi::ClientPlatformVersion { client, ..Default::default() })?;
            (
                String::from_utf8_lossy(slice(name.platform_name, name.platform_name_size)),
                String::from_utf8_lossy(slice(version.platform_version, version.platform_version_size)),
            )
        };
        let (major, minor) = plugin.version();
        let platform = [name, version].iter().dedup().join(" ");
        Ok(format!("{platform}, PJRT API {major}.{minor}"))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let client = self.handle.0;
        // SAFETY: whatever was made from the client holds it, so nothing of it is left.
        let _ = unsafe { self.plugin.call(ffi::ClientDestroy { client, ..Default::default() }) };
    }
}
