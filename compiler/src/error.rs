//! Why a model is refused.

use std::fmt;

use itertools::Itertools;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be read or compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model or the request is wrong, and TensorFlow would reject it too.
    #[error("{0}")]
    Invalid(String),
    /// A file cannot be read.
    #[error("{0}")]
    File(String),
    /// The request does not fit the model's signatures.
    #[error("{0}")]
    Input(String),
    /// TensorFlow can do this and tf2hlo cannot.
    #[error("{0}")]
    Unsupported(String),
    /// The op is not one of TensorFlow's, and no kernel is registered for it.
    #[error("it comes from {}, and has no lowering", .package.as_deref().unwrap_or("outside TensorFlow"))]
    UnknownOp { package: Option<String> },
    /// One of tf2hlo's limits was passed.
    #[error("{0}")]
    Limit(String),
    /// The rows of the batch cannot be taken apart, as replicas need.
    #[error("{0}")]
    Rows(String),
    /// A value that decides a shape is not known until run time.
    #[error("{what} must be known at compile time, and {why}")]
    NotConstant { what: String, why: Unknown },
    /// Every node that was refused, found in one run.
    #[error("{}", report(.scope, .refusals))]
    Nodes { scope: String, refusals: Vec<Refusal> },
}

/// What stands between a value and its being known at compile time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unknown {
    Input(String),
    Variable(String),
    Random,
    /// It differs between the iterations of a loop.
    Loop,
    /// It comes from an op that only a device can run.
    Op(String),
    /// Computing it would take too long.
    TooLarge,
}

/// One node that cannot be compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    pub node: String,
    pub op: String,
    pub error: Error,
}

impl Error {
    /// Stands for a refusal that has been recorded already, and adds none.
    pub(crate) fn reported() -> Self {
        Self::Nodes { scope: String::new(), refusals: Vec::new() }
    }

    pub(crate) fn is_reported(&self) -> bool {
        matches!(self, Self::Nodes { refusals, .. } if refusals.is_empty())
    }

    /// Says where the error arose.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Invalid(why) => Self::Invalid(format!("{place}: {why}")),
            Self::File(why) => Self::File(format!("{place}: {why}")),
            Self::Unsupported(why) => Self::Unsupported(format!("{place}: {why}")),
            Self::Limit(why) => Self::Limit(format!("{place}: {why}")),
            other => other,
        }
    }
}

impl From<tf2hlo_tensor::Error> for Error {
    fn from(error: tf2hlo_tensor::Error) -> Self {
        match error {
            tf2hlo_tensor::Error::Read { .. } => Self::File(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

impl From<tf2hlo_host::Error> for Error {
    fn from(error: tf2hlo_host::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<tf2hlo_program::SignatureError> for Error {
    fn from(error: tf2hlo_program::SignatureError) -> Self {
        Self::Input(error.to_string())
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(name) => write!(f, "comes from input `{name}`"),
            Self::Variable(name) => write!(f, "comes from variable `{name}`, which changes"),
            Self::Random => f.write_str("is random"),
            Self::Loop => f.write_str("changes in a loop"),
            Self::Op(name) => {
                let plain = name.rsplit('.').next().unwrap_or_default().replace('_', " ");
                write!(f, "comes from a {plain}, which only a device can run")
            }
            Self::TooLarge => f.write_str("takes too long to compute"),
        }
    }
}

fn report(scope: &str, refusals: &[Refusal]) -> String {
    const WIDEST: usize = 60;
    let (count, plural) = (refusals.len(), if refusals.len() == 1 { "" } else { "s" });
    let width = refusals.iter().map(|refusal| refusal.node.len()).max().unwrap_or(0).min(WIDEST);
    let mut text = format!("cannot compile {count} node{plural} of {scope}");
    for Refusal { node, op, error } in refusals {
        text += &format!("\n  {node:width$}  {op}: {error}");
    }
    text.extend(how_to_register(refusals).map(|help| format!("\nhelp: {help}")));
    let inputs = refusals.iter().filter_map(|refusal| match &refusal.error {
        Error::NotConstant { why: Unknown::Input(name), .. } => Some(format!("`{name}`")),
        _ => None,
    });
    match inputs.unique().join(", ") {
        inputs if inputs.is_empty() => text,
        inputs => format!("{text}\nhelp: pass --inputs FILE to fix {inputs}"),
    }
}

/// How messages spell the way to register an op. The command line and the Python module replace it.
pub const REGISTER_IN_RUST: &str = "call `tf2hlo::register_op`";

pub(crate) fn how_to_register(refusals: &[Refusal]) -> Option<String> {
    let unknown = refusals.iter().filter(|refusal| matches!(refusal.error, Error::UnknownOp { .. }));
    let ops = unknown.map(|refusal| format!("`{}`", refusal.op)).unique().join(", ");
    (!ops.is_empty()).then(|| {
        format!("to run {ops} on the host with your own code, {REGISTER_IN_RUST} before the model is opened")
    })
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::error::Error::Invalid(format!($($message)*)) };
}

/// An [`Error::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::error::Error::Unsupported(format!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid, unsupported};
