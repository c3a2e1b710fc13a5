//! `tf2hlo bench`. Nothing here depends on how fast the machine is.

use std::fs;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::cli::Folder;

fn timings(folder: &Folder, arguments: &str) -> Vec<Value> {
    serde_json::from_str(&folder.run(&format!("bench {arguments} --json")).succeeds()).unwrap()
}

#[test]
fn devices_and_batches_stand_side_by_side() {
    let folder = Folder::with("cnn");
    for inputs in ["", " --inputs inputs.npz"] {
        let all =
            timings(&folder, &format!("model --device cpu reference --batch 1 3 --iterations 4{inputs}"));
        let rows = all.iter().map(|it| json!([it["device"], it["batch"]])).collect_vec();
        assert_eq!(json!(rows), json!([["cpu", 1], ["reference", 1], ["cpu", 3], ["reference", 3]]));
        let figure = |row: usize, key: &str| all[row][key].as_f64().unwrap();
        assert!(["min_ms", "median_ms", "p90_ms", "p99_ms"].map(|key| figure(2, key)).is_sorted());
        assert!(figure(2, "lower_ms").min(figure(2, "compile_ms")) > 0.0);
        assert!(figure(2, "lower_ms") + figure(2, "compile_ms") < figure(2, "first_call_ms"));
        assert_eq!(figure(2, "examples_per_second"), 3.0 * figure(2, "calls_per_second"));
        assert_eq!(figure(3, "speedup"), figure(2, "median_ms") / figure(3, "median_ms"));
        assert_eq!(all[0]["peak_memory_bytes"].is_u64(), cfg!(target_os = "linux"));
    }
    Folder::with("counter")
        .run("bench model --batch 2")
        .is_refused(&["first size is not fixed", "amount: f32[2]"]);
}

#[test]
fn a_trace_has_the_stages_and_every_call() {
    let folder = Folder::with("cnn");
    let all = timings(&folder, "model --iterations 7 --warm-up 2 --trace trace.json --html page.html");
    let trace: Value = serde_json::from_slice(&fs::read(folder.path("trace.json")).unwrap()).unwrap();
    let named = |name: &str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == name).collect_vec()
    };
    let counts =
        ["load", "lower", "PJRT compile", "first call", "warm-up call", "call"].map(|name| named(name).len());
    assert_eq!(counts, [1, 1, 1, 1, 2, 7]);
    let calls =
        named("call").iter().map(|it| it["dur"].as_f64().unwrap()).sorted_by(f64::total_cmp).collect_vec();
    assert!((calls[3] / 1e3 - all[0]["median_ms"].as_f64().unwrap()).abs() < 1e-9);
    assert_eq!(fs::read_to_string(folder.path("page.html")).unwrap().matches("<svg").count(), 2);
}

#[test]
fn drawn_inputs_are_announced() {
    let ended = Folder::with("lookup").run("bench model --iterations 1 --seed 5");
    assert!(
        ended.stderr.contains("seed 5") && ended.stderr.contains("ids: i64[1], keys of its table"),
        "{}",
        ended.stderr
    );
    assert!(ended.succeeds().contains("median ms"));
}

fn parts(timing: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    timing["profile"]["parts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (text(&it["nodes"][0]), text(&it["kind"])))
        .collect()
}

/// Two products in a loop of three steps, and a sum. The first has a name that is no text for a page.
const LOOP: &str = r#"!X = tensor<64x64xf32>
!I = tensor<i32>
func.func @main(%x: !X) -> tensor<64xf32> {
  %zero = "tf.Const"() {value = dense<0> : !I} : () -> !I
  %one = "tf.Const"() {value = dense<1> : !I} : () -> !I
  %three = "tf.Const"() {value = dense<3> : !I} : () -> !I
  %before = "tf.MatMul"(%x, %x) : (!X, !X) -> !X loc("<script>")
  %loop:2 = "tf.WhileRegion"(%zero, %before) ({
    ^bb0(%i: !I, %y: !X):
      %more = "tf.Less"(%i, %three) : (!I, !I) -> tensor<i1>
      "tf.Yield"(%more) : (tensor<i1>) -> ()
  }, {
    ^bb0(%i: !I, %y: !X):
      %next = "tf.AddV2"(%i, %one) : (!I, !I) -> !I
      %z = "tf.MatMul"(%y, %x) : (!X, !X) -> !X loc("inside")
      "tf.Yield"(%next, %z) : (!I, !X) -> ()
  }) {is_stateless = true} : (!I, !X) -> (!I, !X) loc("repeat")
  %sum = "tf.Sum"(%loop#1, %one) : (!X, !I) -> tensor<64xf32> loc("total")
  return %sum : tensor<64xf32>
}"#;

#[test]
fn a_profile_has_each_node_with_its_runs_and_its_work() {
    let folder = Folder::with("counter");
    folder.write("loop.mlir", LOOP);
    let all = timings(&folder, "loop.mlir --profile --iterations 3 --trace trace.json --html page.html");
    let found = parts(&all[0]).into_iter().map(|(node, kind)| format!("{node} {kind}")).sorted().join(", ");
    assert_eq!(found, " launch, <script> product, inside product, repeat loop, total reduction");
    let rows = all[0]["profile"]["parts"].as_array().unwrap();
    let inside = rows.iter().find(|it| it["nodes"][0] == "inside").unwrap();
    let operations = inside["gflops"].as_f64().unwrap() * inside["ms"].as_f64().unwrap() * 1e6;
    assert_eq!((&inside["runs"], operations.round()), (&json!(3), 3.0 * 2.0 * 64_f64.powi(3)));
    assert!((rows.iter().map(|it| it["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-9);
    assert_eq!(
        fs::read_to_string(folder.path("trace.json")).unwrap().matches(r#""name":"inside""#).count(),
        3
    );
    let page = fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(
        page.contains("The slowest parts") && page.contains("&lt;script&gt;") && !page.contains("<script")
    );
}

#[test]
fn a_profile_has_host_ops_and_takes_a_bundle_whole() {
    let folder = Folder::with("clusters");
    let call = "--signature examples --inputs examples-0.inputs.json";
    folder.run(&format!("compile model {call} -o m.hlopkg")).succeeds();
    for (model, is_whole) in [("model", false), ("m.hlopkg", true)] {
        let kinds = parts(&timings(&folder, &format!("{model} {call} --profile --iterations 2"))[0]);
        assert!(kinds.iter().any(|(_, kind)| kind == "ParseExampleV2 on the host"), "{kinds:?}");
        assert_eq!(kinds.iter().any(|(_, kind)| kind == "whole program"), is_whole);
    }
}

#[test]
fn a_profile_is_set_against_a_model_or_a_saved_one() {
    let folder = Folder::with("counter");
    folder.write("loop.mlir", LOOP);
    folder.write("other.mlir", LOOP.replace("total", "renamed"));
    let mut saved = timings(&folder, "other.mlir --profile --iterations 2");
    for part in saved[0]["profile"]["parts"].as_array_mut().unwrap() {
        part["ms"] = json!(if part["nodes"][0] == "inside" { 1e-9 } else { 1e9 });
    }
    folder.write("saved.json", format!("\u{feff}{}", json!(saved)));
    let printed = folder.run("bench loop.mlir --iterations 2 --against saved.json").succeeds();
    let slower = printed.split_once("other ms").unwrap().1.lines().skip(1).map(|line| line.split(' ').next());
    assert_eq!(slower.flatten().sorted().collect_vec(), ["inside", "total"]);

    let all = timings(&folder, "loop.mlir --iterations 2 --against other.mlir");
    let changes = all[0]["profile"]["changes"].as_array().unwrap();
    let lacks =
        |side: &str| changes.iter().filter(|it| it[side].is_null()).map(|it| &it["node"]).collect_vec();
    assert_eq!(json!([lacks("before_ms"), lacks("ms")]), json!([["total"], ["renamed"]]));
    folder.write("plain.json", json!(timings(&folder, "loop.mlir --iterations 1")).to_string());
    folder.run("bench loop.mlir --against plain.json").is_refused(&["plain.json has no profile"]);
}

/// The threads are counted while the output, which is larger than a pipe, waits to be written. A thread names itself
/// when it first runs, so the count waits until all of them sleep.
#[test]
fn threads_are_bounded() {
    let folder = Folder::of("formats/2");
    let count = |flags: &str| {
        let line = format!(
            "mkfifo out.safetensors; \"$0\" run windows.hlopkg --inputs windows-0.inputs.npz -o out.safetensors {flags} & \
             exec 3<out.safetensors; while grep -q '^State:.[RD]' /proc/$!/task/*/status; do sleep 0.01; done; \
             cat /proc/$!/task/*/comm; cat <&3 >/dev/null; wait; rm out.safetensors"
        );
        let names = folder.shell(&line).succeeds();
        ["tf_XLAEigen", "tf2hlo-kernels"].map(|pool| names.lines().filter(|name| *name == pool).count())
    };
    assert_eq!([count("--threads 1"), count("--threads 3")], [[1, 0], [3, 2]]);
    folder.run("devices --threads 0").is_refused(&["number of threads is 0"]);
}
