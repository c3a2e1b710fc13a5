//! One version of a model, and its queues.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::Mutex;
use prometheus::{Histogram, IntGauge};
use tf2hlo_program::Signature;
use tf2hlo_tensor::Tensors;
use tokio::sync::Semaphore;

use super::Call;
use super::batching::Batcher;
use super::compiles::Work;
use super::queue::Queue;
use crate::Model;
use crate::config::Batching;
use crate::limits::memory;
use crate::server::Server;
use crate::status::{Code, Result, Status, invalid};

pub const DEFAULT_SIGNATURE: &str = "serving_default";
/// How many calls may compile at once.
const COMPILING: usize = 2;
/// How many of the calls that needed a compile are kept, and how large one may be.
const REMEMBERED: (usize, usize) = (16, 16 << 20);

pub struct Version {
    pub name: String,
    pub number: i64,
    pub model: Box<dyn Model>,
    /// One that cannot be used has the reason.
    pub(super) signatures: IndexMap<String, Result<Arc<Signature>>>,
    pub(super) batcher: Option<Batcher>,
    /// Calls that needed a compile, from the oldest on. The next version is warmed with them.
    pub(super) recent: Mutex<VecDeque<Arc<Call>>>,
    server: Arc<Server>,
    places: Semaphore,
    /// Calls that wait for a compile have only half of the places.
    places_to_compile: Semaphore,
    running: Queue,
    compiling: Queue,
    queued: IntGauge,
    latency: Histogram,
}

/// Keeps a gauge up for as long as it lives.
struct Counted<'a>(&'a IntGauge);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Version {
    pub(super) fn new(
        server: &Arc<Server>,
        name: &str,
        number: i64,
        model: Box<dyn Model>,
        batching: Option<Batching>,
    ) -> Self {
        let restore = |name: &str| (name.to_owned(), model.restore(name).map(Arc::new).map_err(Status::from));
        let places =
            batching.and_then(|it| it.queue).unwrap_or(server.flags.limits.max_queued_requests.get());
        let places = places.min(Semaphore::MAX_PERMITS);
        Self {
            name: name.to_owned(),
            number,
            signatures: model.signature_names().into_iter().map(restore).collect(),
            model,
            batcher: batching
                .map(|it| Batcher::new(it, server.metrics.batch_rows.with_label_values(&[name]))),
            recent: Mutex::default(),
            server: server.clone(),
            places: Semaphore::new(places),
            places_to_compile: Semaphore::new(places.div_ceil(2)),
            running: Queue::new(tf2hlo_kernels::threads::limit()),
            compiling: Queue::new(COMPILING),
            queued: server.metrics.queued.with_label_values(&[name]),
            latency: server.metrics.runtime_latency.with_label_values(&[name]),
        }
    }

    pub fn signatures(&self) -> impl Iterator<Item = &Arc<Signature>> {
        self.signatures.values().flatten()
    }

    /// No name means `serving_default`, or else the only one. Serving's methods differ in their `missing` code.
    pub fn signature(&self, name: &str, missing: Code) -> Result<Arc<Signature>> {
        let only = self.signatures.values().exactly_one().ok().filter(|_| name.is_empty());
        let name = if name.is_empty() { DEFAULT_SIGNATURE } else { name };
        only.or(self.signatures.get(name)).cloned().unwrap_or_else(|| {
            let known = self.signatures.keys().format(", ");
            Err(Status::new(
                missing,
                format!("Serving signature key \"{name:.100}\" not found; expected one of: {known}"),
            ))
        })
    }

    /// Runs a call when its turn comes. If this is dropped before, the call never runs.
    pub async fn call(self: &Arc<Self>, call: Call) -> Result<Tensors> {
        let _place = self.places.try_acquire().map_err(|_| self.overloaded("requests are waiting for it"))?;
        let _held = self.server.pending.hold(memory(&call.inputs))?;
        self.queued.inc();
        let (_counted, call) = (Counted(&self.queued), Arc::new(call));
        let batched = match &self.batcher {
            Some(batcher) => batcher.run(self, &call).await,
            None => None,
        };
        let outcome = match batched {
            Some(outcome) => outcome,
            None => self.run_alone(&call).await,
        };
        let outputs = outcome.map_err(|status| match call.odd_shape() {
            Some(why) => invalid!("{why}: {}", status.message()),
            None => status,
        })?;
        self.batcher.iter().for_each(|batcher| batcher.judge_soon(self, &call));
        let (size, limit) = (memory(&outputs), self.server.flags.limits.max_reply_bytes);
        if size > limit {
            return Err(Status::resource_exhausted(format!(
                "the outputs take {size} bytes, over {limit} (--max-reply-bytes)"
            )));
        }
        Ok(outputs)
    }

    fn overloaded(&self, why: &str) -> Status {
        Status::unavailable(format!(
            "model `{}` is overloaded: too many {why} (--max-queued-requests)",
            self.name
        ))
    }

    async fn run_alone(self: &Arc<Self>, call: &Arc<Call>) -> Result<Tensors> {
        if let Some(outcome) = self.run_in(&self.running, Work::Ready, call).await {
            return outcome;
        }
        let _place = self
            .places_to_compile
            .try_acquire()
            .map_err(|_| self.overloaded("requests are waiting for a compile"))?;
        let work = if call.odd_shape().is_some() { Work::Optional } else { Work::Awaited };
        let outcome = self.run_in(&self.compiling, work, call).await;
        outcome
            .unwrap_or_else(|| Err(Status::internal("the call was not run")))
            .inspect(|_| self.remember(call))
    }

    async fn run_in(
        self: &Arc<Self>,
        queue: &Queue,
        work: Work,
        call: &Arc<Call>,
    ) -> Option<Result<Tensors>> {
        let (version, call) = (self.clone(), call.clone());
        queue.run(move || version.run_now(work, &call)).await.unwrap_or_else(|bug| Some(Err(bug)))
    }

    /// Runs a call on this thread, unless that needs a compile which the work does not allow.
    pub(super) fn run_now(&self, work: Work, call: &Call) -> Option<Result<Tensors>> {
        let (start, outcome) = (Instant::now(), work.run(|| self.model.run(&call.signature, &call.inputs))?);
        self.latency.observe(start.elapsed().as_micros() as f64);
        Some(outcome.map_err(Status::from))
    }

    pub(super) fn remember(&self, call: &Arc<Call>) {
        let is_alike = |other: &Arc<Call>| {
            let types = |call: &Call| {
                call.inputs.iter().map(|(name, it)| (name.clone(), it.ty().clone())).collect_vec()
            };
            other.signature.name == call.signature.name && types(other) == types(call)
        };
        let mut recent = self.recent.lock();
        if memory(&call.inputs) <= REMEMBERED.1 && !recent.iter().any(is_alike) {
            if recent.len() == REMEMBERED.0 {
                recent.pop_front();
            }
            recent.push_back(call.clone());
        }
    }
}
