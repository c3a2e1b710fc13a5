//! JSON as TensorFlow Serving's REST API spells it.
//!
//! JSON has no NaN or infinity, so they are written as the strings `"NaN"`, `"Infinity"` and
//! `"-Infinity"`. They are also read without the quotes, as Python writes them.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, STANDARD_NO_PAD};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Fault, UNNAMED};
use crate::{DType, Scalar, Tensor, TensorType, Tensors};

/// The most lists that are written for a tensor without elements.
const MAX_EMPTY_LISTS: i64 = 1 << 24;

/// The values of one tensor that are still to be taken apart, and the sizes found so far.
type Level<'v> = (Vec<&'v Value>, Vec<i64>);

/// `serde_json` has no value for a bare `NaN`, so it becomes an object with this key. A string would not
/// do: the `NaN` that pandas puts for a missing text must not be taken as text.
const BARE: &str = "\0";

fn parse(bytes: &[u8]) -> Result<Value, Fault> {
    let text = str::from_utf8(bytes).map_err(|error| format!("JSON must be saved as UTF-8 ({error})"))?;
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(&replace_bare(text, |word| json!({BARE: word}).to_string())).map_err(|error| {
        // With each word's length kept, the error has the file's own column.
        let aligned = serde_json::from_str::<Value>(&replace_bare(text, |word| "1".repeat(word.len())));
        aligned.err().unwrap_or(error).into()
    })
}

/// Replaces each `NaN`, `Infinity` and `-Infinity` that is outside a string.
fn replace_bare(text: &str, replacement: impl Fn(&str) -> String) -> String {
    let (mut replaced, mut copied, mut is_quoted) = (String::new(), 0, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => drop(bytes.next()),
            b'N' | b'I' | b'-' if !is_quoted && at >= copied => {
                if let Some(word) =
                    ["NaN", "Infinity", "-Infinity"].iter().find(|it| text[at..].starts_with(**it))
                {
                    replaced.extend([&text[copied..at], &replacement(word)]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    replaced + &text[copied..]
}

pub fn signature_name(bytes: &[u8]) -> Option<String> {
    Some(parse(bytes).ok()?["signature_name"].as_str()?.to_owned()).filter(|name| !name.is_empty())
}

pub fn read(bytes: &[u8]) -> Result<Tensors, Fault> {
    let request = parse(bytes)?;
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
        Value::Object(fields) if !fields.contains_key("b64") && !fields.contains_key(BARE) => {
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
    let is_numeric = |leaf: &&Value| leaf.is_number() || leaf.is_boolean() || leaf.get(BARE).is_some();
    if !leaves.is_empty() && !leaves.iter().any(is_numeric) {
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
        (_, Some(encoded)) => Ok(from_base64(encoded)?),
        _ => Err(r#"expected a number, a string or {"b64": ...}"#.into()),
    }
}

/// Encoders differ in their padding, their line breaks and the last two of their digits.
#[doc(hidden)]
pub fn from_base64(encoded: &str) -> Result<Vec<u8>, String> {
    let digits = encoded.split_ascii_whitespace().join("").replace('-', "+").replace('_', "/");
    STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).map_err(|error| format!("not base64: {error}"))
}

fn scalar(leaf: &Value, dtype: DType) -> Result<Scalar, Fault> {
    let scalar = match leaf.get(BARE).unwrap_or(leaf) {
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
    fn nan_and_infinity_may_be_bare() {
        let request = br#"{"signature_name": "f", "inputs": {"x": [-1, NaN,Infinity, -Infinity], "y": NaN,
            "s": ["NaN \" -Infinity \\", "NaN"]}}"#;
        let tensors = read(request).unwrap();
        assert_eq!(tensors["x"].to_string(), "f64[4] -1.0 NaN inf -inf");
        assert_eq!(tensors["y"].to_string(), "f64[] NaN");
        assert_eq!(tensors["s"].strings(), [&br#"NaN " -Infinity \"#[..], b"NaN"]);
        assert_eq!(signature_name(request).as_deref(), Some("f"));
        assert_eq!(read(br#"{"inputs": -Infinity}"#).unwrap()[UNNAMED].to_string(), "f64[] -inf");
    }

    #[test]
    fn a_bare_nan_is_no_text_and_moves_no_column() {
        let error = |text: &str| read(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(
            error(r#"{"inputs": ["a", NaN]}"#),
            r#"element 0 is "a": expected a number, like the others"#
        );
        assert_eq!(error(r#"{"inputs": [NaN, x]}"#), "expected value at line 1 column 18");
    }

    #[test]
    fn base64_is_read_as_any_encoder_writes_it() {
        let decode = |encoded: &str| read(json!({"inputs": {"b64": encoded}}).to_string().as_bytes());
        for encoded in ["+/+/YQ==", "+/+/YQ", "+/+/\r\nYQ==\n", "-_-_YQ"] {
            assert_eq!(decode(encoded).unwrap()[UNNAMED].strings(), [b"\xfb\xff\xbfa"], "{encoded}");
        }
        for encoded in ["YQ==YQ==", "Y", "Y!"] {
            assert!(decode(encoded).unwrap_err().to_string().contains("not base64"), "{encoded}");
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
