//! Whole SavedModels through the Rust API. `tests/fixtures/make_models.py` says what each holds.

use tf2hlo::{
    Device, LoadOptions, LoadedModel, Model, Request, Selection, Shape, Stage, Target, Tensor, Tensors, io,
};

use crate::support::{assert_close, fixture};

fn open(name: &str) -> Model {
    Model::open(fixture(&format!("models/{name}/model"))).unwrap()
}

fn load(model: Model) -> LoadedModel {
    model.load(&Device::open("cpu").unwrap())
}

fn tensors(name: &str, file: &str) -> Tensors {
    io::read(fixture(&format!("models/{name}/{file}.npz"))).unwrap()
}

fn one(name: &str, dims: &[i64], values: &[f32]) -> Tensors {
    [(name.to_owned(), Tensor::new(dims, values).unwrap())].into()
}

fn stablehlo(name: &str, input: &str, dims: &[i64], target: Option<Target>) -> String {
    let mut request = Request::default();
    request.shapes.insert(input.to_owned(), Shape::new(dims));
    request.target = target;
    open(name).emit(&request, Stage::StableHlo, false).unwrap().0
}

#[test]
fn models_and_their_bundles_give_tensorflows_answers() {
    let (scratch, device) = (tempfile::tempdir().unwrap(), Device::open("cpu").unwrap());
    for name in ["cnn", "counter", "legacy", "text", "lookup", "recurrent", "training", "assorted"] {
        let (mut request, bundle) = (Request::default(), scratch.path().join(name));
        request.inputs = tensors(name, "inputs");
        open(name).compile(&device, std::slice::from_ref(&request)).unwrap().write(&bundle).unwrap();
        for model in [open(name), Model::open(&bundle).unwrap()].map(load) {
            let steps = if name == "training" { 3 } else { 1 };
            let outputs = (0..steps).map(|_| model.run(None, &request.inputs).unwrap()).collect::<Vec<_>>();
            assert_close(&outputs[steps - 1], &tensors(name, "expected"));
        }
    }
}

#[test]
fn tags_choose_the_graph() {
    let mut selection = Selection::default();
    selection.tags = vec!["negated".into(), "serve".into()];
    let model = load(Model::open_with(fixture("models/legacy/model"), &selection).unwrap());
    let negated: Vec<_> =
        tensors("legacy", "expected")["y"].values::<f32>().unwrap().iter().map(|y| -y).collect();
    assert_close(&model.run(None, &tensors("legacy", "inputs")).unwrap(), &one("y", &[3, 2], &negated));
}

#[test]
fn signatures_share_state_and_a_failed_call_leaves_it() {
    let model = load(open("counter"));
    let total = || model.run(Some("read"), &Tensors::new()).unwrap();
    assert_eq!(total(), one("total", &[2], &[10.0, 20.0]));
    model.run(None, &one("amount", &[2], &[1.0, 2.0])).unwrap();
    assert_eq!(total(), one("total", &[2], &[12.0, 24.0]));

    let error = model.run(None, &one("amount", &[2], &[1.0, 600.0])).unwrap_err().to_string();
    assert!(error.contains("limit") && error.contains("the total is too large"), "{error}");
    assert_eq!(total(), one("total", &[2], &[12.0, 24.0]));
    assert_eq!(model.state().unwrap(), total());
}

#[test]
fn state_that_does_not_fit_changes_nothing() {
    let model = load(open("counter"));
    let mut state = one("total", &[2], &[0.0, 0.0]);
    state.extend(one("scale", &[], &[5.0]));
    assert!(model.set_state(&state).unwrap_err().to_string().contains("`scale`, which no signature writes"));
    assert!(
        model
            .set_state(&one("total", &[1], &[0.0]))
            .unwrap_err()
            .to_string()
            .contains("expected total: f32[2]")
    );
    assert_eq!(model.run(Some("read"), &Tensors::new()).unwrap(), one("total", &[2], &[10.0, 20.0]));
}

#[test]
fn calls_from_many_threads_lose_no_update() {
    let model = load(open("counter"));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..25).for_each(|_| drop(model.run(None, &one("amount", &[2], &[1.0, 0.0])).unwrap()))
            });
        }
    });
    assert_eq!(model.state().unwrap(), one("total", &[2], &[210.0, 20.0]));
}

#[test]
fn a_size_that_is_an_input_gets_a_program_for_each_value() {
    let (model, mut inputs) = (load(open("assorted")), tensors("assorted", "inputs"));
    for n in [3, 1, 3, 0] {
        inputs["n"] = Tensor::new(&[], &[n]).unwrap();
        assert_eq!(
            *model.run(None, &inputs).unwrap()["y"].values::<i32>().unwrap(),
            [1, 2].repeat(n as usize)
        );
    }
}

#[test]
fn random_ops_are_fresh_on_each_call_and_repeat_under_a_seed() {
    let two_calls = |seed| {
        let mut options = LoadOptions::default();
        options.seed = seed;
        let model = open("assorted").load_with(&Device::open("cpu").unwrap(), &options);
        [(); 2].map(|()| model.run(Some("noise"), &Tensors::new()).unwrap())
    };
    let seeded = two_calls(Some(7));
    assert_ne!(seeded[0], seeded[1]);
    assert_eq!(seeded, two_calls(Some(7)));
    assert_ne!(seeded, two_calls(Some(8)));
    assert_ne!(two_calls(None), two_calls(None));
}

#[test]
fn tuning_applies_only_when_a_target_is_named() {
    let [plain, tuned] =
        [None, Some(Target::Cpu)].map(|target| stablehlo("cnn", "image", &[1, 9, 9, 3], target));
    for sign in ["feature_group_count = 8", "feature_group_count = 2", "stablehlo.rsqrt"] {
        assert!(plain.contains(sign) && !tuned.contains(sign), "{sign}");
    }
    assert!(!plain.contains("optimization_barrier"));
    // One for each tap of the depthwise convolution, and none for the two normalizations.
    assert_eq!(tuned.matches("stablehlo.multiply").count(), 9);
    assert_eq!([&plain, &tuned].map(|text| text.matches("stablehlo.dot_general").count()), [1, 2]);
}

#[test]
fn a_loop_stays_a_loop() {
    let [short, long] = [8, 8000].map(|steps| stablehlo("recurrent", "x", &[2, steps, 3], None));
    assert_eq!(long.matches("stablehlo.while").count(), 1);
    assert_eq!(short.lines().count(), long.lines().count());
}
