//! MLIR text as a model, and what is said about text that is wrong.

use std::fs;

use tf2hlo::{Device, Model, Selection, Tensor, Tensors};

use crate::support::fixture;

fn text(name: &str) -> String {
    fs::read_to_string(fixture(&format!("mlir/{name}"))).unwrap()
}

fn open(name: &str, text: &str, fetches: &[&str]) -> tf2hlo::Result<Model> {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join(name), text).unwrap();
    let mut selection = Selection::default();
    selection.fetches = fetches.iter().map(|&fetch| fetch.to_owned()).collect();
    Model::open_with(scratch.path().join(name), &selection)
}

/// Calls the only signature with `[1, 2]` as its first input, and true as its second.
fn call(model: tf2hlo::Result<Model>) -> tf2hlo::Result<Tensors> {
    let model = model?;
    let values = [Tensor::new(&[2], &[1_f32, 2.0])?, Tensor::from_scalars(flag(), [true])?];
    let inputs = model.signature(None)?.inputs.iter().map(|port| port.name.clone()).zip(values).collect();
    model.load(&Device::open("cpu")?).run(None, &inputs)
}

fn flag() -> tf2hlo::TensorType {
    tf2hlo::TensorType::new(tf2hlo::DType::Bool, [])
}

#[track_caller]
fn gives(model: tf2hlo::Result<Model>, output: &str, expected: [f32; 2]) {
    assert_eq!(call(model).unwrap()[output], Tensor::new(&[2], &expected).unwrap());
}

#[track_caller]
fn is_refused(model: tf2hlo::Result<Model>, phrases: &[&str]) {
    let message = call(model).unwrap_err().to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "no {phrases:?} in: {message}");
}

#[test]
fn a_function_runs_with_any_line_ends() {
    let plain = text("function.mlir");
    gives(open("a.mlir", &plain, &[]), "y", [3.0, 2.0]);
    gives(open("a.mlir", &format!("\u{feff}{}", plain.replace('\n', "\r\n")), &[]), "y", [3.0, 2.0]);
    gives(open("a.mlir", &plain.replace("tf.entry_function", "tf.other"), &[]), "result0", [3.0, 2.0]);
}

#[test]
fn a_property_that_no_rule_reads_is_refused() {
    let changed = text("function.mlir").replace("exclusive = false", "sideways = true");
    is_refused(open("a.mlir", &changed, &[]), &["a.mlir:12:10", "`sideways`"]);
}

#[test]
fn a_graph_gives_its_unused_values_or_its_fetches() {
    let graph = text("graph.mlir");
    gives(open("a.mlir", &graph, &[]), "square:0", [1.0, 4.0]);
    gives(open("a.mlir", &graph, &["merge"]), "merge", [-1.0, -2.0]);
    is_refused(open("a.mlir", &graph, &["neg"]), &["`neg`", "may be dead"]);
    is_refused(open("a.mlir", &graph, &["absent"]), &["no node `absent`"]);

    let bare: String = graph.lines().flat_map(|line| [line.split(" loc(").next().unwrap(), "\n"]).collect();
    gives(open("a.mlir", &bare, &[]), "result0", [1.0, 4.0]);
    is_refused(open("a.mlir", &bare, &["merge"]), &["show_debug_info"]);
}

#[test]
fn public_functions_are_signatures_that_share_variables() {
    let model = Model::open(fixture("mlir/saved_model.mlir")).unwrap();
    assert_eq!(model.signature_names(), ["add", "read"]);
    let model = model.load(&Device::open("cpu").unwrap());
    let inputs = Tensors::from([("x".to_owned(), Tensor::new(&[2], &[1_f32, 2.0]).unwrap())]);
    let sum = model.run(Some("add"), &inputs).unwrap()["sum"].clone();
    assert_eq!(sum, Tensor::new(&[2], &[11_f32, 12.0]).unwrap());
    assert_eq!(model.run(Some("read"), &Tensors::new()).unwrap()["result0"], sum);
}

#[test]
fn the_tf_stage_is_a_model_again() {
    let (scratch, model) = (tempfile::tempdir().unwrap(), fixture("mlir/saved_model.mlir"));
    for (name, options) in [("beside.mlir", &[][..]), ("inside.mlir", &["--embed-weights"])] {
        let path = scratch.path().join(name);
        let mut command = crate::support::binary();
        command.arg("compile").arg(&model).args(["--signature", "add", "--emit", "tf"]).args(options);
        crate::support::Ended::of(command.arg("-o").arg(&path)).succeeds();
        gives(Model::open(&path), "sum", [11.0, 12.0]);
    }
}

#[test]
fn a_passthrough_op_runs_or_is_named_in_the_error() {
    let graph = text("passthrough.pbtxt");
    gives(open("a.pbtxt", &graph, &[]), "custom:0", [-1.0, -2.0]);
    for (from, to, problem) in [
        ("return %0", "return %7", "mlir_module:3:10"),
        ("@main", "@other", "no function `main`"),
        ("(%a: tensor<2xf32>)", "(%a: tensor<2xf32>, %b: tensor<2xf32>)", "expected 2"),
        ("xf32", "xi32", "expected tensor<2xi32>"),
        ("<2x", "<3x", "does not have the shape"),
    ] {
        is_refused(open("a.pbtxt", &graph.replace(from, to), &[]), &["custom", problem]);
    }
}

#[test]
fn ill_formed_text_is_an_error_at_its_own_line_and_column() {
    let graph = text("graph.mlir");
    let merge = "tf_executor.Merge %no, %neg : tensor<2xf32>";
    let late = "\"tf_executor.Merge\"(%c3, %neg) : (!tf_executor.control, tensor<2xf32>) \
                -> (tensor<2xf32>, tensor<i32>, !tf_executor.control) //";
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (from, to, place, problem) in [
        (merge, late, ":8:23", "control operand 0 before the data operand 1"),
        ("(%yes)", "(%maybe)", ":7:51", "undeclared"),
        ("(%yes)", "(%y)", ":7:42", "before it is defined"),
        ("Switch %x, %p", "Switch %p, %p", ":6:41", "different type"),
        (
            "%no, %yes, %c2 = tf_executor.Switch %x, %p",
            "%no, %yes, %c2 = tf_executor.Switch %x",
            ":6:22",
            "expected 2",
        ),
        ("Merge %no, %neg", "Merge %neg, %neg", ":", "leaves unused"),
        ("tf_executor.Switch", "tf_executor.Swatch", ":6:22", "generic form"),
        ("    tf_executor.fetch", "  ^next:", ":10:3", "only one block"),
        ("    tf_executor.fetch", "    tf_executor.yield", ":10:5", "must end its region"),
        ("  return", "  \"tf.NoOp\"() : () -> ()", ":2:1", "does not end in `func.return`"),
        ("T = f32}", "T = \"f32}", ":6:", "string"),
        ("{T = f32}", &deep, ":6:", "nested over"),
    ] {
        is_refused(open("a.mlir", &graph.replace(from, to), &[]), &[place, problem]);
    }
}

#[test]
fn control_flow_that_has_no_structure_names_a_node() {
    let graph = text("graph.mlir")
        .replace("%neg, %c3 = ", "%a, %b, %c = tf_executor.Switch %yes, %q : tensor<2xf32>\n%neg, %c3 = ");
    let other = "%q, %cq = tf_executor.island wraps \"tf.LogicalNot\"(%p) : (tensor<i1>) -> tensor<i1>\n%no, %yes, %c2 = ";
    let graph = graph.replace("%no, %yes, %c2 = ", other).replace("\"tf.Neg\"(%yes)", "\"tf.Neg\"(%a)");
    is_refused(open("a.mlir", &graph, &[]), &["(merge)", "may all be dead"]);
}

#[test]
fn a_fetch_that_may_be_dead_names_its_node() {
    let graph = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
        node { name: 'p' op: 'Placeholder' attr { key: 'dtype' value { type: DT_BOOL } } }
        node { name: 'fork' op: 'Switch' input: 'x' input: 'p' attr { key: 'T' value { type: DT_FLOAT } } }";
    is_refused(open("a.pbtxt", graph, &["fork:1"]), &["output 1 of node `fork`", "may be dead"]);
}
