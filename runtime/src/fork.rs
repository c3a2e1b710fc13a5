//! Noticing that the process is a forked child, which has none of its parent's threads.
//!
//! XLA's and our kernels' threads begin to work with the first compile or call. A child that was forked
//! before that makes a client of its own. One that was forked later would wait for them for ever.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Error, Result};

/// The process in which those threads were started, or zero.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// This process's number, or zero until it has been asked for here.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// The folders in `/proc` of the threads that clients have started since the last fork.
static STARTING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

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
        HANDLER.call_once(|| _ = pthread_atfork(Some(let_threads_start), None, Some(forget)));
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

/// Runs `create`, and makes the next fork wait until the threads that it starts are idle.
///
/// As they start, one of XLA's may spend milliseconds on measuring the processor's clock, under a lock.
/// In a child that is forked meanwhile the lock stays taken, and the child's first compile hangs.
pub fn starting_threads<T>(create: impl FnOnce() -> T) -> T {
    let threads = || std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten().map(|it| it.path());
    let before: Vec<_> = threads().collect();
    let created = create();
    let mut starting = STARTING.lock();
    starting.retain(|thread| before.contains(thread));
    starting.extend(threads().filter(|thread| !before.contains(thread)));
    created
}

extern "C" fn let_threads_start() {
    const MAX_WAITS: usize = 1000;
    const FUTEX: &str = if cfg!(target_arch = "x86_64") { "202 " } else { "98 " };
    let threads = STARTING.try_lock().map(|mut threads| std::mem::take(&mut *threads)).unwrap_or_default();
    let is_busy = |thread: &PathBuf| {
        std::fs::read_to_string(thread.join("syscall")).is_ok_and(|call| !call.starts_with(FUTEX))
    };
    for _ in 0..MAX_WAITS {
        // One thread may wake another that was looked at already, so all are looked at twice.
        // After a compile or a call, the child is refused whatever they do.
        if OWNER.load(Relaxed) != 0 || !threads.iter().chain(&threads).any(is_busy) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
