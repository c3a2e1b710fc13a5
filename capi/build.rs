//! Gives both builds one name, so that either can take the other's place under a program that is linked already.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Its threads and its handlers for exit outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtf2hlo.so.1,-z,nodelete");
}
