//! With the feature `xla-rs`, lets the program find XLA's library and live beside it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(feature = "xla-rs") {
        println!("cargo::rerun-if-env-changed=XLA_EXTENSION_DIR");
        let folder = std::env::var("XLA_EXTENSION_DIR").unwrap_or_default();
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}/lib");
        // That library has an MLIR and an LLVM of its own, and must not bind to the program's.
        println!("cargo::rustc-link-arg=-Wl,--exclude-libs,ALL");
    }
}
