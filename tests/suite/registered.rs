//! Ops whose kernels the user registers. The tests share one process, so each has ops of its own.

use std::collections::BTreeMap;

use tf2hlo::{Attribute, DType, Device, ErrorKind, Model, Request, Shape, Tensor, Tensors, register_op};

use crate::cli::Folder;

type Outcome = Result<Vec<Tensor>, Box<dyn std::error::Error + Send + Sync>>;

fn x() -> Tensors {
    [("x".to_owned(), Tensor::new(&[2], &[-10.0_f32, 40.0]).unwrap())].into()
}

fn scale_and_count(inputs: &[Tensor], factor: f32) -> Outcome {
    let scaled = inputs[0].values::<f32>()?.iter().map(|x| x * factor).collect::<Vec<_>>();
    Ok(vec![Tensor::new(inputs[0].dims(), &scaled)?, Tensor::new(&[1], &[scaled.len() as i32])?])
}

fn shown(outputs: Tensors) -> Vec<String> {
    let mut shown: Vec<_> = outputs.values().map(Tensor::to_string).collect();
    shown.sort();
    shown
}

/// A model in which `op` stands between `x` and an op on floats.
fn around(op: &str) -> Model {
    let (folder, float) = (Folder::of("loading/foreign"), "value { type: DT_FLOAT }");
    folder.write(
        "g.pbtxt",
        format!(
            "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' {float} }} }}
             node {{ name: 'own' op: '{op}' input: 'x' }}
             node {{ name: 'y' op: 'Neg' input: 'own' attr {{ key: 'T' {float} }} }}"
        ),
    );
    Model::open(folder.path("g.pbtxt")).unwrap()
}

fn call(model: Model) -> tf2hlo::Result<Tensors> {
    model.load(&Device::open("cpu").unwrap()).run(None, &x())
}

#[test]
fn a_registered_op_runs_in_a_model_its_bundle_and_its_frozen_graph() {
    const OP: &str = "Addons>ScaleAndCount";
    let (folder, cpu) = (Folder::of("loading/foreign"), Device::open("cpu").unwrap());
    let open = || Model::open(folder.path("model")).unwrap();
    let error = call(open()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("call `tf2hlo::register_op`"), "{error}");

    register_op(OP, &[], |inputs, attributes| {
        let expected = [
            ("T", Attribute::Type(DType::F32)),
            ("factor", Attribute::Float(2.5)),
            ("labels", Attribute::List(vec![Attribute::Bytes("a".into()), Attribute::Bytes("b".into())])),
            ("shape", Attribute::Shape(Shape::new(&[-1, 2]))),
        ];
        assert_eq!(*attributes, BTreeMap::from(expected.map(|(name, value)| (name.to_owned(), value))));
        scale_and_count(inputs, 2.5)
    });
    let expected = ["f32[2] 5.0 10.0", "i32[1] 3"];
    assert!(open().summarize("serving_default").unwrap().unsupported.is_empty());
    assert_eq!(shown(call(open()).unwrap()), expected);

    let mut request = Request::default();
    request.inputs = x();
    open().compile(&cpu, &[request]).unwrap().write(folder.path("m.hlopkg")).unwrap();
    let bundle = tf2hlo_runtime::Bundle::open(folder.path("m.hlopkg")).unwrap();
    assert_eq!(shown(bundle.load(&cpu).run(None, &x()).unwrap()), expected);
    folder.call("m.hlopkg", serde_json::json!([1, 2])).is_refused(&[OP, "no host kernel"]);

    // A frozen graph tells neither the order of the outputs nor the defaults.
    let frozen = || {
        let mut selection = tf2hlo::Selection::default();
        selection.fetches = vec!["PartitionedCall:0".into(), "PartitionedCall:1".into()];
        let model = Model::open_with(folder.path("graph.pb"), &selection)?;
        model.load(&cpu).run(None, &[("serving_default_x".to_owned(), x()["x"].clone())].into())
    };
    let error = frozen().unwrap_err().to_string();
    assert!(error.contains("does not tell the types of its results"), "{error}");
    register_op(OP, &[("y", DType::F32), ("idx", DType::I32)], |inputs, _| scale_and_count(inputs, 2.5));
    assert_eq!(shown(frozen().unwrap()), expected);
}

#[test]
fn the_user_of_a_result_tells_its_type() {
    register_op("Same", &[], |inputs, _| Ok(inputs.to_vec()));
    assert_eq!(shown(call(around("Same")).unwrap()), ["f32[2] 10.0 -40.0"]);
}

#[test]
fn an_op_that_tf2hlo_has_is_not_replaced() {
    register_op("Neg", &[], |_, _| Err("it was replaced".into()));
    register_op("Kept", &[], |inputs, _| Ok(inputs.to_vec()));
    assert_eq!(shown(call(around("Kept")).unwrap()), ["f32[2] 10.0 -40.0"]);
}

#[test]
fn a_function_that_goes_wrong_fails_the_call() {
    let fails = |op: &str, function: fn(&[Tensor]) -> Outcome, cause: &str| {
        register_op(op, &[], move |inputs, _| function(inputs));
        let error = call(around(op)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Check);
        let message = error.to_string();
        assert!(
            message.starts_with(&format!("node `own` ({op}) failed")) && message.contains(cause),
            "{message}"
        );
    };
    fails("Fails", |_| Err("no luck".into()), "no luck");
    fails("Panics", |inputs| panic!("{} inputs", inputs.len()), "panicked: 1 inputs");
    fails("TooMany", |inputs| scale_and_count(inputs, 1.0), "gave 2 results, expected 1");
    fails("WrongType", |_| Ok(vec![Tensor::new(&[], &[1.0_f64])?]), "f64[] as result 0, expected f32");
}

#[test]
fn an_unknown_op_is_named_with_its_package_and_the_way_out() {
    for (op, package) in [
        ("SimpleMLInferenceOpWithHandle", "Decision Forests"),
        ("IO>DecodeWebP", "TensorFlow I/O"),
        ("TFText>Unheard", "TensorFlow Text"),
        ("TFRA>CuckooHashTableFind", "Recommenders Addons"),
        ("Scann>ScannSearch", "ScaNN"),
        ("Acme>Widget", "the package `Acme`"),
        ("Widget", "outside TensorFlow"),
    ] {
        let message = call(around(op)).unwrap_err().to_string();
        assert!(message.contains(package) && message.contains(&format!("help: to run `{op}`")), "{message}");
    }
    let folder = Folder::of("loading/foreign");
    let said = ["Addons>ScaleAndCount", "tensorflow_addons", "`tf2hlo.register_op` in Python"];
    folder.call("model", serde_json::json!([1, 2])).is_refused(&said);
    let shown = folder.run("inspect model").succeeds();
    assert!(said.iter().all(|phrase| shown.contains(phrase)), "{shown}");
}
