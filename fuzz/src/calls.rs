//! Parsers that are reached only by compiling or calling a model.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tf2hlo::{Bundle, Device, LoadedModel, Model, Request, Selection, Stage, Tensor, Tensors, io};

use super::{Fed, entries, resealed};

/// The files that a model is given as a string, each with the generators of
/// `tests/differential/families/` whose graphs read it.
pub const DECODED: [(&str, &str); 5] = [
    ("example.pb", "parse/example_v1 parse/example_v2 parse/sequence_example parse/json_example"),
    ("image", "parse/jpeg parse/png parse/any_image media/gif media/bmp media/mixed_formats media/webp"),
    ("sound.wav", "media/decode_wav"),
    ("tensor.pb", "media/parse_tensor"),
    ("compressed", "media/decode_compressed"),
];

/// One file of each recorded graph that reads this kind of file.
fn recorded(fixtures: &Path, file: &str, name: &str) -> Vec<Vec<u8>> {
    let of_generator = |generator: &str| {
        let (family, folder) = (generator.split_once('/').unwrap().0, format!("{generator}/"));
        entries(&fixtures.join(format!("ops/{family}.zip")), |path| {
            path.starts_with(&folder) && path.ends_with(name)
        })
    };
    DECODED.iter().filter(|it| it.0 == file).flat_map(|it| it.1.split(' ')).flat_map(of_generator).collect()
}

/// The recorded graphs that read this kind of file, with their many settings.
pub fn decoders(fixtures: &Path, file: &str, folder: &Path, device: &Device) -> Vec<LoadedModel> {
    let load = |(graph, case): (Vec<u8>, Vec<u8>)| {
        let (path, mut selection) = (folder.join("decoder.pb"), Selection::default());
        selection.fetches = serde_json::from_value(parse(&case)["fetches"].take()).unwrap();
        fs::write(&path, graph).unwrap();
        Model::open_with(path, &selection).unwrap().load(device)
    };
    let [graphs, cases] = ["graph.pb", "case.json"].map(|name| recorded(fixtures, file, name));
    graphs.into_iter().zip(cases).map(load).collect()
}

/// The strings that those graphs were recorded with.
pub fn encoded(fixtures: &Path, file: &str) -> Vec<Vec<u8>> {
    let strings = |case: Vec<u8>| -> Vec<Vec<u8>> {
        serde_json::from_value(parse(&case)["string_inputs"]["input0"][1].take()).unwrap()
    };
    recorded(fixtures, file, "case.json").into_iter().flat_map(strings).filter(|it| !it.is_empty()).collect()
}

/// Gives the bytes to every decoder, and succeeds if any that reads them does.
pub fn decode(decoders: &[LoadedModel], bytes: &[u8]) -> Fed {
    let call = |model: &LoadedModel| {
        let dims = model.signature(None).unwrap().inputs[0].shape.static_dims().unwrap();
        let input = Tensor::from_strings(dims, vec![bytes.to_vec(); dims.iter().product::<i64>() as usize]);
        (!dims.contains(&0)).then(|| model.run(None, &[("input0".to_owned(), input.unwrap())].into()))
    };
    Ok(decoders.iter().filter_map(call).reduce(Result::or).unwrap()?)
}

/// The StableHLO bytecode in the model from jax2tf. Two bytes before each module give its length.
pub fn modules(fixtures: &Path) -> Vec<Vec<u8>> {
    let model = fs::read(fixtures.join("models/jax/model/saved_model.pb")).unwrap();
    let length = |at: usize| usize::from(model[at - 2] & 127) | usize::from(model[at - 1]) << 7;
    let starts = (0..model.len()).filter(|&at| model[at..].starts_with(b"ML\xefR"));
    starts.map(|at| model[at..][..length(at)].to_vec()).collect()
}

/// Lowers an XlaCallModule that has the operands of that model's default signature.
pub fn lower_module(bytes: &[u8], folder: &Path) -> Fed {
    let escaped: String = bytes.iter().map(|byte| format!("\\{byte:02X}")).collect();
    let [a, b, x] = ["2x2x4x4", "4x4", "2x6x6x4"].map(|dims| format!("tensor<{dims}xf32>"));
    let text = format!(
        r#"func.func @main(%a: {a}, %b: {b}, %x: {x}) -> tensor<*xf32> {{
          %y = "tf.XlaCallModule"(%a, %b, %x) {{Sout = [#tf_type.shape<?x4>], module = "{escaped}",
            platforms = ["TPU", "CPU"], version = 10}} : ({a}, {b}, {x}) -> tensor<*xf32>
          return %y : tensor<*xf32>
        }}"#
    );
    fs::write(folder.join("call.mlir"), text).unwrap();
    Ok(Model::open(folder.join("call.mlir"))?.emit(&Request::default(), Stage::Chlo, false)?.1)
}

/// Bundles that have a plan, with inputs for each.
const PLANNED: [[&str; 2]; 2] = [
    ["formats/2/examples.hlopkg", "models/clusters/examples-0.inputs.json"],
    ["formats/2/steps.hlopkg", "formats/2/steps-0.inputs.json"],
];

/// A bundle up to its manifest, and the manifest.
fn open_bundle(path: &Path) -> (Vec<u8>, Value) {
    let mut blobs = fs::read(path).unwrap();
    let manifest = blobs.split_off(u64::from_le_bytes(blobs[24..32].try_into().unwrap()) as usize);
    (blobs, parse(&manifest))
}

pub fn plans(fixtures: &Path) -> Vec<Vec<u8>> {
    let plan = |path: &str| open_bundle(&fixtures.join(path)).1["plans"][0]["plan"].to_string().into_bytes();
    PLANNED.iter().map(|[bundle, _]| plan(bundle)).collect()
}

/// Runs a bundle with this plan in place of its own. Its machine code, which is trusted, stays.
pub fn follow_plan(bytes: &[u8], fixtures: &Path, folder: &Path, device: &Device) -> Fed {
    let mut plan: Value = serde_json::from_slice(bytes)?;
    end_loops(&mut plan);
    let [bundle, inputs] = PLANNED[usize::from(plan["signature"] != "examples")].map(|it| fixtures.join(it));
    let (blobs, mut manifest) = open_bundle(&bundle);
    manifest["plans"][0]["plan"] = plan;
    let path = folder.join("planned.hlopkg");
    fs::write(&path, resealed(&[blobs, manifest.to_string().into_bytes()].concat())).unwrap();
    let inputs: Tensors = io::read(inputs).unwrap();
    Ok(Bundle::open(path)?.load(device).run(None, &inputs)?)
}

/// A changed loop may rightly never end, so each fails at the end of its first iteration.
fn end_loops(value: &mut Value) {
    if let Some(Value::Array(steps)) = value.pointer_mut("/loop/body/steps") {
        steps.push(json!({"action": {"launch": u32::MAX}, "operands": [], "results": []}));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(end_loops),
        Value::Object(fields) => fields.values_mut().for_each(end_loops),
        _ => {}
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}
