//! Bundles and saved state that released versions wrote, which must keep loading.
//!
//! `tests/fixtures/formats/N` holds format N. The files are never written again. They came from
//! these commands, in `tests/fixtures/models`:
//!
//! ```sh
//! tf2hlo compile counter/model --signature serving_default --signature read -o counter.hlopkg
//! tf2hlo compile assorted/model --inputs assorted/inputs.npz -o assorted.hlopkg
//! tf2hlo compile assorted/model --signature noise -o noise.hlopkg
//! tf2hlo run counter/model --inputs counter/inputs.npz --steps 3 --save-state counter.safetensors
//! tf2hlo run counter/model --inputs counter/inputs.npz --steps 3 --save-state counter.npz
//! tf2hlo run assorted/model --signature noise --seed 7 --save-state noise.safetensors
//! ```
//!
//! The bundles that have files of inputs beside them came from `tests/fixtures/make_formats.py`.
//! `formats/coverage.rs` checks that those of format 2 together use the whole format.
//!
//! On a processor that their machine code does not fit, their StableHLO is compiled instead.

mod coverage;

use std::path::{Path, PathBuf};

use tf2hlo::{Device, LoadOptions, LoadedModel, Model, Port, Tensor, Tensors, io};

use crate::support::{fixture, tf2hlo};

fn formats() -> Vec<PathBuf> {
    let folders: Vec<_> = fixture("formats").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(folders.contains(&fixture("formats/1")));
    folders
}

fn load(path: &Path) -> LoadedModel {
    let mut options = LoadOptions::default();
    options.seed = Some(7);
    Model::open(path).unwrap().load_with(&Device::open("cpu").unwrap(), &options)
}

fn pair(name: &str, values: [f32; 2]) -> Tensors {
    [(name.to_owned(), Tensor::new(&[2], &values).unwrap())].into()
}

#[test]
fn bundles_keep_their_weights_state_and_checks() {
    for format in formats() {
        let model = load(&format.join("counter.hlopkg"));
        assert_eq!(model.run(None, &pair("amount", [1.0, 2.0])).unwrap(), pair("total", [12.0, 24.0]));
        let error = model.run(None, &pair("amount", [1.0, 600.0])).unwrap_err().to_string();
        assert!(error.contains("limit/Assert") && error.contains("the total is too large"), "{error}");
        assert_eq!(model.run(Some("read"), &Tensors::new()).unwrap(), pair("total", [12.0, 24.0]));
    }
}

/// They were compiled on processors with extensions that this one may lack, and that their code does not use.
#[test]
fn xla_has_nothing_to_say_about_bundles_from_other_processors() {
    for format in formats() {
        let (bundle, inputs) = (format.join("counter.hlopkg"), fixture("models/counter/inputs.npz"));
        let said = tf2hlo(&[&"run", &bundle, &"--inputs", &inputs]).stderr;
        assert!(said.lines().all(|line| line.contains("compiling the bundle's StableHLO")), "{said}");
    }
}

#[test]
fn bundles_keep_their_fixed_inputs() {
    for format in formats() {
        let model = load(&format.join("assorted.hlopkg"));
        let [mut inputs, expected] = ["inputs", "expected"]
            .map(|name| io::read(fixture(&format!("models/assorted/{name}.npz"))).unwrap());
        assert_eq!(model.run(None, &inputs).unwrap(), expected);
        inputs["n"] = Tensor::new(&[], &[2_i32]).unwrap();
        let error = model.run(None, &inputs).unwrap_err().to_string();
        assert!(error.contains("n = i32[] 3"), "{error}");
    }
}

#[test]
fn saved_variables_load_into_a_model_and_a_bundle() {
    for format in formats() {
        for state in ["counter.safetensors", "counter.npz"] {
            for model in [fixture("models/counter/model"), format.join("counter.hlopkg")] {
                let model = load(&model);
                model.set_state(&io::read(format.join(state)).unwrap()).unwrap();
                assert_eq!(
                    model.run(None, &pair("amount", [1.0, 2.0])).unwrap(),
                    pair("total", [18.0, 36.0])
                );
            }
        }
    }
}

#[test]
fn saved_random_state_carries_its_stream_on() {
    let draw = |model: &LoadedModel| model.run(Some("noise"), &Tensors::new()).unwrap();
    let unbroken = load(&fixture("models/assorted/model"));
    let [first, second] = [(); 2].map(|()| draw(&unbroken));
    assert_ne!(first, second);
    for format in formats() {
        for model in [fixture("models/assorted/model"), format.join("noise.hlopkg")] {
            let model = load(&model);
            model.set_state(&io::read(format.join("noise.safetensors")).unwrap()).unwrap();
            assert_eq!(draw(&model), second);
        }
    }
}

/// These came from `compile --inputs` with the models' first inputs, the last two with `--replicas 2`
/// and `--partitions 2`.
#[test]
fn bundles_keep_their_plans_kernels_and_devices() {
    for format in formats().into_iter().filter(|format| !format.ends_with("1")) {
        for signature in ["examples", "mapped"] {
            crate::clusters::check(&load(&format.join(format!("{signature}.hlopkg"))), signature);
        }
        for bundle in ["cnn", "recurrent", "replicas", "partitions"] {
            let model = if bundle == "recurrent" { bundle } else { "cnn" };
            let [inputs, expected] = ["inputs", "expected"]
                .map(|name| io::read(fixture(&format!("models/{model}/{name}.npz"))).unwrap());
            let outputs = load(&format.join(format!("{bundle}.hlopkg"))).run(None, &inputs).unwrap();
            for (name, want) in &expected {
                assert_eq!(crate::support::difference(&outputs[name], want, 1e-5), None, "{bundle}");
            }
        }
    }
}

/// Makes each recorded call of a bundle, in order, and compares with TensorFlow's outputs.
fn replay(bundle: &str, extension: &str, calls: usize) {
    let model = load(&fixture(&format!("formats/{bundle}.hlopkg")));
    let signature = model.signature(None).unwrap();
    for call in 0..calls {
        let read = |kind: &str, ports: &[Port]| -> Tensors {
            let saved = io::read(fixture(&format!("formats/{bundle}-{call}.{kind}.{extension}"))).unwrap();
            ports
                .iter()
                .map(|port| (port.name.clone(), saved[&port.name].convert(port.dtype).unwrap()))
                .collect()
        };
        let outputs = model.run(None, &read("inputs", &signature.inputs)).unwrap();
        crate::support::assert_close(&outputs, &read("expected", &signature.outputs));
    }
}

#[test]
fn every_kind_of_kernel_call_keeps_its_meaning() {
    for bundle in ["activations", "windows", "chains", "layers", "recurrence"] {
        replay(&format!("2/{bundle}"), "npz", 1);
    }
}

#[test]
fn narrow_weights_factorizations_and_sorts_keep_their_meaning() {
    for bundle in ["bf16", "int8", "routines"] {
        replay(&format!("3/{bundle}"), "npz", 1);
    }
}

/// The later calls have other shapes, so their clusters are compiled from the text in the bundle.
#[test]
fn every_kind_of_plan_step_keeps_its_meaning() {
    replay("2/steps", "json", 3);
}

/// `decoded.hlopkg` and `tables.hlopkg` came from `models/loops` as in `loops.rs`, and `tables.json` from
/// `--save-state` after the first call of `counted`.
#[test]
fn bundles_keep_their_host_loops_and_tables() {
    let check = |model: &LoadedModel, name| crate::clusters::check_in(&fixture("models/loops"), model, name);
    check(&load(&fixture("formats/3/decoded.hlopkg")), "decoded");
    let tables = fixture("formats/3/tables.hlopkg");
    let model = load(&tables);
    check(&model, "counted");
    check(&model, "looked_up");
    let [state, inputs] = ["formats/3/tables.json", "models/loops/looked_up-0.inputs.json"].map(fixture);
    let ran =
        tf2hlo(&[&"run", &tables, &"--signature=looked_up", &"--inputs", &inputs, &"--load-state", &state]);
    assert_eq!(ran.succeeds(), "counts: i64[5] 11 20 1 0 0\n");
}

/// `portable.hlopkg` is `models/cnn` for `cpu:x86-64-v3` with `--portable`. Another device compiles its VHLO.
#[test]
fn bundles_keep_their_vhlo_and_their_code_for_a_level_of_cpu() {
    let bundle = fixture("formats/3/portable.hlopkg");
    assert!(Model::open(&bundle).unwrap().bundle().unwrap().programs().all(|it| !it.program.vhlo.is_empty()));
    let [inputs, expected] = ["inputs", "expected"].map(|name| fixture(&format!("models/cnn/{name}.npz")));
    let plugin = tf2hlo_targets::Platform::Cpu.plugin_to_run(None).unwrap();
    for device in ["cpu", "plugin"] {
        let ended = tf2hlo(&[
            &"compare",
            &bundle,
            &"--inputs",
            &inputs,
            &"--expected",
            &expected,
            &"--device",
            &device,
            &"--plugin",
            &plugin,
        ]);
        assert_eq!(
            ended.stderr.is_empty(),
            device == "cpu" && cfg!(target_arch = "x86_64"),
            "{}",
            ended.stderr
        );
        ended.succeeds();
    }
}

#[test]
fn bundles_keep_their_ranges_and_their_kernels_skip_the_padding() {
    replay("3/open_images", "npz", 2);
    replay("3/open_sequences", "npz", 2);
    let too_long = [("x".to_owned(), Tensor::new(&[3, 33, 16], &[0.0_f32; 3 * 33 * 16]).unwrap())].into();
    let error = load(&fixture("formats/3/open_sequences.hlopkg")).run(None, &too_long).unwrap_err();
    assert!(error.to_string().contains("range of 17..32"), "{error}");
}
