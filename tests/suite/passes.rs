//! Each pass alone, on `tests/fixtures/passes/NAME.mlir`. `cargo insta review` shows what changed.

use std::fs;

use crate::support::{Ended, binary, fixture, tf2hlo};

#[test]
fn every_pass_matches_its_snapshot_and_prints_what_it_can_read() {
    let scratch = tempfile::tempdir().unwrap();
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(fixture("passes"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for pass in tf2hlo_compiler::pass_names() {
        let (input, output) = (fixture(&format!("passes/{pass}.mlir")), scratch.path().join("out.mlir"));
        tf2hlo(&[&"opt", &input, &"--split-input-file", &"--pass", &pass, &"-o", &output]).succeeds();
        let printed = fs::read_to_string(&output).unwrap();
        settings.bind(|| insta::assert_snapshot!(pass, printed));
        let mut again = binary();
        again.args(["opt", "-", "--split-input-file"]).stdin(fs::File::open(&output).unwrap());
        assert_eq!(Ended::of(&mut again).succeeds(), printed, "{pass}");
    }
}

#[test]
fn an_unknown_pass_lists_the_known_ones() {
    let ended = tf2hlo(&[&"opt", &fixture("passes/inline.mlir"), &"--pass", &"nothing"]);
    assert_eq!(ended.status, Some(2));
    assert!(ended.stderr.contains("tf-remove-unused-while-results"), "{}", ended.stderr);
}

#[test]
fn a_part_that_fails_keeps_its_line_numbers_and_spares_the_others() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("parts.mlir");
    fs::write(&path, "func.func private @a()\n// -----\n\n  nonsense\n// -----\nfunc.func private @b()\n")
        .unwrap();
    let ended = tf2hlo(&[&"opt", &path, &"--split-input-file"]);
    assert!(ended.stdout.contains("@a") && ended.stdout.contains("@b"));
    ended.is_refused(&["parts.mlir:4:3"]);
}

#[test]
fn only_islands_are_lifted() {
    let input = fixture("mlir/graph.mlir");
    tf2hlo(&[&"opt", &input, &"--pass", &"tf-executor-to-functional-conversion"])
        .is_refused(&["graph.mlir:6:22 (switch)", "not an island"]);
}

/// The StableHLO for the CPU of a model whose 1x1 convolution becomes a product.
fn compiled_without(passes: &str) -> Ended {
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("model.mlir");
    let text = r#"func.func @main(%x: tensor<1x5x5x4xf32>, %w: tensor<1x1x4x4xf32>) -> tensor<1x5x5x4xf32> {
      %0 = "tf.Conv2D"(%x, %w) {padding = "SAME", strides = [1, 1, 1, 1]}
        : (tensor<1x5x5x4xf32>, tensor<1x1x4x4xf32>) -> tensor<1x5x5x4xf32>
      return %0 : tensor<1x5x5x4xf32>
    }"#;
    fs::write(&model, text).unwrap();
    let mut compile = binary();
    compile.arg("compile").arg(&model).args(["--target", "cpu", "--emit", "stablehlo", "-o", "-"]);
    Ended::of(compile.env("TF2HLO_DISABLE_PASSES", passes))
}

#[test]
fn a_pass_can_be_turned_off() {
    let all = compiled_without("").succeeds();
    assert!(all.contains("dot_general") && all.contains("precision_config"), "{all}");
    let fewer = compiled_without("pointwise-to-dot, state-precision").succeeds();
    assert!(fewer.contains("convolution") && !fewer.contains("precision_config"), "{fewer}");
    compiled_without("precompute,fold-everything").is_refused(&["`fold-everything`", "fold-scales"]);
}

#[test]
fn the_verifier_refuses_broken_stablehlo() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("broken.mlir");
    let dot = |fields: &str| {
        format!("dot_general %x, %x {{dot_dimension_numbers = #stablehlo.dot<{fields}>}} : (T, T) -> T")
    };
    for (op, phrase) in [
        ("transpose %x {permutation = array<i64: 1, 0>} : (T) -> T", "expected (f32[3,2])"),
        ("transpose %x {permutation = array<i64: 0, 7>} : (T) -> T", "not a permutation"),
        ("transpose %x : (T) -> T", "not in a form that tf2hlo writes"),
        ("add %x : T", "not in a form that tf2hlo writes"),
        ("popcnt %x : T", "not defined for f32"),
        ("tanh %x {accuracy = 1 : i64} : T", "attribute `accuracy`"),
        (&dot("lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]"), "do not match"),
        (&dot("lhs_dimensions = [1]"), "not in a form that tf2hlo writes"),
    ] {
        let text = format!("func.func @main(%x: T) -> T {{\n%0 = stablehlo.{op}\nreturn %0 : T\n}}");
        fs::write(&path, text.replace('T', "tensor<2x3xf32>")).unwrap();
        tf2hlo(&[&"opt", &path, &"--pass", &"precompute"]).is_refused(&["broken.mlir:2:", phrase]);
    }
}

#[test]
fn a_dataset_that_cannot_be_lowered_is_refused_with_its_node_and_the_reason() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("dataset.mlir");
    let read = r#"%y = "tf.DatasetToSingleElement"(%1) : (!set) -> !x"#;
    for (made, used, phrases) in [
        (r#""tf.UnbatchDataset"(%0) : (!set) -> !set"#, read, ["UnbatchDataset", "only slice tensors"]),
        (
            r#""tf.ZipDataset"(%0, %given) : (!set, !set) -> !set"#,
            read,
            ["ZipDataset", "comes from an input"],
        ),
        (r#""tf.ZipDataset"(%0) {novel = true} : (!set) -> !set"#, read, ["ZipDataset", "attribute `novel`"]),
        (
            r#""tf.MapDataset"(%0, %v) {f = @store} : (!set, !handle) -> !set"#,
            read,
            ["MapDataset", "changes a variable"],
        ),
        (
            r#""tf.OneShotIterator"() : () -> !handle"#,
            r#"%y = "tf.IteratorGetNext"(%1) : (!handle) -> !x"#,
            ["IteratorGetNext", "from call to call"],
        ),
    ] {
        let text = format!(
            r#"!x = tensor<f32>
            !set = tensor<!tf_type.variant>
            !handle = tensor<!tf_type.resource>
            func.func @main(%x: !x, %v: !handle, %given: !set) -> !x {{
              %0 = "tf.TensorDataset"(%x) : (!x) -> !set
              %1 = {made}
              {used}
              return %y : !x
            }}
            func.func private @store(%x: !x, %v: !handle) -> !x {{
              "tf.AssignVariableOp"(%v, %x) : (!handle, !x) -> ()
              return %x : !x
            }}"#
        );
        fs::write(&path, text).unwrap();
        tf2hlo(&[&"opt", &path, &"--pass", &"tf-lower-datasets"]).is_refused(&phrases);
    }
}
