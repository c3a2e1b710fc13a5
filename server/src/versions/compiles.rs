//! When a version may compile.
//!
//! A call first runs as [`Work::Ready`], which may not. If it turns out to need a compile, it starts again
//! in a queue of its own, so that it holds up no call whose program is there.

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tf2hlo_runtime::CompileLimit;

const HOUR: f64 = 3600.0;

/// What a thread is running a model for.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Ready,
    /// A request is waiting for the compile.
    Awaited,
    /// A program that would only be faster, or a shape that the model does not declare. It leaves half of
    /// the allowance to the others. The runtime's own threads do such work.
    Optional,
    /// The version is not serving yet.
    Loading,
}

thread_local! {
    static WORK: Cell<Work> = const { Cell::new(Work::Optional) };
    static WAS_TURNED_AWAY: Cell<bool> = const { Cell::new(false) };
}

impl Work {
    /// Gives none if the work is [`Work::Ready`] and has needed a compile.
    pub fn run<T>(self, task: impl FnOnce() -> T) -> Option<T> {
        WAS_TURNED_AWAY.set(false);
        let (before, outcome) = (WORK.replace(self), task());
        WORK.set(before);
        (!WAS_TURNED_AWAY.take()).then_some(outcome)
    }
}

/// The time that one version has left for compiling, which fills up again over an hour.
pub struct Allowance {
    seconds: f64,
    /// What was left, and when.
    left: Mutex<(f64, Instant)>,
    spent: prometheus::Counter,
}

impl Allowance {
    pub fn new(seconds: u32, spent: prometheus::Counter) -> Self {
        Self { seconds: seconds.into(), left: Mutex::new((seconds.into(), Instant::now())), spent }
    }

    fn take(&self, seconds: f64) -> f64 {
        let (left, since) = &mut *self.left.lock();
        let earned = std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() / HOUR * self.seconds;
        *left = (*left + earned).min(self.seconds) - seconds;
        *left
    }
}

impl CompileLimit for Allowance {
    fn admit(&self) -> Result<(), String> {
        let reserve = match WORK.get() {
            Work::Loading => return Ok(()),
            Work::Ready => {
                WAS_TURNED_AWAY.set(true);
                return Err("this thread does not compile".to_owned());
            }
            Work::Awaited => 0.0,
            Work::Optional => self.seconds / 2.0,
        };
        if self.take(0.0) > reserve {
            return Ok(());
        }
        let seconds = self.seconds;
        Err(format!(
            "these shapes need a compile, and the model has used up its {seconds} s an hour for that (--max-compile-seconds)"
        ))
    }

    fn spend(&self, time: Duration) {
        self.spent.inc_by(time.as_secs_f64());
        if WORK.get() != Work::Loading {
            self.take(time.as_secs_f64());
        }
    }
}
