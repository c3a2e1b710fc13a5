//! Errors as exceptions, and what the library logs as warnings.

use std::cell::RefCell;
use std::sync::Once;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pyo3::create_exception!(tf2hlo, Error, PyException, "A model, an input or a device was refused.");
pyo3::create_exception!(tf2hlo, CheckError, Error, "A node failed while running, as it does in TensorFlow.");

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Collect;

impl<S: Subscriber> Layer<S> for Collect {
    fn on_event(&self, event: &Event, _: Context<S>) {
        event.record(&mut |_: &Field, message: &dyn std::fmt::Debug| {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(format!("{message:?}")));
        });
    }
}

/// Works without the interpreter's lock.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> tf2hlo::Result<T> + Send) -> PyResult<T> {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(|| {
        let _ = tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(LevelFilter::WARN).with(Collect),
        );
    });
    let outcome = py.detach(work);
    for warning in WARNINGS.take() {
        py.import("warnings")?.call_method1("warn", (warning, py.None(), 2))?;
    }
    outcome.or_else(|error| {
        let raised = match error.kind() {
            tf2hlo::ErrorKind::Check => CheckError::new_err(error.to_string()),
            _ => Error::new_err(error.to_string()),
        };
        raised.value(py).setattr("kind", format!("{:?}", error.kind()).to_lowercase())?;
        Err(raised)
    })
}
