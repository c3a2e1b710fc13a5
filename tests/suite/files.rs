//! Files as users bring them: each works as a clean one does, or the message names the way out.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tf2hlo::{Tensor, io};

use crate::cli::{Folder, copy};
use crate::support::fixture;

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
const TOTAL: &str = "total: f32[2] 12.0 24.0\n";

/// A folder with the model `legacy` and all of `tests/fixtures/files`.
fn with_files() -> Folder {
    let folder = Folder::with("legacy");
    copy(&fixture("files"), &folder.path(""));
    folder
}

#[test]
fn a_model_may_be_named_by_its_file_or_its_versions() {
    let folder = Folder::with("counter");
    assert_eq!(folder.run("run model/saved_model.pb --inputs inputs.npz").succeeds(), TOTAL);
    assert_eq!(
        folder.shell("cd model && \"$0\" run saved_model.pb --inputs ../inputs.npz").succeeds(),
        TOTAL
    );
    copy(&fixture("models/cnn/model"), &folder.path("versions/9"));
    copy(&folder.path("model"), &folder.path("versions/10"));
    let newest = folder.run("run versions --inputs inputs.npz");
    assert_eq!(newest.stderr, "note: using version 10, the newest in versions\n");
    assert_eq!(newest.succeeds(), TOTAL);

    fs::create_dir(folder.path("versions/11")).unwrap();
    let complete = folder.run("run versions --inputs inputs.npz");
    assert_eq!(complete.stderr, "note: using version 10, since versions/11 has no saved_model.pb\n");
    folder.write("versions/11/saved_model.cpb", "");
    folder.run("inspect versions").is_refused(&["11/saved_model.cpb is a chunked SavedModel"]);
    folder.run("inspect .").is_refused(&["not a SavedModel", "did you mean ./model?"]);
}

#[test]
fn other_kinds_of_model_are_named_with_the_way_out() {
    for (file, what, help) in [
        ("m.keras", "a Keras file", ".export(FOLDER)"),
        ("m.weights.H5", "a Keras file", ".export(FOLDER)"),
        ("m.tflite", "a TensorFlow Lite model", "converted from"),
        ("m.onnx", "an ONNX model", "converted from"),
        ("checkpoint", "a checkpoint", "tf.saved_model.save"),
        ("ckpt-1.data-00000-of-00001", "a checkpoint", "tf.saved_model.save"),
        ("saved_model.cpb", "a chunked SavedModel", "experimental_image_format"),
        ("m.tar.gz", "an archive", "unpack"),
    ] {
        let folder = Folder::with("counter");
        fs::create_dir(folder.path("alone")).unwrap();
        folder.write(&format!("alone/{file}"), "contents");
        for path in ["alone".to_owned(), format!("alone/{file}")] {
            folder.run(&format!("inspect {path}")).is_refused(&[file, what, help]);
        }
    }
    Folder::with("counter").run("inspect model/variables/variables").is_refused(&["a checkpoint"]);
}

#[test]
fn a_git_lfs_pointer_is_named_wherever_it_stands() {
    for (model, file) in [
        ("counter", "model/saved_model.pb"),
        ("counter", "model/variables/variables.index"),
        ("counter", "model/variables/variables.data-00000-of-00001"),
        ("counter", "inputs.npz"),
        ("lookup", "model/assets/ids.txt"),
    ] {
        let folder = Folder::with(model);
        folder.write(file, LFS_POINTER);
        folder.run("run model --inputs inputs.npz").is_refused(&[file, "Git LFS pointer", "git lfs pull"]);
    }
    let folder = Folder::with("counter");
    for file in ["m.hlopkg", "m.mlir"] {
        folder.write(file, LFS_POINTER);
        folder.run(&format!("inspect {file}")).is_refused(&[file, "git lfs pull"]);
    }
}

#[test]
fn text_models_may_have_comments_and_crlf_but_no_misspelling() {
    let (folder, file) = (Folder::with("text"), "model/saved_model.pbtxt");
    let text = fs::read_to_string(folder.path(file)).unwrap();
    folder.write(file, format!("# a comment with a {{ and a \"\n{text}").replace('\n', "\r\n"));
    folder.gives_expected("model");
    folder.write(file, text.replacen("  input: ", "  inptu: ", 1));
    folder.run("inspect model").is_refused(&["line ", "`inptu`"]);
}

#[test]
fn an_error_in_a_text_model_names_its_line() {
    let folder = Folder::with("counter");
    // The second to fourth lines hold a field that is cut out before the text is parsed.
    let start =
        b"node { name: 'x' op: 'Placeholder'\n experimental_debug_info {\n original_node_names: 'x'\n }\n";
    for (wrong, cause) in [
        (&b"attr { key: 'dtype' value { type: DT_FLAOT } }"[..], "DT_FLAOT"),
        (b"attr { key: 'n' value { i: 1.5 } }", "expected an integer"),
        (b"name: 'y'", "already set"),
        (b"device: '\\q'", "escape"),
        (b"device: '\xe9'", "not UTF-8"),
        (b"} }", "'}'"),
    ] {
        folder.write("g.pbtxt", [start, wrong, b"\n}\n"].concat());
        folder.run("inspect g.pbtxt").is_refused(&["g.pbtxt", "line 5: ", cause]);
    }
}

#[test]
fn strings_may_be_packed_into_tensor_content() {
    let folder = Folder::with("counter");
    let run = |content: &str| {
        let tensor =
            format!("dtype: DT_STRING tensor_shape {{ dim {{ size: 3 }} }} tensor_content: '{content}'");
        let attrs = format!(
            "attr {{ key: 'dtype' value {{ type: DT_STRING }} }} attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }}"
        );
        folder.write("g.pbtxt", format!("node {{ name: 's' op: 'Const' {attrs} }}"));
        folder.run("run g.pbtxt --fetch s")
    };
    let long = "c".repeat(130);
    assert_eq!(
        run(&format!(r"\002\000\202\001ab{long}")).succeeds(),
        format!("s: string[3] \"ab\" \"\" \"{long}\"\n")
    );
    for damaged in [r"\002\000", r"\002\000\001ab", r"\002\000\001abcd"] {
        run(damaged).is_refused(&["`tensor_content` do not make a string[3]"]);
    }
}

#[test]
fn a_saver_may_reshape_what_it_restores() {
    assert_eq!(with_files().call("reshaped", json!(1)).succeeds(), "y: i64[2,3] 7 9 11 19 29 39\n");
}

#[test]
fn an_extension_may_be_in_capitals() {
    let folder = Folder::with("counter");
    for (from, to) in [("mlir/passthrough.pbtxt", "G.PBTXT"), ("mlir/function.mlir", "G.MLIR")] {
        copy(&fixture(from), &folder.path(to));
        assert!(folder.run(&format!("inspect {to}")).succeeds().starts_with("signature "));
    }
}

#[test]
fn arrays_may_be_stored_in_any_way_but_as_pickles() {
    let folder = with_files();
    let run = |file| folder.run(&format!("run model --inputs {file}"));
    let expected = run("inputs.npz").succeeds();
    for file in ["compressed.npz", "fortran.npz", "big_endian.npz", "float64.npz", "alone.npy"] {
        let (ended, converts) = (run(file), file == "float64.npz");
        assert_eq!(ended.stderr, if converts { "note: converted input `x` from f64 to f32\n" } else { "" });
        assert_eq!(ended.succeeds(), expected, "{file}");
    }
    run("pickled.npz").is_refused(&["array `x`", "pickled", "never loaded", "astype"]);
}

#[test]
fn an_integer_is_narrowed_only_if_it_fits() {
    let folder = Folder::with("assorted");
    let run = |last: i64| {
        let inputs = [("x", Tensor::new(&[2], &[1, last])), ("n", Tensor::new(&[], &[1_i32]))];
        io::write(folder.path("in.npz"), &inputs.map(|(name, x)| (name.to_owned(), x.unwrap())).into())
            .unwrap();
        folder.run("run model --inputs in.npz")
    };
    let fits = run(-1 << 31);
    assert_eq!(fits.stderr, "note: converted input `x` from i64 to i32\n");
    assert_eq!(fits.succeeds(), "y: i32[2] 1 -2147483648\n");
    run(1 << 31).is_refused(&["`x`", "element 1 is 2147483648, which does not fit in i32"]);
    // Beside a float, it has been rounded by the time that it is known to be an integer.
    Folder::with("lookup")
        .call("model", json!([1.0, (1_i64 << 53) + 1]))
        .is_refused(&["`ids` should hold i64"]);
}

#[test]
fn json_is_taken_as_people_write_it() {
    let folder = Folder::with("counter");
    for json in [
        r#"{"inputs": {"amount:0": [1, 2.0]}}"#,
        r#"{"signature_name": "serving_default", "instances": [1, 2]}"#,
        "\u{feff}{\"inputs\":\r\n[1, 2]}",
    ] {
        folder.write("entrée.json", json);
        assert_eq!(folder.run("run model --inputs entrée.json").succeeds(), TOTAL);
    }
    folder.write("in.json", r#"{"signature_name": "read", "inputs": [1, 2]}"#);
    folder.run("run model --inputs in.json").is_refused(&["pass --signature read"]);
    folder.write("in.json", b"\xff\xfe{\0}\0");
    folder.run("run model --inputs in.json").is_refused(&["in.json", "UTF-8"]);
}

#[test]
fn strings_go_to_json_and_to_npz_unless_they_end_in_zero() {
    let (folder, arrays) = (with_files(), io::read(fixture("files/strings.npz")).unwrap());
    let words = Tensor::from_strings(&[2, 2], ["a", "né 猫", "", "b\0c"].map(Vec::from).into()).unwrap();
    assert_eq!([&arrays["S"], &arrays["U"], &arrays["F"]], [&words; 3]);
    for file in ["out.json", "kept.npz"] {
        io::write(folder.path(file), &arrays).unwrap();
        assert_eq!(io::read(folder.path(file)).unwrap(), arrays);
    }
    let arrays = [("U".to_owned(), Tensor::from_strings(&[], vec![b"a\0".into()]).unwrap())].into();
    for file in ["out.npz", "out.safetensors"] {
        let error = io::write(folder.path(file), &arrays).unwrap_err().to_string();
        assert!(error.contains("`U`") && error.contains("string") && error.contains("use .json"), "{error}");
        assert!(!folder.path(file).exists());
    }
}

#[test]
fn an_asset_cannot_leave_the_models_folder() {
    let (folder, asset) = (Folder::with("lookup"), "model/assets/ids.txt");
    fs::rename(folder.path(asset), folder.path("model/ids.txt")).unwrap();
    symlink("../ids.txt", folder.path(asset)).unwrap();
    symlink("model", folder.path("linked")).unwrap();
    folder.gives_expected("linked");

    let run = || folder.run("run model --inputs inputs.npz");
    folder.shell("mkdir other && mv model/ids.txt other && ln -s ../other/ids.txt model").succeeds();
    run().is_refused(&["`ids.txt` is a link", "outside the model's folder"]);
    folder.shell("rm -r model/assets && ln -s ../other model/assets").succeeds();
    run().is_refused(&["`ids.txt` is a link", "outside the model's folder"]);
    for name in ["../other/ids.txt".to_owned(), folder.path("other/ids.txt").display().to_string()] {
        folder.write(
            "model/saved_model.pbtxt",
            format!("meta_graphs {{ asset_file_def {{ filename: '{name}' }} }}"),
        );
        folder.run("inspect model/saved_model.pbtxt").is_refused(&[&name, "is outside the model's folder"]);
    }
}

#[test]
fn a_model_runs_from_a_hugging_face_cache() {
    let (folder, snapshot) = (Folder::with("lookup"), "models--a--b/snapshots/5e1f");
    let link = format!(
        "mkdir -p models--a--b/blobs {snapshot}/assets {snapshot}/variables && cd model && for file in $(find * -type f); do
            blob=../models--a--b/blobs/$(sha1sum <$file | cut -c-40); cp $file $blob; ln -sr $blob ../{snapshot}/$file
        done"
    );
    folder.shell(&link).succeeds();
    folder.gives_expected(snapshot);
    folder.gives_expected(&format!("{snapshot}/saved_model.pb"));

    let refuses = |model: &str, change: &str| {
        folder.shell(change).succeeds();
        folder.run(&format!("run {model} --inputs inputs.npz")).is_refused(&["outside the model's folder"]);
    };
    refuses("plain/snapshots/5e1f", "cp -r models--a--b plain");
    refuses(
        "models--c/snapshots/5e1f",
        "cp -r models--a--b models--c && cd models--c && rm -r blobs && ln -s ../models--a--b/blobs",
    );
    refuses(snapshot, &format!("ln -sfr model/assets/ids.txt \"$(readlink -f {snapshot}/assets/ids.txt)\""));
}

#[test]
fn inputs_are_held_to_their_bounds() {
    let folder = Folder::with("counter");
    for bounds in [
        "mhlo.type_extensions<bounds = [2, ?]>",
        "stablehlo.type_extensions<bounds=[2, -1]>",
        "stablehlo.bounds<2, ?>",
    ] {
        let text = "func.func @main(%x: T) -> T { %y = \"tf.Neg\"(%x) : (T) -> T\n return %y : T }";
        folder.write("g.mlir", text.replace('T', &format!("tensor<?x?xi32, #{bounds}>")));
        assert_eq!(folder.call("g.mlir", json!([[1, 2, 3]])).succeeds(), "result0: i32[1,3] -1 -2 -3\n");
        assert_eq!(folder.call("g.mlir", json!([[1], [2]])).succeeds(), "result0: i32[2,1] -1 -2\n");
        folder.call("g.mlir", json!([[1], [2], [3]])).is_refused(&["`arg0` has shape [3,1]", "bound of 2"]);
        folder.run("compile g.mlir --shape 3x1 -o m.hlopkg").is_refused(&["bound of 2"]);
    }
}

#[test]
fn sparse_and_ragged_tensors_are_their_components() {
    let inputs = json!({
        "s.indices": [[0, 1], [3, 2]], "s.values": [1.5, -2], "s.dense_shape": [4, 3],
        "r.flat_values": [5, 6, 7], "r.row_splits.0": [0, 2, 3], "r.row_splits.1": [0, 1, 1, 3],
    });
    let expected = "lengths: i64[2] 2 1\n\
        q.flat_values: i32[3] 6 7 8\nq.row_splits.0: i64[3] 0 2 3\nq.row_splits.1: i64[4] 0 1 1 3\n\
        t.indices: i64[2,2] 0 1 3 2\nt.values: f32[2] 6.0 -8.0\nt.dense_shape: i64[2] 4 3\n";
    let folder = with_files();
    for model in ["composite", "composite/saved_model.pbtxt"] {
        assert_eq!(folder.call(model, inputs.clone()).succeeds(), expected);
    }
}

#[test]
fn an_empty_list_has_the_inner_sizes_of_its_input() {
    let inputs = json!({
        "s.indices": [], "s.values": [], "s.dense_shape": [4, 3],
        "r.flat_values": [], "r.row_splits.0": [0], "r.row_splits.1": [0],
    });
    let printed = with_files().call("composite", inputs).succeeds();
    assert!(
        printed.ends_with("t.indices: i64[0,2]\nt.values: f32[0]\nt.dense_shape: i64[2] 4 3\n"),
        "{printed}"
    );
}

#[test]
fn a_mutable_table_starts_as_the_checkpoint_has_it() {
    let (folder, keys) = (with_files(), json!([7, 8, 2093]));
    assert_eq!(folder.call("mutable", keys.clone()).succeeds(), "y: f32[3] 0.5 -1.0 149.5\n");
    let words = folder.call("mutable --signature words", json!(["né 猫", "dog", "cat"]));
    assert_eq!(words.succeeds(), "y: i64[3] 3 1 2\n");
    assert_eq!(folder.call("mutable --signature insert", keys.clone()).succeeds(), "y: i64[] 301\n");
    let defaults = folder.call("mutable --signature defaults", keys);
    assert_eq!(defaults.succeeds(), "y: f32[3] 0.5 8.0 149.5\n");
}
