//! Requests to the server, in each of its protocols.

use tf2hlo::{DType, Port, Shape, Signature, Tensors};

pub const KINDS: [&str; 6] =
    ["predict.pb", "examples.pb", "infer.pb", "predict.json", "examples.json", "infer.json"];

pub fn parse(kind: &str, bytes: &[u8]) -> Result<Tensors, Box<dyn std::error::Error>> {
    let input = |(name, dtype)| {
        let mut port = Port::new(name, dtype, Shape::UNKNOWN);
        port.optional = name != "x";
        port
    };
    let inputs =
        [("x", DType::F32), ("s", DType::String), ("n", DType::I8), ("b", DType::Bool), ("h", DType::F16)];
    Ok(tf2hlo_server::parse(kind, bytes, &Signature::new("f", inputs.map(input).into(), Vec::new()))?)
}

/// A field of a protocol buffer that holds fewer than 128 bytes.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&[number << 3 | 2, content.len() as u8], &content[..]].concat()
}

pub fn seeds(kind: &str) -> Vec<Vec<u8>> {
    let floats = [1.5_f32, -2.0].map(f32::to_le_bytes).concat();
    match kind {
        "predict.pb" => {
            let shape = field(2, &[&field(2, &[&[8, 2]])]);
            let input = |name: &[u8], dtype: u8, number: u8, values: &[u8]| {
                field(2, &[&field(1, &[name]), &field(2, &[&[8, dtype], &shape, &field(number, &[values])])])
            };
            vec![
                [input(b"x", 1, 4, &floats), input(b"s", 7, 8, b"ab"), input(b"n", 6, 7, &[1])].concat(),
                [input(b"x", 1, 5, &floats), input(b"s", 7, 4, b"\x01\x02abc"), input(b"b", 10, 4, &[0, 1])].concat(),
            ]
        }
        "examples.pb" => vec![field(2, &[&field(2, &[&field(1, &[b"one"]), &field(1, &[]), &field(2, &[b"both"])])])],
        "infer.pb" => {
            let input = |name: &[u8], datatype: &[u8], contents: &[u8]| {
                field(5, &[&field(1, &[name]), &field(2, &[datatype]), &field(3, &[&[2]]), contents])
            };
            let strings = field(7, &[b"\x01\0\0\0a\0\0\0\0"]);
            vec![
                [input(b"x", b"FP32", &[]), input(b"s", b"BYTES", &[]), field(7, &[&floats]), strings].concat(),
                input(b"n", b"INT8", &field(5, &[&field(2, &[&[1, 100]])])),
            ]
        }
        "predict.json" => vec![
            br#"{"inputs": {"x": [[1, -2.5e3], [NaN, -Infinity]], "b": [true], "n": [[]], "h": 0.5}}"#.into(),
            br#"{"instances": [{"s": "a\u00e9", "x": [1]}, {"s": {"b64": "/w=="}, "x": [2]}], "signature_name": "f"}"#.into(),
        ],
        "examples.json" => {
            vec![br#"{"context": {"n": [1, true]}, "examples": [{"x": [1.5, NaN], "s": ["a", {"b64": "YQ=="}]}, {}]}"#.into()]
        }
        // A zero byte stands between the JSON and the raw tensors.
        _ => vec![
            br#"{"id": "1", "inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 1], "data": [[1], [2.5]]}]}"#.into(),
            [
                &br#"{"inputs": [{"name": "s", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 5}}],"#[..],
                br#""outputs": [{"name": "y", "parameters": {"binary_data": true}}]}"#,
                b"\0\x01\0\0\0a",
            ]
            .concat(),
        ],
    }
}
