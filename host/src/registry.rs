//! Finding a kernel by the name of its op, among this crate's and those that the user registered.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock};

use tf2hlo_program::Attribute as Stored;
use tf2hlo_tensor::Shape;

use crate::families;
use crate::prelude::*;

/// The value of an attribute of a node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    Float(f32),
    /// What TensorFlow calls a string.
    Bytes(Vec<u8>),
    Type(DType),
    Shape(Shape),
    List(Vec<Attribute>),
}

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Function = dyn Fn(&[Tensor], &BTreeMap<String, Attribute>) -> Result<Vec<Tensor>, Failure> + Send + Sync;

#[derive(Clone)]
struct Registered {
    results: Vec<(String, DType)>,
    function: Arc<Function>,
}

static REGISTERED: RwLock<BTreeMap<String, Registered>> = RwLock::new(BTreeMap::new());

/// Makes `function` the kernel of the op `name`, for every model and bundle that this process opens
/// from now on. It is not used for an op that tf2hlo can run itself.
///
/// The function runs on the host, on any thread that calls a model. It is given a node's inputs and
/// attributes, and returns the node's results. If it fails or panics, so does that call, with an error.
///
/// `results` has the name and type of each output, in the order of the op's definition. It may be
/// empty, and is not used, when the model tells them. A SavedModel always does.
pub fn register_op(
    name: &str,
    results: &[(&str, DType)],
    function: impl Fn(
        &[Tensor],
        &BTreeMap<String, Attribute>,
    ) -> std::result::Result<Vec<Tensor>, Box<dyn std::error::Error + Send + Sync>>
    + Send
    + Sync
    + 'static,
) {
    let results = results.iter().map(|&(name, dtype)| (name.to_owned(), dtype)).collect();
    let op = Registered { results, function: Arc::new(function) };
    let replaced = REGISTERED.write().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), op);
    // Only now that the lock is free, since dropping a closure runs the user's code.
    drop(replaced);
}

fn registered(op: &str) -> Option<Registered> {
    REGISTERED.read().unwrap_or_else(PoisonError::into_inner).get(op).cloned()
}

pub fn lookup(op: &str) -> Option<Prepare> {
    let own = families().flat_map(|(_, kernels)| kernels).find(|row| row.name == op);
    own.and_then(|row| row.code).or_else(|| registered_kernel(op))
}

pub fn registered_kernel(op: &str) -> Option<Prepare> {
    registered(op).map(|_| prepare as Prepare)
}

/// What [`register_op`] was told of the op's results.
pub fn registered_results(op: &str) -> Vec<(String, DType)> {
    registered(op).map(|op| op.results).unwrap_or_default()
}

fn prepare(attrs: &Attrs) -> Result<Kernel> {
    let op = attrs.whole();
    let Registered { function, .. } = registered(&op.op).ok_or_else(|| invalid!("it is not registered"))?;
    // The importer adds that one.
    let given = op.attrs.iter().filter(|(name, _)| *name != "is_stateless");
    let attributes = given.map(|(name, value)| (name.clone(), attribute(value))).collect();
    let expected: Vec<_> = (0..attrs.result_count()).map(|index| attrs.result_dtype(index)).try_collect()?;
    kernel(move |inputs| {
        let inputs = inputs.range(0..inputs.0.len())?.into_iter().cloned().collect_vec();
        let results = catch_unwind(AssertUnwindSafe(|| function(&inputs, &attributes)))
            .map_err(|panic| invalid!("its registered function panicked: {}", message(&*panic)))?
            .map_err(|error| invalid!("{error}"))?;
        ensure!(
            results.len() == expected.len(),
            "its registered function gave {} results, expected {}",
            results.len(),
            expected.len()
        );
        for (index, (result, &dtype)) in results.iter().zip(&expected).enumerate() {
            ensure!(
                result.dtype() == dtype,
                "its registered function gave {} as result {index}, expected {dtype}",
                result.ty()
            );
        }
        Ok(results)
    })
}

fn attribute(stored: &Stored) -> Attribute {
    match stored {
        Stored::Bool(flag) => Attribute::Bool(*flag),
        Stored::Int(number) => Attribute::Int(*number),
        Stored::Float(bits) => Attribute::Float(f32::from_bits(*bits)),
        Stored::Bytes(bytes) => Attribute::Bytes(bytes.clone()),
        Stored::Type(dtype) => Attribute::Type(*dtype),
        Stored::Shape(shape) => Attribute::Shape(shape.clone()),
        Stored::List(items) => Attribute::List(items.iter().map(attribute).collect()),
    }
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
