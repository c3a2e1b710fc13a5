//! JSON as TensorFlow Serving's REST API spells it.
//!
//! JSON has no NaN or infinity, so they are the strings `"NaN"`, `"Infinity"` and `"-Infinity"`.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Fault, UNNAMED};
use crate::{DType, Scalar, Tensor, TensorType, Tensors};

pub fn read(bytes: &[u8]) -> Result<Tensors, Fault> {
    let text = std::str::from_utf8(bytes)?.trim_start_matches('\u{feff}');
    let request: Value = serde_json::from_str(text).map_err(|error| {
        let rest = text
            .lines()
            .nth(error.line().saturating_sub(1))
            .and_then(|line| line.get(error.column().checked_sub(1)?..));
        let is_bare = rest.is_some_and(|rest| rest.starts_with("NaN") || rest.starts_with("Infinity"));
        format!(
            "{error}{}",
            if is_bare { "; JSON has no NaN or Infinity, so write them in quotes" } else { "" }
        )
    })?;
    let by_name = request.get("inputs").or(request.get("outputs"));
    let columns = match (by_name, request.get("instances")) {
        (Some(columns), None) => named(columns),
        (None, Some(Value::Array(rows))) => columns(rows)?,
        _ => return Err(r#"expected {"inputs": {NAME: ...}} or {"instances": [...]}"#.into()),
    };
    let read = |(name, value): (String, Value)| match tensor(&value) {
        Ok(tensor) => Ok((name, tensor)),
        Err(fault) if name == UNNAMED => Err(fault),
        Err(fault) => Err(format!("`{name}`: {fault}").into()),
    };
    columns.into_iter().map(read).collect()
}

fn named(value: &Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) if !fields.contains_key("b64") => fields.clone(),
        other => Map::from_iter([(UNNAMED.to_owned(), other.clone())]),
    }
}

/// Turns a list of rows into one list per name.
fn columns(rows: &[Value]) -> Result<Map<String, Value>, Fault> {
    let rows = rows.iter().map(named).collect_vec();
    let first = rows.first().ok_or("`instances` is empty")?;
    let same = |row: &Map<_, _>| row.len() == first.len() && row.keys().all(|k| first.contains_key(k));
    if let Some(index) = rows.iter().position(|row| !same(row)) {
        return Err(format!("instance {index} does not have the names of instance 0").into());
    }
    let column = |name: &String| (name.clone(), rows.iter().map(|row| row[name].clone()).collect());
    Ok(first.keys().map(column).collect())
}

fn tensor(value: &Value) -> Result<Tensor, Fault> {
    let (mut dims, mut leaves) = (Vec::new(), vec![value]);
    while let Some(Value::Array(first)) = leaves.first() {
        let size = first.len();
        let lists = leaves.iter().map(|leaf| leaf.as_array().filter(|list| list.len() == size));
        let lists: Vec<_> = lists
            .collect::<Option<_>>()
            .ok_or_else(|| format!("the lists at depth {} are not all of length {size}", dims.len()))?;
        leaves = lists.into_iter().flatten().collect();
        dims.push(size as i64);
    }
    if !leaves.is_empty() && leaves.iter().all(|leaf| leaf.is_string() || leaf.is_object()) {
        let strings = leaves.into_iter().map(string).try_collect()?;
        return Ok(Tensor::from_strings(&dims, strings)?);
    }
    let all = |test: fn(&Value) -> bool| leaves.iter().all(|leaf| test(leaf));
    let dtype = match () {
        () if leaves.is_empty() => DType::F64,
        () if all(Value::is_boolean) => DType::Bool,
        () if all(Value::is_i64) => DType::I64,
        () if all(Value::is_u64) => DType::U64,
        () => DType::F64,
    };
    let scalars: Vec<_> = leaves.into_iter().map(|leaf| scalar(leaf, dtype)).try_collect()?;
    Ok(Tensor::from_scalars(TensorType::new(dtype, dims), scalars)?)
}

fn string(leaf: &Value) -> Result<Vec<u8>, Fault> {
    match (leaf.as_str(), leaf["b64"].as_str()) {
        (Some(text), _) => Ok(text.into()),
        (_, Some(encoded)) => Ok(BASE64.decode(encoded)?),
        _ => Err(format!(r#"expected a string or {{"b64": ...}}, found {leaf}"#).into()),
    }
}

fn scalar(leaf: &Value, dtype: DType) -> Result<Scalar, Fault> {
    let scalar = match leaf {
        Value::Bool(value) if dtype == DType::Bool => Some(Scalar::Bool(*value)),
        Value::Number(number) => (number.as_i128().map(Scalar::Int)).or(number.as_f64().map(Scalar::Float)),
        Value::String(text) => (text.parse().ok().filter(|x: &f64| !x.is_finite())).map(Scalar::Float),
        _ => None,
    };
    scalar.ok_or_else(|| format!("expected a number, found {leaf}").into())
}

pub fn write(mut file: impl Write, tensors: &Tensors) -> Result<(), Fault> {
    let nested = |tensor: &Tensor| {
        let numbers = tensor.scalars().map(|x| number(x, tensor.dtype().real()));
        let strings = tensor.strings().iter().map(|bytes| match std::str::from_utf8(bytes) {
            Ok(text) => json!(text),
            Err(_) => json!({"b64": BASE64.encode(bytes)}),
        });
        nest(tensor.dims(), &mut numbers.chain(strings))
    };
    let outputs: Map<_, _> = tensors.iter().map(|(name, t)| (name.clone(), nested(t))).collect();
    serde_json::to_writer(&mut file, &json!({"outputs": outputs}))?;
    Ok(writeln!(file)?)
}

fn nest(dims: &[i64], leaves: &mut dyn Iterator<Item = Value>) -> Value {
    match dims.split_first() {
        Some((&size, inner)) => (0..size).map(|_| nest(inner, leaves)).collect(),
        None => leaves.next().unwrap_or_default(),
    }
}

fn number(scalar: Scalar, dtype: DType) -> Value {
    match scalar {
        Scalar::Bool(x) => json!(x),
        Scalar::Int(x) => json!(x),
        Scalar::Float(x) if x.is_nan() => json!("NaN"),
        Scalar::Float(f64::INFINITY) => json!("Infinity"),
        Scalar::Float(f64::NEG_INFINITY) => json!("-Infinity"),
        Scalar::Float(x) if dtype == DType::F64 => json!(x),
        // The shortest digits that read back as this f32.
        Scalar::Float(x) => json!((x as f32).to_string().parse().unwrap_or(x)),
        Scalar::Complex(x) => json!([number(x.re.into(), dtype), number(x.im.into(), dtype)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_and_columns_agree() {
        let columns = read(br#"{"inputs": {"x": [[1, 2.5], [3, 4]], "s": ["a", {"b64": "/w=="}]}}"#);
        let rows = r#"{"instances": [{"x": [1, 2.5], "s": "a"}, {"s": {"b64": "/w=="}, "x": [3, 4]}]}"#;
        let rows = read(format!("\u{feff}{rows}\r\n").as_bytes()).unwrap();
        assert_eq!(rows, columns.unwrap());
        assert_eq!(rows["x"], Tensor::new(&[2, 2], &[1.0, 2.5, 3.0, 4.0]).unwrap());
        assert_eq!(rows["s"].strings(), [vec![b'a'], vec![255]]);
    }

    #[test]
    fn ragged_lists_are_refused() {
        let error = read(br#"{"inputs": {"x": [[1, 2], [3]]}}"#).unwrap_err();
        assert_eq!(error.to_string(), "`x`: the lists at depth 1 are not all of length 2");
    }

    #[test]
    fn bare_nan_is_explained() {
        for text in [r#"{"inputs": [1, NaN]}"#, r#"{"inputs": [-Infinity]}"#] {
            assert!(read(text.as_bytes()).unwrap_err().to_string().ends_with("write them in quotes"));
        }
    }

    #[test]
    fn floats_are_written_short_and_never_as_null() {
        let tensor = Tensor::new(&[3], &[0.1, f32::NAN, f32::NEG_INFINITY]).unwrap();
        let mut text = Vec::new();
        write(&mut text, &[("y".to_owned(), tensor)].into()).unwrap();
        assert_eq!(text, b"{\"outputs\":{\"y\":[0.1,\"NaN\",\"-Infinity\"]}}\n");
    }
}
