//! The REST API under `/v2`, with Triton's extension that sends tensors as raw bytes after the JSON.

use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};
use tf2hlo_tensor::{Tensor, Tensors};

use super::{add_input, check_parameters, describe, find, from_raw, model_description, tensor_type, to_raw};
use crate::json::{self, Elements, Fields, Values, each_item, separated};
use crate::limits::{Room, heavy, memory};
use crate::proto::inference::TensorDescription;
use crate::routes::{Rest, decoded, json_reply};
use crate::server::Server;
use crate::status::{self, Result, Status, ensure, invalid};
use crate::versions::Version;

/// The length of the JSON in a body that has raw bytes after it.
const JSON_LENGTH: &str = "inference-header-content-length";
const MAX_TENSORS: usize = 4096;
/// The text of a shape, which is checked before it is read.
const MAX_SHAPE_BYTES: usize = 4096;

pub async fn answer(server: &Server, request: Rest<'_>) -> Result<Response> {
    let reply = |value: Value| Ok(json_reply(value.to_string()));
    let health = |is_ready: bool, body: Value| {
        let code = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        Ok((code, json_reply(body.to_string())).into_response())
    };
    let unknown =
        || Status::not_found(format!("there is no {} /v2/{}", request.method, request.path.join("/")));
    let (name, version, rest) = match (request.method, request.path) {
        (&Method::GET, []) => return reply(json!(super::server_description())),
        (&Method::GET, ["health", "live"]) => return health(true, json!({"live": true})),
        (&Method::GET, ["health", "ready"]) => {
            return health(server.is_ready(), json!({"ready": server.is_ready()}));
        }
        (&Method::POST, ["repository", "index"]) => {
            let fields =
                if request.body.is_empty() { Fields::default() } else { Fields::of_body(&request.body)? };
            return reply(json!(super::index(
                server,
                fields.plain("ready", "true or false")?.unwrap_or(false)
            )));
        }
        (_, ["models", name, "versions", version, rest @ ..]) => (&decoded(name), &decoded(version), rest),
        (_, ["models", name, rest @ ..]) => (&decoded(name), &String::new(), rest),
        _ => return Err(unknown()),
    };
    match (request.method, rest) {
        (&Method::GET, []) => reply(json!(model_description(server, name, version)?)),
        (&Method::GET, ["ready"]) => match find(server, name, version) {
            Err(status) if !server.catalog.has(name) => Err(status),
            found => health(found.is_ok(), json!({"name": name, "ready": found.is_ok()})),
        },
        (&Method::GET, ["config"]) => {
            let model = model_description(server, name, version)?;
            let port = |it: &TensorDescription| json!({"name": it.name, "data_type": format!("TYPE_{}", it.datatype.replace("BYTES", "STRING")), "dims": it.shape});
            let [input, output] =
                [&model.inputs, &model.outputs].map(|ports| ports.iter().map(port).collect_vec());
            reply(
                json!({"name": name, "platform": model.platform, "max_batch_size": 0, "input": input, "output": output}),
            )
        }
        (&Method::POST, ["infer"]) => {
            server.handle(request.arrival, "infer", name, infer(server, name, version, &request)).await
        }
        _ => Err(unknown()),
    }
}

async fn infer(server: &Server, name: &str, version: &str, rest: &Rest<'_>) -> Result<Response> {
    let (version, body) = (find(server, name, version)?, &rest.body);
    let length = rest.headers.get(JSON_LENGTH).map_or(Some(body.len()), |it| it.to_str().ok()?.parse().ok());
    let parts = length.and_then(|length| body.split_at_checked(length));
    let (text, binary) =
        parts.ok_or_else(|| invalid!("Inference-Header-Content-Length must be a length within the body"))?;
    let mut request = heavy(body.len(), || Request::read(text, binary, &mut server.room()))?;
    let (inputs, wanted) =
        (std::mem::take(&mut request.inputs), request.outputs.keys().cloned().collect_vec());
    let outputs = super::infer(&version, &request.signature, inputs, &wanted).await?;
    heavy(memory(&outputs), || request.reply(&version, &outputs))
}

#[derive(Default)]
pub struct Request {
    id: Option<String>,
    signature: String,
    pub inputs: Tensors,
    /// Whether each is wanted as raw bytes, if it says.
    outputs: IndexMap<String, Option<bool>>,
    is_binary: bool,
}

impl Request {
    pub fn read(text: &[u8], mut binary: &[u8], room: &mut Room) -> Result<Self> {
        let fields = Fields::of_body(text)?;
        let parameters = fields.object("parameters")?;
        let mut request = Self {
            id: fields.plain("id", "a string")?.flatten(),
            signature: parameters.plain("signature_name", "a string")?.unwrap_or_default(),
            is_binary: parameters.plain("binary_data_output", "true or false")?.unwrap_or(false),
            ..Self::default()
        };
        ensure!(fields.0.contains_key("inputs"), "the request has no `inputs`");
        each_tensor(&fields, "inputs", |name, input, parameters| {
            add_input(&mut request.inputs, &name, read_input(input, parameters, &mut binary, room))
        })?;
        ensure!(binary.is_empty(), "{} bytes after the JSON belong to no input", binary.len());
        each_tensor(&fields, "outputs", |name, _, parameters| {
            request.outputs.insert(name, parameters.plain("binary_data", "true or false")?);
            Ok(())
        })?;
        Ok(request)
    }

    fn reply(&self, version: &Version, outputs: &Tensors) -> Result<Response> {
        let is_binary = |name: &String| self.outputs.get(name).copied().flatten().unwrap_or(self.is_binary);
        json::check_size(&outputs.clone().into_iter().filter(|(name, _)| !is_binary(name)).collect())?;
        let mut heads = Vec::new();
        for (name, tensor) in outputs {
            let is_text = is_binary(name) || tensor.strings().iter().all(|it| str::from_utf8(it).is_ok());
            ensure!(is_text, "output `{name}` is not UTF-8; ask for it with the parameter `binary_data`");
            let raw = is_binary(name).then(|| to_raw(tensor));
            heads.push((json!(describe(name, tensor.dtype(), tensor.dims())?), tensor, raw));
        }
        // Each object is written without its closing brace, so that more fields can follow.
        let open =
            |out: &mut Vec<u8>, object: &Value| out.extend(object.to_string().bytes().dropping_back(1));
        let (mut out, mut head) =
            (Vec::new(), json!({"model_name": version.name, "model_version": version.number.to_string()}));
        self.id.iter().for_each(|id| head["id"] = json!(id));
        open(&mut out, &head);
        out.extend(br#","outputs":"#);
        separated(&mut out, b"[]", &heads, |out, (head, tensor, raw)| {
            open(out, head);
            match raw {
                Some(raw) => {
                    out.extend(format!(r#","parameters":{{"binary_data_size":{}}}"#, raw.len()).bytes())
                }
                None => {
                    out.extend(br#","data":"#);
                    Values::new(tensor, false).write(out, &[tensor.count() as i64]);
                }
            }
            out.push(b'}');
        });
        out.push(b'}');
        if !outputs.keys().any(is_binary) {
            return Ok(json_reply(out));
        }
        let headers = [
            (header::CONTENT_TYPE.as_str(), "application/octet-stream".to_owned()),
            (JSON_LENGTH, out.len().to_string()),
        ];
        heads.iter().filter_map(|(.., raw)| raw.as_ref()).for_each(|raw| out.extend_from_slice(raw));
        Ok((headers, out).into_response())
    }
}

/// Calls `each` with the name, the fields and the parameters of each item of a list of tensors.
fn each_tensor(
    request: &Fields,
    key: &str,
    mut each: impl FnMut(String, &Fields, &Fields) -> Result<()>,
) -> Result<()> {
    let Some(mut list) = request.get(key).filter(|list| list.clone().next_null().is_err()) else {
        return Ok(());
    };
    let mut count = 0;
    let outcome = each_item(&mut list, |json| {
        count += 1;
        ensure!(count <= MAX_TENSORS, "there are over {MAX_TENSORS}");
        let fields = Fields::next(json)?;
        let (name, parameters) = (fields.plain("name", "a string")?, fields.object("parameters")?);
        check_parameters(parameters.0.keys())?;
        each(name.ok_or_else(|| invalid!("one has no `name`"))?, &fields, &parameters)
    });
    outcome.map(drop).map_err(|it| status::within(format_args!("in `{key}`"), it))
}

fn read_input(input: &Fields, parameters: &Fields, binary: &mut &[u8], room: &mut Room) -> Result<Tensor> {
    ensure!(input.0.get("shape").is_none_or(|text| text.len() <= MAX_SHAPE_BYTES), "`shape` is too long");
    let (datatype, shape) = (
        input.plain::<String>("datatype", "a string")?,
        input.plain::<Vec<i64>>("shape", "a list of integers")?,
    );
    let (datatype, shape) =
        datatype.zip(shape).ok_or_else(|| invalid!("it needs a `datatype` and a `shape`"))?;
    let scratch = &mut room.clone();
    let ty = tensor_type(&datatype, &shape, room)?;
    match (parameters.plain::<usize>("binary_data_size", "a length")?, input.get("data")) {
        (Some(size), None) => from_raw(
            ty,
            binary.split_off(..size).ok_or_else(|| invalid!("the body ends before its {size} bytes do"))?,
        ),
        (None, Some(mut data)) => {
            let mut elements = Elements::new(ty.dtype);
            elements.read(&mut data, scratch)?;
            let nested = elements.dims();
            ensure!(
                nested.len() <= 1 || nested == shape,
                "its data are nested as {nested:?}, and its shape is {shape:?}"
            );
            elements.finish(&shape)
        }
        _ => Err(invalid!("it needs either `data` or the parameter `binary_data_size`")),
    }
}
