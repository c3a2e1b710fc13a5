//! Loading a plugin and calling its functions.

use std::error::Error as _;
use std::path::Path;

use itertools::Itertools;
use parking_lot::Mutex;
use tf2hlo_targets::Platform;

use super::ffi::{self, ApiHeader, Call, Handle};
use super::inline::Inline;
use super::values::Attributes;
use super::{Shared, text};
use crate::{Error, Result};

/// The oldest StableHLO that has every op and attribute that the compiler emits.
const OLDEST_STABLEHLO: &[i64] = &[1, 4, 0];

/// A loaded and initialized plugin.
#[derive(Clone, Copy)]
pub struct Plugin {
    /// Its `PJRT_Api`.
    api: Shared,
    is_libtpu: bool,
    pub(super) inline: Option<Inline>,
    /// The path, size and time of its file, since two builds may state the same versions.
    pub(super) build: &'static str,
}

impl Plugin {
    /// Adds to the `environment`, loads the plugin, and checks its versions.
    pub fn load(path: &Path, platform: Platform, environment: &[(&str, &str)]) -> Result<Self> {
        static INITIALIZED: Mutex<Vec<Plugin>> = Mutex::new(Vec::new());
        let mut initialized = INITIALIZED.lock();
        environment.iter().for_each(|(name, value)| crate::environment::publish(name, value));
        let fail = |why| Error::Device(format!("cannot load plugin {}: {why}", path.display()));
        let explain = |error: libloading::Error| fail(error.source().unwrap_or(&error).to_string());
        // A bare file name would be looked for on the library path.
        let path = path.canonicalize().map_err(|error| fail(error.to_string()))?;
        // SAFETY: a plugin is code that the user chose to run, and `GetPjrtApi` has this type.
        let (api, is_libtpu, library) = unsafe {
            let library = libloading::os::unix::Library::new(&path).map_err(explain)?;
            let entry = library.get::<unsafe extern "C" fn() -> Handle>("GetPjrtApi").map(|entry| *entry);
            let (is_libtpu, library) =
                (library.get::<Handle>("TfTpu_Initialize").is_ok(), library.into_raw());
            (Shared(entry.map_err(explain)?()), is_libtpu, library)
        };
        if api.0.is_null() {
            return Err(fail("GetPjrtApi returned nothing".to_owned()));
        }
        let known = initialized.iter().copied().find(|known| known.api.0 == api.0);
        let plugin = known.unwrap_or_else(|| {
            let stamp = path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
            // SAFETY: the library was loaded from that path, and stays loaded.
            let inline =
                (platform == Platform::Cpu).then(|| unsafe { Inline::find(&path, library) }).flatten();
            Self { api, is_libtpu, inline, build: format!("{path:?} {stamp:?}").leak() }
        });
        let unfit = |why: String| {
            let help = platform.wheels().map_or("update the plugin".to_owned(), |wheels| {
                format!("run `{}`, and leave out --plugin and TF2HLO_PLUGIN", wheels.command(false))
            });
            fail(format!("{why}\nhelp: {help}"))
        };
        let (major, minor) = plugin.version();
        if major != ffi::MAJOR_VERSION {
            let expected = ffi::MAJOR_VERSION;
            return Err(unfit(format!("it has PJRT API {major}.{minor}, expected {expected}.x")));
        }
        if known.is_none() {
            // SAFETY: the call has no arguments.
            let outcome = unsafe { plugin.call(ffi::PluginInitialize::default()) };
            outcome.map_err(|error| match error.to_string() {
                // libtpu's own advice is to delete the file that the other process has locked.
                why if why.contains("lockfile") => fail(format!(
                    "{why}\nhelp: one process at a time can use libtpu, so first wait for any other to end"
                )),
                why => fail(why),
            })?;
            initialized.push(plugin);
        }
        match plugin.stablehlo_version().map_err(|error| unfit(error.to_string()))? {
            Some(version) if version[..] < *OLDEST_STABLEHLO => {
                let [found, oldest] = [&version[..], OLDEST_STABLEHLO].map(|parts| parts.iter().join("."));
                Err(unfit(format!("it reads StableHLO {found}, expected {oldest} or later")))
            }
            _ => Ok(plugin),
        }
    }

    /// The same for each load of one library.
    pub(super) fn id(&self) -> usize {
        self.api.0.addr()
    }

    pub fn is_libtpu(&self) -> bool {
        self.is_libtpu
    }

    /// A plugin need not say.
    fn stablehlo_version(&self) -> Result<Option<Vec<i64>>> {
        // SAFETY: the call has no arguments, and the attributes live as long as the process.
        let attributes = unsafe {
            let list = self.call(ffi::PluginAttributes::default())?;
            Attributes::new(list.attributes, list.num_attributes)
        };
        Ok(attributes.ints("stablehlo_current_version").map(Vec::from))
    }

    /// The versions that an executable depends on, the same with a device and without.
    pub fn identity(&self, platform: &str) -> Result<String> {
        let (major, minor) = self.version();
        let stablehlo =
            self.stablehlo_version()?.map(|parts| format!(", StableHLO {}", parts.iter().join(".")));
        Ok(format!("{platform}, PJRT API {major}.{minor}{}", stablehlo.unwrap_or_default()))
    }

    fn header(&self) -> &ApiHeader {
        // SAFETY: the pointer is not null, and the library is never unloaded.
        unsafe { &*self.api.0.cast() }
    }

    fn version(&self) -> (i32, i32) {
        let version = &self.header().version;
        (version.major_version, version.minor_version)
    }

    /// The function that takes `C`, if the plugin is new enough to have it.
    fn function<C: Call, R>(&self) -> Result<unsafe extern "C" fn(*mut C) -> R> {
        let offset = size_of::<ApiHeader>() + C::SLOT * size_of::<Handle>();
        let present = offset + size_of::<Handle>() <= self.header().struct_size;
        // SAFETY: the slot is inside the table, and holds null or a function over `C`.
        let function = present.then(|| unsafe { self.api.0.byte_add(offset).cast::<Option<_>>().read() });
        function.flatten().ok_or_else(|| {
            let (major, minor) = self.version();
            Error::Device(format!("the plugin, of PJRT API {major}.{minor}, lacks {}", C::NAME))
        })
    }

    /// Calls the function that takes `arguments`, and returns them with their outputs filled in.
    ///
    /// # Safety
    /// The pointers in `arguments` are valid as the header asks for that function.
    pub(super) unsafe fn call<C: Call>(&self, mut arguments: C) -> Result<C> {
        let error: Handle = unsafe { self.function()?(&mut arguments) };
        unsafe { self.check(error, C::NAME) }.map(|()| arguments)
    }

    /// The head of the plugin's list of extensions.
    pub(super) fn extensions(&self) -> Handle {
        self.header().extension_start
    }

    /// Consumes what the function of this name returned.
    ///
    /// # Safety
    /// `error` is null or an error of this plugin, and is not used again.
    pub(super) unsafe fn check(&self, error: Handle, name: &str) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        let mut message = ffi::ErrorMessage { error, ..Default::default() };
        let reason = unsafe {
            self.function::<_, ()>()?(&mut message);
            text(message.message, message.message_size)
        };
        unsafe { self.function::<_, ()>()?(&mut ffi::ErrorDestroy { error, ..Default::default() }) };
        Err(Error::Device(format!("{name} failed: {reason}")))
    }

    /// Waits for an event and destroys it.
    ///
    /// # Safety
    /// `event` came from this plugin and is not used again.
    pub(super) unsafe fn finish(&self, event: Handle) -> Result<()> {
        let outcome = unsafe { self.call(ffi::EventAwait { event, ..Default::default() }) };
        unsafe { self.call(ffi::EventDestroy { event, ..Default::default() }) }?;
        outcome.map(drop)
    }
}
