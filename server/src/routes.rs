//! From an HTTP request to the protocol that answers it, with its deadline and its whole body.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use itertools::Itertools;
use tonic::codec::CompressionEncoding::{Deflate, Gzip};
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tower_http::decompression::RequestDecompressionLayer;

use crate::limits::{Held, too_large};
use crate::proto::inference::grpc_inference_service_server::GrpcInferenceServiceServer;
use crate::proto::serving::model_service_server::ModelServiceServer;
use crate::proto::serving::prediction_service_server::PredictionServiceServer;
use crate::server::{Arrival, Server};
use crate::status::{self, Code, Result, Status, invalid};
use crate::{inference, serving};

/// A byte that says whether a gRPC message is compressed, and then its length.
const GRPC_PREFIX: usize = 5;
/// How long a client may pause in the middle of a body.
const STALL: Duration = Duration::from_secs(60);

pub fn grpc(server: &Arc<Server>) -> Router {
    let limit = server.flags.limits.max_request_bytes;
    macro_rules! service {
        ($type:ident) => {
            $type::from_arc(server.clone())
                .max_decoding_message_size(limit)
                .accept_compressed(Gzip)
                .accept_compressed(Deflate)
        };
    }
    let routes = Routes::new(service!(PredictionServiceServer))
        .add_service(service!(ModelServiceServer))
        .add_service(service!(GrpcInferenceServiceServer))
        .add_service(HealthServer::from_arc(server.clone()));
    routes.into_axum_router().layer(from_fn_with_state(server.clone(), receive_message)).with_state(())
}

/// Every method takes one message, which is read here within the limits.
async fn receive_message(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let arrival = Arrival::now("GRPC", grpc_timeout(&head.headers));
    let length =
        |start: &[u8]| Some(GRPC_PREFIX + u32::from_be_bytes(*start.get(1..)?.first_chunk()?) as usize);
    match receive(&server, arrival, body, GRPC_PREFIX, length).await {
        Ok((message, _held)) => {
            head.extensions.insert(arrival);
            next.run(Request::from_parts(head, message.into())).await
        }
        Err(status) => status.into_http(),
    }
}

fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let units = [
        ("H", 3_600_000_000_000),
        ("M", 60_000_000_000),
        ("S", 1_000_000_000),
        ("m", 1_000_000),
        ("u", 1000),
        ("n", 1),
    ];
    Duration::from_nanos(units.iter().find(|(name, _)| *name == unit)?.1).checked_mul(count.parse().ok()?)
}

/// The arrival of a gRPC request, and its message.
pub fn unpack<T>(request: tonic::Request<T>) -> (Arrival, T) {
    (request.extensions().get().copied().unwrap_or_else(|| Arrival::now("GRPC", None)), request.into_inner())
}

/// Reads a body to its end, or to the `length` that its start announces. It may pass the limit by `overhead`.
async fn receive(
    server: &Server,
    arrival: Arrival,
    mut body: Body,
    overhead: usize,
    length: impl Fn(&[u8]) -> Option<usize>,
) -> Result<(Bytes, Held)> {
    let limit = server.flags.limits.max_request_bytes;
    let check = |size: usize| {
        if size.saturating_sub(overhead) > limit { Err(too_large("its body is", limit)) } else { Ok(()) }
    };
    let reading = async {
        check(body.size_hint().lower() as usize)?;
        let (mut bytes, mut held) = (BytesMut::new(), server.pending.hold(0)?);
        while length(&bytes).is_none_or(|length| bytes.len() < length) {
            let frame = tokio::time::timeout(STALL, body.frame()).await;
            let Some(frame) = frame.map_err(|_| Status::deadline_exceeded("the body stopped coming"))? else {
                break;
            };
            let part = frame
                .map_err(|error| invalid!("cannot read the body: {error}"))?
                .into_data()
                .unwrap_or_default();
            held.grow(part.len())?;
            bytes.extend_from_slice(&part);
            check(length(&bytes).unwrap_or(0).max(bytes.len()))?;
        }
        Ok((bytes.freeze(), held))
    };
    let counted =
        |status: &Status| server.metrics.requests.with_label_values(&["", status::name(status.code())]).inc();
    arrival.in_time(reading).await.inspect_err(counted)
}

/// A request to the REST port.
pub struct Rest<'a> {
    pub arrival: Arrival,
    pub method: &'a Method,
    /// The segments after the protocol's own, still percent-encoded.
    pub path: &'a [&'a str],
    pub headers: &'a HeaderMap,
    pub body: Bytes,
}

pub fn rest(server: &Arc<Server>) -> Router {
    Router::new().fallback(answer).layer(RequestDecompressionLayer::new()).with_state(server.clone())
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    let ((head, body), flags) = (request.into_parts(), &server.flags.serving);
    let timeout = Some(Duration::from_millis(flags.rest_api_timeout_in_ms.into())).filter(|it| !it.is_zero());
    let (arrival, path) = (Arrival::now("REST", timeout), head.uri.path());
    let mut response = match receive(&server, arrival, body, 0, |_| None).await {
        Err(status) if status.code() == Code::ResourceExhausted => {
            (StatusCode::PAYLOAD_TOO_LARGE, refusal(status)).into_response()
        }
        Err(status) => refusal(status),
        Ok((body, _held)) => {
            let segments = path.split('/').filter(|segment| !segment.is_empty()).collect_vec();
            let (protocol, rest) = segments.split_first().unwrap_or((&"", &[]));
            let request = Rest { arrival, method: &head.method, path: rest, headers: &head.headers, body };
            let outcome = match *protocol {
                _ if head.method == Method::OPTIONS => Ok(().into_response()),
                _ if server.metrics_paths.iter().any(|own| own == path) => {
                    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], server.metrics.page())
                        .into_response())
                }
                "v1" => serving::rest::answer(&server, request).await,
                "v2" => inference::rest::answer(&server, request).await,
                _ => Err(Status::not_found(
                    "there is nothing at this path; models are under /v1/models and /v2/models",
                )),
            };
            outcome.unwrap_or_else(refusal)
        }
    };
    let cors = [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "POST, GET"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type"),
    ];
    let cors = cors.into_iter().filter(|_| flags.rest_api_enable_cors_support);
    let headers = cors.chain([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn json_reply(json: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json.into()).into_response()
}

fn refusal(status: Status) -> Response {
    let status = status::shortened(status);
    let body = serde_json::json!({"error": status.message()}).to_string();
    (status::http_status(status.code()), json_reply(body)).into_response()
}

/// A name in a path.
pub fn decoded(segment: &str) -> String {
    percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned()
}
