//! Ops whose kernels are Python functions.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::RwLock;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tf2hlo::{Attribute, Tensor};

use crate::arrays;
use crate::errors::{Error, keep_cause};

/// How long the interpreter waits at its exit for the functions that are running.
const PATIENCE: Duration = Duration::from_secs(10);

/// Each running function holds this for reading.
static RUNNING: RwLock<()> = RwLock::new(());
/// The thread that is ending the interpreter.
static ENDING: OnceLock<ThreadId> = OnceLock::new();

/// For `atexit`. Python then kills any daemon thread that runs its code, and that aborts the process if our
/// frames are on the thread's stack.
#[pyfunction]
pub fn stop_ops(py: Python) {
    ENDING.get_or_init(|| thread::current().id());
    py.detach(|| drop(RUNNING.try_write_for(PATIENCE)));
}

/// A call has released the interpreter's lock, so the kernel takes it again for as long as it runs.
#[pyfunction]
pub fn register_op(name: &str, results: Vec<(String, String)>, function: Py<PyAny>) -> PyResult<()> {
    let types = results.iter().map(|(name, dtype)| Ok((name.as_str(), arrays::dtype(dtype)?)));
    let types: Result<Vec<_>, serde::de::value::Error> = types.collect();
    let types = types.map_err(|error| Error::new_err(error.to_string()))?;
    tf2hlo::register_op(name, &types, move |inputs, attributes| {
        let running = RUNNING.read_recursive();
        if ENDING.get().is_some_and(|&ending| ending != thread::current().id()) {
            drop(running);
            loop {
                thread::park();
            }
        }
        let outcome = Python::try_attach(|py| {
            call(function.bind(py), inputs, attributes).map_err(|error| {
                let message = format!("its registered function raised {error}");
                keep_cause(error);
                message
            })
        });
        Ok(outcome.ok_or("the interpreter is shutting down")??)
    });
    Ok(())
}

fn call(
    function: &Bound<PyAny>,
    inputs: &[Tensor],
    attributes: &BTreeMap<String, Attribute>,
) -> PyResult<Vec<Tensor>> {
    let py = function.py();
    let inputs = inputs.iter().enumerate().map(|(index, x)| (format!("input {index}"), x.clone()));
    let attributes = attributes.iter().map(|(name, value)| Ok((name, tagged(py, value)?)));
    let arguments =
        (arrays::arrays(py, inputs.collect())?, attributes.collect::<PyResult<BTreeMap<_, _>>>()?);
    Ok(arrays::tensors(py, function.call1(arguments)?.extract()?)?.into_values().collect())
}

/// The kind of a value, if the Python side has to convert it, and the value.
fn tagged<'py>(py: Python<'py>, value: &Attribute) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Attribute::Bool(flag) => ("", flag).into_bound_py_any(py),
        Attribute::Int(number) => ("", number).into_bound_py_any(py),
        Attribute::Float(number) => ("", number).into_bound_py_any(py),
        Attribute::Bytes(bytes) => ("", PyBytes::new(py, bytes)).into_bound_py_any(py),
        Attribute::Type(dtype) => ("type", dtype.to_string()).into_bound_py_any(py),
        Attribute::Shape(shape) => ("shape", shape.dims()).into_bound_py_any(py),
        Attribute::List(items) => {
            let items = items.iter().map(|item| tagged(py, item)).collect::<PyResult<Vec<_>>>()?;
            ("list", items).into_bound_py_any(py)
        }
        other => Err(Error::new_err(format!("the attribute {other:?} has no form in Python"))),
    }
}
