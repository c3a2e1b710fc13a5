//! Compiling on other threads: for a program that fits better, and so that a wait can be given up.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(50);

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// While a call on this thread waits for a compile, it asks this function now and then, and fails if
/// the answer is yes. The compile goes on, so a later call need not start it again.
pub fn poll_for_interrupts(is_interrupted: fn() -> bool) {
    IS_INTERRUPTED.set(Some(is_interrupted));
}

type Task<T> = Box<dyn FnOnce(&T) + Send>;

/// Starts tasks on a shared value. Its own type does not ask that threads can share that.
pub struct Background<T> {
    spawn: Box<dyn Fn(Task<T>) -> bool + Send + Sync>,
    is_busy: Arc<AtomicBool>,
}

impl<T: Send + Sync + 'static> Background<T> {
    pub fn new(shared: Weak<T>) -> Self {
        let spawn = move |task: Task<T>| {
            let Some(shared) = shared.upgrade() else { return false };
            let subscriber = tracing::dispatcher::get_default(Clone::clone);
            // Lowering recurses as deeply as the model's control flow nests.
            let thread = std::thread::Builder::new().name("tf2hlo-compile".into()).stack_size(8 << 20);
            thread.spawn(move || tracing::dispatcher::with_default(&subscriber, || task(&shared))).is_ok()
        };
        Self { spawn: Box::new(spawn), is_busy: Arc::default() }
    }
}

impl<T> Background<T> {
    /// Starts a task that nobody waits for, unless another is running, and says whether it did.
    pub fn start(&self, task: impl FnOnce(&T) + Send + 'static) -> bool {
        let is_busy = self.is_busy.clone();
        !is_busy.swap(true, SeqCst)
            && (self.spawn)(Box::new(move |shared| {
                task(shared);
                is_busy.store(false, SeqCst);
            }))
    }

    /// If this thread polls for interrupts, runs a task on another and waits for it. The caller then does
    /// the same itself, and so finds the work done or learns why it failed.
    pub fn run_ahead(&self, task: impl FnOnce(&T) + Send + 'static) -> Result<()> {
        let Some(is_interrupted) = IS_INTERRUPTED.get() else { return Ok(()) };
        let (running, ended) = mpsc::channel::<()>();
        (self.spawn)(Box::new(move |shared| {
            let _running = running;
            task(shared);
        }));
        while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if is_interrupted() {
                return Err(Error::Device("the wait for a compile was interrupted".to_owned()));
            }
        }
        Ok(())
    }
}
