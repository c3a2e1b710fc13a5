//! `tf2hlo compare` and the `reference` device. `.ci/checks/compare` covers `--device tensorflow`.

use std::fs;
use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Value, json};
use tf2hlo::{DType, Tensor, TensorType, io};

use crate::cli::Folder;
use crate::support::{Ended, binary, fixture};

const LAYERS: usize = 12;

/// What is changed in one layer of a network.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// One weight is a little larger.
    Weight,
    /// The activation is a square root, which some of its operands have none of.
    Root,
    /// Values are scaled beyond f16's range and back.
    Scale,
}

/// Residual layers in `float`, each a function, so that their nodes have the same names.
fn network(float: &str, faulty: usize, fault: Fault) -> String {
    let (x, single) = (format!("tensor<?x4x{float}>"), "tensor<?x4xf32>");
    let mut calls = format!("%x0 = \"tf.Cast\"(%x) : ({single}) -> {x} loc(\"narrow\")\n");
    let mut functions = String::new();
    for layer in 0..LAYERS {
        let fault = if layer == faulty { fault } else { Fault::None };
        let weight = |i: usize| {
            ((i * 7 + layer * 3) % 11) as f64 / 16.0 - 0.3125
                + if (i, fault) == (5, Fault::Weight) { 0.0625 } else { 0.0 }
        };
        let rows =
            (0..4).map(|row| format!("{:?}", (0..4).map(|i| weight(4 * row + i)).collect_vec())).join(", ");
        let (w, s) = (format!("tensor<4x4x{float}>"), format!("tensor<{float}>"));
        let (activation, scale) = (
            if fault == Fault::Root { "Sqrt" } else { "Tanh" },
            if fault == Fault::Scale { 4096 } else { 1 },
        );
        functions += &format!(
            r#"func.func private @layer{layer}(%x: {x}) -> {x} {{
              %w = "tf.Const"() {{value = dense<[{rows}]> : {w}}} : () -> {w} loc("kernel")
              %s = "tf.Const"() {{value = dense<{scale}.0> : {s}}} : () -> {s} loc("scale")
              %0 = "tf.MatMul"(%x, %w) : ({x}, {w}) -> {x} loc("product")
              %1 = "tf.{activation}"(%0) : ({x}) -> {x} loc("activation")
              %2 = "tf.Mul"(%1, %s) : ({x}, {s}) -> {x} loc("up")
              %3 = "tf.Mul"(%2, %s) : ({x}, {s}) -> {x} loc("further_up")
              %4 = "tf.RealDiv"(%3, %s) : ({x}, {s}) -> {x} loc("down")
              %5 = "tf.RealDiv"(%4, %s) : ({x}, {s}) -> {x} loc("further_down")
              %6 = "tf.AddV2"(%x, %5) : ({x}, {x}) -> {x} loc("sum")
              return %6 : {x}
            }}
            "#
        );
        calls += &format!(
            "%x{} = call @layer{layer}(%x{layer}) : ({x}) -> {x} loc(\"layer{layer}\")\n",
            layer + 1
        );
    }
    format!(
        r#"{functions}func.func @main(%x: {single}) -> {single} {{
          {calls}%y = "tf.Cast"(%x{LAYERS}) : ({x}) -> {single} loc("widen")
          return %y : {single}
        }}"#
    )
}

/// A model whose outputs are its inputs, which have these names and types.
fn identity(ports: &[(&str, &str)]) -> String {
    let (names, types) = (ports.iter().map(|it| it.0).join(","), ports.iter().map(|it| it.1).join(", "));
    let arguments = ports.iter().enumerate().map(|(i, (_, ty))| format!("%a{i}: {ty}")).join(", ");
    let values = (0..ports.len()).map(|i| format!("%a{i}")).join(", ");
    format!(
        "func.func @main({arguments}) -> ({types}) attributes {{tf.entry_function = \
         {{inputs = \"{names}\", outputs = \"{names}\"}}}} {{\nreturn {values} : {types}\n}}"
    )
}

/// The report of a comparison that must end with this status.
#[track_caller]
fn report(folder: &Folder, arguments: &str, status: i32) -> Value {
    let ended = folder.run(&format!("compare {arguments} --json"));
    assert_eq!(ended.status, Some(status), "{}{}", ended.stdout, ended.stderr);
    serde_json::from_str(&ended.stdout).unwrap()
}

#[track_caller]
fn located(folder: &Folder, arguments: &str) -> Value {
    report(folder, &format!("{arguments} --locate"), 3)["comparisons"][0]["first_difference"].take()
}

fn twins(good: String, bad: String) -> Folder {
    let folder = Folder::with("counter");
    folder.write("good.mlir", good);
    folder.write("bad.mlir", bad);
    folder
}

fn save(folder: &Folder, file: &str, tensors: &[(&str, Tensor)]) {
    io::write(folder.path(file), &tensors.iter().map(|(name, it)| (name.to_string(), it.clone())).collect())
        .unwrap();
}

#[test]
fn an_altered_weight_is_located() {
    let folder = twins(network("f32", 0, Fault::None), network("f32", 7, Fault::Weight));
    let found = located(&folder, "bad.mlir --against good.mlir");
    assert_eq!((&found["node"], &found["used_by"]), (&json!("layer7/kernel"), &json!("layer7/product")));
    assert_eq!(found["difference"]["max_absolute"]["index"], json!([1, 1]));
    assert_eq!(found["difference"]["out_of_tolerance"], 1);
    report(&folder, "good.mlir --against good.mlir --locate", 0);

    // A fault before the weight comes first.
    folder.write("good.mlir", network("f32", 2, Fault::Root));
    assert_eq!(located(&folder, "bad.mlir --against good.mlir")["node"], "layer2/activation");
}

#[test]
fn a_nan_is_located_in_few_probes_and_reproduced() {
    for layer in [0, 5, LAYERS - 1] {
        let folder = twins(network("f32", 0, Fault::None), network("f32", layer, Fault::Root));
        let found = located(&folder, "bad.mlir --against good.mlir --reproducer .");
        assert_eq!(found["node"], format!("layer{layer}/activation"));
        assert!(found["difference"]["nan_mismatches"].as_u64() > Some(0));
        assert!(found["probes"].as_u64() <= Some(10), "{found}");

        assert!(fs::read_to_string(folder.path("reproducer.mlir")).unwrap().contains("tf.Sqrt"));
        assert_eq!(found["reproducer"]["ops"], 1);
        let command = found["reproducer"]["command"].as_str().unwrap();
        assert_eq!(folder.run(command.strip_prefix("tf2hlo ").unwrap()).status, Some(3));
    }
}

#[test]
fn an_f16_overflow_is_located_and_rounding_is_not() {
    let folder = twins(network("f32", 8, Fault::Scale), network("f16", 8, Fault::Scale));
    for order in ["bad.mlir --against good.mlir", "good.mlir --against bad.mlir"] {
        let found = located(&folder, order);
        assert_eq!(found["node"], "layer8/further_up");
        assert!(found["difference"]["infinity_mismatches"].as_u64() > Some(0));
    }
    folder.write("good.mlir", network("f32", 0, Fault::None));
    folder.write("bad.mlir", network("f16", 0, Fault::None));
    assert_eq!(
        report(&folder, "bad.mlir --against good.mlir", 0)["comparisons"][0]["outputs"][0]["rtol"],
        1e-2
    );
}

/// Two nested loops that count down from `x`. The inner one adds up an `op` of its counter.
fn nested_loops(op: &str) -> String {
    let text = r#"
        func.func private @below(%i: T, %x: T, %sum: T) -> tensor<i1> {
          %limit = "tf.Const"() {value = dense<6.0> : T} : () -> T loc("limit")
          %0 = "tf.Less"(%i, %limit) : (T, T) -> tensor<i1> loc("less")
          return %0 : tensor<i1>
        }
        func.func private @inner(%i: T, %x: T, %sum: T) -> (T, T, T) {
          %one = "tf.Const"() {value = dense<1.0> : T} : () -> T loc("one")
          %next = "tf.AddV2"(%i, %one) : (T, T) -> T loc("next")
          %0 = "tf.Sub"(%x, %i) : (T, T) -> T loc("left")
          %1 = "tf.OP"(%0) : (T) -> T loc("term")
          %2 = "tf.AddV2"(%sum, %1) : (T, T) -> T loc("sum")
          return %next, %x, %2 : T, T, T
        }
        func.func private @outer(%i: T, %x: T, %sum: T) -> (T, T, T) {
          %one = "tf.Const"() {value = dense<1.0> : T} : () -> T loc("one")
          %next = "tf.AddV2"(%i, %one) : (T, T) -> T loc("next")
          %0 = "tf.Sub"(%x, %i) : (T, T) -> T loc("left")
          %1:3 = "tf.While"(%one, %0, %sum) {cond = @below, body = @inner, is_stateless = true}
            : (T, T, T) -> (T, T, T) loc("columns")
          return %next, %x, %1#2 : T, T, T
        }
        func.func @main(%x: T) -> T {
          %zero = "tf.Const"() {value = dense<0.0> : T} : () -> T loc("zero")
          %0:3 = "tf.While"(%zero, %x, %zero) {cond = @below, body = @outer, is_stateless = true}
            : (T, T, T) -> (T, T, T) loc("rows")
          return %0#2 : T
        }"#;
    text.replace('T', "tensor<f32>").replace("OP", op)
}

#[test]
fn a_node_is_located_inside_loops() {
    let folder = twins(nested_loops("Relu"), nested_loops("Abs"));
    // 7 - row - column is first negative in row 3 and column 5, and columns start at 1.
    folder.write("x.json", r#"{"inputs": 7}"#);
    let arguments = "bad.mlir --against good.mlir --inputs x.json";
    let found = located(&folder, &format!("{arguments} --reproducer ."));
    assert_eq!(found["node"], "rows/columns/term");
    assert_eq!(
        found["loops"],
        json!([{"node": "rows", "iteration": 3}, {"node": "rows/columns", "iteration": 4}])
    );
    assert_eq!(found["reproducer"]["ops"], 1);
    let printed = folder.run(&format!("compare {arguments} --locate")).stdout;
    assert!(printed.contains("in iteration 3 of `rows`, counted from 0"), "{printed}");

    // Where only the number of iterations differs, the loop itself is named.
    folder.write("bad.mlir", nested_loops("Relu").replace("tf.Less", "tf.LessEqual"));
    assert_eq!(located(&folder, arguments)["node"], "rows/columns");
}

#[test]
fn layers_are_paired_whatever_their_automatic_numbers() {
    let plain = network("f32", 0, Fault::None).replace("loc(\"layer", "loc(\"dense_");
    // Each layer ends in another op, so that only names can pair the earlier ones.
    let other = |network: String| {
        let renamed = (0..LAYERS).fold(network, |text, layer| {
            text.replace(&format!("loc(\"layer{layer}\""), &format!("loc(\"dense_{}_1\"", layer + 5))
        });
        renamed.replace("tf.AddV2", "tf.AddN")
    };
    let folder = twins(plain, other(network("f32", 3, Fault::Root)));
    assert_eq!(located(&folder, "bad.mlir --against good.mlir")["node"], "dense_8_1/activation");
}

#[test]
fn a_precision_is_emulated_on_the_cpu() {
    let folder = twins(network("f32", 0, Fault::None), String::new());
    let all = report(&folder, "good.mlir --device cpu cpu@tf32 cpu@bf16", 0);
    let error =
        |side: usize| all["comparisons"][side]["outputs"][0]["max_absolute"]["error"].as_f64().unwrap();
    assert!(error(0) < error(1));
    assert_eq!(located(&folder, "good.mlir --device cpu cpu@bf16 --rtol 1e-6")["node"], "layer0/product");
}

#[test]
fn each_statistic_has_its_index() {
    let folder = twins(identity(&[("x", "tensor<3x3xf32>")]), String::new());
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let actual = [1000.5, 1.0, 2.0, 0.5, 0.25, 3.0_f32.next_up(), nan, nan, infinity];
    let expected = [1000.0, 1.0, 2.0, 0.5, 0.125, 3.0, 1.0, nan, 2.0];
    save(&folder, "a.npz", &[("x", Tensor::new(&[3, 3], &actual).unwrap())]);
    save(&folder, "b.npy", &[("x", Tensor::new(&[3, 3], &expected).unwrap())]);
    let x = &report(&folder, "good.mlir --inputs a.npz --expected b.npy", 3)["comparisons"][0]["outputs"][0];
    let worst = |kind: &str| (x[kind]["error"].as_f64().unwrap(), x[kind]["index"].clone());
    assert_eq!(worst("max_absolute"), (0.5, json!([0, 0])));
    assert_eq!(worst("max_relative"), (1.0, json!([1, 1])));
    assert_eq!(worst("max_ulp"), (f64::from(1 << 23), json!([1, 1])));
    let counts =
        ["out_of_tolerance", "nan_mismatches", "infinity_mismatches", "nan_in_both"].map(|key| &x[key]);
    assert_eq!(counts, [4, 1, 1, 1]);
    assert_eq!(x["share_out_of_tolerance"], 4.0 / 9.0);
}

#[test]
fn tolerances_follow_the_type_and_the_output() {
    let ports = [("half", "tensor<1x2xf16>"), ("single", "tensor<1x2xf32>"), ("id", "tensor<1x2xi64>")];
    let folder = twins(identity(&ports), String::new());
    let pair = |dtype, a: f64, b: f64| Tensor::from_scalars(TensorType::new(dtype, [1, 2]), [a, b]).unwrap();
    let all = |a: f64, b: f64, id: i64| {
        [
            ("half", pair(DType::F16, a, b)),
            ("single", pair(DType::F32, a, b)),
            ("id", Tensor::new(&[1, 2], &[id, 0]).unwrap()),
        ]
    };
    let step = 2_f64.powi(-10);
    save(&folder, "a.npz", &all(1.0, 1.0 + 2.0 * step, 1 << 60));
    save(&folder, "b.npz", &all(1.0 + 3.0 * step, 1.0, (1 << 60) + 1));
    let outputs = |flags: &str, status| {
        report(&folder, &format!("good.mlir --inputs a.npz --expected b.npz{flags}"), status)["comparisons"]
            [0]["outputs"]
            .take()
    };
    let passed =
        |flags| outputs(flags, 3).as_array().unwrap().iter().map(|it| it["passed"] == true).collect_vec();
    assert_eq!(passed(""), [true, false, false]);
    assert_eq!(passed(" --rtol 0.5"), [true, true, false]);
    assert_eq!(passed(" --rtol 0.5 half=0 --atol id=1"), [false, true, true]);
    let half = &outputs(" --atol single=0.01 id=1", 0)[0];
    assert_eq!((&half["max_ulp"]["error"], &half["top1_agreement"]), (&json!(3.0), &json!(0.0)));
    folder.run("compare good.mlir --rtol logits=1").is_refused(&["no output `logits`", "half, single, id"]);
    assert_eq!(folder.run("compare good.mlir --rtol nan").status, Some(2));
}

#[test]
fn saved_outputs_must_fit() {
    let folder = Folder::with("cnn");
    report(&folder, "model --inputs inputs.npz --expected expected.npz --device cpu reference", 0);
    let unlike = report(&folder, "model --shape 3x9x9x3 --expected expected.npz", 3);
    assert_eq!(unlike["comparisons"][0]["outputs"][0]["mismatch"], "it is f32[3,5], expected f32[2,5]");
    folder.run("compare model --expected inputs.npz").is_refused(&["inputs.npz", "no output `image`"]);
    folder.run("run model --inputs inputs.npz -o out.json").succeeds();
    report(&folder, "model --inputs inputs.npz --expected out.json --rtol 0", 0);

    folder.run("compile model --inputs inputs.npz -o cnn.hlopkg").succeeds();
    report(&folder, "cnn.hlopkg --against model --device cpu reference", 0);
    folder.run("compare cnn.hlopkg --against model --locate").is_refused(&["needs the original model"]);
    folder.run("compare cnn.hlopkg --device tensorflow").is_refused(&["--against"]);
}

#[test]
fn strings_are_compared() {
    let folder = twins(identity(&[("text", "tensor<?x!tf_type.string>")]), String::new());
    folder.write("a.json", r#"{"inputs": {"text": ["one", "two"]}}"#);
    folder.write("b.json", r#"{"outputs": {"text": ["one", {"b64": "/w=="}]}}"#);
    let text =
        &report(&folder, "good.mlir --inputs a.json --expected b.json", 3)["comparisons"][0]["outputs"][0];
    assert_eq!(
        text["first_out_of_tolerance"],
        json!({"index": [1], "actual": r#""two""#, "expected": r#""\xff""#})
    );
    assert_eq!(report(&folder, "good.mlir", 0)["comparisons"][0]["outputs"][0]["type"], "string[2]");
}

#[test]
fn drawn_inputs_are_in_range_and_repeatable() {
    let folder = twins(
        r#"func.func @main(%ids: tensor<?x?xf32>, %class: tensor<?xi64>) -> (tensor<*xf32>, tensor<*xf32>) {
          %table = "tf.Const"() {value = dense<[1.0, 2.0, 3.0, 4.0, 5.0]> : tensor<5xf32>} : () -> tensor<5xf32>
          %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
          %depth = "tf.Const"() {value = dense<7> : tensor<i32>} : () -> tensor<i32>
          %on = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
          %whole = "tf.Cast"(%ids) : (tensor<?x?xf32>) -> tensor<?x?xi32>
          %0 = "tf.GatherV2"(%table, %whole, %zero) : (tensor<5xf32>, tensor<?x?xi32>, tensor<i32>) -> tensor<*xf32>
          %1 = "tf.OneHot"(%class, %depth, %on, %on) : (tensor<?xi64>, tensor<i32>, tensor<f32>, tensor<f32>) -> tensor<*xf32>
          return %0, %1 : tensor<*xf32>, tensor<*xf32>
        }"#
        .to_owned(),
        String::new(),
    );
    let notes = folder.run("compare good.mlir").stderr;
    for phrase in
        ["seed 0", "arg0: f32[2,32], whole numbers from 0 to 4", "arg1: i64[2], whole numbers from 0 to 6"]
    {
        assert!(notes.contains(phrase), "{notes}");
    }
    save(&folder, "ones.npz", &[("result0", Tensor::new(&[2, 32], &[1_f32; 64]).unwrap())]);
    let drawn = |seed| report(&folder, &format!("good.mlir --expected ones.npz --seed {seed}"), 3);
    assert_eq!(drawn(1)["comparisons"][0]["outputs"][0]["max_absolute"]["error"], 4.0);
    assert_eq!(drawn(1), drawn(1));
    assert_ne!(drawn(1), drawn(2));
}

#[test]
fn names_stay_text_in_the_page() {
    let name = "<script>alert('x')</script>";
    let folder = twins(identity(&[(name, "tensor<2xf32>")]), String::new());
    assert!(folder.run("compare good.mlir --html page.html").succeeds().contains(name));
    let page = fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert(&#x27;x&#x27;)") && !page.contains("<script"));
    assert_eq!(page.matches("<svg").count(), 3);
    assert!(!page.contains("http:") && !page.contains("https:") && !page.contains("src="));
}

#[test]
fn a_missing_tensorflow_is_explained() {
    for python in ["no-such-python", "false"] {
        let mut command = binary();
        command
            .arg("compare")
            .arg(fixture("models/cnn/model"))
            .args(["--device", "tensorflow"])
            .env("PYTHON", python);
        Ended::of(&mut command).is_refused(&["set PYTHON"]);
    }
}

#[test]
fn the_reference_runs_loops_state_and_checks() {
    for (model, steps) in [("recurrent", 1), ("lookup", 1), ("legacy", 1), ("training", 3)] {
        let arguments =
            format!("model --inputs inputs.npz --expected expected.npz --device reference --steps {steps}");
        report(&Folder::with(model), &arguments, 0);
    }
    let folder = Folder::with("counter");
    folder
        .run("run model --inputs inputs.npz --device reference --steps 500")
        .is_refused(&["the total is too large"]);
}

/// These families have the ops that only the reference evaluates.
#[test]
fn the_reference_gives_tensorflows_answers() {
    let scratch = tempfile::tempdir().unwrap();
    for family in ["nn", "linalg", "xla"] {
        let mut archive =
            zip::ZipArchive::new(fs::File::open(fixture(&format!("ops/{family}.zip"))).unwrap()).unwrap();
        archive.extract(scratch.path()).unwrap();
    }
    let children = |folder: &PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases = (0..3)
        .fold(vec![scratch.path().to_owned()], |folders, _| folders.iter().flat_map(children).collect());
    assert!(!cases.is_empty());
    for folder in cases {
        let case: Value = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        let tolerances =
            case["tolerances"].as_object().unwrap().iter().map(|(name, it)| format!("{name}={it}"));
        let mut command = binary();
        command
            .current_dir(&folder)
            .args("compare graph.pb --inputs inputs.npz --expected expected.npz".split(' '));
        command.args(["--device", "reference", "--fetch"]);
        command.args(case["fetches"].as_array().unwrap().iter().filter_map(Value::as_str));
        command.args(tolerances.flat_map(|limit| [format!("--rtol={limit}"), format!("--atol={limit}")]));
        if case["error"].is_null() {
            let ended = Ended::of(&mut command);
            assert_eq!(ended.status, Some(0), "{}: {}{}", folder.display(), ended.stdout, ended.stderr);
        }
    }
}

#[test]
fn the_reference_refuses_a_large_model() {
    let model = r#"func.func @main(%x: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
      %0 = "tf.MatMul"(%x, %x) : (tensor<4096x4096xf32>, tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
      return %0 : tensor<4096x4096xf32>
    }"#;
    let folder = twins(model.to_owned(), String::new());
    save(&folder, "x.npy", &[("x", Tensor::new(&[4096, 4096], &vec![0_f32; 1 << 24]).unwrap())]);
    folder
        .run("run good.mlir --inputs x.npy --device reference")
        .is_refused(&["too large for the reference"]);
}
