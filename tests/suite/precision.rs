//! bf16 and int8 on the CPU.

use std::fs;

use serde_json::Value;
use tf2hlo::{Tensor, io};

use crate::cli::Folder;
use crate::support::difference;

/// An embedding table, a layer, and one whose input has a single huge column, which int8 cannot keep apart.
fn folder() -> Folder {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut constant = |rows: usize, columns: usize, edit: fn(usize, f32) -> f32| {
        let numbers = (0..rows * columns).map(|at| edit(at, rng.f32() - 0.5));
        let digits: String = numbers.flat_map(f32::to_le_bytes).map(|byte| format!("{byte:02X}")).collect();
        let ty = format!("tensor<{rows}x{columns}xf32>");
        format!(r#""tf.Const"() {{value = dense<"0x{digits}"> : {ty}}} : () -> {ty}"#)
    };
    let table = constant(1024, 256, |_, x| x);
    let first = constant(256, 256, |_, x| x / 4.0);
    let spike = constant(1, 256, |at, _| if at == 0 { 300.0 } else { 0.0 });
    let second = constant(256, 32, |at, x| if at < 32 { 0.0 } else { x });
    let folder = Folder::with("counter");
    folder.write(
        "m.mlir",
        format!(
            r#"!X = tensor<?x256xf32>
            func.func @main(%ids: tensor<?xi32>) -> tensor<?x32xf32> {{
              %table = {table}
              %first = {first}
              %spike = {spike}
              %second = {second}
              %0 = "tf.Gather"(%table, %ids) : (tensor<1024x256xf32>, tensor<?xi32>) -> !X loc("embedding")
              %1 = "tf.MatMul"(%0, %first) : (!X, tensor<256x256xf32>) -> !X loc("hardy")
              %2 = "tf.AddV2"(%1, %spike) : (!X, tensor<1x256xf32>) -> !X loc("spiked")
              %3 = "tf.MatMul"(%2, %second) : (!X, tensor<256x32xf32>) -> tensor<?x32xf32> loc("fragile")
              return %3 : tensor<?x32xf32>
            }}"#
        ),
    );
    folder.write("ids.json", r#"{"inputs": {"arg0": [5, 1023, 0, 77, 5]}}"#);
    folder
}

/// The result, and the notes.
fn run(folder: &Folder, model: &str) -> (Tensor, String) {
    let ended = folder.run(&format!("run {model} --inputs ids.json -o out.npz"));
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    (io::read(folder.path("out.npz")).unwrap()[0].clone(), ended.stderr)
}

#[test]
fn a_bundle_is_small_and_gives_the_models_answer_at_any_size() {
    let folder = folder();
    let exact = run(&folder, "m.mlir").0;
    for (precision, share) in [("bf16", 0.6), ("int8", 0.4)] {
        let options = format!("--precision {precision} --keep-f32 fragile");
        let (lowered, notes) = run(&folder, &format!("m.mlir {options}"));
        assert_eq!((difference(&lowered, &exact, 5e-2), &*notes), (None, ""));
        assert!(difference(&lowered, &exact, 1e-4).is_some(), "{precision} changes nothing");
        folder.run(&format!("compile m.mlir --shape n --range n=5..8 {options} -o m.hlopkg")).succeeds();
        assert_eq!(difference(&run(&folder, "m.hlopkg").0, &lowered, 1e-5), None);
        let weights = 4.0 * (1024.0 + 256.0 + 32.0) * 256.0;
        assert!((fs::metadata(folder.path("m.hlopkg")).unwrap().len() as f64) < share * weights);
    }
    let kept = run(&folder, "m.mlir --precision int8 --keep-f32 embedding hardy fragile").0;
    assert_eq!(kept, exact);
}

#[test]
fn compare_finds_the_layer_to_keep_in_f32() {
    let folder = folder();
    let compare = |more: &str| {
        let ended = folder
            .run(&format!("compare m.mlir --inputs ids.json --device cpu cpu@int8 --locate --json{more}"));
        serde_json::from_str::<Value>(&ended.stdout).unwrap()["comparisons"][0].clone()
    };
    let cosine = |comparison: &Value| comparison["outputs"][0]["cosine"].as_f64().unwrap();
    let all = compare("");
    assert_eq!(all["first_difference"]["low_precision_node"], "fragile");
    let most = compare(" --keep-f32 fragile");
    assert!(cosine(&all) < 0.9 && cosine(&most) > 0.999 && most["passed"] == true, "{all} {most}");
}

#[test]
fn a_precision_that_is_not_honoured_is_said() {
    let folder = folder();
    let notes = |options: &str| run(&folder, options).1;
    assert!(notes("m.mlir --precision tf32").contains("`cpu` has no tf32, so it multiplies in f32"));
    assert!(notes("m.mlir --precision int8 --device reference").contains("needs the CPU's kernels"));
    assert!(notes("m.mlir --precision int8 --keep-f32 spiked").contains("`spiked` keeps nothing in f32"));
    let portable = folder.run("compile m.mlir --shape 5 --precision bf16 --portable -o m.hlopkg");
    assert!(portable.stderr.contains("multiplies in f32"), "{}", portable.stderr);
    folder.run("compile m.mlir --shape 5 -o m.hlopkg").succeeds();
    assert!(notes("m.hlopkg --precision int8").contains("compiled for `cpu`, and cannot change to int8"));

    folder.write(
        "square.mlir",
        r#"!X = tensor<9x9xf32>
        func.func @main(%x: !X) -> !X {
          %y = "tf.MatMul"(%x, %x) : (!X, !X) -> !X loc("square")
          return %y : !X
        }"#,
    );
    let said = folder.run("compile square.mlir --precision int8 -o m.hlopkg").stderr;
    assert!(said.contains("`square` multiplies in f32"), "{said}");
    let kept = folder.run("compile square.mlir --precision int8 --keep-f32 square -o m.hlopkg");
    assert_eq!((kept.status, &*kept.stderr), (Some(0), ""), "f32 is what was asked for");
    folder.run("compile m.mlir --shape 5 --precision int8 -o m.hlopkg").succeeds();
    folder.run("compare m.hlopkg").is_refused(&["CPU kernels, which `reference` cannot"]);
}
