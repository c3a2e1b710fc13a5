//! Programs on several devices: `--replicas`, `--partitions`, and models with replicas of their own.

mod replicate;
mod rows;
mod targets;

use tf2hlo::{Device, Request, Selection, Tensor, Tensors, io};
use tf2hlo_compiler::Model;
use tf2hlo_program::Program;
use tf2hlo_runtime::Session;

use crate::cli::Folder;
use crate::support::difference;

/// The numbers 0, 1, 2... in a tensor of these sizes.
fn counting(dims: &[i64]) -> Tensor {
    Tensor::new(dims, &(0..dims.iter().product()).map(|n: i64| n as f32).collect::<Vec<_>>()).unwrap()
}

fn arguments(tensors: impl IntoIterator<Item = Tensor>) -> Tensors {
    tensors.into_iter().enumerate().map(|(index, tensor)| (format!("arg{index}"), tensor)).collect()
}

/// A folder with `model.mlir`, in which `!F`, `!I` and `!B` stand for tensors of any shape.
pub fn with_mlir(text: &str) -> Folder {
    let folder = Folder::with("counter");
    let mut text = text.to_owned();
    for (name, element) in [("!F", "f32"), ("!I", "i32"), ("!B", "i1")] {
        text = text.replace(name, &format!("tensor<*x{element}>"));
    }
    folder.write("model.mlir", text);
    folder
}

fn open(folder: &Folder) -> Model {
    Model::open(&folder.path("model.mlir"), &Selection::default()).unwrap()
}

impl Folder {
    /// Runs a command with `-o out.npz`, and compares that with `expected.npz`.
    #[track_caller]
    fn matches_tensorflow(&self, line: &str) {
        let ended = self.run(&format!("{line} --inputs inputs.npz -o out.npz"));
        assert_eq!(ended.stderr, "", "{line}");
        ended.succeeds();
        let outputs = io::read(self.path("out.npz")).unwrap();
        for (name, expected) in io::read(self.path("expected.npz")).unwrap() {
            assert_eq!(difference(&outputs[&name], &expected, 1e-4), None, "{line}: {name}");
        }
    }
}

#[test]
fn replicas_and_partitions_give_tensorflows_answers() {
    // The batches have 2, 2, 4 and 3 rows.
    for (model, flags) in [
        ("cnn", "--replicas 2"),
        ("cnn", "--replicas 2 --partitions 2"),
        ("recurrent", "--replicas 3"),
        ("lookup", "--replicas 3"),
        ("legacy", "--replicas 2 --device cpu:1"),
        ("legacy", "--partitions 3"),
    ] {
        Folder::with(model).matches_tensorflow(&format!("run model {flags}"));
    }
}

#[test]
fn a_bundle_keeps_its_devices() {
    let folder = Folder::with("cnn");
    let printed = folder.run("compile model --shape 7x9x9x3 --replicas 4 -o m.hlopkg").succeeds();
    assert!(printed.contains("f32[8,9,9,3] or fewer rows"), "{printed}");
    folder.matches_tensorflow("run m.hlopkg");
    folder.matches_tensorflow("run m.hlopkg --replicas 4");
    folder.run("run m.hlopkg --inputs inputs.npz --device cpu:1").succeeds();
    folder.run("run m.hlopkg --inputs inputs.npz --replicas 2").is_refused(&["another number of replicas"]);
}

#[test]
fn replicas_split_a_range_of_batches_and_round_up_exported_text() {
    let folder = Folder::with("legacy");
    let printed =
        folder.run("compile model --shape x=n,70 --range n=3..3 --replicas 2 -o m.hlopkg").succeeds();
    assert!(printed.contains("n=3..4"), "{printed}");
    folder.matches_tensorflow("run m.hlopkg");
    folder.run("compile model --shape x=n,70 --range n=1..5 --replicas 2 -o m.hlopkg").succeeds();
    folder.matches_tensorflow("run m.hlopkg");
    let text = folder.run("compile model --shape 7x70 --replicas 4 --emit stablehlo -o -").succeeds();
    assert!(text.contains("%arg0: tensor<8x70xf32>"), "{text}");
}

#[test]
fn variables_can_be_partitioned_but_not_replicated() {
    let folder = Folder::with("counter");
    folder.run("run model --inputs inputs.npz --replicas 2").is_refused(&["2 replicas", "writes variable"]);
    let run = |flags| folder.run(&format!("run model --inputs inputs.npz --steps 3{flags}")).succeeds();
    assert_eq!(run(" --partitions 2"), run(""));
}

#[test]
fn impossible_numbers_of_devices_are_refused() {
    let folder = Folder::with("cnn");
    assert_eq!(folder.run("run model --inputs inputs.npz --replicas 0").status, Some(2));
    folder.run("run model --inputs inputs.npz --replicas 300").is_refused(&["runs on 300 devices"]);
    folder.run("run model --inputs inputs.npz --partitions 99999999999").is_refused(&["at most"]);
}

/// `x @ w`, for a weight of 128 by 256 that `annotate` turns into `%v`.
fn product(annotate: &str) -> Folder {
    let elements = counting(&[128, 256]);
    let hex: String = elements.bytes().iter().map(|byte| format!("{byte:02X}")).collect();
    with_mlir(&format!(
        r#"func.func @main(%x: tensor<?x128xf32>) -> !F {{
          %w = "tf.Const"() {{value = dense<"0x{hex}"> : tensor<128x256xf32>}} : () -> !F
          %v = {annotate} : (!F) -> !F
          %y = "tf.MatMul"(%x, %v) : (tensor<?x128xf32>, !F) -> !F
          return %y : !F
        }}"#
    ))
}

/// The sizes of each device's buffers, once the outputs are seen to be those of one device.
fn footprint(folder: &Folder, inputs: &Tensors, replicas: usize, partitions: usize) -> Vec<Vec<u64>> {
    let (model, mut request) = (open(folder), Request::default());
    request.inputs = inputs.clone();
    let expected = call(&model.lower(&request).unwrap(), inputs);
    (request.replicas, request.partitions) = (replicas, partitions);
    let spread = model.lower(&request).unwrap();
    assert_eq!(difference(&call(&spread, inputs)["result0"], &expected["result0"], 1e-5), None);
    buffer_sizes(&spread, inputs)
}

fn loaded(program: &Program) -> (Session, tf2hlo_runtime::Executable) {
    let session = Session::new(&Device::open("cpu").unwrap());
    let executable = session.load(session.device(), &program.clone().into()).unwrap();
    (session, executable)
}

fn call(program: &Program, inputs: &Tensors) -> Tensors {
    let (session, executable) = loaded(program);
    session.transact(|it| it.call(&executable, inputs)).unwrap()
}

fn buffer_sizes(program: &Program, inputs: &Tensors) -> Vec<Vec<u64>> {
    let (session, executable) = loaded(program);
    session.transact(|it| it.footprint(&executable, inputs)).unwrap()
}

#[test]
fn each_device_holds_only_its_part() {
    let (folder, inputs) = (product(r#""tf.Identity"(%w)"#), arguments([counting(&[8, 128])]));
    let (x, w) = (8 * 128 * 4, 128 * 256 * 4);
    assert_eq!(footprint(&folder, &inputs, 4, 1), [[x / 4, w]; 4]);
    assert_eq!(footprint(&folder, &inputs, 1, 4), [[x, w / 4]; 4]);
    assert_eq!(footprint(&folder, &inputs, 2, 2), [[x / 2, w / 2]; 4]);
    // The last of three parts of 256 columns is padded.
    assert_eq!(footprint(&folder, &inputs, 1, 3), [[x, 128 * 86 * 4]; 3]);
}

#[test]
fn shardings_are_honoured() {
    // A grid of 2 by 1, with each tile on two of the devices 3, 1, 2, 0.
    let folder =
        product(r#""tf.XlaSharding"(%w) {sharding = "\08\03\1A\03\02\01\02\22\04\03\01\02\00\30\01"}"#);
    let inputs = arguments([counting(&[8, 128])]);
    assert_eq!(footprint(&folder, &inputs, 1, 4), [[8 * 128 * 4, 64 * 256 * 4]; 4]);
    let printed = folder.run("compile model.mlir --shape 8x128 --partitions 4 --emit hlo -o -").succeeds();
    assert!(printed.contains("sharding={devices=[2,1,2]1,3,0,2 last_tile_dim_replicate}"), "{printed}");
    folder.run("compile model.mlir --shape 8x128 --partitions 2 -o m").is_refused(&["is for 4 devices"]);
}
