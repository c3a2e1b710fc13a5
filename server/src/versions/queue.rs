//! Jobs that wait for one of a few threads.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::status::{Result, Status};

pub struct Queue {
    threads: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By the order of their arrival.
    jobs: BTreeMap<u64, Box<dyn FnOnce() + Send>>,
    arrived: u64,
    threads: usize,
}

/// Takes a job out of the queue when nobody waits for it any more.
struct Ticket<'q>(&'q Queue, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let _job = self.0.state.lock().jobs.remove(&self.1);
    }
}

impl Queue {
    pub fn new(threads: usize) -> Self {
        Self { threads, state: Arc::default() }
    }

    /// Runs a job when its turn comes. If this is dropped before, the job never runs.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        let _ticket = self.add(Box::new(move || drop(reply.send(job()))));
        outcome.await.map_err(|_| Status::internal("a bug in tf2hlo ended the call"))
    }

    fn add(&self, job: Box<dyn FnOnce() + Send>) -> Ticket<'_> {
        let mut state = self.state.lock();
        let (number, needs_thread) = (state.arrived, state.threads < self.threads);
        state.jobs.insert(number, job);
        (state.arrived, state.threads) = (number + 1, state.threads + usize::from(needs_thread));
        drop(state);
        if needs_thread {
            // A thread goes from job to job by itself. Being handed each would leave its core idle in between.
            let state = self.state.clone();
            tokio::task::spawn_blocking(move || {
                while let Some(job) = next(&state) {
                    drop(catch_unwind(AssertUnwindSafe(job)));
                }
            });
        }
        Ticket(self, number)
    }
}

/// A thread that gets no job has left the queue.
fn next(state: &Mutex<State>) -> Option<Box<dyn FnOnce() + Send>> {
    let mut state = state.lock();
    let job = state.jobs.pop_first().map(|(_, job)| job);
    state.threads -= usize::from(job.is_none());
    job
}
