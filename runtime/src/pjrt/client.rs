//! A PJRT client and its devices.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, Weak};

use itertools::Itertools;
use parking_lot::Mutex;
use tf2hlo_targets::Platform;

use super::plugin::Plugin;
use super::{Shared, ffi, slice, text, values};
use crate::device::Description;
use crate::{Error, Result};

pub struct Client {
    pub(super) plugin: Plugin,
    pub(super) handle: Shared,
    pub(super) platform: Platform,
    /// By their ordinals.
    devices: BTreeMap<usize, Shared>,
    /// The process that has its threads.
    pub(super) process: u32,
}

impl Client {
    /// A client with these devices, where the platform lets it choose. Each client has threads and
    /// device memory of its own, so all who need the same one share it until the last lets go.
    pub fn shared(plugin: Plugin, platform: Platform, wanted: Option<Vec<usize>>) -> Result<Arc<Self>> {
        type Clients = HashMap<(usize, Platform, Option<Vec<usize>>), Weak<Client>>;
        static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);
        let mut clients = CLIENTS.lock();
        let key = (plugin.id(), platform, wanted.clone());
        let client =
            clients.get(&key).and_then(Weak::upgrade).filter(|it| it.process == crate::fork::process_id());
        let client = client.map_or_else(|| Self::new(plugin, platform, wanted), Ok)?;
        clients.insert(key, Arc::downgrade(&client));
        Ok(client)
    }

    fn new(plugin: Plugin, platform: Platform, wanted: Option<Vec<usize>>) -> Result<Arc<Self>> {
        if platform == Platform::Cpu {
            crate::threads::bound_xla()?;
        } else {
            // An accelerator's driver does not survive a fork at all.
            crate::fork::check()?;
        }
        let settings = platform.client_options(wanted.as_deref().unwrap_or_default());
        let options = values::encode(&settings);
        let create = ffi::ClientCreate {
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        let cannot_open = |why: String| match &wanted {
            Some(gpus) if platform == Platform::Cuda => {
                Error::Device(format!("cannot open GPU {}: {why}", gpus.iter().join(" and ")))
            }
            _ => Error::Device(why),
        };
        // SAFETY: the options outlive the call.
        let created = crate::fork::starting_threads(|| unsafe { plugin.call(create) });
        let client = created.map_err(|error| cannot_open(error.to_string()))?.client;
        let mut owner = Self {
            plugin,
            handle: Shared(client),
            platform,
            devices: BTreeMap::new(),
            process: crate::fork::process_id(),
        };
        // SAFETY: the client is alive, and owns the list of its devices.
        let devices = unsafe {
            let list = plugin.call(ffi::ClientAddressableDevices { client, ..Default::default() })?;
            slice(list.addressable_devices, list.num_addressable_devices)
        };
        let ordinals = wanted.clone().unwrap_or_else(|| (0..devices.len()).collect());
        // The plugin leaves out a GPU that gives no context, and the next one would take its place.
        if platform == Platform::Cuda && devices.len() != ordinals.len() {
            return Err(cannot_open(format!("the driver gives only {} of them", devices.len())));
        }
        owner.devices = ordinals.into_iter().zip(devices.iter().copied().map(Shared)).collect();
        Ok(Arc::new(owner))
    }

    pub(super) fn device(&self, ordinal: usize) -> Result<Shared> {
        self.devices.get(&ordinal).copied().ok_or_else(|| {
            Error::Device(format!("there is no device {ordinal}; the plugin has {}", self.devices.len()))
        })
    }

    /// The number by which a device assignment names a device.
    pub(super) fn id(&self, device: Shared) -> Result<i64> {
        let request = ffi::DeviceDescription { device: device.0, ..Default::default() };
        // SAFETY: the client is alive, and owns the device and its description.
        unsafe { values::id(self.plugin, self.plugin.call(request)?.device_description) }
    }

    pub fn platform_name(&self) -> Result<String> {
        let request = ffi::ClientPlatformName { client: self.handle.0, ..Default::default() };
        // SAFETY: the client is alive, and owns the name.
        unsafe { self.plugin.call(request).map(|name| text(name.platform_name, name.platform_name_size)) }
    }

    pub fn platform_version(&self) -> Result<String> {
        let request = ffi::ClientPlatformVersion { client: self.handle.0, ..Default::default() };
        // SAFETY: the client is alive, and owns the text.
        unsafe { self.plugin.call(request).map(|it| text(it.platform_version, it.platform_version_size)) }
    }

    pub(super) fn describe(&self, device: Shared) -> Result<Description> {
        let request = ffi::DeviceDescription { device: device.0, ..Default::default() };
        // SAFETY: the client is alive, and owns the device and its description.
        unsafe { Description::read(self.plugin, self.plugin.call(request)?.device_description) }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // In a forked child, this would wait for the parent's threads.
        if self.process != crate::fork::process_id() {
            return;
        }
        let client = self.handle.0;
        // SAFETY: whatever was made from the client holds it, so nothing of it is left.
        let _ = unsafe { self.plugin.call(ffi::ClientDestroy { client, ..Default::default() }) };
    }
}
