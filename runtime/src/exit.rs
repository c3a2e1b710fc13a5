//! Keeping the process from ending in the middle of a compile on another thread.
//!
//! `exit` destroys the static objects of XLA and LLVM while other threads run on, and a compile that
//! still uses them crashes.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use parking_lot::{RwLock, RwLockReadGuard};

/// Static objects are destroyed, and handlers run, newest first. A compile may make new objects, so the
/// handler is added again before and after each of the first compiles.
const MAX_HANDLERS: usize = 128;

static COMPILES: RwLock<()> = RwLock::new(());
/// The process that may still have compiles to wait for. A forked child has none of their threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
}

/// The process does not end for as long as this is held.
pub struct Delay {
    _held: RwLockReadGuard<'static, ()>,
}

/// Once the process is ending, this never returns.
pub fn delay() -> Delay {
    let _held = COMPILES.read_recursive();
    let _ = OWNER.compare_exchange(0, std::process::id(), SeqCst, SeqCst);
    add_handler();
    Delay { _held }
}

impl Drop for Delay {
    fn drop(&mut self) {
        add_handler();
    }
}

fn add_handler() {
    static HANDLERS: AtomicUsize = AtomicUsize::new(0);
    if HANDLERS.fetch_add(1, SeqCst) < MAX_HANDLERS {
        atexit(wait_for_compiles);
    }
}

/// Waits for running compiles, and lets no more start. Calling it just before `exit` also saves the
/// objects that a running compile has made, which are newer than any handler.
pub extern "C" fn wait_for_compiles() {
    if [0, std::process::id()].contains(&OWNER.swap(u32::MAX, SeqCst)) {
        std::mem::forget(COMPILES.write());
    }
}
