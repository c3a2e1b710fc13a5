//! Replays graphs with TensorFlow's answers, as `tests/differential/differential.py` records them.

mod printing;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;
use tf2hlo::{Device, ErrorKind, Model, Selection, Tensor, io};

use crate::support::{Ended, assert_close, binary, difference, fixture};

#[derive(Deserialize)]
struct Case {
    fetches: Vec<String>,
    tolerances: HashMap<String, f64>,
    /// TensorFlow's message, if it raised an error. To say that the graph is not supported is no match.
    error: Option<String>,
    #[serde(default)]
    string_inputs: Strings,
    #[serde(default)]
    expected_strings: Strings,
}

/// The shape and the elements of each tensor of strings.
type Strings = HashMap<String, (Vec<i64>, Vec<Vec<u8>>)>;

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

fn failure(folder: &Path, device: &Device) -> Option<String> {
    let case: Case = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
    let [inputs, expected] = [("inputs.npz", case.string_inputs), ("expected.npz", case.expected_strings)]
        .map(|(file, strings)| {
            let mut tensors = io::read(folder.join(file)).unwrap();
            for (name, (dims, elements)) in strings {
                tensors.insert(name, Tensor::from_strings(&dims, elements).unwrap());
            }
            tensors
        });
    let mut selection = Selection::default();
    selection.fetches = case.fetches;
    let model = Model::open_with(folder.join("graph.pb"), &selection);
    match (model.and_then(|model| model.load(device).run(None, &inputs)), case.error) {
        (Ok(_), Some(error)) => Some(format!("an answer, where TensorFlow fails with: {error}")),
        (Ok(actual), None) => expected.iter().find_map(|(name, want)| match &actual[name] {
            got if got.strings() != want.strings() => Some(format!("{got}, expected {want}")),
            got => difference(got, want, case.tolerances[name]),
        }),
        (Err(error), None) => Some(error.to_string()),
        (Err(error), Some(_)) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Check) => None,
        (Err(error), Some(expected)) => {
            Some(format!("{:?}: {error}, where TensorFlow fails with: {expected}", error.kind()))
        }
    }
}

/// `TF2HLO_TEST_FAMILY` picks one family, and `TF2HLO_TEST_EVERY=N` one case in `N`.
#[test]
fn rules_give_tensorflows_answers() {
    let (scratch, device) = (tempfile::tempdir().unwrap(), Device::open("cpu").unwrap());
    let family = std::env::var_os("TF2HLO_TEST_FAMILY");
    for archive in children(&fixture("ops"))
        .iter()
        .filter(|path| family.is_none() || path.file_stem() == family.as_deref())
    {
        zip::ZipArchive::new(fs::File::open(archive).unwrap()).unwrap().extract(scratch.path()).unwrap();
    }
    // The folders are FAMILY/GENERATOR/SEED.
    let cases = (0..3).fold(vec![scratch.path().to_owned()], |folders, _| {
        folders.iter().flat_map(|f| children(f)).collect()
    });
    let every = std::env::var("TF2HLO_TEST_EVERY").map_or(1, |text| text.parse().unwrap());
    let cases = cases.into_iter().step_by(every).collect_vec();
    assert!(!cases.is_empty());
    let failures = cases.iter().filter_map(|case| {
        Some(format!("{}: {}", case.strip_prefix(scratch.path()).unwrap().display(), failure(case, &device)?))
    });
    let failures = failures.collect_vec();
    assert!(
        failures.is_empty(),
        "{} of {} cases fail:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

/// The recorded cases take 0 and -0 as equal.
#[test]
fn the_sign_of_a_negative_zero_is_positive_zero() {
    let scratch = tempfile::tempdir().unwrap();
    let text = "func.func @main(%x: T) -> T { %y = \"tf.Sign\"(%x) : (T) -> T\n return %y : T }";
    fs::write(scratch.path().join("sign.mlir"), text.replace('T', "tensor<5xf32>")).unwrap();
    let model = Model::open(scratch.path().join("sign.mlir")).unwrap().load(&Device::open("cpu").unwrap());
    let x = Tensor::new(&[5], &[-0.0, 0.0, -3.0, 2.0, f32::NAN]).unwrap();
    let outputs = model.run(None, &[("arg0".to_owned(), x)].into()).unwrap();
    assert_eq!(outputs["result0"].to_string(), "f32[5] 0.0 0.0 -1.0 1.0 NaN");
}

/// Every axis of every input is open, and has padding that is full of garbage. The cases run in
/// another process, since the mode is set by the environment. Each generator has three cases.
#[test]
fn padding_changes_no_answer() {
    replay_with([("TF2HLO_TEST_PADDING", "3,all"), ("TF2HLO_TEST_EVERY", "3")]);
}

#[test]
fn the_host_runs_loops_branches_and_lists_as_a_device_does() {
    for family in ["control", "control_v1"] {
        replay_with([("TF2HLO_TEST_HOST", "1"), ("TF2HLO_TEST_FAMILY", family)]);
    }
}

fn replay_with(environment: [(&str, &str); 2]) {
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", "ops::rules_give_tensorflows_answers"]);
    let Ended { status, stdout, stderr } = Ended::of(test.envs(environment));
    assert!(status == Some(0) && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

#[test]
fn recurrent_and_convolutional_models_pin_no_size() {
    for name in ["recurrent", "cnn"] {
        let (folder, scratch) = (fixture("models").join(name), tempfile::tempdir().unwrap());
        let (outputs, mut run) = (scratch.path().join("outputs.npz"), binary());
        run.arg("run").arg(folder.join("model")).arg("--inputs").arg(folder.join("inputs.npz"));
        let ended = Ended::of(run.arg("-o").arg(&outputs).env("TF2HLO_TEST_PADDING", "3"));
        assert!(ended.stderr.contains(" 0 guards, pinned by []"), "{name}: {}", ended.stderr);
        assert_close(&io::read(outputs).unwrap(), &io::read(folder.join("expected.npz")).unwrap());
    }
}
