//! `PredictionService` and `ModelService`.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::Signature;
use tf2hlo_tensor::Tensors;
use tf2hlo_tensor::proto::TensorProto;
use tokio::sync::oneshot;
use tonic::{Request, Response};

use super::examples::{self, Method};
use super::metadata;
use crate::config;
use crate::limits::{Room, heavy, memory};
use crate::proto::serving::model_service_server::ModelService;
use crate::proto::serving::model_spec::VersionChoice;
use crate::proto::serving::prediction_service_server::PredictionService;
use crate::proto::serving::*;
use crate::routes::unpack;
use crate::server::Server;
use crate::status::{self, Code, Result, Status, bad_tensor, ensure, invalid};
use crate::versions::{Call, Choice, Order, Version, check_inputs, select_outputs};

fn choice(spec: &ModelSpec) -> Choice {
    match &spec.version_choice {
        None => Choice::Latest,
        Some(VersionChoice::Version(number)) => Choice::Number(number.value),
        Some(VersionChoice::VersionLabel(label)) => Choice::Label(label.clone()),
    }
}

fn find(server: &Server, spec: &ModelSpec) -> Result<Arc<Version>> {
    ensure!(!spec.name.is_empty(), "the request has no ModelSpec with a name");
    server.catalog.find(&spec.name, &choice(spec))
}

/// What a reply says has answered.
fn spec_of(version: &Version, signature: &str) -> Option<ModelSpec> {
    let version_choice = Some(VersionChoice::Version(Number { value: version.number }));
    Some(ModelSpec { name: version.name.clone(), signature_name: signature.to_owned(), version_choice })
}

pub fn predict_inputs(request: &PredictRequest, signature: &Signature, room: &mut Room) -> Result<Tensors> {
    let mut read = |proto: &TensorProto| {
        room.take(proto.tensor_size().map_err(bad_tensor)?)?;
        proto.to_tensor().map_err(bad_tensor)
    };
    let inputs = request
        .inputs
        .iter()
        .map(|(name, proto)| Ok((name.clone(), read(proto).map_err(status::of_input(name))?)));
    let inputs = inputs.collect::<Result<_>>()?;
    check_inputs(signature, &inputs).map(|()| inputs)
}

pub fn examples_call(version: &Version, signature: &str, method: Method, inputs: Tensors) -> Result<Call> {
    let signature = version.signature(signature, Code::InvalidArgument)?;
    method.check(&signature).map(|()| Call { signature, inputs })
}

/// The call for each task, in order.
pub fn task_calls(
    version: &Version,
    request: MultiInferenceRequest,
    room: &mut Room,
) -> Result<Vec<(Method, Call)>> {
    let (inputs, mut calls) = (examples::of_input(request.input, room)?, Vec::<(Method, Call)>::new());
    for task in request.tasks {
        let (method, spec) = (Method::named(&task.method_name)?, task.model_spec.unwrap_or_default());
        let call = examples_call(version, &spec.signature_name, method, inputs.clone())?;
        let name = &call.signature.name;
        ensure!(
            calls.iter().all(|(_, other)| other.signature.name != *name),
            "Duplicate evaluation of signature: {name}"
        );
        calls.push((method, call));
    }
    Ok(calls)
}

impl Server {
    async fn on_examples<T>(
        &self,
        request: Request<ExamplesRequest>,
        (api, method): (&str, Method),
        result: fn(&Tensors, usize) -> Result<T>,
    ) -> Result<(Option<ModelSpec>, T)> {
        let (arrival, ExamplesRequest { model_spec, input }) = unpack(request);
        let spec = model_spec.unwrap_or_default();
        let work = async {
            let version = find(self, &spec)?;
            let call = examples_call(
                &version,
                &spec.signature_name,
                method,
                examples::of_input(input, &mut self.room())?,
            )?;
            let (spec, count) = (spec_of(&version, &call.signature.name), examples::count(&call.inputs));
            Ok((spec, result(&version.call(call).await?, count)?))
        };
        self.handle(arrival, api, &spec.name, work).await
    }
}

#[tonic::async_trait]
impl PredictionService for Server {
    async fn predict(&self, request: Request<PredictRequest>) -> Result<Response<PredictResponse>> {
        let (arrival, mut request) = unpack(request);
        let spec = request.model_spec.take().unwrap_or_default();
        let work = async {
            let version = find(self, &spec)?;
            let signature = version.signature(&spec.signature_name, Code::FailedPrecondition)?;
            let inputs = predict_inputs(&request, &signature, &mut self.room())?;
            let (model_spec, select) =
                (spec_of(&version, &signature.name), select_outputs(&signature, &request.output_filter)?);
            drop(request);
            let outputs = select(version.call(Call { signature, inputs }).await?);
            let is_packed = self.flags.serving.enable_serialization_as_tensor_content;
            let encode = if is_packed { TensorProto::packed } else { TensorProto::listed };
            let outputs = heavy(memory(&outputs), || {
                outputs.into_iter().map(|(name, it)| (name, encode(&it))).collect()
            });
            Ok(Response::new(PredictResponse { model_spec, outputs }))
        };
        self.handle(arrival, "Predict", &spec.name, work).await
    }

    async fn classify(&self, request: Request<ExamplesRequest>) -> Result<Response<ClassificationResponse>> {
        let (model_spec, result) =
            self.on_examples(request, ("Classify", Method::Classify), examples::classifications).await?;
        Ok(Response::new(ClassificationResponse { model_spec, result: Some(result) }))
    }

    async fn regress(&self, request: Request<ExamplesRequest>) -> Result<Response<RegressionResponse>> {
        let (model_spec, result) =
            self.on_examples(request, ("Regress", Method::Regress), examples::regressions).await?;
        Ok(Response::new(RegressionResponse { model_spec, result: Some(result) }))
    }

    async fn multi_inference(
        &self,
        request: Request<MultiInferenceRequest>,
    ) -> Result<Response<MultiInferenceResponse>> {
        let (arrival, request) = unpack(request);
        let spec = request.tasks.first().and_then(|task| task.model_spec.clone()).unwrap_or_default();
        let work = async {
            let version = find(self, &spec)?;
            let is_same = |task: &multi_inference_request::Task| {
                task.model_spec.as_ref().is_some_and(|it| it.name == spec.name)
            };
            ensure!(
                request.tasks.iter().all(is_same),
                "all tasks of a MultiInferenceRequest must name the same model"
            );
            let mut results = Vec::new();
            for (method, call) in task_calls(&version, request, &mut self.room())? {
                let (model_spec, count) =
                    (spec_of(&version, &call.signature.name), examples::count(&call.inputs));
                let outputs = version.call(call).await?;
                let result = match method {
                    Method::Classify => inference_result::Result::ClassificationResult(
                        examples::classifications(&outputs, count)?,
                    ),
                    Method::Regress => {
                        inference_result::Result::RegressionResult(examples::regressions(&outputs, count)?)
                    }
                };
                results.push(InferenceResult { model_spec, result: Some(result) });
            }
            Ok(Response::new(MultiInferenceResponse { results }))
        };
        self.handle(arrival, "MultiInference", &spec.name, work).await
    }

    async fn get_model_metadata(
        &self,
        request: Request<MetadataRequest>,
    ) -> Result<Response<MetadataResponse>> {
        let MetadataRequest { model_spec, metadata_field } = request.into_inner();
        let is_known = metadata_field.iter().all_equal_value().is_ok_and(|field| field == metadata::FIELD);
        ensure!(is_known, "`metadata_field` must be [\"{}\"]", metadata::FIELD);
        let version = find(self, &model_spec.unwrap_or_default())?;
        let any = metadata_response::Any {
            type_url: metadata::TYPE_URL.to_owned(),
            value: metadata::encoded(&version).into(),
        };
        let metadata = [(metadata::FIELD.to_owned(), any)].into();
        Ok(Response::new(MetadataResponse { model_spec: spec_of(&version, ""), metadata }))
    }
}

#[tonic::async_trait]
impl ModelService for Server {
    async fn get_model_status(&self, request: Request<StatusRequest>) -> Result<Response<StatusResponse>> {
        let spec = request.into_inner().model_spec.ok_or_else(|| invalid!("Missing ModelSpec"))?;
        Ok(Response::new(StatusResponse {
            model_version_status: self.catalog.status(&spec.name, &choice(&spec))?,
        }))
    }

    async fn handle_reload_config_request(
        &self,
        request: Request<ReloadRequest>,
    ) -> Result<Response<ReloadResponse>> {
        if !self.flags.allow_config_reload {
            return Err(Status::permission_denied("the server was not started with --allow-config-reload"));
        }
        let models = config::models_of(request.into_inner().config.unwrap_or_default());
        let (models, (done, outcome)) =
            (models.map_err(|why| status::shortened(invalid!("{why:#}")))?, oneshot::channel());
        let _ = self.orders.send(Order::Serve(models, done));
        outcome
            .await
            .map_err(|_| Status::unavailable("the server is stopping"))?
            .map_err(status::shortened)?;
        Ok(Response::new(ReloadResponse { status: Some(Outcome::default()) }))
    }
}
