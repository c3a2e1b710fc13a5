//! Each pass alone, on `tests/fixtures/passes/NAME.mlir`. `cargo insta review` shows what changed.

use std::fs;

use crate::support::{Ended, binary, fixture, tf2hlo};

#[test]
fn every_pass_matches_its_snapshot_and_prints_what_it_can_read() {
    let scratch = tempfile::tempdir().unwrap();
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(fixture("passes"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for pass in tf2hlo_compiler::pass_names() {
        let (input, output) = (fixture(&format!("passes/{pass}.mlir")), scratch.path().join("out.mlir"));
        tf2hlo(&[&"opt", &input, &"--split-input-file", &"--pass", &pass, &"-o", &output]).succeeds();
        let printed = fs::read_to_string(&output).unwrap();
        settings.bind(|| insta::assert_snapshot!(pass, printed));
        let mut again = binary();
        again.args(["opt", "-", "--split-input-file"]).stdin(fs::File::open(&output).unwrap());
        assert_eq!(Ended::of(&mut again).succeeds(), printed, "{pass}");
    }
}

#[test]
fn an_unknown_pass_lists_the_known_ones() {
    let ended = tf2hlo(&[&"opt", &fixture("passes/inline.mlir"), &"--pass", &"nothing"]);
    assert_eq!(ended.status, Some(2));
    assert!(ended.stderr.contains("tf-remove-unused-while-results"), "{}", ended.stderr);
}

#[test]
fn a_part_that_fails_keeps_its_line_numbers_and_spares_the_others() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("parts.mlir");
    fs::write(&path, "func.func private @a()\n// -----\n\n  nonsense\n// -----\nfunc.func private @b()\n")
        .unwrap();
    let ended = tf2hlo(&[&"opt", &path, &"--split-input-file"]);
    assert!(ended.stdout.contains("@a") && ended.stdout.contains("@b"));
    ended.is_refused(&["parts.mlir:4:3"]);
}

#[test]
fn only_islands_are_lifted() {
    let input = fixture("mlir/graph.mlir");
    tf2hlo(&[&"opt", &input, &"--pass", &"tf-executor-to-functional-conversion"])
        .is_refused(&["graph.mlir:6:22 (switch)", "not an island"]);
}
