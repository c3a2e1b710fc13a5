//! Signatures that run as host ops and device clusters. `tests/fixtures/make_clusters.py` has them.

use std::path::{Path, PathBuf};

use tf2hlo::{Bundle, Device, LoadedModel, Model, Port, Tensor, Tensors, io};

use crate::support::{assert_close, difference, fixture, tf2hlo};

const SIGNATURES: [&str; 7] = ["examples", "masked", "centered", "longest", "mapped", "counted", "placed"];

fn path(name: &str) -> PathBuf {
    fixture(&format!("models/clusters/{name}"))
}

pub fn load(path: &Path) -> LoadedModel {
    Model::open(path).unwrap().load(&Device::open("cpu").unwrap())
}

pub fn read(path: &Path, ports: &[Port]) -> Tensors {
    let tensors = io::read(path).unwrap();
    ports.iter().map(|port| (port.name.clone(), tensors[&port.name].convert(port.dtype).unwrap())).collect()
}

/// Makes each recorded call of a signature, and compares with TensorFlow.
pub fn check(model: &LoadedModel, name: &str) {
    check_in(&path(""), model, name);
}

pub fn check_in(folder: &Path, model: &LoadedModel, name: &str) {
    let signature = model.signature(Some(name)).unwrap();
    let calls = (0..)
        .map(|index| [".inputs", ".expected"].map(|kind| folder.join(format!("{name}-{index}{kind}.json"))));
    let calls: Vec<_> = calls.take_while(|[inputs, _]| inputs.exists()).collect();
    assert!(!calls.is_empty());
    for [inputs, expected] in calls {
        let outputs = model
            .run(Some(name), &read(&inputs, &signature.inputs))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_close(&outputs, &read(&expected, &signature.outputs));
    }
}

fn compile(name: &str, bundle: &Path) {
    let inputs = path(&format!("{name}-0.inputs.json"));
    tf2hlo(&[&"compile", &path("model"), &"--signature", &name, &"--inputs", &inputs, &"-o", &bundle])
        .succeeds();
}

fn clusters(name: &str) -> Vec<String> {
    Model::open(path("model")).unwrap().summarize(name).unwrap().clusters
}

#[test]
fn the_model_gives_tensorflows_answers() {
    let model = load(&path("model"));
    SIGNATURES.into_iter().for_each(|name| check(&model, name));
}

#[test]
fn bundles_give_them_for_other_data_than_they_were_compiled_with() {
    let scratch = tempfile::tempdir().unwrap();
    for name in SIGNATURES {
        let bundle = scratch.path().join(name);
        compile(name, &bundle);
        check(&load(&bundle), name);
    }
}

#[test]
fn the_runtime_alone_runs_what_was_compiled_and_names_what_was_not() {
    let scratch = tempfile::tempdir().unwrap();
    let bundle = scratch.path().join("centered.hlopkg");
    compile("centered", &bundle);
    let model = Bundle::open(&bundle).unwrap().load(&Device::open("cpu").unwrap());
    let signature = model.signature(None).unwrap();
    let outputs = model.run(None, &read(&path("centered-0.inputs.json"), &signature.inputs)).unwrap();
    assert_close(&outputs, &read(&path("centered-0.expected.json"), &signature.outputs));
    let other = [("x".to_owned(), Tensor::new(&[12], &[1.0_f32; 12]).unwrap())].into();
    let error = model.run(None, &other).unwrap_err().to_string();
    assert!(error.contains("was not compiled for") && error.contains("f32[12]"), "{error}");
}

#[test]
fn products_stay_on_the_device_and_each_cut_has_its_cause() {
    let places = |name| {
        clusters(name).iter().map(|line| line.split(':').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(places("examples"), ["host", "device", "host"]);
    assert_eq!(places("masked"), ["device", "host", "device"]);
    assert!(clusters("masked")[1].contains("(Where) has a size that depends on data"));
    assert!(clusters("longest").last().unwrap().contains("(OneHot) has a size that depends on data"));
    assert!(clusters("placed").is_empty());
    let shown = tf2hlo(&[&"inspect", &path("model"), &"--signature", &"examples"]).succeeds();
    assert!(shown.contains("cluster     host") && !shown.contains("unsupported"), "{shown}");
}

#[test]
fn a_failure_on_the_host_undoes_what_a_device_wrote() {
    let model = load(&path("model"));
    let inputs =
        [("x", Tensor::new(&[2], &[5.0_f32, 6.0])), ("text", Tensor::from_strings(&[], vec![b"?".into()]))];
    let inputs = inputs.map(|(name, tensor)| (name.to_owned(), tensor.unwrap())).into();
    let error = model.run(Some("counted"), &inputs).unwrap_err().to_string();
    assert!(error.contains("parse") && error.contains("11?"), "{error}");
    check(&model, "counted");
}

#[test]
fn text_of_one_program_says_what_stands_in_the_way() {
    tf2hlo(&[
        &"compile",
        &path("model"),
        &"--signature",
        &"examples",
        &"--shape",
        &"2",
        &"--emit",
        &"stablehlo",
        &"-o",
        &"-",
    ])
    .is_refused(&["ParseExampleV2", "help:", "--cluster 0"]);
    let inputs = path("examples-0.inputs.json");
    let text = tf2hlo(&[
        &"compile",
        &path("model"),
        &"--signature",
        &"examples",
        &"--inputs",
        &inputs,
        &"--emit",
        &"stablehlo",
        &"--cluster",
        &"0",
        &"-o",
        &"-",
    ]);
    assert!(text.succeeds().contains("stablehlo.dot_general"));
}

#[test]
fn a_device_map_launches_each_cluster_where_it_is_placed() {
    let scratch = tempfile::tempdir().unwrap();
    let (inputs, outputs) = (path("placed-0.inputs.json"), scratch.path().join("outputs.npz"));
    let run = |map: &str| {
        tf2hlo(&[
            &"run",
            &path("model"),
            &"--signature",
            &"placed",
            &"--inputs",
            &inputs,
            &"--device-map",
            &map,
            &"-o",
            &outputs,
            &"--timings",
        ])
    };
    let ended = run("CPU:1=cpu:1,/device:CPU:2=cpu:2");
    let launches: Vec<_> = ended.stderr.lines().filter(|line| line.contains("launch")).collect();
    assert!(
        matches!(launches[..], [first, second] if first.contains("on cpu:1") && second.contains("on cpu:2")),
        "{}",
        ended.stderr
    );
    let model = Model::open(path("model")).unwrap();
    let ports = &model.signature(Some("placed")).unwrap().outputs;
    assert_close(&read(&outputs, ports), &read(&path("placed-0.expected.json"), ports));

    run("CPU:1=cpu:1").is_refused(&["CPU:2", "--device-map"]);
    run("CPU:1=cpu,cpu:1=cpu:1").is_refused(&["twice"]);
    run("CPU:1=cpu,CPU:2=quantum").is_refused(&["no device `quantum`"]);
}

#[test]
fn ever_changing_sizes_stop_compiling_and_keep_their_answers() {
    let model = load(&path("model"));
    let signature = model.signature(Some("examples")).unwrap();
    let (inputs, expected) = (
        read(&path("examples-0.inputs.json"), &signature.inputs),
        read(&path("examples-0.expected.json"), &signature.outputs),
    );
    let (examples, logits) = (inputs[0].strings(), expected["logits"].values::<f32>().unwrap());
    let check = |rows: i64| {
        let batch =
            Tensor::from_strings(&[rows], examples.iter().cycle().take(rows as usize).cloned().collect());
        let outputs =
            model.run(Some("examples"), &[("serialized".to_owned(), batch.unwrap())].into()).unwrap();
        let want: Vec<_> = logits.iter().cycle().take(3 * rows as usize).copied().collect();
        assert_eq!(difference(&outputs["logits"], &Tensor::new(&[rows, 3], &want).unwrap(), 1e-5), None);
    };
    // One exact shape, and a capacity for each doubling.
    assert_eq!(crate::sizes::count_waits(|| (1..=64).for_each(check)), 7);

    for rows in 1..=7_u8 {
        let x: Vec<_> = (1..=rows).map(f32::from).collect();
        let outputs =
            model.run(Some("centered"), &[("x".to_owned(), Tensor::new(&[rows.into()], &x).unwrap())].into());
        let want: Vec<_> = x.iter().map(|x| x - f32::from(rows + 1) / 2.0).collect();
        assert_eq!(
            difference(&outputs.unwrap()["y"], &Tensor::new(&[rows.into()], &want).unwrap(), 1e-5),
            None
        );
    }
}

#[test]
fn ops_that_run_nowhere_are_named_together() {
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("model.mlir");
    let text = r#"func.func @main(%text: tensor<!tf_type.string>) -> tensor<f32> {
        %file = "tf.ReadFile"(%text) : (tensor<!tf_type.string>) -> tensor<!tf_type.string> loc("load")
        %x = "tf.StringToNumber"(%file) : (tensor<!tf_type.string>) -> tensor<f32>
        %y = "tf.Unheard"(%x) : (tensor<f32>) -> tensor<f32> loc("odd")
        func.return %y : tensor<f32>
    }"#;
    std::fs::write(&model, text).unwrap();
    tf2hlo(&[&"compile", &model, &"-o", &scratch.path().join("out")])
        .is_refused(&["2 nodes", "load", "files", "odd"]);
}

#[test]
fn a_one_hot_of_the_hosts_indices_stays_there_unless_a_device_uses_it() {
    for (last, has_cluster) in [("Identity", false), ("Exp", true)] {
        let folder = crate::parallel::with_mlir(&format!(
            r#"func.func @main(%words: tensor<3x!tf_type.string>) -> !F {{
              %depth = "tf.Const"() {{value = dense<2> : tensor<i32>}} : () -> !I
              %on = "tf.Const"() {{value = dense<0.0> : tensor<f32>}} : () -> !F
              %off = "tf.Const"() {{value = dense<0xFF800000> : tensor<f32>}} : () -> !F
              %lengths = "tf.StringLength"(%words) : (tensor<3x!tf_type.string>) -> !I
              %hot = "tf.OneHot"(%lengths, %depth, %on, %off) : (!I, !I, !F, !F) -> !F
              %y = "tf.{last}"(%hot) : (!F) -> !F
              return %y : !F
            }}"#
        ));
        let model = Model::open(folder.path("model.mlir")).unwrap();
        let places = model.summarize(&model.signature(None).unwrap().name).unwrap().clusters;
        assert_eq!(places.iter().any(|place| place.starts_with("device: 2 ops")), has_cluster, "{places:?}");
        let words = Tensor::from_strings(&[3], vec![b"a".into(), b"".into(), b"long".into()]).unwrap();
        let outputs = model.load(&Device::open("cpu").unwrap()).run(None, &[("arg0".into(), words)].into());
        let [on, off] = if has_cluster { [1.0, 0.0] } else { [0.0, f32::NEG_INFINITY] };
        assert_eq!(outputs.unwrap()[0], Tensor::new(&[3, 2], &[off, on, on, off, off, off]).unwrap());
    }
}
