//! What a loaded model promises: about its files, its threads, its variables and its errors.

mod cache;
mod files;
pub mod threads;

use itertools::Itertools;
use tf2hlo::{Bundle, Device, ErrorKind, LoadedModel, Model, Request, Shape, Tensor, Tensors, io};

use crate::cli::Folder;
use crate::support::fixture;

pub fn load(folder: &Folder, name: &str) -> LoadedModel {
    Model::open(folder.path(name)).unwrap().load(&Device::open("cpu").unwrap())
}

fn vector(name: &str, values: &[f32]) -> Tensors {
    [(name.to_owned(), Tensor::new(&[values.len() as i64], values).unwrap())].into()
}

/// `model.mlir` multiplies rows of 256 numbers by `scale` times twice the identity, which it reads from
/// `model.safetensors`. The doubling is folded into the weights, which are then packed for a kernel.
fn dense_layer(scale: f32) -> Folder {
    let folder = Folder::with("counter");
    folder.write(
        "model.mlir",
        r#"!F = tensor<*xf32>
        func.func @main(%x: tensor<?x256xf32>, %w: tensor<!tf_type.resource<tensor<256x256xf32>>>) -> !F
            attributes {tf.entry_function = {inputs = "x,w", outputs = "y"}} {
          %read = "tf.ReadVariableOp"(%w) : (tensor<!tf_type.resource<tensor<256x256xf32>>>) -> !F
          %twice = "tf.AddV2"(%read, %read) : (!F, !F) -> !F
          %y = "tf.MatMul"(%x, %twice) : (tensor<?x256xf32>, !F) -> !F
          return %y : !F
        }"#,
    );
    let diagonal = (0..256 * 256).map(|at| if at % 257 == 0 { scale } else { 0.0 }).collect_vec();
    let weights = [("w".to_owned(), Tensor::new(&[256, 256], &diagonal).unwrap())].into();
    io::write(folder.path("model.safetensors"), &weights).unwrap();
    folder
}

fn rows_of(name: &str, rows: i64, value: f32) -> Tensors {
    [(name.to_owned(), Tensor::new(&[rows, 256], &vec![value; rows as usize * 256]).unwrap())].into()
}

#[test]
fn further_shapes_import_nothing_and_prepare_no_weight() {
    let count = |ended: &crate::support::Ended, stage: &str| {
        assert_eq!(ended.status, Some(0), "{}", ended.stderr);
        let lines = ended.stderr.lines().filter_map(|line| Some(line.split_once(" ms ")?.1.trim()));
        lines.filter(|name| name.starts_with(stage)).map(str::to_owned).collect_vec()
    };
    let ended = dense_layer(1.0).run("compile model.mlir --shape x=8x256 x=9x256 x=30x256 --timings -o m");
    assert_eq!(count(&ended, "lower").len(), 3);
    assert_eq!(count(&ended, "import"), ["import \"main\""]);
    assert_eq!(count(&ended, "prepare weights"), ["prepare weights"]);

    // This model's init op fills tables from an asset.
    let ended = Folder::with("lookup").run("compile model --shape ids=1 ids=2 ids=3 --timings -o m");
    assert_eq!(count(&ended, "import"), ["import \"serving_default\""]);
    assert_eq!(count(&ended, "initialize"), ["initialize"]);
}

#[test]
fn programs_for_all_shapes_hold_the_same_prepared_weights() {
    let model =
        tf2hlo_compiler::Model::open(&dense_layer(1.0).path("model.mlir"), &Default::default()).unwrap();
    for kernels in [true, false] {
        let programs = [8, 9].map(|rows| {
            let mut request = Request::default();
            request.shapes.insert("x".to_owned(), Shape::new(&[rows, 256]));
            (request.target, request.kernels) = (Some(tf2hlo::Target::Cpu), kernels);
            model.lower(&request).unwrap()
        });
        let [first, second] = programs.each_ref().map(|program| {
            assert_eq!(program.needs.kernels, kernels);
            let (_, weights) = program.tensors().find(|(_, x)| x.count() == 256 * 256).unwrap();
            assert_eq!(weights.values::<f32>().unwrap()[0], 2.0);
            weights.bytes().as_ptr()
        });
        assert_eq!(first, second);
    }
}

#[test]
fn a_program_that_needs_more_memory_than_there_is_is_refused() {
    let folder = Folder::with("counter");
    folder.write(
        "model.mlir",
        r#"func.func @main(%x: tensor<2xf32>) -> tensor<*xf32> {
          %shape = "tf.Const"() {value = dense<[300000, 400000, 2]> : tensor<3xi32>} : () -> tensor<3xi32>
          %y = "tf.BroadcastTo"(%x, %shape) : (tensor<2xf32>, tensor<3xi32>) -> tensor<*xf32>
          return %y : tensor<*xf32>
        }"#,
    );
    let error = load(&folder, "model.mlir").run(None, &vector("arg0", &[1.0, 2.0])).unwrap_err().to_string();
    assert!(error.contains("cannot run `main`") && error.contains("out of memory"), "{error}");
}

#[test]
fn warming_up_changes_no_variable() {
    // The old bundle's code asks to write its variables in place.
    for path in ["models/counter/model", "formats/2/counter.hlopkg"] {
        let model = Model::open(fixture(path)).unwrap().load(&Device::open("cpu").unwrap());
        let amount = vector("amount", &[1.0, 2.0]);
        for total in [[12.0, 24.0], [14.0, 28.0]] {
            model.warm_up(None, &amount).unwrap();
            assert_eq!(model.run(None, &amount).unwrap(), vector("total", &total));
        }
    }
}

#[test]
fn a_bundle_alone_saves_and_loads_its_state() {
    let load =
        || Bundle::open(fixture("formats/2/counter.hlopkg")).unwrap().load(&Device::open("cpu").unwrap());
    let (first, second, amount) = (load(), load(), vector("amount", &[1.0, 2.0]));
    first.run(None, &amount).unwrap();
    second.set_state(&first.state().unwrap()).unwrap();
    assert_eq!(second.run(None, &amount).unwrap(), vector("total", &[14.0, 28.0]));
    assert_eq!(second.set_state(&amount).unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn errors_have_kinds_that_are_the_same_for_a_model_and_a_bundle() {
    let folder = Folder::with("counter");
    for path in [folder.path("model"), fixture("formats/2/counter.hlopkg")] {
        let model = Model::open(path).unwrap().load(&Device::open("cpu").unwrap());
        let kind = |signature, inputs| model.run(signature, &inputs).unwrap_err().kind();
        assert_eq!(kind(None, vector("amount", &[1.0, 600.0])), ErrorKind::Check);
        assert_eq!(kind(None, vector("amount", &[1.0])), ErrorKind::Input);
        assert_eq!(kind(Some("other"), Tensors::new()), ErrorKind::Input);
    }
    for missing in ["nothing", "nothing.hlopkg"] {
        assert_eq!(Model::open(folder.path(missing)).err().unwrap().kind(), ErrorKind::File);
    }
    assert_eq!(Device::open("quantum").unwrap_err().kind(), ErrorKind::Device);
    for (op, kind) in [("Unheard", ErrorKind::Unsupported), ("MatrixInverse", ErrorKind::Invalid)] {
        let text = r#"func.func @main(%x: tensor<2xf32>) -> tensor<*xf32> {
            %y = "tf.OP"(%x) : (tensor<2xf32>) -> tensor<*xf32>
            return %y : tensor<*xf32>
        }"#;
        folder.write("model.mlir", text.replace("OP", op));
        assert_eq!(
            load(&folder, "model.mlir").run(None, &vector("arg0", &[1.0, 2.0])).unwrap_err().kind(),
            kind
        );
    }
}
