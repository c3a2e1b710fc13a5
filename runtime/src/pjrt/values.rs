//! Named values: the options that we pass, and the attributes that a plugin reports.

use tf2hlo_targets::{Setting, Settings};

use super::plugin::Plugin;
use super::{ffi, slice, text};
use crate::Result;
use crate::device::Description;

/// The result points into `settings`.
pub fn encode(settings: &Settings) -> Vec<ffi::NamedValue> {
    let named = |(name, setting): &(&str, Setting)| {
        // The value is a union of eight bytes, and our machines are little-endian.
        let (r#type, int64_value, value_size) = match setting {
            Setting::Text(text) => (ffi::NAMED_STRING, text.as_ptr().expose_provenance() as i64, text.len()),
            Setting::Int(value) => (ffi::NAMED_INT64, *value, 1),
            Setting::Ints(list) => {
                (ffi::NAMED_INT64_LIST, list.as_ptr().expose_provenance() as i64, list.len())
            }
            Setting::Float(value) => (ffi::NAMED_FLOAT, value.to_bits().into(), 1),
            Setting::Bool(value) => (ffi::NAMED_BOOL, (*value).into(), 1),
        };
        let (name, name_size) = (name.as_ptr(), name.len());
        ffi::NamedValue { name, name_size, r#type, int64_value, value_size, ..Default::default() }
    };
    settings.iter().map(named).collect()
}

pub struct Attributes<'a>(&'a [ffi::NamedValue]);

impl Attributes<'_> {
    /// # Safety
    /// A plugin gave this list, and its owner outlives the result.
    pub unsafe fn new(start: *const ffi::NamedValue, len: usize) -> Self {
        Self(unsafe { slice(start, len) })
    }

    fn find(&self, name: &str, kind: i32) -> Option<&ffi::NamedValue> {
        // SAFETY: the names live as long as the list.
        self.0
            .iter()
            .find(|value| value.r#type == kind && unsafe { text(value.name, value.name_size) } == name)
    }

    fn array<T>(&self, name: &str, kind: i32) -> Option<&[T]> {
        let value = self.find(name, kind)?;
        // SAFETY: for both kinds of array, the union holds a pointer to `value_size` elements.
        Some(unsafe {
            slice(std::ptr::with_exposed_provenance(value.int64_value as usize), value.value_size)
        })
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        self.array(name, ffi::NAMED_INT64_LIST)
    }
}

/// # Safety
/// `device_description` is a live description from this plugin.
pub unsafe fn id(plugin: Plugin, device_description: ffi::Handle) -> Result<i64> {
    Ok(unsafe { plugin.call(ffi::DescriptionId { device_description, ..Default::default() }) }?.id.into())
}

impl Description {
    /// # Safety
    /// `device_description` is a live description from this plugin.
    pub(super) unsafe fn read(plugin: Plugin, device_description: ffi::Handle) -> Result<Self> {
        let (kind, attributes) = unsafe {
            let kind = plugin.call(ffi::DescriptionKind { device_description, ..Default::default() })?;
            let list =
                plugin.call(ffi::DescriptionAttributes { device_description, ..Default::default() })?;
            (
                text(kind.device_kind, kind.device_kind_size),
                Attributes::new(list.attributes, list.num_attributes),
            )
        };
        let architecture = match attributes.array("compute_capability", ffi::NAMED_STRING) {
            Some(number) => format!("compute capability {}", String::from_utf8_lossy(number)),
            None => kind.clone(),
        };
        let memory = attributes.find("device_memory_bytes_limit", ffi::NAMED_INT64);
        let memory = memory.filter(|limit| limit.int64_value > 0).map(|limit| limit.int64_value as u64);
        Ok(Self { kind, architecture, memory })
    }
}
