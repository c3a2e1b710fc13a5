//! Sharing a kernel's tasks among the cores.
//!
//! A network calls a kernel every few tens of microseconds, which is about what it costs to wake a
//! thread. So a helper looks out for the next job for a short while before it sleeps. The caller
//! works too and takes whatever tasks are left, so a helper that comes late delays nothing.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::float_mode;

/// The environment variable that holds the default of [`limit`].
pub const VARIABLE: &str = "TF2HLO_THREADS";
/// How long a helper without work stays awake.
const LINGER: Duration = Duration::from_micros(200);
/// How often a waiting thread looks before it offers its core to others.
const SPINS: usize = 256;
/// The multiplications that make one more thread worth its hand-off.
const WORK_PER_THREAD: usize = 1 << 18;

static LIMIT: OnceLock<usize> = OnceLock::new();
/// One job for each caller that is in a kernel now.
static JOBS: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
/// Counts the changes to `JOBS` that may give a helper work.
static CHANGES: AtomicUsize = AtomicUsize::new(0);
static HELPERS: LazyLock<Vec<Thread>> = LazyLock::new(|| {
    let spawn = |seat| thread::Builder::new().name("tf2hlo-kernels".into()).spawn(move || help(seat)).ok();
    (1..limit()).map_while(spawn).map(|helper| helper.thread().clone()).collect()
});

thread_local!(static IN_TASK: Cell<bool> = const { Cell::new(false) });

/// How many threads may work at once. Unless it was set before, that is `TF2HLO_THREADS`, or else the cores
/// that the process may use within its container's quota.
pub fn limit() -> usize {
    let asked = || std::env::var(VARIABLE).ok()?.parse().ok();
    *LIMIT.get_or_init(|| asked().or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get))
}

/// Fails with the limit that is in force, if that is another.
pub fn set_limit(threads: NonZeroUsize) -> Result<(), usize> {
    let limit = *LIMIT.get_or_init(|| threads.get());
    if limit == threads.get() { Ok(()) } else { Err(limit) }
}

struct Job {
    /// Valid only while some task is unfinished.
    task: &'static (dyn Fn(usize) + Sync),
    /// A thread starts with the same share in every job, whose data its cache may still hold.
    shares: Vec<Share>,
    /// That of the caller, which in a thread of XLA's flushes subnormal numbers.
    float_mode: usize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
}

#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Job {
    fn work(&self, seat: usize) {
        let (before, after) = self.shares.split_at(seat);
        let mut finished = 0;
        IN_TASK.set(true);
        for share in after.iter().chain(before) {
            let claim =
                || share.next.fetch_update(Relaxed, Relaxed, |next| (next < share.end).then_some(next + 1));
            while let Ok(index) = claim() {
                if catch_unwind(AssertUnwindSafe(|| (self.task)(index))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        IN_TASK.set(false);
        self.unfinished.fetch_sub(finished, Release);
    }

    fn wants(&self, seat: usize) -> bool {
        seat < self.shares.len() && self.shares.iter().any(|share| share.next.load(Relaxed) < share.end)
    }
}

/// Spins for a moment, and then offers the core to any thread that waits for one, such as XLA's.
fn pause_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

fn help(seat: usize) {
    let (mut seen, mut idle_since) = (0, Instant::now());
    loop {
        if pause_until(|| CHANGES.load(Relaxed) != seen) {
            seen = CHANGES.load(Relaxed);
            // Each caller takes up a core.
            let open = |jobs: &[Arc<Job>]| {
                jobs.iter().find(|job| seat + jobs.len() <= limit() && job.wants(seat)).cloned()
            };
            let job = open(&JOBS.lock());
            if let Some(job) = job {
                float_mode::set(job.float_mode);
                job.work(seat);
                idle_since = Instant::now();
                continue;
            }
        }
        if idle_since.elapsed() > LINGER {
            thread::park();
            idle_since = Instant::now();
        }
    }
}

/// How many threads should share this many multiplications. A task does not share its own.
pub fn count_for(work: usize) -> usize {
    if IN_TASK.get() { 1 } else { (work / WORK_PER_THREAD).clamp(1, limit()) }
}

/// One of `count` nearly equal pieces of `0..total`, which start at multiples of `unit`.
pub fn piece(total: usize, unit: usize, count: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| (total.div_ceil(unit) * index / count * unit).min(total);
    edge(index)..edge(index + 1)
}

/// Calls `task` once for each index below `count`, on up to `threads` threads.
pub fn run(threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = threads.min(count);
    if threads <= 1 {
        return (0..count).for_each(task);
    }
    let share = |seat| {
        let Range { start, end } = piece(count, 1, threads, seat);
        Share { next: start.into(), end }
    };
    let job = Arc::new(Job {
        // SAFETY: `task` is called only for an index that was claimed and is not yet counted as
        // finished. This function does not return or unwind before all are.
        task: unsafe {
            std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(task)
        },
        shares: (0..threads).map(share).collect(),
        float_mode: float_mode::get(),
        unfinished: count.into(),
        panicked: false.into(),
    });
    let helpers = &*HELPERS;
    let announce = |callers: usize| {
        CHANGES.fetch_add(1, Relaxed);
        helpers.iter().take(limit().saturating_sub(callers).min(threads - 1)).for_each(Thread::unpark);
    };
    let change = |change: &dyn Fn(&mut Vec<Arc<Job>>)| {
        let mut jobs = JOBS.lock();
        change(&mut jobs);
        jobs.len()
    };
    announce(change(&|jobs| jobs.push(job.clone())));
    job.work(0);
    while !pause_until(|| job.unfinished.load(Acquire) == 0) {}
    let others = change(&|jobs| jobs.retain(|other| !Arc::ptr_eq(other, &job)));
    if others > 0 {
        announce(others);
    }
    assert!(!job.panicked.load(Relaxed), "a kernel's task panicked");
}

/// What `task` gives for each index below `count`. `work` is for all of them, in multiplications.
pub fn map<T: Send>(work: usize, count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let results = Vec::from_iter((0..count).map(|_| Mutex::new(None)));
    run(count_for(work), count, &|index| *results[index].lock() = Some(task(index)));
    results.into_iter().filter_map(Mutex::into_inner).collect()
}

/// Works through `items` at compile time, on threads of its own if the `size` of it all is large.
pub fn prepare<T>(items: impl Iterator<Item = T> + Send, size: usize, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let drain = || std::iter::from_fn(|| items.lock().next()).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..count_for(size) {
            // Without the thread, the others do its part.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
