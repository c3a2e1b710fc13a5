//! `GRPCInferenceService`.

use bytemuck::cast_slice;
use tf2hlo_tensor::{DType, Tensor, TensorType, Tensors};
use tonic::{Request, Response};

use super::{DATATYPES, add_input, check_parameters, describe, find, from_raw, tensor_type, to_raw};
use crate::limits::Room;
use crate::proto::inference::grpc_inference_service_server::GrpcInferenceService;
use crate::proto::inference::*;
use crate::routes::unpack;
use crate::server::Server;
use crate::status::{Result, bad_tensor, ensure, invalid};

pub fn inputs(request: &InferRequest, room: &mut Room) -> Result<Tensors> {
    let (raw, count, mut inputs) = (&request.raw_input_contents, request.inputs.len(), Tensors::new());
    ensure!([0, count].contains(&raw.len()), "there are {count} inputs and {} raw contents", raw.len());
    for (index, input) in request.inputs.iter().enumerate() {
        check_parameters(input.parameters.keys())?;
        let read = |ty| match (raw.get(index), &input.contents) {
            (Some(raw), contents) if contents.iter().all(|it| *it == Contents::default()) => {
                from_raw(ty, raw)
            }
            (Some(_), _) => Err(invalid!("it has both raw and typed contents")),
            (None, contents) => from_contents(ty, contents.as_ref().unwrap_or(&Contents::default())),
        };
        add_input(&mut inputs, &input.name, tensor_type(&input.datatype, &input.shape, room).and_then(read))?;
    }
    Ok(inputs)
}

fn from_contents(ty: TensorType, contents: &Contents) -> Result<Tensor> {
    let dims = &ty.dims;
    let tensor = match ty.dtype {
        DType::String => {
            Tensor::from_strings(dims, contents.bytes_contents.iter().map(|it| it.to_vec()).collect())
        }
        DType::Bool => Tensor::from_foreign_bytes(ty.clone(), cast_slice(&contents.bool_contents)),
        DType::I64 => Tensor::new(dims, &contents.int64_contents),
        DType::U64 => Tensor::new(dims, &contents.uint64_contents),
        DType::F32 => Tensor::new(dims, &contents.fp32_contents),
        DType::F64 => Tensor::new(dims, &contents.fp64_contents),
        dtype if dtype.is_signed() => Tensor::new(dims, &contents.int_contents),
        dtype if dtype.is_unsigned() => Tensor::new(dims, &contents.uint_contents),
        dtype => return Err(invalid!("{dtype} must be sent as raw contents")),
    };
    tensor.and_then(|tensor| tensor.convert(ty.dtype)).map_err(bad_tensor)
}

fn answer(yes: bool) -> Result<Response<Answer>> {
    Ok(Response::new(Answer { yes }))
}

#[tonic::async_trait]
impl GrpcInferenceService for Server {
    async fn server_live(&self, _: Request<Nothing>) -> Result<Response<Answer>> {
        answer(true)
    }

    async fn server_ready(&self, _: Request<Nothing>) -> Result<Response<Answer>> {
        answer(self.is_ready())
    }

    async fn server_metadata(&self, _: Request<Nothing>) -> Result<Response<ServerDescription>> {
        Ok(Response::new(super::server_description()))
    }

    async fn model_ready(&self, request: Request<ModelChoice>) -> Result<Response<Answer>> {
        answer(find(self, &request.get_ref().name, &request.get_ref().version).is_ok())
    }

    async fn model_metadata(&self, request: Request<ModelChoice>) -> Result<Response<ModelDescription>> {
        super::model_description(self, &request.get_ref().name, &request.get_ref().version).map(Response::new)
    }

    async fn model_config(&self, request: Request<ModelChoice>) -> Result<Response<ConfigResponse>> {
        let ModelDescription { name, platform, inputs, outputs, .. } =
            self.model_metadata(request).await?.into_inner();
        let number = |datatype: &str| {
            DATATYPES.iter().position(|(_, name)| *name == datatype).map_or(0, |at| at as i32 + 1)
        };
        let input = |it: TensorDescription| config::Input {
            data_type: number(&it.datatype),
            name: it.name,
            dims: it.shape,
        };
        let output = |it: TensorDescription| config::Output {
            data_type: number(&it.datatype),
            name: it.name,
            dims: it.shape,
        };
        let (input, output) =
            (inputs.into_iter().map(input).collect(), outputs.into_iter().map(output).collect());
        Ok(Response::new(ConfigResponse { config: Some(Config { name, platform, input, output }) }))
    }

    async fn repository_index(&self, request: Request<IndexRequest>) -> Result<Response<Index>> {
        Ok(Response::new(Index { models: super::index(self, request.get_ref().ready) }))
    }

    async fn model_infer(&self, request: Request<InferRequest>) -> Result<Response<InferResponse>> {
        let (arrival, mut request) = unpack(request);
        let name = request.model_name.clone();
        let work = async {
            let (version, inputs) =
                (find(self, &name, &request.model_version)?, inputs(&request, &mut self.room())?);
            check_parameters(request.outputs.iter().flat_map(|output| output.parameters.keys()))?;
            let signature = request.parameters.remove("signature_name").unwrap_or_default().string_param;
            let (wanted, id) = (
                Vec::from_iter(request.outputs.drain(..).map(|it| it.name)),
                std::mem::take(&mut request.id),
            );
            drop(request);
            let outputs = super::infer(&version, &signature, inputs, &wanted).await?;
            Ok(Response::new(InferResponse {
                model_name: name.clone(),
                model_version: version.number.to_string(),
                id,
                outputs: outputs
                    .iter()
                    .map(|(name, it)| describe(name, it.dtype(), it.dims()))
                    .collect::<Result<_>>()?,
                raw_output_contents: outputs.values().map(|it| to_raw(it).into_owned().into()).collect(),
            }))
        };
        self.handle(arrival, "ModelInfer", &name, work).await
    }
}
