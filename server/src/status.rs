//! Why a request failed. Every protocol uses gRPC's codes, and REST maps them as Serving does.

use axum::http::StatusCode;
use tf2hlo_runtime::ErrorKind;
pub use tonic::{Code, Status};

use crate::Failure;

pub type Result<T, E = Status> = std::result::Result<T, E>;

/// Clients refuse a longer `grpc-message` header, once it is percent-encoded.
const MAX_MESSAGE: usize = 2000;

/// An `INVALID_ARGUMENT`.
macro_rules! invalid {
    ($($message:tt)*) => { tonic::Status::invalid_argument(format!($($message)*)) };
}

/// Returns an `INVALID_ARGUMENT` unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::status::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid};

impl From<Failure> for Status {
    fn from(Failure { kind, message }: Failure) -> Self {
        let code = match kind {
            ErrorKind::Input | ErrorKind::Invalid | ErrorKind::Check => Code::InvalidArgument,
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::Limit => Code::ResourceExhausted,
            ErrorKind::File => Code::DataLoss,
            _ => Code::Internal,
        };
        Self::new(code, message)
    }
}

/// For a tensor that a request describes wrongly.
pub fn bad_tensor(error: tf2hlo_tensor::Error) -> Status {
    invalid!("{error}")
}

/// The same failure, with its place in the request before its message.
pub fn within(place: std::fmt::Arguments, status: Status) -> Status {
    Status::new(status.code(), format!("{place}: {}", status.message()))
}

/// Says which input a failure is about.
pub fn of_input(name: &str) -> impl Fn(Status) -> Status {
    move |status| within(format_args!("input `{name:.100}`"), status)
}

/// A message may quote a request, so it can be of any length.
pub fn shortened(status: Status) -> Status {
    let mut starts = status.message().char_indices().map(|(at, _)| at);
    match starts.find(|&at| at >= MAX_MESSAGE) {
        Some(end) => Status::new(status.code(), format!("{}...", &status.message()[..end])),
        None => status,
    }
}

pub fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// The name of a code in Serving's JSON and metrics.
pub fn name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        _ => "UNKNOWN",
    }
}
