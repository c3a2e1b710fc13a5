//! The command line, as users and scripts meet it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tf2hlo::{Tensor, io};

use crate::support::{Ended, binary, difference, fixture};

/// A folder with a copy of one fixture in it, which commands run in.
pub struct Folder(TempDir);

pub fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir_all(to).unwrap();
    fs::read_dir(from).unwrap().flatten().for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
}

impl Folder {
    pub fn with(model: &str) -> Self {
        Self::of(&format!("models/{model}"))
    }

    /// With any folder under `tests/fixtures`.
    pub fn of(path: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("modèle one ").tempdir().unwrap();
        copy(&fixture(path), folder.path());
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn run(&self, line: &str) -> Ended {
        Ended::of(binary().current_dir(&self.0).args(line.split(' ')))
    }

    /// Runs a line of `sh`, in which `$0` is the binary.
    pub fn shell(&self, line: &str) -> Ended {
        Ended::of(Command::new("sh").current_dir(&self.0).args(["-c", line]).arg(binary().get_program()))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Runs a model, with any options after its name, on these inputs.
    pub fn call(&self, model: &str, inputs: Value) -> Ended {
        self.write("in.json", serde_json::json!({"inputs": inputs}).to_string());
        self.run(&format!("run {model} --inputs in.json"))
    }

    fn write_input(&self, name: &str, tensor: Tensor) {
        io::write(self.path("in.npz"), &[(name.to_owned(), tensor)].into()).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        change(&mut bytes);
        self.write(name, bytes);
    }

    #[track_caller]
    pub fn gives_expected(&self, model: &str) {
        self.run(&format!("run {model} --inputs inputs.npz -o out.npz")).succeeds();
        let [actual, expected] = ["out.npz", "expected.npz"].map(|name| io::read(self.path(name)).unwrap());
        expected.iter().for_each(|(name, want)| assert_eq!(difference(&actual[name], want, 1e-5), None));
    }
}

#[test]
fn a_bundle_needs_no_model_and_shares_weights_between_shapes() {
    let folder = Folder::with("cnn");
    folder.run("compile model --shape image=1x9x9x3 --shape image=2x9x9x3 -o two.hlopkg").succeeds();
    folder.run("compile model --shape 1x9x9x3 -o one.hlopkg").succeeds();
    fs::remove_dir_all(folder.path("model")).unwrap();
    folder.gives_expected("two.hlopkg");
    folder
        .run("run one.hlopkg --inputs inputs.npz")
        .is_refused(&["not compiled for image: f32[2,9,9,3]", "f32[1,9,9,3]"]);

    let weight_bytes = |bundle| {
        let report: Value =
            serde_json::from_str(&folder.run(&format!("inspect {bundle} --json")).succeeds()).unwrap();
        report["signatures"][0]["weight_bytes"].as_u64().unwrap()
    };
    assert_eq!(weight_bytes("one.hlopkg"), weight_bytes("two.hlopkg"));
}

#[test]
fn a_missing_plugin_says_how_to_install_it() {
    let folder = Folder::with("counter");
    let run = |line: &str| {
        Ended::of(
            binary().current_dir(&folder.0).env("TF2HLO_HOME", folder.path("none")).args(line.split(' ')),
        )
    };
    run("run model --inputs inputs.npz").is_refused(&["not installed", "tf2hlo plugin install cpu"]);
    run("run model --inputs inputs.npz --plugin inputs.npz").is_refused(&["cannot load plugin inputs.npz"]);
    assert!(run("devices").succeeds().contains("unavailable"));
    assert!(folder.run("devices").succeeds().contains("PJRT API"));
}

#[test]
fn wrong_requests_say_what_was_expected_and_keep_the_output() {
    let folder = Folder::with("counter");
    folder.write("out.npz", "precious");
    let run = |flags: &str| folder.run(&format!("run model --inputs in.npz -o out.npz{flags}"));
    folder.write_input("amonut", Tensor::new(&[2], &[1_f32, 2.0]).unwrap());
    run("").is_refused(&["no input `amonut`", "expects amount: f32[2]"]);
    run(" --signature predict").is_refused(&["no signature `predict`", "read, serving_default"]);
    run(" --tags train").is_refused(&["`train`", "`serve`"]);
    folder.write_input("amount", Tensor::new(&[3], &[1_f32, 2.0, 3.0]).unwrap());
    run("").is_refused(&["`amount` has shape [3], expected [2]"]);
    let complex = Tensor::new(&[2], &[1_f32, 2.0]).unwrap().convert(tf2hlo::DType::C64).unwrap();
    folder.write_input("amount", complex);
    run("").is_refused(&["`amount` has dtype c64, expected f32"]);
    folder.write_input("amount", Tensor::new(&[2], &[1_f32, 2000.0]).unwrap());
    run("").is_refused(&["limit", "the total is too large"]);
    run(" --device gpu7").is_refused(&["no device `gpu7`"]);
    folder.run("run model -o out.npz").is_refused(&["`amount` is missing"]);
    folder.run("compile model --shape amount=3 -o out.npz").is_refused(&["expected [2]"]);
    assert_eq!(fs::read(folder.path("out.npz")).unwrap(), b"precious");
    assert_eq!(folder.run("run model --no-such-flag").status, Some(2));
    run(" --unchecked").succeeds();
}

#[test]
fn state_is_saved_and_loaded_across_processes() {
    let folder = Folder::with("counter");
    folder.run("compile model --signature serving_default --signature read -o m.hlopkg").succeeds();
    folder.run("run model --inputs inputs.npz --steps 3 --save-state s.safetensors").succeeds();
    folder
        .run("run m.hlopkg --inputs inputs.npz --load-state s.safetensors --save-state s.safetensors")
        .succeeds();
    assert_eq!(
        folder.run("run m.hlopkg --signature read --load-state s.safetensors").succeeds(),
        "total: f32[2] 18.0 36.0\n"
    );
}

#[test]
fn compile_names_what_it_needs() {
    Folder::with("cnn").run("compile model -o m.hlopkg").is_refused(&["[?,9,9,3]", "--shape image=1x9x9x3"]);
    let folder = Folder::with("assorted");
    folder.run("compile model -o m.hlopkg").is_refused(&[
        "repeat",
        "`multiples`",
        "comes from input `n`",
        "--inputs",
    ]);
    folder.run("compile model --inputs inputs.npz -o m.hlopkg").succeeds();
    folder.write("in.json", r#"{"inputs": {"x": [1, 2], "n": 2}}"#);
    folder.run("run m.hlopkg --inputs in.json").is_refused(&["n = i32[] 3"]);
}

#[test]
fn every_unsupported_node_is_listed() {
    let folder = Folder::with("assorted");
    folder.run("compile model --signature unsupported -o m.hlopkg").is_refused(&["load", "ReadFile"]);
    let node = |name, op| format!("node {{ name: '{name}' op: '{op}' }}");
    folder.write("g.pbtxt", node("fact", "Fact") + &node("version", "GraphDefVersion"));
    let both = ["2 nodes", "fact  ", "Fact", "version  ", "GraphDefVersion"];
    folder.run("compile g.pbtxt --fetch fact version -o m.hlopkg").is_refused(&both);
    insta::assert_snapshot!(folder.run("inspect model").succeeds());
}

#[test]
fn each_stage_is_printed_with_its_weights() {
    let folder = Folder::with("counter");
    for stage in ["tf", "chlo", "stablehlo"] {
        folder.run(&format!("compile model --emit {stage} -o {stage}.mlir")).succeeds();
        insta::assert_snapshot!(
            format!("counter_{stage}"),
            fs::read_to_string(folder.path(&format!("{stage}.mlir"))).unwrap()
        );
        let weights = io::read(folder.path(&format!("{stage}.safetensors"))).unwrap();
        assert_eq!(weights["scale"], Tensor::new(&[], &[2_f32]).unwrap());
    }
    let embedded = folder.run("compile model --emit stablehlo --embed-weights -o -").succeeds();
    assert!(embedded.contains("dense<2.000000e+00>") && !embedded.contains("\"scale\""), "{embedded}");
}

#[test]
fn bench_prints_one_object_for_each_device() {
    let report = Folder::with("cnn").run("bench model --device cpu cpu:1 --iterations 3 --json").succeeds();
    let report: Vec<Value> = serde_json::from_str(&report).unwrap();
    assert_eq!(report.iter().map(|timing| &timing["device"]).collect::<Vec<_>>(), ["cpu", "cpu:1"]);
    assert!(report.iter().all(|timing| timing["median_ms"].is_f64()));
}
