//! Noticing that the process is a forked child, which has none of its parent's threads.
//!
//! XLA's and our kernels' threads start with the first compile or call. A child that was forked before
//! that makes a client of its own. One that was forked later would wait for them for ever.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{Error, Result};

/// The process in which those threads were started, or zero.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// This process's number, or zero until it has been asked for here.
static PROCESS: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> std::ffi::c_int;
}

/// Like `std::process::id`, whose system calls would take a tenth of a small model's time.
pub fn process_id() -> u32 {
    extern "C" fn forget() {
        PROCESS.store(0, Relaxed);
    }
    static HANDLER: Once = Once::new();
    if PROCESS.load(Relaxed) == 0 {
        HANDLER.call_once(|| _ = pthread_atfork(None, None, Some(forget)));
        PROCESS.store(std::process::id(), Relaxed);
    }
    PROCESS.load(Relaxed)
}

/// To be called before anything that may start those threads or wait for them.
pub fn check() -> Result<()> {
    let own = process_id();
    match OWNER.compare_exchange(0, own, Relaxed, Relaxed) {
        Err(owner) if owner != own => Err(Error::Device(
            "this process was forked from one that had already compiled or called a model, and XLA's threads \
             do not survive a fork\n\
             help: start workers with the `spawn` method, or fork before the first call"
                .to_owned(),
        )),
        _ => Ok(()),
    }
}
