//! Loops whose sizes depend on data, and tables that calls write. `tests/fixtures/make_loops.py` has them.

use std::path::{Path, PathBuf};

use tf2hlo::{Bundle, Device, LoadedModel, Tensor, Tensors};

use crate::clusters::{check_in, load, read};
use crate::sizes::count_waits;
use crate::support::{Ended, assert_close, fixture, tf2hlo};

fn path(name: &str) -> PathBuf {
    fixture(&format!("models/loops/{name}"))
}

fn check(model: &LoadedModel, name: &str) {
    check_in(&path(""), model, name);
}

/// Compiles for the inputs of the signature's first call.
fn compile(name: &str, bundle: &Path) -> Ended {
    let inputs = path(&format!("{name}-0.inputs.json"));
    tf2hlo(&[&"compile", &path("model"), &"--signature", &name, &"--inputs", &inputs, &"-o", &bundle])
}

/// Makes a recorded call with no compiler at hand.
fn check_alone(bundle: &Path, call: &str) {
    let model = Bundle::open(bundle).unwrap().load(&Device::open("cpu").unwrap());
    let signature = model.signature(None).unwrap();
    let outputs = model.run(None, &read(&path(&format!("{call}.inputs.json")), &signature.inputs)).unwrap();
    assert_close(&outputs, &read(&path(&format!("{call}.expected.json")), &signature.outputs));
}

fn words(words: &[&str], number: &str) -> Tensors {
    let words = Tensor::from_strings(&[words.len() as i64], words.iter().map(|&it| it.into()).collect());
    let number = Tensor::from_strings(&[], vec![number.into()]);
    [("words".to_owned(), words.unwrap()), ("number".to_owned(), number.unwrap())].into()
}

#[test]
fn the_model_gives_tensorflows_answers() {
    let model = load(&path("model"));
    for name in ["decoded", "stopped", "chunked", "counted", "looked_up"] {
        check(&model, name);
    }
}

#[test]
fn other_data_compile_nothing() {
    let model = load(&path("model"));
    // For each of the two clusters: the first size, the second, and room for all the others.
    assert_eq!(count_waits(|| check(&model, "decoded")), 6);
    for first in 0..9 {
        let prompt = [("prompt".to_owned(), Tensor::new(&[3], &[first, 2, 6]).unwrap())].into();
        assert_eq!(count_waits(|| drop(model.run(Some("decoded"), &prompt).unwrap())), 0);
    }
    assert_eq!(count_waits(|| check(&model, "stopped")), 1);
}

#[test]
fn a_bundle_takes_other_data_than_it_was_compiled_with_and_needs_no_compiler() {
    let scratch = tempfile::tempdir().unwrap();
    for name in ["decoded", "stopped"] {
        let bundle = scratch.path().join(name);
        compile(name, &bundle).succeeds();
        (0..3).for_each(|call| check_alone(&bundle, &format!("{name}-{call}")));
    }
}

#[test]
fn only_a_loop_without_a_bound_on_its_sizes_leaves_the_device() {
    let scratch = tempfile::tempdir().unwrap();
    let loops_on_host = |name| {
        let bundle = scratch.path().join(name);
        compile(name, &bundle).succeeds();
        tf2hlo(&[&"inspect", &bundle]).succeeds().matches("host: the loop").count()
    };
    assert_eq!([loops_on_host("decoded"), loops_on_host("stopped")], [1, 0]);
    let shown = tf2hlo(&[&"inspect", &path("model")]).succeeds();
    assert_eq!(shown.matches("host: the loop").count(), 1, "{shown}");
    assert!(shown.contains("(TensorListStack) has a size") && !shown.contains("ToBool"), "{shown}");
}

#[test]
fn ranges_hold_a_short_last_slice() {
    let scratch = tempfile::tempdir().unwrap();
    let (model, bundle) = (path("model"), scratch.path().join("chunked"));
    let flags = ["--signature=chunked", "--shape=x=n,", "--range=n=1..12"];
    tf2hlo(&[&"compile", &model, &flags[0], &flags[1], &flags[2], &"-o", &bundle]).succeeds();
    (0..4).for_each(|call| check_alone(&bundle, &format!("chunked-{call}")));
}

#[test]
fn compile_says_which_setting_it_has_fixed() {
    let scratch = tempfile::tempdir().unwrap();
    let said = compile("tiled", &scratch.path().join("tiled")).stderr;
    assert!(said.contains("input `n` decides a size, so the bundle takes it only as i32[] 3"), "{said}");
}

#[test]
fn a_table_is_state_that_saves_and_loads() {
    let (model, other) = (load(&path("model")), load(&path("model")));
    check(&model, "counted");
    let mut state = model.state().unwrap();
    other.set_state(&state).unwrap();
    check(&other, "looked_up");
    state.pop();
    assert!(other.set_state(&state).unwrap_err().to_string().contains("half of a table"));
}

#[test]
fn a_table_of_strings_is_saved_as_json() {
    let (scratch, model) = (tempfile::tempdir().unwrap(), path("model"));
    let run = |call: &str, flag: &str, file: &str| {
        let (inputs, state) = (path(&format!("{call}-0.inputs.json")), scratch.path().join(file));
        tf2hlo(&[&"run", &model, &"--signature", &call, &"--inputs", &inputs, &flag, &state])
    };
    run("counted", "--save-state", "state.npz").is_refused(&["holds strings", ".json"]);
    run("counted", "--save-state", "state.json").succeeds();
    assert_eq!(run("looked_up", "--load-state", "state.json").succeeds(), "counts: i64[5] 11 20 1 0 0\n");
}

#[test]
fn a_failed_call_leaves_a_table_as_it_was() {
    let model = load(&path("model"));
    assert!(model.run(Some("counted"), &words(&["a", "z"], "no number")).is_err());
    let reserved = model.run(Some("counted"), &words(&["z", "-"], "1")).unwrap_err().to_string();
    assert!(reserved.contains("deleted_key"), "{reserved}");
    check(&model, "counted");
    check(&model, "looked_up");
}

#[test]
fn the_signatures_of_a_bundle_share_a_table() {
    let scratch = tempfile::tempdir().unwrap();
    let (model, bundle) = (path("model"), scratch.path().join("table"));
    let flags = ["--signature=counted", "--signature=looked_up", "--shape=words=2"];
    tf2hlo(&[&"compile", &model, &flags[0], &flags[1], &flags[2], &"-o", &bundle]).succeeds();
    let loaded = load(&bundle);
    check(&loaded, "counted");
    check(&loaded, "looked_up");
}
