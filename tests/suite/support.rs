//! Helpers for the tests.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tf2hlo::Tensor;

/// A path under `tests/fixtures`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

/// How a run of the binary ended.
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// The message of a run that must have ended with status 1 and said all of these.
    #[track_caller]
    pub fn is_refused(&self, phrases: &[&str]) -> String {
        assert_eq!(self.status, Some(1), "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no `{phrase}` in: {}", self.stderr);
        }
        self.stderr.clone()
    }
}

/// The binary under test, which `TF2HLO_TEST_BINARY` can name to test an installed one.
pub fn binary() -> Command {
    let mut command =
        Command::new(std::env::var_os("TF2HLO_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tf2hlo").into()));
    command.env("TF2HLO_VERIFY_PASSES", "1");
    command
}

/// Runs the binary: `tf2hlo(&[&"run", &path])`.
pub fn tf2hlo(arguments: &[&dyn AsRef<OsStr>]) -> Ended {
    Ended::of(binary().args(arguments))
}

/// The first difference beyond `tolerance`, which is both relative and absolute.
pub fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    if actual.ty() != expected.ty() {
        return Some(format!("{}, expected {}", actual.ty(), expected.ty()));
    }
    let pairs = actual.scalars().zip(expected.scalars()).enumerate();
    pairs.filter(|(_, (got, want))| got != want).find_map(|(index, (got, want))| {
        let (a, b) = (got.to_complex(), want.to_complex());
        let close = tolerance > 0.0 && b.is_finite() && (a - b).norm() <= tolerance * (1.0 + b.norm());
        (!(close || a.is_nan() && b.is_nan())).then(|| format!("element {index} is {got}, expected {want}"))
    })
}

#[track_caller]
pub fn assert_close(actual: &tf2hlo::Tensors, expected: &tf2hlo::Tensors) {
    assert_eq!(actual.len(), expected.len());
    for (name, want) in expected {
        assert_eq!(difference(&actual[name], want, 1e-5), None, "{name}");
        assert_eq!(actual[name].strings(), want.strings(), "{name}");
    }
}
