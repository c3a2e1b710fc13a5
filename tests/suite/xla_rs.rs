//! The second back end. `.ci/checks/xla-rs` runs the ignored tests on a binary that has it.

use tf2hlo::{Tensor, io};

use crate::cli::Folder;
use crate::support::difference;

#[test]
fn devices_lists_it_or_says_how_to_get_it() {
    let listing = Folder::with("counter").run("devices").succeeds();
    let line = listing.lines().find(|line| line.starts_with("xla-rs:cpu")).unwrap();
    assert!(line.contains("xla crate on") || listing.contains("--features xla-rs"), "{listing}");
}

#[test]
#[ignore = "needs the feature xla-rs"]
fn models_give_tensorflows_answers() {
    for (name, steps) in [("cnn", 1), ("recurrent", 1), ("training", 3), ("assorted", 1), ("jax", 1)] {
        let folder = Folder::with(name);
        folder
            .run(&format!("run model --device xla-rs:cpu --inputs inputs.npz --steps {steps} -o out.npz"))
            .succeeds();
        let actual = io::read(folder.path("out.npz")).unwrap();
        for (output, want) in io::read(folder.path("expected.npz")).unwrap() {
            assert_eq!(difference(&actual[&output], &want, 1e-5), None, "{name}: {output}");
        }
    }
}

#[test]
#[ignore = "needs the feature xla-rs"]
fn nan_and_roundings_are_kept() {
    let folder = Folder::with("counter");
    folder.write(
        "m.mlir",
        r#"func.func @main(%x: tensor<2x2xf32>) -> tensor<2xf32>
            attributes {tf.entry_function = {inputs = "x", outputs = "y"}} {
          %narrow = "tf.Cast"(%x) : (tensor<2x2xf32>) -> tensor<2x2xbf16>
          %wide = "tf.Cast"(%narrow) : (tensor<2x2xbf16>) -> tensor<2x2xf32>
          %axis = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
          %y = "tf.Max"(%wide, %axis) : (tensor<2x2xf32>, tensor<i32>) -> tensor<2xf32>
          return %y : tensor<2xf32>
        }"#,
    );
    let x = Tensor::new(&[2, 2], &[f32::NAN, 1.0, 0.0, 1.001]).unwrap();
    io::write(folder.path("in.npz"), &[("x".to_owned(), x)].into()).unwrap();
    folder.run("run m.mlir --device xla-rs:cpu --inputs in.npz -o out.npz").succeeds();
    let expected = Tensor::new(&[2], &[f32::NAN, 1.0]).unwrap();
    assert_eq!(difference(&io::read(folder.path("out.npz")).unwrap()["y"], &expected, 0.0), None);
}

#[test]
#[ignore = "needs the feature xla-rs"]
fn what_it_cannot_do_is_refused() {
    let folder = Folder::with("counter");
    let run = |flags: &str| folder.run(&format!("run --inputs inputs.npz {flags}"));
    run("model --device xla-rs:cpu:1").is_refused(&["first device"]);
    run("model --device xla-rs:cpu --plugin other.so").is_refused(&["takes no plugin"]);
    folder.run("compile model -o m.hlopkg").succeeds();
    run("m.hlopkg --device xla-rs:cpu").is_refused(&["run the model itself"]);
}
