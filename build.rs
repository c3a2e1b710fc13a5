//! With the feature `xla-rs`, lets the program find XLA's library and live beside it.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "xla-rs") {
        return;
    }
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
