//! Keeping the process from ending in the middle of a compile on another thread.
//!
//! `exit` destroys the static objects of XLA and LLVM while other threads run on, and a compile that
//! still uses them crashes.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use parking_lot::{RwLock, RwLockReadGuard};

/// Static objects are destroyed, and handlers run, newest first. A compile may make new objects, so the
/// handler is added again before each of the first compiles.
const MAX_HANDLERS: usize = 64;

static COMPILES: RwLock<()> = RwLock::new(());
/// The process that may still have compiles to wait for. A forked child has none of their threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
}

/// The process does not end for as long as the result is held. Once it is ending, this never returns.
pub fn delay() -> RwLockReadGuard<'static, ()> {
    static HANDLERS: AtomicUsize = AtomicUsize::new(0);
    let held = COMPILES.read_recursive();
    if HANDLERS.fetch_add(1, SeqCst) < MAX_HANDLERS {
        let _ = OWNER.compare_exchange(0, std::process::id(), SeqCst, SeqCst);
        atexit(wait_for_compiles);
    }
    held
}

extern "C" fn wait_for_compiles() {
    if OWNER.swap(u32::MAX, SeqCst) == std::process::id() {
        std::mem::forget(COMPILES.write());
    }
}
