//! The form of HLO text. `tests/hlo_text.py` has XLA parse and run it.

use std::fs;

use tf2hlo::{Tensor, io};

use crate::support::{fixture, tf2hlo};

fn print(mlir: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.mlir");
    fs::write(&path, mlir).unwrap();
    tf2hlo(&[&"compile", &path, &"--emit=hlo", &"--output=-"]).succeeds()
}

#[test]
fn state_is_aliased_and_weights_are_beside_the_text_or_in_it() {
    let (folder, model) = (tempfile::tempdir().unwrap(), fixture("models/counter/model"));
    let path = folder.path().join("counter.hlo");
    tf2hlo(&[&"compile", &model, &"--emit=hlo", &"-o", &path]).succeeds();
    insta::assert_snapshot!("counter", fs::read_to_string(&path).unwrap());
    let weights = io::read(path.with_extension("safetensors")).unwrap();
    assert_eq!(weights["scale"], Tensor::new(&[], &[2_f32]).unwrap());

    let text = tf2hlo(&[&"compile", &model, &"--emit=hlo", &"--embed-weights", &"--output=-"]).succeeds();
    assert!(text.contains("constant(2.0)") && !text.contains("\"scale\""), "{text}");
    assert!(text.contains("{2}: (1, {}, may-alias)"), "{text}");
}

#[test]
fn constants_keep_every_bit() {
    let text = print(
        r#"func.func @main() -> tensor<2x4xf32> {
          %0 = "tf.Const"() {value = dense<[[0x7FC00000, 0xFF800001, 0xFF800000, -0.0],
                                            [0.1, 0x00000001, 0x7F7FFFFF, 0x15AE43FD]]> : tensor<2x4xf32>}
            : () -> tensor<2x4xf32>
          return %0 : tensor<2x4xf32>
        }"#,
    );
    assert!(text.contains("{{nan, -nan(0x1), -inf, -0.0}, {0.1, 1e-45, 3.4028235e38, 7.0385306"), "{text}");
}

#[test]
fn loops_and_branches_get_outer_values_through_tuples() {
    let text = print(
        r#"func.func @main(%x: tensor<f32>, %limit: tensor<f32>, %double: tensor<i1>) -> tensor<f32> {
          %0 = "tf.WhileRegion"(%x) ({
          ^bb0(%y: tensor<f32>):
            %1 = "tf.Less"(%y, %limit) : (tensor<f32>, tensor<f32>) -> tensor<i1>
            "tf.Yield"(%1) : (tensor<i1>) -> ()
          }, {
          ^bb0(%y: tensor<f32>):
            %1 = "tf.IfRegion"(%double) ({
              %2 = "tf.AddV2"(%y, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
              "tf.Yield"(%2) : (tensor<f32>) -> ()
            }, {
              %2 = "tf.AddV2"(%y, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
              "tf.Yield"(%2) : (tensor<f32>) -> ()
            }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
            "tf.Yield"(%1) : (tensor<f32>) -> ()
          }) {is_stateless = true} : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }"#,
    );
    insta::assert_snapshot!("control_flow", text);
}
