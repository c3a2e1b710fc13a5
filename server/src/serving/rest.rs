//! The REST API under `/v1/models`.

use std::collections::BTreeMap;

use axum::http::Method as Verb;
use axum::response::Response;
use bytes::Bytes;
use indexmap::IndexMap;
use itertools::Itertools;
use jiter::{NumberAny, NumberInt, Peek};
use prost::Message;
use serde_json::json;
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::{Tensor, Tensors};

use super::examples::{self, Method};
use super::grpc::examples_call;
use super::metadata;
use crate::json::{self, Elements, Fields, Reader, Values, each_field, each_item, separated, syntax};
use crate::limits::{Room, heavy};
use crate::proto::serving::{Examples, VersionStatus};
use crate::proto::tensorflow::{Example, Feature, example, feature};
use crate::routes::{Rest, decoded, json_reply};
use crate::server::Server;
use crate::status::{self, Code, Result, ensure, invalid};
use crate::versions::{Call, Choice, check_inputs, input_port};

/// What a feature takes while its example is being built, beside its name and values.
const FEATURE_BYTES: usize = 128;

pub async fn answer(server: &Server, request: Rest<'_>) -> Result<Response> {
    let malformed = || invalid!("Malformed request: {} /v1/{}", request.method, request.path.join("/"));
    let (last, before) = request.path.split_last().ok_or_else(malformed)?;
    let (last, action) = last.split_once(':').unwrap_or((last, ""));
    let path = [before, &[last]].concat();
    let (name, choice, rest) = match &path[..] {
        ["models", name, "versions", number, rest @ ..] => {
            (name, Choice::Number(number.parse().map_err(|_| malformed())?), rest)
        }
        ["models", name, "labels", label, rest @ ..] => (name, Choice::Label(decoded(label)), rest),
        ["models", name, rest @ ..] => (name, Choice::Latest, rest),
        _ => return Err(malformed()),
    };
    let (name, Rest { arrival, body, .. }) = (&decoded(name), &request);
    let on_examples =
        |method| server.handle(*arrival, action, name, on_examples(server, name, &choice, method, body));
    Ok(json_reply(match (request.method, action, rest) {
        (&Verb::POST, "predict", []) => {
            server.handle(*arrival, action, name, predict(server, name, &choice, body)).await?
        }
        (&Verb::POST, "classify", []) => on_examples(Method::Classify).await?,
        (&Verb::POST, "regress", []) => on_examples(Method::Regress).await?,
        (&Verb::GET, "", []) => {
            let versions = server.catalog.status(name, &choice)?;
            format!("{:#}\n", json!({"model_version_status": versions.iter().map(status_json).collect_vec()}))
                .into()
        }
        (&Verb::GET, "", ["metadata"]) => {
            let version = server.catalog.find(name, &choice)?;
            let spec = json!({"name": name, "signature_name": "", "version": version.number.to_string()});
            format!(
                "{:#}\n",
                json!({"model_spec": spec, "metadata": {metadata::FIELD: metadata::as_json(&version)?}})
            )
            .into()
        }
        _ => return Err(malformed()),
    }))
}

fn status_json(version: &VersionStatus) -> serde_json::Value {
    let outcome = version.status.clone().unwrap_or_default();
    let outcome = json!({"error_code": status::name(outcome.error_code.into()), "error_message": outcome.error_message});
    json!({"version": version.version.to_string(), "state": version.state().as_str_name(), "status": outcome})
}

fn signature_name(request: &Fields) -> Result<String> {
    Ok(request.plain("signature_name", "a string")?.unwrap_or_default())
}

async fn predict(server: &Server, name: &str, choice: &Choice, body: &Bytes) -> Result<Vec<u8>> {
    let version = server.catalog.find(name, choice)?;
    let (call, by_rows) = heavy(body.len(), || -> Result<_> {
        let request = Fields::of_body(body)?;
        let signature = version.signature(&signature_name(&request)?, Code::InvalidArgument)?;
        let (inputs, by_rows) = predict_inputs(&request, &signature, &mut server.room())?;
        Ok((Call { signature, inputs }, by_rows))
    })?;
    let outputs = version.call(call).await?;
    heavy(json::check_size(&outputs)?, || predictions(&outputs, by_rows))
}

/// The inputs, and whether they came as rows.
pub fn predict_inputs(request: &Fields, signature: &Signature, room: &mut Room) -> Result<(Tensors, bool)> {
    let (inputs, by_rows) = match (request.get("instances"), request.get("inputs")) {
        (Some(mut rows), None) => (instances(&mut rows, signature, room)?, true),
        (None, Some(mut inputs)) => (columns(&mut inputs, signature, room)?, false),
        (None, None) => return Err(invalid!("Missing 'inputs' or 'instances' key")),
        _ => return Err(invalid!("the request has both 'inputs' and 'instances', expected one")),
    };
    check_inputs(signature, &inputs).map(|()| (inputs, by_rows))
}

fn has_names(json: &mut Reader) -> bool {
    json.peek().is_ok_and(|peek| peek == Peek::Object) && !json::is_base64(json)
}

/// The input that a value without a name is for.
fn only_input(signature: &Signature) -> Result<&Port> {
    signature.input(tf2hlo_tensor::io::UNNAMED).map_err(|why| invalid!("{why}"))
}

fn instances(json: &mut Reader, signature: &Signature, room: &mut Room) -> Result<Tensors> {
    ensure!(json.peek().map_err(syntax)? == Peek::Array, "'instances' must be a list");
    let (mut columns, mut row) = (IndexMap::<&str, Elements>::new(), 0);
    let rows = each_item(json, |json| {
        let mut read = |name: Option<&str>, json: &mut Reader| {
            let port = name.map_or_else(|| only_input(signature), |name| input_port(signature, name))?;
            let column = columns.entry(&port.name).or_insert_with(|| Elements::new(port.dtype));
            ensure!(column.values == row, "input `{}` must be given once in each instance", port.name);
            column.read(json, room).map_err(status::of_input(&port.name))
        };
        let outcome = if has_names(json) {
            each_field(json, |name, json| read(Some(&name), json))
        } else {
            read(None, json)
        };
        outcome.map_err(|it| status::within(format_args!("instance {row}"), it))?;
        row += 1;
        Ok(())
    })?;
    ensure!(rows > 0, "No values in 'instances' array");
    let finish = |(name, column): (&str, Elements)| {
        ensure!(column.values == rows, "instance {} lacks input `{name}`", column.values);
        let dims = [vec![rows as i64], column.dims()].concat();
        Ok((name.to_owned(), column.finish(&dims)?))
    };
    columns.into_iter().map(finish).collect()
}

fn columns(json: &mut Reader, signature: &Signature, room: &mut Room) -> Result<Tensors> {
    let mut read = |port: &Port, json: &mut Reader| {
        let mut column = Elements::new(port.dtype);
        column.read(json, room).map_err(status::of_input(&port.name))?;
        let dims = column.dims();
        Ok((port.name.clone(), column.finish(&dims)?))
    };
    if !has_names(json) {
        return Ok([read(only_input(signature)?, json)?].into());
    }
    // Serving passes over other keys. Where an input is left out, one of them may be its misspelling.
    let mut fields = Fields::next(json)?.0;
    if signature.inputs.iter().all(|port| fields.contains_key(&port.name)) {
        fields.retain(|name, _| signature.inputs.iter().any(|port| port.name == *name));
    }
    fields.iter().map(|(name, text)| read(input_port(signature, name)?, &mut json::reader(text))).collect()
}

fn predictions(outputs: &Tensors, by_rows: bool) -> Result<Vec<u8>> {
    let mut columns =
        outputs.iter().map(|(name, it)| (name, Values::new(it, name.ends_with("_bytes")))).collect_vec();
    // A single output goes without its name.
    let mut write = |out: &mut Vec<u8>, skipped_axes: usize| match &mut columns[..] {
        [(_, only)] => only.write(out, &only.tensor.dims()[skipped_axes..]),
        several => separated(out, b"{}", several, |out, (name, values)| {
            json::quoted(out, name);
            out.push(b':');
            values.write(out, &values.tensor.dims()[skipped_axes..]);
        }),
    };
    let mut out = Vec::from(if by_rows { r#"{"predictions":"# } else { r#"{"outputs":"# });
    if by_rows {
        let Ok(Some(&rows)) = outputs.values().map(|it| it.dims().first()).all_equal_value() else {
            let shapes =
                outputs.iter().map(|(name, it)| format!("`{name}` is {}", Tensor::ty(it))).join(", ");
            return Err(invalid!(
                "the outputs have no common rows ({shapes}); send 'inputs' in place of 'instances'"
            ));
        };
        separated(&mut out, b"[]", 0..rows, |out, _| write(out, 1));
    } else {
        write(&mut out, 0);
    }
    out.extend(b"}\n");
    Ok(out)
}

async fn on_examples(
    server: &Server,
    name: &str,
    choice: &Choice,
    method: Method,
    body: &Bytes,
) -> Result<Vec<u8>> {
    let version = server.catalog.find(name, choice)?;
    let call = heavy(body.len(), || {
        let request = Fields::of_body(body)?;
        examples_call(
            &version,
            &signature_name(&request)?,
            method,
            example_inputs(&request, &mut server.room())?,
        )
    })?;
    let count = examples::count(&call.inputs);
    let (outputs, mut out) = (version.call(call).await?, Vec::from(r#"{"results":"#));
    if method == Method::Regress {
        let regressions = examples::regressions(&outputs, count)?.regressions;
        separated(&mut out, b"[]", regressions, |out, regression| json::float(out, regression.value));
    } else {
        separated(
            &mut out,
            b"[]",
            examples::classifications(&outputs, count)?.classifications,
            |out, row| {
                separated(out, b"[]", row.classes, |out, class| {
                    out.push(b'[');
                    json::quoted(out, &class.label);
                    out.push(b',');
                    json::float(out, class.score);
                    out.push(b']');
                });
            },
        );
    }
    out.extend(b"}\n");
    Ok(out)
}

pub fn example_inputs(request: &Fields, room: &mut Room) -> Result<Tensors> {
    let mut list = request.get("examples").ok_or_else(|| invalid!("the request has no 'examples'"))?;
    ensure!(list.peek().map_err(syntax)? == Peek::Array, "'examples' must be a list");
    // The encoded examples are counted once they are joined. This bounds what they take until then.
    let (mut examples, scratch) = (Vec::new(), &mut room.clone());
    each_item(&mut list, |json| encoded_example(json, scratch).map(|example| examples.push(example)))?;
    let context = request.get("context").map(|mut json| encoded_example(&mut json, scratch)).transpose()?;
    examples::joined(Examples { examples, context: context.unwrap_or_default() }, room)
}

fn encoded_example(json: &mut Reader, room: &mut Room) -> Result<Bytes> {
    ensure!(json.peek().map_err(syntax)? == Peek::Object, "an example must be an object");
    let (mut features, scratch) = (BTreeMap::new(), &mut room.clone());
    each_field(json, |name, json| {
        let mut kind = None;
        scratch.take(FEATURE_BYTES + name.len())?;
        let mut add =
            |json: &mut Reader| scratch.take(size_of::<Bytes>()).and_then(|()| add_value(&mut kind, json));
        let outcome = if json.peek().map_err(syntax)? == Peek::Array {
            each_item(json, add).map(drop)
        } else {
            add(json)
        };
        outcome.map_err(|it| status::within(format_args!("feature `{name}`"), it))?;
        features.insert(name, Feature { kind });
        Ok(())
    })?;
    let encoded = Example { features: Some(example::Features { feature: features }) }.encode_to_vec();
    room.take(encoded.len() + size_of::<Bytes>()).map(|()| encoded.into())
}

/// As in Serving, a number's spelling gives its type: `1` is an integer, and `1.0` a float.
fn add_value(list: &mut Option<feature::Kind>, json: &mut Reader) -> Result<()> {
    use feature::Kind::{BytesList, FloatList, Int64List};
    let integer = |value: i64| Int64List(feature::Integers { value: vec![value] });
    let value = match json.peek().map_err(syntax)? {
        peek @ (Peek::True | Peek::False) => integer(json.known_bool(peek).map_err(syntax)?.into()),
        peek if peek.is_num() => {
            match json.known_number(peek).map_err(|_| invalid!("an integer does not fit in i64"))? {
                NumberAny::Int(NumberInt::Int(value)) => integer(value),
                NumberAny::Float(value) => FloatList(feature::Floats { value: vec![value as f32] }),
            }
        }
        _ => {
            let bytes = json::string(json)?
                .ok_or_else(|| invalid!("expected numbers, booleans, strings or base64"))?;
            BytesList(feature::Strings { value: vec![bytes.into()] })
        }
    };
    match (list, value) {
        (empty @ None, value) => *empty = Some(value),
        (Some(BytesList(list)), BytesList(more)) => list.value.extend(more.value),
        (Some(FloatList(list)), FloatList(more)) => list.value.extend(more.value),
        (Some(Int64List(list)), Int64List(more)) => list.value.extend(more.value),
        _ => {
            return Err(invalid!(
                "its values are of different types; write every float with a point, as in 1.0"
            ));
        }
    }
    Ok(())
}
