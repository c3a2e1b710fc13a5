//! Compiling for several devices that are not here.

use crate::cli::Folder;

#[test]
#[ignore = "needs the cuda and tpu plugins"]
fn targets_compile_for_several_devices() {
    let folder = Folder::with("cnn");
    for flag in ["--replicas 4", "--partitions 4"] {
        let line = |target| format!("compile model --inputs inputs.npz {flag} --target {target} -o m.hlopkg");
        folder.run(&line("cuda:h100")).succeeds();
        folder.run_with_libtpu(&line("tpu:v5e:2x2")).succeeds();
        folder.run_with_libtpu(&line("tpu:v5e:1x1")).is_refused(&["needs 4 devices", "the slice has 1"]);
    }
}
