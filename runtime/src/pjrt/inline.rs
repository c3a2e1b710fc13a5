//! Making XLA's CPU client run a program on the thread that calls it.
//!
//! Otherwise it queues all launches of a device and runs them one after the other on a thread of its own. Every
//! call would pay for two thread switches, and a long call would hold up all others. Its C API lacks the
//! option against that. But it also runs inline on a thread that is inside a host callback, which a
//! thread-local counter says, and the library's symbol table tells where that counter is.

use std::ffi::{c_int, c_void};
use std::path::Path;

use object::NativeEndian;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_TLS};
use object::read::elf::{FileHeader, Sym};

/// `xla::on_send_guard`, an `int`.
const COUNTER: &[u8] = b"_ZN3xlaL13on_send_guardE";
const RTLD_DI_TLS_MODID: c_int = 9;

unsafe extern "C" {
    fn dlinfo(library: *mut c_void, request: c_int, answer: *mut c_void) -> c_int;
    fn __tls_get_addr(index: &Inline) -> *mut c_int;
}

/// Where that counter is, as the ABI's `tls_index`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Inline {
    module: usize,
    offset: usize,
}

impl Inline {
    /// A plugin without that symbol gives none, and its calls take turns.
    ///
    /// # Safety
    /// `library` is the `dlopen` handle of the file at `path`, and is never closed.
    pub unsafe fn find(path: &Path, library: *mut c_void) -> Option<Self> {
        let (file, endian) = (&*tf2hlo_tensor::io::map(path).ok()?, NativeEndian);
        let sections = FileHeader64::<NativeEndian>::parse(file).ok()?.sections(endian, file).ok()?;
        let symbols = sections.symbols(endian, file, SHT_SYMTAB).ok()?;
        let mut counters = symbols
            .iter()
            .filter(|it| it.st_type() == STT_TLS && it.st_size(endian) == size_of::<c_int>() as u64);
        let counter = counters.find(|it| it.name(endian, symbols.strings()) == Ok(COUNTER))?;
        let mut module = 0_usize;
        // SAFETY: the answer to this request is a `size_t`.
        let is_known =
            unsafe { dlinfo(library, RTLD_DI_TLS_MODID, (&raw mut module).cast()) } == 0 && module != 0;
        is_known.then_some(Self { module, offset: counter.st_value(endian) as usize })
    }

    /// Programs that `launch` starts have ended when it returns.
    pub fn around<T>(self, launch: impl FnOnce() -> T) -> T {
        // SAFETY: the address is that of this thread's own counter, which XLA itself raises and lowers so.
        let add = |step: c_int| unsafe { *__tls_get_addr(&self) += step };
        add(1);
        let outcome = launch();
        add(-1);
        outcome
    }
}
