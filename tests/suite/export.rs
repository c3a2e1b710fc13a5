//! Text with open sizes. `tests/portability.py` has other tools run it.

use crate::cli::Folder;
use crate::support::fixture;

fn with_open_sizes() -> Folder {
    let folder = Folder::with("counter");
    folder.write("model.mlir", std::fs::read(fixture("open_sizes.mlir")).unwrap());
    folder
}

const EXPORT: &str = "compile model.mlir --shape x=batch,length ids=batch apart=batch -o - --emit";

#[test]
fn open_sizes_are_dynamic_and_checked() {
    let folder = with_open_sizes();
    let text = folder.run(&format!("{EXPORT} stablehlo")).succeeds();
    for part in
        ["%arg0: tensor<?x?xf32>", "x: `length` must be in 1..", "ids: axis 0 must have the size `batch`"]
    {
        assert!(text.contains(part), "no {part} in {text}");
    }
    assert!(!text.contains("chlo."), "{text}");
    let text = folder.run(&format!("{EXPORT} chlo")).succeeds();
    assert!(text.contains("chlo.erf") && text.contains("stablehlo.dynamic_reshape"), "{text}");
    let text = folder.run(&format!("{EXPORT} stablehlo --unchecked")).succeeds();
    assert!(text.contains("tensor<?x?xf32>") && !text.contains("status"), "{text}");
}

#[test]
fn what_needs_fixed_sizes_is_refused() {
    let folder = with_open_sizes();
    for (flags, help) in [
        ("hlo", "--emit stablehlo"),
        ("stablehlo --target cpu", "leave out --target"),
        ("stablehlo --partitions 2", "leave out --replicas and --partitions"),
    ] {
        folder.run(&format!("{EXPORT} {flags}")).is_refused(&["needs fixed sizes", help]);
    }
    folder.write(
        "model.mlir",
        r#"func.func @main(%x: tensor<?xf32>) -> tensor<f32> {
          %y:4 = "tf.Unpack"(%x) : (tensor<?xf32>) -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) loc("apart")
          return %y#0 : tensor<f32>
        }"#,
    );
    let ended = folder.run("compile model.mlir --shape arg0=n --emit stablehlo -o -");
    ended.is_refused(&["(apart)` needs `n` as a fixed number", "put a number in its place"]);
}
