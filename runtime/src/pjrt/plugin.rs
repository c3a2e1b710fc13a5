//! Loading a plugin and calling its functions.

use std::error::Error as _;
use std::path::Path;
use std::sync::Mutex;

use super::ffi::{self, ApiHeader, Call, Handle};
use super::{Shared, slice};
use crate::{Error, Result};

/// The `PJRT_Api` of a loaded and initialized plugin.
#[derive(Clone, Copy)]
pub struct Plugin(Shared);

impl Plugin {
    pub fn load(path: &Path) -> Result<Self> {
        let fail = |why| Error::Device(format!("cannot load plugin {}: {why}", path.display()));
        let explain = |error: libloading::Error| fail(error.source().unwrap_or(&error).to_string());
        // A bare file name would be looked for on the library path.
        let path = path.canonicalize().map_err(|error| fail(error.to_string()))?;
        // SAFETY: a plugin is code that the user chose to run, and `GetPjrtApi` has this type.
        let plugin = unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(&path).map_err(explain)?));
            let entry = library.get::<unsafe extern "C" fn() -> Handle>("GetPjrtApi");
            Self(Shared(entry.map_err(explain)?()))
        };
        if plugin.0.0.is_null() {
            return Err(fail("GetPjrtApi returned nothing".to_owned()));
        }
        let (major, minor) = plugin.version();
        if major != ffi::MAJOR_VERSION {
            let expected = ffi::MAJOR_VERSION;
            return Err(fail(format!("it has PJRT API {major}.{minor}, expected {expected}.x")));
        }

        static INITIALIZED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let mut initialized = INITIALIZED.lock().unwrap_or_else(|error| error.into_inner());
        if !initialized.contains(&plugin.0.0.addr()) {
            // SAFETY: the call has no arguments.
            unsafe { plugin.call(ffi::PluginInitialize::default()) }?;
            initialized.push(plugin.0.0.addr());
        }
        Ok(plugin)
    }

    fn header(&self) -> &ApiHeader {
        // SAFETY: the pointer is not null, and the library is never unloaded.
        unsafe { &*self.0.0.cast() }
    }

    pub fn version(&self) -> (i32, i32) {
        let version = &self.header().version;
        (version.major_version, version.minor_version)
    }

    /// The function that takes `C`, if the plugin is new enough to have it.
    fn function<C: Call, R>(&self) -> Result<unsafe extern "C" fn(*mut C) -> R> {
        let offset = size_of::<ApiHeader>() + C::SLOT * size_of::<Handle>();
        let present = offset + size_of::<Handle>() <= self.header().struct_size;
        // SAFETY: the slot is inside the table, and holds null or a function over `C`.
        let function = present.then(|| unsafe { self.0.0.byte_add(offset).cast::<Option<_>>().read() });
        (function.flatten()).ok_or_else(|| Error::Device(format!("the plugin lacks {}", C::NAME)))
    }

    /// Calls the function that takes `arguments`, and returns them with their outputs filled in.
    ///
    /// # Safety
    /// The pointers in `arguments` are valid as the header asks for that function.
    pub unsafe fn call<C: Call>(&self, mut arguments: C) -> Result<C> {
        let error: Handle = unsafe { self.function()?(&mut arguments) };
        if error.is_null() {
            return Ok(arguments);
        }
        let mut message = ffi::ErrorMessage { error, ..Default::default() };
        let text = unsafe {
            self.function::<_, ()>()?(&mut message);
            String::from_utf8_lossy(slice(message.message, message.message_size)).into_owned()
        };
        unsafe { self.function::<_, ()>()?(&mut ffi::ErrorDestroy { error, ..Default::default() }) };
        Err(Error::Device(format!("{} failed: {text}", C::NAME)))
    }

    /// Waits for an event and destroys it.
    ///
    /// # Safety
    /// `event` came from this plugin and is not used again.
    pub unsafe fn finish(&self, event: Handle) -> Result<()> {
        let outcome = unsafe { self.call(ffi::EventAwait { event, ..Default::default() }) };
        unsafe { self.call(ffi::EventDestroy { event, ..Default::default() }) }?;
        outcome.map(drop)
    }
}
