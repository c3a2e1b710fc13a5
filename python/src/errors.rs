//! Errors as exceptions, what the library logs as warnings, and Ctrl-C.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pyo3::create_exception!(tf2hlo, Error, PyException, "A model, an input or a device was refused.");
pyo3::create_exception!(tf2hlo, CheckError, Error, "A node failed while running, as it does in TensorFlow.");

const POLL: Duration = Duration::from_millis(50);

/// The warnings of one Python thread's calls, and of the threads that compile for them.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event, _: Context<S>) {
        event.record(&mut |_: &Field, message: &dyn std::fmt::Debug| {
            self.0.lock().push(format!("{message:?}"));
        });
    }
}

thread_local! {
    static LISTENER: (Warnings, Dispatch) = {
        let warnings = Warnings::default();
        (warnings.clone(), tracing_subscriber::registry().with(LevelFilter::WARN).with(warnings).into())
    };
    /// What a signal's handler raised while this thread waited.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    /// What the function of a registered op raised on this thread.
    static CAUSE: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Keeps an exception for the call that it makes fail.
pub fn keep_cause(error: PyErr) {
    CAUSE.set(Some(error));
}

fn is_interrupted() -> bool {
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

fn in_pythons_terms(py: Python, message: &str) -> PyResult<String> {
    let message = tf2hlo::respelled(message, "call `tf2hlo.register_op`");
    py.import("tf2hlo._messages")?.call_method1("respelled", (message,))?.extract()
}

/// Works without the interpreter's lock.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> tf2hlo::Result<T> + Send) -> PyResult<T> {
    let (warnings, listener) = LISTENER.with(Clone::clone);
    tf2hlo_runtime::poll_for_interrupts(is_interrupted);
    let outcome = py.detach(|| tracing::dispatcher::with_default(&listener, work));
    let cause = CAUSE.take();
    RAISED.take().map_or(Ok(()), Err)?;
    // KeyboardInterrupt and SystemExit are no failure of the op.
    if let Some(ending) = cause.as_ref().filter(|cause| !cause.is_instance_of::<PyException>(py)) {
        return Err(ending.clone_ref(py));
    }
    let warnings = std::mem::take(&mut *warnings.0.lock());
    for warning in warnings {
        py.import("warnings")?.call_method1("warn", (in_pythons_terms(py, &warning)?, py.None(), 2))?;
    }
    outcome.or_else(|error| {
        let message = in_pythons_terms(py, &error.to_string())?;
        let raised = match error.kind() {
            tf2hlo::ErrorKind::Check => CheckError::new_err(message),
            _ => Error::new_err(message),
        };
        cause.into_iter().for_each(|cause| raised.set_cause(py, Some(cause)));
        raised.value(py).setattr("kind", format!("{:?}", error.kind()).to_lowercase())?;
        Err(raised)
    })
}

/// Like [`detached`], on a thread of its own, which Ctrl-C leaves to finish unheeded.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> tf2hlo::Result<T> + Send + 'static,
) -> PyResult<T> {
    detached(py, || {
        let ((sender, receiver), listener) =
            (mpsc::channel(), tracing::dispatcher::get_default(Clone::clone));
        let failed = |why: String| tf2hlo::Error::from(tf2hlo_runtime::Error::Device(why));
        let work =
            move || drop(sender.send((tracing::dispatcher::with_default(&listener, work), CAUSE.take())));
        std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(work)
            .map_err(|error| failed(error.to_string()))?;
        loop {
            match receiver.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if !is_interrupted() => {}
                Err(error) => return Err(failed(error.to_string())),
                Ok((outcome, cause)) => {
                    CAUSE.set(cause);
                    return outcome;
                }
            }
        }
    })
}
