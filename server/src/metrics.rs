//! Prometheus metrics. Those whose names start with a colon are Serving's, so its dashboards work.
//!
//! Invariant: no label comes from a request. A model that is not configured is counted under an empty name.

use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub request_latency: HistogramVec,
    pub runtime_latency: HistogramVec,
    pub batch_rows: HistogramVec,
    pub queued: IntGaugeVec,
    pub available: IntGaugeVec,
    pub failed_loads: IntCounterVec,
    pub compile_seconds: CounterVec,
    pub refused_connections: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            made.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        }
        let (registry, model) = (Registry::new(), &["model_name"]);
        let histogram = |name, help, (start, factor, count), labels: &[&str]| {
            let buckets = prometheus::exponential_buckets(start, factor, count)?;
            add(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
        };
        let counter =
            |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge =
            |name, help, labels: &[&str]| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let microseconds = (10.0, 1.8, 32);
        let compiling = Opts::new("tf2hlo_compile_seconds_total", "Time spent compiling, also while loading");
        Ok(Self {
            requests: counter(
                ":tensorflow:serving:request_count",
                "Requests by outcome",
                &["model_name", "status"],
            )?,
            request_latency: histogram(
                ":tensorflow:serving:request_latency",
                "Microseconds that successful requests took",
                microseconds,
                &["model_name", "API", "entrypoint"],
            )?,
            runtime_latency: histogram(
                ":tensorflow:serving:runtime_latency",
                "Microseconds that calls of a model took",
                microseconds,
                model,
            )?,
            batch_rows: histogram("tf2hlo_batch_rows", "Rows in each batch that ran", (1.0, 2.0, 11), model)?,
            queued: gauge("tf2hlo_queued_requests", "Requests that are waiting or running", model)?,
            available: gauge(
                "tf2hlo_version_available",
                "1 for each version that is serving",
                &["model_name", "version"],
            )?,
            failed_loads: counter(
                "tf2hlo_failed_loads_total",
                "Attempts to load a version that failed",
                model,
            )?,
            compile_seconds: add(&registry, CounterVec::new(compiling, model))?,
            refused_connections: add(
                &registry,
                IntCounter::new("tf2hlo_refused_connections_total", "Connections past the limit"),
            )?,
            registry,
        })
    }

    pub fn page(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
