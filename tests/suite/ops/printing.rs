//! What Print and PrintV2 write. The expected text is TensorFlow's.

use std::fs;

use crate::support::{Ended, tf2hlo};

/// Runs these ops twice on a matrix `%x` of type `M`. They must make `%y`.
fn run(ops: &str) -> Ended {
    let scratch = tempfile::tempdir().unwrap();
    let [model, inputs, outputs] =
        ["model.mlir", "in.json", "out.json"].map(|name| scratch.path().join(name));
    let text = format!("func.func @main(%x: $M) -> $M {{ {ops}\n return %y : $M }}");
    fs::write(&model, text.replace("$M", "tensor<2x2xf32>").replace("$S", "tensor<!tf_type.string>"))
        .unwrap();
    fs::write(&inputs, r#"{"inputs": {"arg0": [[1, 2], [3, 0.5]]}}"#).unwrap();
    let ended = tf2hlo(&[&"run", &model, &"--inputs", &inputs, &"--steps", &"2", &"-o", &outputs]);
    if ended.status == Some(0) {
        let square =
            tf2hlo::io::read(outputs).unwrap()["result0"].scalars().map(|it| it.to_f64()).collect::<Vec<_>>();
        assert_eq!(square, [7.0, 3.0, 4.5, 6.25]);
    }
    ended
}

const SQUARE: &str = r#"%y = "tf.MatMul"(%x, %x) : ($M, $M) -> $M"#;

fn print_square(stream: &str) -> Ended {
    run(&format!(
        r#"{SQUARE}
        %text = "tf.StringFormat"(%y) {{template = "y: %s"}} : ($M) -> $S
        "tf.PrintV2"(%text) {{output_stream = "{stream}", end = ";\0A"}} : ($S) -> ()"#
    ))
}

#[test]
fn each_call_prints_to_the_stream_that_the_model_names() {
    let twice = "y: [[7 3]\n [4.5 6.25]];\n".repeat(2);
    let Ended { stdout, stderr, .. } = print_square("stderr");
    assert_eq!((&*stdout, stderr), ("", twice.clone()));
    let Ended { stdout, stderr, .. } = print_square("stdout");
    assert_eq!((stdout, &*stderr), (twice, ""));
    print_square("file://printed.txt").is_refused(&["file://printed.txt", "may not write files"]);
}

#[test]
fn the_old_print_summarizes_and_counts_its_lines() {
    let printed = |attrs: &str| {
        let print = format!(r#"%p = "tf.Print"(%x, %x, %x) {{{attrs}}} : ($M, $M, $M) -> $M"#);
        run(&format!("{print}\n{}", SQUARE.replace("%x", "%p"))).stderr
    };
    assert_eq!(printed(r#"message = "x: ""#), "x: [[1 2][3...]...][[1 2][3...]...]\n".repeat(2));
    assert_eq!(printed("summarize = 2, first_n = 1"), "[[1 2]...][[1 2]...]\n");
    assert_eq!(printed("summarize = -1, first_n = 1"), "[[1 2][3 0.5]][[1 2][3 0.5]]\n");
}

#[test]
fn a_line_that_needs_no_device_waits_for_the_one_before_it() {
    let ended = run(&format!(
        r#"{SQUARE}
        %first = "tf.Print"(%y) {{message = "first"}} : ($M) -> $M
        %second = "tf.Print"(%x) {{message = "second"}} : ($M) -> $M"#
    ));
    assert_eq!(ended.stderr, "first\nsecond\n".repeat(2));
}
