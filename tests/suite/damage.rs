//! Damaged and oversized input is refused by its cause, before it takes much time or memory.

mod properties;

use std::fs;

use itertools::Itertools;

use crate::cli::Folder;
use crate::support::Ended;

const INT: &str = "tensor<i32>";

fn run(file: &str, text: &str) -> Ended {
    let folder = Folder::with("counter");
    folder.write(file, text);
    folder.run(&format!("run {file}"))
}

fn node(name: &str, op: &str, inputs: &[&str], attrs: &[(&str, &str)]) -> String {
    let attrs =
        attrs.iter().map(|(key, value)| format!("attr {{ key: '{key}' value {{ {value} }} }}")).join(" ");
    format!("node {{ name: '{name}' op: '{op}' input: {inputs:?} {attrs} }}\n")
}

/// A constant `c`, and its identity.
fn constant(dtype: &str, dims: &[i64], values: &str) -> String {
    let dims = dims.iter().map(|size| format!("dim {{ size: {size} }}")).join(" ");
    let tensor = format!("tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {values} }}");
    node("c", "Const", &[], &[("value", &tensor)])
        + &node("y", "Identity", &["c"], &[("T", &format!("type: {dtype}"))])
}

fn call(result: &str, function: usize, operand: &str) -> String {
    format!("{result} = func.call @f{function}({operand}) : ({INT}) -> {INT}\n")
}

/// A module that gives `f{count}(3)`. `f0` negates, and each other function is `%y = body(%x)`.
fn functions(count: usize, body: impl Fn(usize) -> String) -> String {
    let function = |index| {
        let body = if index == 0 { format!("%y = \"tf.Neg\"(%x) : ({INT}) -> {INT}") } else { body(index) };
        format!("func.func private @f{index}(%x: {INT}) -> {INT} {{\n{body}\nreturn %y : {INT}\n}}\n")
    };
    let main = format!("%x = arith.constant dense<3> : {INT}\n{}return %y : {INT}", call("%y", count, "%x"));
    format!("func.func @main() -> {INT} {{\n{main}\n}}\n{}", (0..=count).map(function).join(""))
}

#[test]
fn cycles_are_refused() {
    let negate = |name, input| node(name, "Neg", &[input], &[("T", "type: DT_FLOAT")]);
    run("g.pbtxt", &[negate("a", "b"), negate("b", "a"), negate("y", "a")].concat())
        .is_refused(&["`a`", "cycle"]);
    run("g.mlir", &functions(2, |index| call("%y", 3 - index, "%x"))).is_refused(&["`f2` calls itself"]);
}

#[test]
fn calls_are_limited_in_depth_and_in_inlined_size() {
    let chain = |index| call("%y", index - 1, "%x");
    assert_eq!(run("g.mlir", &functions(190, chain)).succeeds(), "result0: i32[] -3\n");
    run("g.mlir", &functions(300, chain)).is_refused(&["calls are nested over 200 deep"]);
    let twice = |index| call("%t", index - 1, "%x") + &call("%y", index - 1, "%t");
    run("g.mlir", &functions(60, twice)).is_refused(&["inlining", "4000000 ops"]);
}

#[test]
fn nesting_is_limited() {
    let branch = |index: usize| {
        let attrs = format!("then_branch = @f{}, else_branch = @f0, is_stateless = true", index - 1);
        format!("%y = \"tf.If\"(%x, %x) {{{attrs}}} : ({INT}, {INT}) -> {INT}")
    };
    assert_eq!(run("g.mlir", &functions(90, branch)).succeeds(), "result0: i32[] -3\n");
    run("g.mlir", &functions(120, branch)).is_refused(&["control flow is nested over 100 deep"]);
    run("g.mlir", &format!("#a = {}", "[".repeat(100_000)))
        .is_refused(&["g.mlir:1:206", "nested over 200 deep"]);
    run("g.pbtxt", &format!("debug_info {}", "{ a ".repeat(100_000))).is_refused(&["nested over 100 deep"]);
    let folder = Folder::with("counter");
    folder.write("in.json", format!("{{\"inputs\": {}", "[".repeat(100_000)));
    folder.run("run model --inputs in.json").is_refused(&["in.json", "recursion limit"]);
}

#[test]
fn constants_that_a_few_bytes_make_huge_are_refused() {
    let long = format!("string_val: '{}'", "a".repeat(100_000));
    for (dtype, dims, values, cause) in [
        ("DT_FLOAT", &[1_000_000_000_000][..], "float_val: 1", "over the limit of 1 TiB"),
        ("DT_BOOL", &[1_000_000_000_000], "bool_val: true", "2^38 elements"),
        ("DT_FLOAT", &[1 << 32, 1 << 32], "", "over the limit"),
        ("DT_FLOAT", &[0, i64::MAX, 4], "", "over the limit"),
        ("DT_FLOAT", &[-1], "", "negative size"),
        ("DT_FLOAT", &[1; 300], "float_val: 1", "rank 300 is over the limit of 254"),
        ("DT_DOUBLE", &[1 << 29], "double_val: [1, 2]", "limit of 2 GiB"),
        ("DT_STRING", &[1 << 28], "string_val: ['a', 'b']", "limit of 2 GiB"),
        ("DT_STRING", &[1 << 20], &long, "limit of 2 GiB"),
        ("DT_FLOAT", &[2], "float_val: [1, 2, 3]", "lists 3 elements"),
        ("DT_FLOAT", &[2], "tensor_content: 'abc'", "takes 8 bytes, but there are 3"),
    ] {
        run("g.pbtxt", &constant(dtype, dims, values)).is_refused(&["node `c`", cause]);
    }
    let ty = "tensor<1000000000000xf32>";
    let splat =
        format!("func.func @main() -> {ty} {{ %c = arith.constant dense<1.0> : {ty}\n return %c : {ty} }}");
    run("g.mlir", &splat).is_refused(&["g.mlir:1:", "over the limit of 1 TiB"]);
    let repeated = constant("DT_INT32", &[7], "int_val: [1, 2]");
    assert_eq!(run("g.pbtxt", &repeated).succeeds(), "y:0: i32[7] 1 2 2 2 2 2 2\n");
}

#[test]
fn a_node_cannot_have_any_number_of_outputs() {
    let graph = constant("DT_FLOAT", &[2], "");
    let unpack = node("u", "Unpack", &["y"], &[("T", "type: DT_FLOAT"), ("num", "i: 1000000000000")]);
    run("g.pbtxt", &(graph.clone() + &unpack)).is_refused(&["node `u`", "1000000000000 outputs"]);
    let unknown = node("u", "Mystery", &["y"], &[]) + &node("v", "Mystery", &["u:999999999999"], &[]);
    run("g.pbtxt", &(graph + &unknown)).is_refused(&["node `u`", "1000000000000 outputs"]);
}

#[test]
fn a_size_that_is_too_much_work_is_not_computed() {
    let (matrix, folder) = ("tensor<2000x2000xi32>", Folder::with("counter"));
    let text = format!(
        r#"func.func @main() -> tensor<?xi32> {{
          %one = arith.constant dense<1> : {INT}
          %axes = arith.constant dense<[0, 1]> : tensor<2xi32>
          %a = arith.constant dense<1> : {matrix}
          %b = "tf.MatMul"(%a, %a) : ({matrix}, {matrix}) -> {matrix}
          %n = "tf.Max"(%b, %axes) : ({matrix}, tensor<2xi32>) -> {INT}
          %y = "tf.Range"(%one, %n, %one) : ({INT}, {INT}, {INT}) -> tensor<?xi32>
          return %y : tensor<?xi32>
        }}"#
    );
    folder.write("g.mlir", text);
    folder.run("compile g.mlir --emit stablehlo -o -").is_refused(&["`limit`", "takes too long to compute"]);
}

#[test]
#[ignore = "it spends all the work that the evaluator is allowed"]
fn a_size_that_never_finishes_computing_is_refused() {
    let sizes =
        (0..20).map(|i| format!("%r{i} = \"tf.Range\"(%x, %n, %x) : ({INT}, {INT}, {INT}) -> tensor<?xi32>"));
    let (results, types) = ((0..20).map(|i| format!("%r{i}")).join(", "), ["tensor<?xi32>"; 20].join(", "));
    let text = format!(
        r#"func.func @main() -> ({types}) {{
          %x = arith.constant dense<1> : {INT}
          %n = "tf.WhileRegion"(%x) ({{ ^test(%i: {INT}):
            %more = "tf.Equal"(%i, %i) : ({INT}, {INT}) -> tensor<i1>
            "tf.Yield"(%more) : (tensor<i1>) -> ()
          }}, {{ ^step(%i: {INT}):
            %next = "tf.Neg"(%i) : ({INT}) -> {INT}
            "tf.Yield"(%next) : ({INT}) -> ()
          }}) {{is_stateless = true}} : ({INT}) -> {INT}
          {}
          return {results} : {types}
        }}"#,
        sizes.format("\n")
    );
    let folder = Folder::with("counter");
    folder.write("g.mlir", text);
    folder.run("compile g.mlir --emit stablehlo -o -").is_refused(&["takes too long to compute"]);
}

#[test]
fn a_window_far_larger_than_its_input_costs_no_more() {
    let window = |op| {
        let attrs = [
            ("T", "type: DT_FLOAT"),
            ("ksize", "list { i: [1, 2147483647, 2147483647, 1] }"),
            ("strides", "list { i: [1, 1, 2, 1] }"),
            ("padding", "s: 'SAME'"),
        ];
        let graph = constant("DT_FLOAT", &[1, 2, 4, 1], "float_val: [1, 2, 3, 4, 5, 6, 7, 8]");
        run("g.pbtxt", &(graph + &node("p", op, &["y"], &attrs))).succeeds()
    };
    assert_eq!(window("MaxPool"), "p:0: f32[1,2,2,1] 8.0 8.0 8.0 8.0\n");
    assert_eq!(window("AvgPool"), "p:0: f32[1,2,2,1] 4.5 4.5 4.5 4.5\n");
}

#[test]
fn a_damaged_bundle_is_refused() {
    let folder = Folder::with("counter");
    folder.run("compile model -o m.hlopkg").succeeds();
    folder.edit("m.hlopkg", |bytes| bytes[1000] ^= 1);
    folder.run("run m.hlopkg --inputs inputs.npz").is_refused(&["m.hlopkg", "damaged", "checksum"]);
    folder.edit("m.hlopkg", |bytes| bytes.truncate(2000));
    folder.run("run m.hlopkg --inputs inputs.npz").is_refused(&["truncated: 2000 bytes, expected"]);
}

#[test]
fn a_damaged_checkpoint_is_refused() {
    let (folder, shard) = (Folder::with("legacy"), "model/variables/variables.data-00000-of-00002");
    let run = || folder.run("run model --inputs inputs.npz");
    folder.edit(shard, |bytes| bytes[10] ^= 1);
    run().is_refused(&[shard, "checksum"]);
    folder.edit(shard, |bytes| bytes.truncate(4));
    run().is_refused(&[shard, "truncated", "at offset"]);
    fs::remove_file(folder.path(shard)).unwrap();
    run().is_refused(&[shard, "No such file", "copy the whole SavedModel folder"]);
    folder.edit("model/variables/variables.index", |bytes| bytes[10] ^= 1);
    run().is_refused(&["variables.index is damaged"]);
    folder.edit("model/saved_model.pb", |bytes| bytes.truncate(5000));
    run().is_refused(&["saved_model.pb is not a valid SavedModel", "damaged"]);
}

#[test]
fn outputs_can_be_written_to_a_pipe() {
    let folder = Folder::with("counter");
    for kind in ["npz", "safetensors", "json"] {
        let line = format!(
            "mkfifo pipe.{kind}; cat pipe.{kind} >out.{kind} & \"$0\" run model --inputs inputs.npz -o pipe.{kind} && wait"
        );
        folder.shell(&line).succeeds();
        folder.run(&format!("compare model --inputs inputs.npz --expected out.{kind}")).succeeds();
    }
}

#[test]
fn a_pipe_in_the_place_of_a_file_is_not_waited_for() {
    let folder = Folder::with("counter");
    folder.shell("mkfifo in.npz g.pb").succeeds();
    folder.run("run model --inputs in.npz").is_refused(&["in.npz", "not a regular file"]);
    folder.run("inspect g.pb").is_refused(&["g.pb", "not a regular file"]);
}
