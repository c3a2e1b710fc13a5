//! Compiling for several devices that are not here.

use crate::cli::Folder;

const SPREADS: [&str; 2] = ["--replicas 4", "--partitions 4"];

fn compile(spread: &str, target: &str) -> String {
    format!("compile model --inputs inputs.npz {spread} --target {target} -o m.hlopkg")
}

#[test]
#[ignore = "needs the cuda plugin"]
fn a_model_compiles_for_several_gpus() {
    for spread in SPREADS {
        Folder::with("cnn").run(&compile(spread, "cuda:h100")).succeeds();
    }
}

#[test]
#[ignore = "needs the tpu plugin"]
fn a_model_compiles_for_several_tpus() {
    let folder = Folder::with("cnn");
    for spread in SPREADS {
        folder.run_with_libtpu(&compile(spread, "tpu:v5e:2x2")).succeeds();
        let too_few = folder.run_with_libtpu(&compile(spread, "tpu:v5e:1x1"));
        too_few.is_refused(&["needs 4 devices", "the slice has 1"]);
    }
}
