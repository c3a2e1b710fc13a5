//! Command lines as people type them, and machines as people set them up.

use std::fs::File;
use std::io::Write;

use zip::write::SimpleFileOptions;

use crate::cli::{Folder, copy};
use crate::support::{Ended, binary, fixture};

#[test]
fn the_model_may_follow_a_list() {
    let folder = Folder::with("cnn");
    folder.run("compile --shape 1x9x9x3 image=2x9x9x3 model -o m.hlopkg").succeeds();
    folder.run("bench --iterations 1 --batch 1 2 m.hlopkg").succeeds();
    for line in ["compare --device cpu reference model", "compare --rtol 1e-3 model --inputs inputs.npz"] {
        assert!(folder.run(line).succeeds().starts_with("cpu agrees with reference"), "{line}");
    }
    copy(&fixture("mlir/function.mlir"), &folder.path("f.mlir"));
    let printed =
        ["opt --pass inline f.mlir", "opt f.mlir --pass inline"].map(|line| folder.run(line).succeeds());
    assert_eq!(printed[0], printed[1]);

    // A file that is an option's only value is not taken for the model, nor is a device.
    for (line, missing) in [
        ("compare --device cpu reference", "<MODEL>"),
        ("run --inputs inputs.npz", "<MODEL>"),
        ("compile --shape 1x9x9x3 model", "--output <FILE>"),
    ] {
        let ended = folder.run(line);
        assert!(
            ended.status == Some(2) && ended.stderr.contains(&format!("provided:\n  {missing}")),
            "{line}: {}",
            ended.stderr
        );
    }
}

#[test]
fn a_name_that_suggests_another_format_gets_a_note() {
    let folder = Folder::with("counter");
    let note = |flags: &str| {
        let ended = folder.run(&format!("compile model {flags}"));
        assert_eq!(ended.status, Some(0), "{}", ended.stderr);
        ended.stderr
    };
    assert!(note("-o x.mlir").starts_with("note: x.mlir will be a binary bundle; for text, pass --emit"));
    assert!(note("--emit hlo -o x.hlopkg").starts_with("note: x.hlopkg will be text"));
    assert_eq!(note("--emit stablehlo -o x.mlir") + &note("-o x.hlopkg"), "");
}

#[test]
fn emitted_text_is_a_model_under_either_extension() {
    let folder = Folder::with("counter");
    for file in ["x.mlir", "y.stablehlo"] {
        folder.run(&format!("compile model --emit stablehlo -o {file}")).succeeds();
        assert!(folder.run(&format!("run {file} --inputs inputs.npz")).succeeds().contains("12.0 24.0"));
    }
}

#[test]
fn the_notices_cover_the_libraries_that_are_linked() {
    let notices = Folder::with("counter").run("notices").succeeds();
    for part in
        ["\nLLVM and MLIR 22\n", "\nmozjpeg-sys ", "Independent JPEG Group", "\ntokio ", "LLVM Exceptions"]
    {
        assert!(notices.contains(part), "{part}");
    }
    assert!(!notices.contains("\ninsta "), "only tests use it");
}

#[test]
fn the_hint_for_missing_shapes_names_them_all() {
    let folder = Folder::with("counter");
    let text =
        r#"func.func @main(%a: T, %b: T, %unused: T, %d: T) -> (T, T, T) { return %a, %b, %d : T, T, T }"#;
    folder.write("g.mlir", text.replace('T', "tensor<?x3xf32>"));
    let (line, hint) = ("compile g.mlir --shape arg1=2x3 -o m.hlopkg", "--shape arg0=1x3 --shape arg3=1x3");
    folder.run(line).is_refused(&["`arg0` has shape [?,3]", "`arg3` has", &format!("pass {hint}, or")]);
    folder.run(&format!("{line} {hint}")).succeeds();
}

/// pip is given no index, only a folder with a stand-in for the plugin's wheel.
#[test]
fn a_plugin_installs_however_pip_is_set_up() {
    let folder = Folder::with("counter");
    let mut wheel = zip::ZipWriter::new(File::create(folder.path("libtpu-0.0.55-py3-none-any.whl")).unwrap());
    for (name, contents) in [
        ("libtpu/libtpu.so", ""),
        ("libtpu-0.0.55.dist-info/METADATA", "Metadata-Version: 2.1\nName: libtpu\nVersion: 0.0.55\n"),
        ("libtpu-0.0.55.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("libtpu-0.0.55.dist-info/RECORD", ""),
    ] {
        wheel.start_file(name, SimpleFileOptions::default()).unwrap();
        wheel.write_all(contents.as_bytes()).unwrap();
    }
    wheel.finish().unwrap();
    folder.shell("${PYTHON:-python3} -m venv --without-pip venv").succeeds();
    let install = |home: &str, settings: &[(&str, &str)]| {
        let mut command = binary();
        command.current_dir(folder.path("")).args(["plugin", "install", "tpu"]).env("TF2HLO_HOME", home);
        Ended::of(command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", ".").envs(settings.iter().copied()))
    };
    let strict = [("PIP_USER", "1"), ("PIP_REQUIRE_VIRTUALENV", "1"), ("PIP_PREFIX", "p"), ("PIP_ROOT", "r")];
    for (home, settings) in [("strict", &strict[..]), ("bare", &[("PYTHON", "venv/bin/python")])] {
        install(home, settings).succeeds();
        assert!(folder.path(home).join("plugins/libtpu-0.0.55/libtpu/libtpu.so").is_file());
    }
    install("none", &[("PYTHON", "false")]).is_refused(&["false has no pip", "set PYTHON"]);
}
