//! Recording when each host op, and each part of a program, ran. It is for one call at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tf2hlo_program::{HostOp, Part, Program};

pub struct Sample {
    pub part: Arc<Part>,
    pub start: Instant,
    pub end: Instant,
}

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static SAMPLES: Mutex<Vec<Sample>> = Mutex::new(Vec::new());
/// Of the program that is running.
static TICKS: Mutex<Vec<(u32, Instant)>> = Mutex::new(Vec::new());

/// Runs `work`, and gives the samples of the calls that it made, in order.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, Vec<Sample>) {
    IS_RECORDING.store(true, Relaxed);
    let outcome = work();
    IS_RECORDING.store(false, Relaxed);
    TICKS.lock().clear();
    (outcome, std::mem::take(&mut SAMPLES.lock()))
}

/// The time, if it is being recorded.
pub(crate) fn now() -> Option<Instant> {
    IS_RECORDING.load(Relaxed).then(Instant::now)
}

pub(crate) fn tick(part: u32) {
    now().inspect(|&now| TICKS.lock().push((part, now)));
}

pub(crate) fn host_op_ended(op: &HostOp, start: Option<Instant>) {
    let Some((start, end)) = start.zip(now()) else { return };
    let part = Part {
        nodes: vec![op.node.clone()],
        kind: format!("{} on the host", op.shown_name()),
        operations: 0.0,
    };
    SAMPLES.lock().push(Sample { part: part.into(), start, end });
}

/// A program without ticks is one part.
pub(crate) fn program_ended(program: &Program, mut start: Instant) {
    let Some(end) = now() else { return };
    let whole =
        || Part { nodes: vec![program.signature.clone()], kind: Part::WHOLE_PROGRAM.into(), operations: 0.0 };
    let mut samples = SAMPLES.lock();
    for (number, end) in TICKS.lock().drain(..).chain([(0, end)]) {
        let part = program.parts.get(number as usize).cloned().unwrap_or_else(|| whole().into());
        samples.push(Sample { part, start: std::mem::replace(&mut start, end), end });
    }
}
