//! `inspect` names what `run` would refuse, and both name the user's own nodes and ops.

use serde_json::{Value, json};

use crate::cli::Folder;

/// Each cause as `node op: reason`.
fn causes(folder: &Folder, model: &str) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&folder.run(&format!("inspect {model} --json")).succeeds()).unwrap();
    let line = |cause: &Value| {
        let [node, op, reason] = ["node", "op", "reason"].map(|field| cause[field].as_str().unwrap());
        format!("{node} {op}: {reason}")
    };
    report["signatures"][0]["unsupported"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_cause_that_no_ops_name_shows_is_listed() {
    let folder = Folder::of("loading/refused");
    let pixel = vec![1.0; 5];
    let mystery = "attribute `mystery` = 1 is not supported";
    for (signature, inputs, expected) in [
        // No sample of the sizes fits the convolution before them, and the first hides the second.
        (
            "hidden",
            json!([vec![vec![pixel; 3]; 3]]),
            vec![format!("first Relu: {mystery}"), format!("second Tanh: {mystery}")],
        ),
        ("cluster", json!(["1.5"]), vec![format!("in_cluster Exp: {mystery}")]),
        (
            "variable",
            json!([1.5]),
            vec!["mul/ReadVariableOp ReadVariableOp: variable `lost` is read before it has a value".into()],
        ),
        ("table", json!([1]), vec!["find LookupTableFindV2: the table is not initialized".into()]),
    ] {
        let model = format!("model --signature {signature}");
        assert_eq!(causes(&folder, &model), expected);
        folder.call(&model, inputs).is_refused(&[expected[0].split_once(' ').unwrap().1]);
    }
}

#[test]
fn what_other_sizes_would_cure_is_not_listed() {
    assert_eq!(causes(&Folder::of("loading/refused"), "model --signature fine"), [""; 0]);
    for model in ["clusters", "cnn", "legacy", "lookup", "recurrent", "training"] {
        let shown = Folder::with(model).run("inspect model").succeeds();
        assert!(!shown.contains("  unsupported "), "{shown}");
    }
}

#[test]
fn what_fixed_sizes_make_invalid_is_listed() {
    let folder = Folder::with("counter");
    folder.write(
        "g.mlir",
        r#"func.func @main(%x: tensor<2xf32>, %y: tensor<3xf32>) -> tensor<*xf32> {
          %z = "tf.AddV2"(%x, %y) : (tensor<2xf32>, tensor<3xf32>) -> tensor<*xf32> loc("sum")
          return %z : tensor<*xf32>
        }"#,
    );
    let [cause] = &causes(&folder, "g.mlir")[..] else { panic!("expected one cause") };
    assert!(cause.ends_with("(sum) AddV2: shapes [2] and [3] do not broadcast"), "{cause}");
}

#[test]
fn control_flow_is_shown_as_it_was_written() {
    let folder = Folder::of("loading/refused");
    let shown = folder.run("inspect model --signature flow").succeeds();
    assert!(shown.contains("StatelessCase 1") && shown.contains("StatelessWhile 1"), "{shown}");
    let refusal = folder
        .call("model --signature flow", json!([1, 2]))
        .is_refused(&["choose/indexed_case  StatelessCase: "]);
    for text in [shown, refusal, Folder::with("clusters").run("inspect model").succeeds()] {
        assert!(["Region", "tf_device", "ToBool", "stablehlo"].iter().all(|op| !text.contains(op)), "{text}");
    }
}
