//! Rust code that was written for the release, which must keep compiling and working.
//!
//! The files in `tests/released` are never edited. `.ci/checks/wheel` runs the Python tests there.

#[allow(dead_code, clippy::all)]
#[path = "../released/api.rs"]
mod api;
#[allow(dead_code, unused_variables)]
#[path = "../released/doc_examples.rs"]
mod doc_examples;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::support::fixture;

// The examples are programs. A binary for each would link MLIR again, so they run as functions, with
// these in place of the process's arguments and output.
thread_local! {
    static ARGUMENTS: RefCell<Vec<OsString>> = RefCell::default();
    static OUTPUT: RefCell<String> = RefCell::default();
}

macro_rules! print {
    ($($text:tt)*) => { super::OUTPUT.with_borrow_mut(|output| *output += &format!($($text)*)) };
}

macro_rules! println {
    ($($text:literal)?) => {{ $(print!($text);)? print!("\n") }};
}

mod example_std {
    pub use std::error;

    pub mod env {
        pub fn args_os() -> impl Iterator<Item = std::ffi::OsString> {
            std::iter::once("example".into()).chain(crate::released::ARGUMENTS.take())
        }
    }
}

type Main = fn() -> Result<(), Box<dyn std::error::Error>>;

mod digits {
    use super::example_std as std;
    include!("../released/digits.rs");
    pub const MAIN: super::Main = main;
}

mod run_bundle {
    use super::example_std as std;
    include!("../released/run_bundle.rs");
    pub const MAIN: super::Main = main;
}

fn output_of(main: Main, arguments: &[PathBuf]) -> String {
    ARGUMENTS.set(arguments.iter().map(Into::into).collect());
    main().unwrap();
    OUTPUT.take()
}

#[test]
fn the_digits_example_reads_its_drawing() {
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/digits/model");
    let output = output_of(digits::MAIN, &[model]);
    let digits: String = output.lines().last().unwrap().split_whitespace().step_by(2).collect();
    assert_eq!(digits, "2075", "{output}");
}

#[test]
fn the_bundle_example_runs_a_released_bundle() {
    let arguments = ["formats/2/counter.hlopkg", "models/counter/inputs.npz"].map(fixture);
    assert_eq!(output_of(run_bundle::MAIN, &arguments), "total: f32[2] 12.0 24.0\n");
}
