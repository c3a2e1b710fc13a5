//! gRPC's standard health service. The name of a service or of a model may be asked about, or none.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tonic::{Request, Response};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::server::{Phase, Server};
use crate::status::{Result, Status};
use crate::versions::Choice;

const SERVICES: [&str; 6] = [
    "",
    "PredictionService",
    "ModelService",
    "tensorflow.serving.PredictionService",
    "tensorflow.serving.ModelService",
    "inference.GRPCInferenceService",
];

fn reply(is_serving: bool) -> HealthCheckResponse {
    HealthCheckResponse {
        status: if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing }.into(),
    }
}

#[tonic::async_trait]
impl Health for Server {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>> {
        Ok(Response::new(reply(match &*request.get_ref().service {
            name if SERVICES.contains(&name) => self.is_ready(),
            name if self.catalog.has(name) => self.catalog.find(name, &Choice::Latest).is_ok(),
            _ => return Err(Status::not_found("there is no such service or model")),
        })))
    }

    /// The stream ends when the server drains, since it would otherwise hold its connection open.
    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>> {
        if !SERVICES.contains(&&*request.get_ref().service) {
            return Err(Status::not_found("only the server's services can be watched"));
        }
        let changes = stream::unfold((self.phase.subscribe(), None), |(mut phases, last)| async move {
            if last == Some(Phase::Draining) {
                return None;
            }
            let phase = *phases.wait_for(|phase| Some(*phase) != last).await.ok()?;
            Some((Ok(reply(phase == Phase::Ready)), (phases, Some(phase))))
        });
        Ok(Response::new(changes.boxed()))
    }
}
