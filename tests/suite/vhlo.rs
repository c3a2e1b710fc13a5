//! StableHLO as portable bytecode, and as a model. `tests/vhlo.py` gives the bytecode to jaxlib.

use std::fs;

use serde_json::json;
use tf2hlo::Bundle;

use crate::cli::Folder;

const FORMS: [&str; 3] =
    ["vhlo -o m.vhlo", "vhlo --vhlo-version 1.13.0 --embed-weights -o e.vhlo", "stablehlo -o m.mlir"];

fn emitted(folder: &Folder, flags: &str) -> [&'static str; 3] {
    FORMS.map(|form| {
        folder.run(&format!("compile model {flags} --emit {form}")).succeeds();
        form.rsplit(' ').next().unwrap()
    })
}

#[test]
fn what_is_emitted_runs_as_a_model() {
    for (model, flags) in [("cnn", "--inputs inputs.npz"), ("recurrent", "--shape x=batch,length,3")] {
        let folder = Folder::with(model);
        emitted(&folder, flags).into_iter().for_each(|file| folder.gives_expected(file));
    }
}

#[test]
fn variables_and_checks_survive_the_round_trip() {
    let folder = Folder::with("counter");
    for file in emitted(&folder, "--inputs inputs.npz") {
        assert_eq!(
            folder.call(&format!("{file} --steps 2"), json!([1, 2])).succeeds(),
            "total: f32[2] 14.0 28.0\n"
        );
        folder.call(file, json!([1, 600])).is_refused(&["a check of the original model"]);
    }
}

#[test]
fn bytecode_states_its_version_and_names_the_nodes() {
    let folder = Folder::with("counter");
    let has = |bytes: &[u8], text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    let [oldest, newer, text] =
        emitted(&folder, "--inputs inputs.npz").map(|file| fs::read(folder.path(file)).unwrap());
    assert!(has(&oldest, "StableHLO_v1.4.0") && has(&newer, "StableHLO_v1.13.0"));
    assert!(has(&oldest, "limit/Assert") && has(&text, "loc(\"limit/Assert\")"));
    folder.run("compile model -o m.hlopkg").succeeds();
    let bundle = Bundle::open(folder.path("m.hlopkg")).unwrap();
    assert!(has(bundle.programs().next().unwrap().program.code(), "StableHLO_v1.4.0"));
    for version in ["1.3.0", "2.0.0", "1.13"] {
        folder
            .run(&format!("compile model --emit vhlo --vhlo-version {version} -o x"))
            .is_refused(&["from 1.4.0 to"]);
    }
}

#[test]
fn other_tools_text_and_damaged_bytecode_are_refused() {
    let folder = Folder::with("counter");
    let pretty = "func.func @main(%x: T) -> T { %y = stablehlo.reverse %x, dims = [] : T\n return %y : T }";
    folder.write("pretty.mlir", pretty.replace('T', "tensor<f32>"));
    folder.run("inspect pretty.mlir").is_refused(&["portable bytecode"]);
    folder.run("compile model --emit vhlo -o m.vhlo").succeeds();
    let whole = fs::read(folder.path("m.vhlo")).unwrap();
    folder.write("cut.vhlo", &whole[..whole.len() - 1]);
    folder.run("inspect cut.vhlo").is_refused(&["cut.vhlo", "malformed"]);
}
