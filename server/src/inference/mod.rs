//! The Open Inference Protocol, or KServe V2. What its gRPC and REST forms share is here.
//!
//! The protocol knows no signatures, so a request's parameter `signature_name` chooses one.

pub mod grpc;
pub mod rest;

use std::borrow::Cow;
use std::sync::Arc;

use tf2hlo_program::Port;
use tf2hlo_tensor::{DType, Tensor, TensorType, Tensors};

use crate::limits::Room;
use crate::proto::inference::{ModelDescription, ServerDescription, TensorDescription, index};
use crate::proto::serving::version_status::State;
use crate::server::Server;
use crate::status::{Code, Result, Status, bad_tensor, ensure, invalid};
use crate::versions::{Call, Choice, Version, check_inputs, select_outputs};

const PLATFORM: &str = "tensorflow_savedmodel";
/// In the order of Triton's `DataType`, which starts at 1.
const DATATYPES: [(DType, &str); 14] = [
    (DType::Bool, "BOOL"),
    (DType::U8, "UINT8"),
    (DType::U16, "UINT16"),
    (DType::U32, "UINT32"),
    (DType::U64, "UINT64"),
    (DType::I8, "INT8"),
    (DType::I16, "INT16"),
    (DType::I32, "INT32"),
    (DType::I64, "INT64"),
    (DType::F16, "FP16"),
    (DType::F32, "FP32"),
    (DType::F64, "FP64"),
    (DType::String, "BYTES"),
    (DType::BF16, "BF16"),
];

/// Parameters of a tensor that would change what is read or answered.
const UNSUPPORTED: [&str; 2] = ["shared_memory_region", "classification"];

fn check_parameters<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let found = names.find(|name| UNSUPPORTED.contains(&name.as_str()));
    found
        .map_or(Ok(()), |name| Err(Status::unimplemented(format!("the parameter `{name}` is not supported"))))
}

fn tensor_type(datatype: &str, shape: &[i64], room: &mut Room) -> Result<TensorType> {
    let known = DATATYPES.iter().find(|(_, name)| *name == datatype);
    let ty = TensorType::new(
        known.ok_or_else(|| invalid!("`{datatype}` is not a datatype such as FP32 or BYTES"))?.0,
        shape,
    );
    let size = if ty.dtype == DType::String { size_of::<Vec<u8>>() } else { ty.dtype.size() };
    room.take(ty.count().map_err(bad_tensor)? * size).map(|()| ty)
}

fn describe(name: &str, dtype: DType, shape: &[i64]) -> Result<TensorDescription> {
    let known = DATATYPES.iter().find(|(known, _)| *known == dtype);
    let (_, datatype) = known
        .ok_or_else(|| Status::unimplemented(format!("`{name}` is {dtype}, which this protocol lacks")))?;
    Ok(TensorDescription { name: name.to_owned(), datatype: (*datatype).to_owned(), shape: shape.into() })
}

/// In raw form, each string is its length in four bytes and then itself.
fn from_raw(ty: TensorType, mut raw: &[u8]) -> Result<Tensor> {
    if ty.dtype != DType::String {
        return Tensor::from_foreign_bytes(ty, raw).map_err(bad_tensor);
    }
    let next = |_| {
        let length = u32::from_le_bytes(*raw.split_off(..4)?.first_chunk()?);
        Some(raw.split_off(..length as usize)?.to_vec())
    };
    let strings: Option<_> = (0..ty.count().map_err(bad_tensor)?).map(next).collect();
    let strings =
        strings.filter(|_| raw.is_empty()).ok_or_else(|| invalid!("the raw bytes do not make a {ty}"))?;
    Tensor::from_strings(&ty.dims, strings).map_err(bad_tensor)
}

fn to_raw(tensor: &Tensor) -> Cow<'_, [u8]> {
    let framed = tensor
        .strings()
        .iter()
        .flat_map(|it| (it.len() as u32).to_le_bytes().into_iter().chain(it.iter().copied()));
    if tensor.dtype() == DType::String { framed.collect() } else { tensor.bytes().into() }
}

fn add_input(inputs: &mut Tensors, name: &str, tensor: Result<Tensor>) -> Result<()> {
    let tensor = tensor.map_err(crate::status::of_input(name))?;
    ensure!(inputs.insert(name.to_owned(), tensor).is_none(), "input `{name}` is given twice");
    Ok(())
}

/// A version is a number, a label, or empty for the newest.
fn find(server: &Server, name: &str, version: &str) -> Result<Arc<Version>> {
    let choice = match version.parse() {
        _ if version.is_empty() => Choice::Latest,
        Ok(number) => Choice::Number(number),
        Err(_) => Choice::Label(version.to_owned()),
    };
    server.catalog.find(name, &choice)
}

/// Gives the `wanted` outputs, or else all.
async fn infer(
    version: &Arc<Version>,
    signature: &str,
    inputs: Tensors,
    wanted: &[String],
) -> Result<Tensors> {
    let signature = version.signature(signature, Code::InvalidArgument)?;
    let select = check_inputs(&signature, &inputs).and_then(|()| select_outputs(&signature, wanted))?;
    version.call(Call { signature, inputs }).await.map(select)
}

fn server_description() -> ServerDescription {
    let extensions = ["binary_tensor_data", "model_configuration"].map(String::from).into();
    ServerDescription { name: "tf2hlo".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned(), extensions }
}

/// That of the default signature.
fn model_description(server: &Server, name: &str, version: &str) -> Result<ModelDescription> {
    let signature = find(server, name, version)?.signature("", Code::InvalidArgument)?;
    let ports = |ports: &[Port]| -> Result<_> {
        ports
            .iter()
            .map(|port| describe(&port.name, port.dtype, port.shape.dims().unwrap_or(&[-1])))
            .collect()
    };
    let versions = server
        .catalog
        .status(name, &Choice::Latest)?
        .into_iter()
        .rev()
        .filter(|it| it.state() == State::Available);
    Ok(ModelDescription {
        name: name.to_owned(),
        versions: versions.map(|it| it.version.to_string()).collect(),
        platform: PLATFORM.to_owned(),
        inputs: ports(&signature.inputs)?,
        outputs: ports(&signature.outputs)?,
    })
}

/// Every version of every model, as Triton lists its repository.
fn index(server: &Server, only_ready: bool) -> Vec<index::Entry> {
    let mut entries = Vec::new();
    for name in server.catalog.names() {
        for version in server.catalog.status(&name, &Choice::Latest).unwrap_or_default() {
            let state = match version.state() {
                State::Available => "READY",
                _ if only_ready => continue,
                State::Loading => "LOADING",
                State::Unloading => "UNLOADING",
                _ => "UNAVAILABLE",
            };
            let reason = version.status.unwrap_or_default().error_message;
            entries.push(index::Entry {
                name: name.clone(),
                version: version.version.to_string(),
                state: state.to_owned(),
                reason,
            });
        }
    }
    entries
}
