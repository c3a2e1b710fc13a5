//! JSON as TensorFlow Serving's REST API spells it.
//!
//! JSON has no NaN or infinity, so they are the strings `"NaN"`, `"Infinity"` and `"-Infinity"`.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{Fault, UNNAMED};
use crate::{DType, Scalar, Tensor, TensorType, Tensors};

/// The most lists that are written for a tensor without elements.
const MAX_EMPTY_LISTS: i64 = 1 << 24;

/// The values of one tensor that are still to be taken apart, and the sizes found so far.
type Level<'v> = (Vec<&'v Value>, Vec<i64>);

fn text(bytes: &[u8]) -> Result<&str, Fault> {
    let text = str::from_utf8(bytes).map_err(|error| format!("JSON must be saved as UTF-8 ({error})"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub fn signature_name(bytes: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Request {
        signature_name: String,
    }
    let request: Request = serde_json::from_str(text(bytes).ok()?).ok()?;
    Some(request.signature_name).filter(|name| !name.is_empty())
}

pub fn read(bytes: &[u8]) -> Result<Tensors, Fault> {
    let text = text(bytes)?;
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
    let columns = match (by_name, request.get("instances").or(request.get("predictions"))) {
        (Some(columns), None) => {
            named(columns).into_iter().map(|(name, value)| (name, (vec![value], vec![]))).collect()
        }
        (None, Some(Value::Array(rows))) => columns(rows)?,
        _ => return Err(r#"expected {"inputs": {NAME: ...}} or {"instances": [...]}"#.into()),
    };
    let read = |(name, level): (&str, Level)| match tensor(level) {
        Ok(tensor) => Ok((name.to_owned(), tensor)),
        Err(fault) if name == UNNAMED => Err(fault),
        Err(fault) => Err(format!("`{name}`: {fault}").into()),
    };
    columns.into_iter().map(read).collect()
}

fn named(value: &Value) -> IndexMap<&str, &Value> {
    match value {
        Value::Object(fields) if !fields.contains_key("b64") => {
            fields.iter().map(|(name, value)| (name.as_str(), value)).collect()
        }
        other => [(UNNAMED, other)].into(),
    }
}

/// Turns a list of rows into one list per name.
fn columns(rows: &[Value]) -> Result<Vec<(&str, Level<'_>)>, Fault> {
    let rows = rows.iter().map(named).collect_vec();
    let first = rows.first().ok_or("`instances` is empty")?;
    let names = |row: &IndexMap<&str, _>| row.keys().sorted().map(|name| format!("`{name}`")).join(", ");
    let same = |row: &IndexMap<_, _>| row.len() == first.len() && row.keys().all(|k| first.contains_key(k));
    if let Some((index, row)) = rows.iter().find_position(|row| !same(row)) {
        return Err(
            format!("instance {index} has {}, and instance 0 has {}", names(row), names(first)).into()
        );
    }
    let column = |name| (name, (rows.iter().map(|row| row[name]).collect(), vec![rows.len() as i64]));
    Ok(first.keys().copied().map(column).collect())
}

fn tensor((mut leaves, mut dims): Level) -> Result<Tensor, Fault> {
    while let Some(Value::Array(first)) = leaves.first() {
        let size = first.len();
        let lists = leaves.iter().map(|leaf| leaf.as_array().filter(|list| list.len() == size));
        let lists: Vec<_> = lists
            .collect::<Option<_>>()
            .ok_or_else(|| format!("the lists at depth {} are not all of length {size}", dims.len()))?;
        leaves = lists.into_iter().flatten().collect();
        dims.push(size as i64);
    }
    if !leaves.is_empty() && !leaves.iter().any(|leaf| leaf.is_number() || leaf.is_boolean()) {
        return Ok(Tensor::from_strings(&dims, elements(leaves, string)?)?);
    }
    let all = |test: fn(&Value) -> bool| leaves.iter().all(|leaf| test(leaf));
    let dtype = match () {
        () if leaves.is_empty() => DType::F64,
        () if all(Value::is_boolean) => DType::Bool,
        () if all(Value::is_i64) => DType::I64,
        () if all(Value::is_u64) => DType::U64,
        () => DType::F64,
    };
    Ok(Tensor::from_scalars(TensorType::new(dtype, dims), elements(leaves, |leaf| scalar(leaf, dtype))?)?)
}

fn elements<T>(leaves: Vec<&Value>, read: impl Fn(&Value) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    let element = |(index, leaf): (usize, &Value)| {
        read(leaf).map_err(|fault| format!("element {index} is {:.60}: {fault}", leaf.to_string()).into())
    };
    leaves.into_iter().enumerate().map(element).collect()
}

fn string(leaf: &Value) -> Result<Vec<u8>, Fault> {
    match (leaf.as_str(), leaf["b64"].as_str()) {
        (Some(text), _) => Ok(text.into()),
        (_, Some(encoded)) => Ok(BASE64.decode(encoded).map_err(|error| format!("not base64: {error}"))?),
        _ => Err(r#"expected a number, a string or {"b64": ...}"#.into()),
    }
}

fn scalar(leaf: &Value, dtype: DType) -> Result<Scalar, Fault> {
    let scalar = match leaf {
        Value::Bool(value) if dtype == DType::Bool => Some(Scalar::Bool(*value)),
        Value::Number(number) => (number.as_i128().map(Scalar::Int)).or(number.as_f64().map(Scalar::Float)),
        Value::String(text) => (text.parse().ok().filter(|x: &f64| !x.is_finite())).map(Scalar::Float),
        _ => None,
    };
    scalar.ok_or_else(|| "expected a number, like the others".into())
}

pub fn write(mut file: impl Write, tensors: &Tensors) -> Result<(), Fault> {
    let mut outputs = IndexMap::new();
    for (name, tensor) in tensors {
        let lists = tensor.dims().iter().take_while(|&&size| size > 0).product::<i64>();
        if tensor.count() == 0 && lists > MAX_EMPTY_LISTS {
            return Err(format!("`{name}`, a {}, is too many empty lists; use .npz", tensor.ty()).into());
        }
        outputs.insert(name, Nested { tensor, axis: 0, index: 0 });
    }
    serde_json::to_writer(&mut file, &IndexMap::from([("outputs", outputs)]))?;
    Ok(writeln!(file)?)
}

/// The part of a tensor that is at row-major `index` among those of the axes before `axis`.
struct Nested<'t> {
    tensor: &'t Tensor,
    axis: usize,
    index: usize,
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (&Self { tensor, axis, index }, dtype) = (self, self.tensor.dtype());
        if let Some(&size) = tensor.dims().get(axis) {
            let parts = index * size as usize..(index + 1) * size as usize;
            return out.collect_seq(parts.map(|index| Self { tensor, axis: axis + 1, index }));
        }
        let element = match tensor.strings().get(index) {
            Some(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| json!({"b64": BASE64.encode(bytes)}), Value::from)
            }
            None => number(
                Scalar::read(dtype, &tensor.bytes()[index * dtype.size()..][..dtype.size()]),
                dtype.real(),
            ),
        };
        element.serialize(out)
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
    fn a_wrong_element_is_pointed_out() {
        let error = read(br#"{"inputs": {"x": [[1, 2], [null, 4]]}}"#).unwrap_err();
        assert_eq!(error.to_string(), "`x`: element 2 is null: expected a number, like the others");
    }

    #[test]
    fn strings_and_nesting_come_back_as_they_were() {
        let text = r#"{"outputs":{"s":[["é\"\n",""],[{"b64":"/wA="},"NaN"]],"e":[[],[]],"n":[[1],[2]]}}"#;
        let mut written = Vec::new();
        write(&mut written, &read(text.as_bytes()).unwrap()).unwrap();
        assert_eq!(String::from_utf8(written).unwrap().trim_end(), text);
    }

    #[test]
    fn an_empty_tensor_cannot_fill_the_disk() {
        let empty = Tensor::new::<f32>(&[1 << 36, 0], &[]).unwrap();
        let error = write(std::io::sink(), &[("y".to_owned(), empty)].into()).unwrap_err();
        assert!(error.to_string().contains("too many empty lists"), "{error}");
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
