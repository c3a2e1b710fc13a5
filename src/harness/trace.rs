//! Recording how long stages and calls take, and writing that as a trace for Perfetto.

use std::io::Write;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use super::bench::Timing;

pub struct Span {
    pub name: String,
    pub start: Instant,
    pub duration: Duration,
}

/// The spans of every thread, while they are being recorded.
static RECORDED: Mutex<Option<Vec<Span>>> = Mutex::new(None);

pub fn is_recording() -> bool {
    RECORDED.lock().is_some()
}

/// Takes a span that has just ended.
pub fn note(span: Span) {
    if let Some(all) = &mut *RECORDED.lock() {
        all.push(span);
    }
}

/// Runs `work`, and returns the spans that ended meanwhile too.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, Vec<Span>) {
    *RECORDED.lock() = Some(Vec::new());
    let outcome = work();
    (outcome, RECORDED.lock().take().unwrap_or_default())
}

/// In the Trace Event format, with a track for each timing.
pub fn write(file: impl Write, timings: &[Timing]) -> serde_json::Result<()> {
    let origin = timings.iter().flat_map(|timing| &timing.spans).map(|span| span.start).min();
    let microseconds = |duration: Duration| duration.as_secs_f64() * 1e6;
    let mut events = Vec::new();
    for (track, timing) in (1..).zip(timings) {
        events.push(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": timing.label()}}));
        for Span { name, start, duration } in &timing.spans {
            let (start, duration) =
                (microseconds(*start - origin.unwrap_or(*start)), microseconds(*duration));
            events
                .push(json!({"ph": "X", "name": name, "pid": 1, "tid": track, "ts": start, "dur": duration}));
        }
    }
    serde_json::to_writer(file, &json!({"displayTimeUnit": "ms", "traceEvents": events}))
}
