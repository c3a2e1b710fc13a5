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
