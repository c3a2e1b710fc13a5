//! With the feature `xla-rs`, finds out which library the `xla` crate links with.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(xla_from_wheel)");
    if cfg!(feature = "xla-rs") {
        println!("cargo::rerun-if-env-changed=XLA_EXTENSION_DIR");
        match env::var_os("XLA_EXTENSION_DIR") {
            None => println!(
                "cargo::error=set XLA_EXTENSION_DIR to what `python3 scripts/xla_extension.py` prints"
            ),
            Some(folder) if Path::new(&folder).join("lib/libtensorflow_cc.so.2").exists() => {
                println!("cargo::rustc-cfg=xla_from_wheel");
            }
            Some(_) => {}
        }
    }
}
