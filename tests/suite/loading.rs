//! What TensorFlow's loader does beyond running a restore op, and inputs that are not placeholders.

use std::fs;

use serde_json::json;

use crate::cli::{Folder, copy};
use crate::support::fixture;

fn gives_expected_from_model_and_bundle(name: &str) -> Folder {
    let folder = Folder::of(&format!("loading/{name}"));
    folder.gives_expected("model");
    folder.run("compile model --inputs inputs.npz -o m.hlopkg").succeeds();
    folder.gives_expected("m.hlopkg");
    assert!(!folder.run("inspect model").succeeds().contains("unsupported"));
    folder
}

#[test]
fn without_a_saver_or_an_init_op_the_collections_say_what_to_load() {
    let folder = gives_expected_from_model_and_bundle("hub");
    fs::remove_dir_all(folder.path("model/variables")).unwrap();
    folder.run("run model --inputs inputs.npz").is_refused(&["variables.index", "all of variables/"]);
}

#[test]
fn the_object_graph_restores_what_the_restore_op_misses() {
    gives_expected_from_model_and_bundle("keras");
}

#[test]
fn the_main_op_draws_random_numbers_after_the_checkpoint_is_restored() {
    gives_expected_from_model_and_bundle("main_op");
}

#[test]
fn an_input_that_the_graph_computes_may_be_left_out() {
    let folder = Folder::of("loading/computed");
    for (inputs, y) in [
        (json!({"ids": [3, 0], "x": [1, 2]}), "141 102"),
        (json!({"ids": [3, 0], "hidden": [1, 2]}), "41 2"),
        (json!({"ids": [3, 0], "x": [1, 2], "mask": [5, 6]}), "181 162"),
        (json!({"ids": [3, 0], "x": [1, 2], "mask": [5, 6], "scale": 2, "hidden": [0, 1]}), "16 13"),
    ] {
        let expected = format!("y: i32[2] {y}\n");
        assert_eq!(folder.call("model", inputs.clone()).succeeds(), expected);
        folder.run("compile model --inputs in.json -o m.hlopkg").succeeds();
        assert_eq!(folder.call("m.hlopkg", inputs).succeeds(), expected);
    }
    folder.call("model", json!({"ids": [3, 0]})).is_refused(&["`x` is missing", "`hidden`"]);
    folder.call("model", json!({"x": [3, 0]})).is_refused(&["`ids` is missing"]);
    folder.run("compare model --device cpu reference").succeeds();
}

#[test]
fn a_bundle_that_is_compiled_without_examples_takes_the_inputs_that_could_be_computed() {
    let folder = Folder::of("loading/computed");
    folder.run("compile model -o m.hlopkg").succeeds();
    let all = json!({"ids": [3, 0], "mask": [5, 6], "scale": 2, "hidden": [0, 1]});
    assert_eq!(folder.call("m.hlopkg", all).succeeds(), "y: i32[2] 16 13\n");
    folder.call("m.hlopkg", json!({"ids": [3, 0], "x": [1, 2]})).is_refused(&["not compiled for"]);
}

/// `y = -relu(Mystery(x))`, and a table that nothing uses.
const GRAPH: &str = "
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }
    node { name: 'odd' op: 'Mystery' input: 'x' }
    node { name: 'relu' op: 'Relu' input: 'odd:1' attr { key: 'T' value { type: DT_FLOAT } } }
    node { name: 'y' op: 'Neg' input: 'relu' attr { key: 'T' value { type: DT_FLOAT } } }
    node { name: 'table' op: 'HashTableV2' }";

#[test]
fn any_tensor_of_a_graph_can_be_fed() {
    let folder = Folder::of("loading/computed");
    folder.write("g.pbtxt", GRAPH);
    for (feed, y) in [("relu", "2.0 -3.0"), ("relu:0", "2.0 -3.0"), ("odd:1", "-0.0 -3.0")] {
        let (inputs, expected) = (json!({feed: [-2, 3]}), format!("y:0: f32[2] {y}\n"));
        assert_eq!(folder.call(&format!("g.pbtxt --feed {feed}"), inputs.clone()).succeeds(), expected);
        folder.run(&format!("compile g.pbtxt --feed {feed} --shape {feed}=2 -o m.hlopkg")).succeeds();
        assert_eq!(folder.call(&format!("m.hlopkg --feed {feed}"), inputs).succeeds(), expected);
    }
    folder.run("inspect m.hlopkg --feed y").is_refused(&["feeding other tensors needs the original model"]);
    assert_eq!(folder.run("inspect g.pbtxt --feed x:0").succeeds().matches("input ").count(), 1);
    for (feed, cause) in [
        ("nothing", "there is no node `nothing`"),
        ("relu:1", "has no output 1"),
        ("^relu", "expected NODE or NODE:INDEX"),
        ("odd", "nothing in the graph tells its type"),
        ("table", "cannot be an input"),
        ("relu relu:0", "fed twice"),
    ] {
        folder.run(&format!("inspect g.pbtxt --feed {feed}")).is_refused(&[cause]);
    }
}

#[test]
fn a_tensor_of_a_saved_model_can_be_fed() {
    let folder = Folder::of("loading/computed");
    let fed = folder.call("model --feed scaled:0", json!({"scaled:0": [7, 8], "x": [1, 2]}));
    assert_eq!(fed.succeeds(), "y: i32[2] 108 110\n");
    folder.run("inspect model --feed mask:0").is_refused(&["the signature has it as input `mask`"]);
}

#[test]
fn a_tensor_of_mlir_text_can_be_fed() {
    let folder = Folder::of("loading/computed");
    copy(&fixture("mlir/graph.mlir"), &folder.path("g.mlir"));
    for model in ["g.mlir --feed merge", "g.mlir --feed merge --fetch square:0"] {
        assert_eq!(folder.call(model, json!({"merge": [2, 3]})).succeeds(), "square:0: f32[2] 4.0 9.0\n");
    }
    folder.write(
        "f.mlir",
        r#"!F = tensor<f32>
        func.func @main(%x: !F) -> !F {
          %a = "tf.Exp"(%x) : (!F) -> !F loc("exp")
          %b = "tf.Neg"(%a) : (!F) -> !F loc("neg")
          return %b : !F
        }"#,
    );
    assert_eq!(folder.call("f.mlir --feed exp", json!({"exp": 2})).succeeds(), "result0: f32[] -2.0\n");
}
