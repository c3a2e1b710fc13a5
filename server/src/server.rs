//! What all requests share, and the server's life from its start to its drain.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use crate::Open;
use crate::config::{self, Batching};
use crate::flags::{Flags, path};
use crate::limits::{Pending, Room};
use crate::listen::Listeners;
use crate::metrics::Metrics;
use crate::status::{self, Code, Status};
use crate::versions::{Catalog, Loader, Order};

/// Lowering recurses as deeply as a model's control flow nests.
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Some model has not yet had a version to serve.
    Starting,
    /// It stays so if a model is added that cannot be loaded, since the others still need their traffic.
    Ready,
    Draining,
}

pub struct Server {
    pub flags: Flags,
    pub batching: Option<Batching>,
    pub metrics_paths: Vec<String>,
    pub catalog: Catalog,
    pub metrics: Metrics,
    pub pending: Pending,
    pub phase: watch::Sender<Phase>,
    pub orders: mpsc::Sender<Order>,
}

/// How a request came, and by when it must end.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub entrypoint: &'static str,
    pub start: Instant,
    pub deadline: Option<Instant>,
}

impl Arrival {
    pub fn now(entrypoint: &'static str, timeout: Option<Duration>) -> Self {
        let start = Instant::now();
        Self { entrypoint, start, deadline: timeout.and_then(|timeout| start.checked_add(timeout)) }
    }

    /// Gives up on work at the deadline. A request that is still in a queue then leaves it.
    pub async fn in_time<T>(self, work: impl Future<Output = status::Result<T>>) -> status::Result<T> {
        let Some(deadline) = self.deadline else { return work.await };
        let late = |_| {
            Status::deadline_exceeded(format!("the request was not done within {:?}", deadline - self.start))
        };
        tokio::time::timeout_at(deadline, work).await.map_err(late)?
    }
}

/// Counts a request when it ends, also if its client goes away first.
struct Tally<'a> {
    metrics: &'a Metrics,
    model: &'a str,
    code: Code,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.metrics.requests.with_label_values(&[self.model, status::name(self.code)]).inc();
    }
}

impl Server {
    pub fn room(&self) -> Room {
        Room::new(self.flags.limits.max_request_bytes)
    }

    pub fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Ready
    }

    pub async fn draining(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Draining).await;
    }

    /// Does the work of a request for a model within its deadline, and counts it.
    pub async fn handle<T>(
        &self,
        arrival: Arrival,
        api: &str,
        model: &str,
        work: impl Future<Output = status::Result<T>>,
    ) -> status::Result<T> {
        let model = if self.catalog.has(model) { model } else { "" };
        let mut tally = Tally { metrics: &self.metrics, model, code: Code::Cancelled };
        let outcome = arrival.in_time(work).await.map_err(status::shortened);
        tally.code = outcome.as_ref().map_or_else(Status::code, |_| Code::Ok);
        if outcome.is_ok() {
            let latency = self.metrics.request_latency.with_label_values(&[model, api, arrival.entrypoint]);
            latency.observe(arrival.start.elapsed().as_micros() as f64);
        }
        outcome
    }
}

/// Serves until SIGTERM or SIGINT, and then finishes the requests that it has.
pub fn serve(flags: Flags, open: Open) -> Result<()> {
    let (serving, limits) = (&flags.serving, &flags.limits);
    flags.ignored.0.iter().for_each(|note| tracing::warn!("{note}"));
    ensure!(!serving.use_alts_credentials, "ALTS is not supported\nhelp: use TLS, with --ssl_config_file");
    let parameters = path(&serving.batching_parameters_file);
    ensure!(
        serving.enable_batching || parameters.is_none(),
        "--batching_parameters_file needs --enable_batching"
    );
    let (models, (orders, inbox)) = (config::models(&flags)?, mpsc::channel());
    let server = Arc::new(Server {
        batching: serving.enable_batching.then(|| Batching::read(parameters)).transpose()?,
        metrics_paths: config::metrics_paths(path(&serving.monitoring_config_file))?,
        catalog: Catalog::default(),
        metrics: Metrics::new()?,
        pending: Pending::new(
            limits.max_pending_bytes.unwrap_or(limits.max_request_bytes.saturating_mul(8).max(2 << 30)),
        ),
        phase: watch::Sender::new(Phase::Starting),
        orders,
        flags,
    });

    // Most cores are for the models.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(tf2hlo_kernels::threads::limit().div_ceil(4)).thread_stack_size(STACK_BYTES);
    let runtime = runtime.thread_name("tf2hlo-serve").enable_all().build()?;
    let outcome = runtime.block_on(run(server.clone(), Loader::new(server, open, inbox), models));
    runtime.shutdown_background();
    outcome
}

async fn run(server: Arc<Server>, loader: Loader, models: Vec<config::Wanted>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listeners = Listeners::reserve(&server.flags)?;
    let ((loaded, is_loaded), (ended, mut has_ended)) = (oneshot::channel(), oneshot::channel());
    let thread = std::thread::Builder::new().name("tf2hlo-load".into()).stack_size(STACK_BYTES);
    thread.spawn(move || ended.send(loader.run(models, loaded)))?;

    // As in Serving, the ports open once the models are loaded, so an open port means that requests may come.
    let serving = async {
        match is_loaded.await {
            Ok(()) => listeners.serve(server.clone()).await,
            Err(_) => Ok(()),
        }
    };
    tokio::pin!(serving);
    tokio::select! {
        outcome = &mut serving => return outcome.and(has_ended.await?),
        outcome = &mut has_ended => return outcome?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    tracing::warn!("stopping, once the requests at hand are done");
    server.phase.send_replace(Phase::Draining);
    let _ = server.orders.send(Order::Stop);
    let patience = Duration::from_secs(server.flags.drain_seconds.into());
    let is_drained = tokio::select! {
        outcome = tokio::time::timeout(patience, async { tokio::join!(serving, has_ended) }) => outcome.is_ok(),
        _ = interrupt.recv() => false,
    };
    if !is_drained {
        tracing::warn!("stopping now, with work unfinished");
    }
    Ok(())
}
