//! Embeds the third-party notices, and links XLA's library for the feature `xla-rs`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    copy_notices();
    if cfg!(feature = "xla-rs") {
        link_xla();
    }
}

/// `scripts/setup` generates the file and sets the variable. Another program that depends on this crate has neither.
fn copy_notices() {
    println!("cargo::rerun-if-env-changed=TF2HLO_NOTICES");
    let notices = env::var("TF2HLO_NOTICES").map_or(Vec::new(), |path| {
        println!("cargo::rerun-if-changed={path}");
        fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}; run scripts/setup"))
    });
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("notices.txt"), notices).expect("cannot write to OUT_DIR");
}

/// Lets the program find XLA's library and live beside it.
fn link_xla() {
    println!("cargo::rerun-if-env-changed=XLA_EXTENSION_DIR");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}/lib", env::var("XLA_EXTENSION_DIR").unwrap_or_default());

    // That library has an MLIR and an LLVM of its own, and neither side may bind to the other's. So
    // the program exports nothing, and its LLVM comes first, as this package's libraries do.
    println!("cargo::rustc-link-arg=-Wl,--exclude-libs,ALL");
    let tools = env::var_os("MLIR_SYS_220_PREFIX").map(|prefix| Path::new(&prefix).join("bin"));
    let mut llvm_config = Command::new(tools.unwrap_or_default().join("llvm-config"));
    let libraries = llvm_config.args(["--link-static", "--libs"]).output().expect("cannot run llvm-config");
    for flag in String::from_utf8_lossy(&libraries.stdout).split_whitespace() {
        println!("cargo::rustc-link-lib={}", flag.trim_start_matches("-l"));
    }
}
