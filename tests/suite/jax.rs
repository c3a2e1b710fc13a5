//! XlaCallModule, on a SavedModel that jax2tf wrote. `tests/jax_exports.py` records it.

use std::fs;

use tf2hlo::{Model, Request, Shape, Stage, io};

use crate::cli::Folder;
use crate::support::{difference, fixture};

#[test]
fn an_export_with_a_polymorphic_batch_gives_tensorflows_answer() {
    let folder = Folder::with("jax");
    let expected = io::read(folder.path("expected.npz")).unwrap();
    folder.run("compile model --inputs inputs.npz -o m.hlopkg").succeeds();
    for model in ["model", "m.hlopkg"] {
        folder.run(&format!("run {model} --inputs inputs.npz -o out.npz")).succeeds();
        assert_eq!(difference(&io::read(folder.path("out.npz")).unwrap()["y"], &expected["y"], 1e-5), None);
    }
    let text = folder.run("compile model --shape 10x6x6x4 --emit stablehlo --embed-weights -o -").succeeds();
    assert!(text.contains("tensor<5x4xf32>") && !text.contains('?'), "{text}");
}

#[test]
fn what_a_module_cannot_do_is_refused_by_name() {
    let folder = Folder::with("jax");
    let emit =
        |flags: &str| folder.run(&format!("compile model --emit stablehlo --embed-weights -o - {flags}"));
    emit("--shape 3x6x6x4").is_refused(&["XlaCallModule", "remainder 1", "2*b"]);
    emit("--shape 2x6x6x4 --signature lapack").is_refused(&["XlaCallModule", "`lapack_spotrf_ffi`"]);
    emit("--shape 2x6x6x4 --signature for_tpu --target cpu").is_refused(&["only for TPU"]);
    assert!(
        emit("--shape 2x6x6x4 --signature for_tpu --target tpu:v5e:1x1")
            .succeeds()
            .contains("stablehlo.sine")
    );
}

#[test]
fn damaged_bytecode_is_an_error_and_no_panic() {
    let folder = Folder::with("jax");
    let graph = fs::read(fixture("models/jax/model/saved_model.pb")).unwrap();
    let mut request = Request::default();
    request.shapes.insert("x".into(), Shape::new(&[2, 6, 6, 4]));
    let starts = graph.windows(4).enumerate().filter(|(_, bytes)| bytes == b"ML\xefR").map(|(at, _)| at);
    let mut refused = 0;
    for at in starts.flat_map(|start| (start..graph.len().min(start + 3000)).step_by(61)) {
        let mut damaged = graph.clone();
        damaged[at] ^= 1 << (at % 8);
        folder.write("model/saved_model.pb", damaged);
        let lowered =
            Model::open(folder.path("model")).and_then(|model| model.emit(&request, Stage::Hlo, false));
        refused += usize::from(lowered.is_err_and(|error| error.to_string().contains("XlaCallModule")));
    }
    assert!(refused > 10, "{refused}");
}
