//! The CPU's kernels, against the same programs without them.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use tf2hlo::{Tensor, Tensors, io};

use crate::support::{Ended, binary, difference, fixture, tf2hlo};

const CALL: &str = "tf2hlo.kernel.v1";
const IMAGE: [i64; 4] = [2, 24, 24, 32];

/// A function of an image, in the TensorFlow dialect.
#[derive(Default)]
struct Graph(Vec<String>);

/// A value's name and type.
type Value = (String, String);

fn tensor(dims: &[i64], element: &str) -> String {
    format!("tensor<{}{element}>", dims.iter().map(|size| format!("{size}x")).join(""))
}

impl Graph {
    fn op(&mut self, name: &str, operands: &[&Value], attrs: &str, ty: String) -> Value {
        let (names, types): (Vec<_>, Vec<_>) = operands.iter().copied().cloned().unzip();
        let (result, names, types) = (format!("%{}", self.0.len()), names.join(", "), types.join(", "));
        self.0.push(format!("{result} = \"tf.{name}\"({names}) {{{attrs}}} : ({types}) -> {ty}"));
        (result, ty)
    }

    fn constant(&mut self, text: String, ty: String) -> Value {
        self.op("Const", &[], &format!("value = dense<{text}> : {ty}"), ty)
    }

    fn ints(&mut self, values: &[i64]) -> Value {
        self.constant(format!("{values:?}"), tensor(&[values.len() as i64], "i32"))
    }

    fn weights(&mut self, dims: &[i64]) -> Value {
        let values = noise(dims, self.0.len(), 0.1);
        let digits = values.bytes().iter().map(|byte| format!("{byte:02X}")).join("");
        self.constant(format!("\"0x{digits}\""), tensor(dims, "f32"))
    }

    fn unary(&mut self, name: &str, x: &Value) -> Value {
        self.op(name, &[x], "", x.1.clone())
    }

    fn binary(&mut self, name: &str, x: &Value, y: &Value) -> Value {
        self.op(name, &[x, y], "", x.1.clone())
    }

    /// A convolution of 32 channels with a bias.
    fn layer(&mut self, name: &str, x: &Value, filter: [i64; 4]) -> Value {
        let (filter, bias) = (self.weights(&filter), self.weights(&[32]));
        let sum = self.op(name, &[x, &filter], r#"padding = "SAME", strides = [1, 1, 1, 1]"#, x.1.clone());
        self.binary("BiasAdd", &sum, &bias)
    }
}

fn noise(dims: &[i64], seed: usize, scale: f32) -> Tensor {
    let values =
        (0..dims.iter().product::<i64>() as usize).map(|i| ((i * i + seed) % 1009) as f32 / 504.0 - 1.0);
    Tensor::new(dims, &values.map(|value| value * scale).collect_vec()).unwrap()
}

/// Six ops that become kernels, with each kind of op that they take over.
fn network() -> String {
    let (mut g, x) = (Graph::default(), ("%x".to_owned(), tensor(&IMAGE, "f32")));
    let y = g.layer("Conv2D", &x, [3, 3, 32, 32]);
    let y = g.unary("Relu6", &y);
    let y = g.layer("DepthwiseConv2dNative", &y, [3, 3, 32, 1]);
    let sigmoid = g.unary("Sigmoid", &y);
    let (y, axes) = (g.binary("Mul", &y, &sigmoid), g.ints(&[1, 2]));
    let gate = g.op("Mean", &[&y, &axes], "keep_dims = true", tensor(&[2, 1, 1, 32], "f32"));
    let y = g.binary("Mul", &y, &gate);
    let y = g.layer("Conv2D", &y, [1, 1, 32, 32]);
    let y = g.binary("AddV2", &y, &x);
    let window = r#"ksize = [1, 2, 2, 1], strides = [1, 2, 2, 1], padding = "VALID""#;
    let (y, dims) = (g.op("MaxPool", &[&y], window, tensor(&[2, 12, 12, 32], "f32")), g.ints(&[72, 128]));
    let (y, weights) = (g.op("Reshape", &[&y, &dims], "", tensor(&[72, 128], "f32")), g.weights(&[50, 128]));
    let y = g.op("MatMul", &[&y, &weights], "transpose_b = true", tensor(&[72, 50], "f32"));
    let (name, ty) = g.unary("Erf", &y);
    format!("func.func @main(%x: {}) -> {ty} {{\n{}\nreturn {name} : {ty}\n}}", x.1, g.0.join("\n"))
}

fn calls(file: &Path) -> usize {
    String::from_utf8_lossy(&fs::read(file).unwrap()).matches(&format!("call_target_name = \"{CALL}")).count()
}

#[test]
fn kernels_give_the_answers_of_plain_ops() {
    let scratch = tempfile::tempdir().unwrap();
    let [model, inputs, bundle, outputs] =
        ["model.mlir", "inputs.npz", "model.hlopkg", "outputs.npz"].map(|name| scratch.path().join(name));
    fs::write(&model, network()).unwrap();
    // The second image has a NaN, which must stay out of the first.
    let mut image = noise(&IMAGE, 0, 2.0).values::<f32>().unwrap().into_owned();
    image[30_000] = f32::NAN;
    io::write(&inputs, &Tensors::from([("arg0".to_owned(), Tensor::new(&IMAGE, &image).unwrap())])).unwrap();

    tf2hlo(&[&"compile", &model, &"--portable", &"-o", &bundle]).succeeds();
    assert_eq!(calls(&bundle), 0);
    let [with, without] = [("1", 6), ("0", 0)].map(|(switch, expected)| {
        let mut compile = binary();
        Ended::of(compile.env("TF2HLO_KERNELS", switch).arg("compile").arg(&model).arg("-o").arg(&bundle))
            .succeeds();
        assert_eq!(calls(&bundle), expected);
        tf2hlo(&[&"run", &bundle, &"--inputs", &inputs, &"-o", &outputs]).succeeds();
        let result = &io::read(&outputs).unwrap()["result0"];
        Tensor::new(result.dims(), &result.values::<f32>().unwrap()).unwrap()
    });
    assert_eq!(difference(&with, &without, 1e-5), None);
}

const ANY: &str = "tensor<*xf32>";

/// Runs a model with room for 5 more on its open axes, and NaN wherever a kernel skips. The answer must
/// be that of plain ops on the exact sizes, and there must be so many kernels.
fn check_padded(model: &Path, inputs: &Path, kernels: usize) {
    let scratch = tempfile::tempdir().unwrap();
    let outputs = scratch.path().join("outputs.npz");
    let dump = format!("--xla_dump_to={} --xla_dump_hlo_as_text", scratch.path().display());
    let padded = [("TF2HLO_TEST_PADDING", "5,kernels"), ("XLA_FLAGS", &dump), ("TF2HLO_CACHE", "off")];
    let [with, without] = [&padded[..], &[("TF2HLO_KERNELS", "0")]].map(|variables| {
        let mut run = binary();
        run.envs(variables.iter().copied()).arg("run").arg(model);
        Ended::of(run.arg("--inputs").arg(inputs).arg("-o").arg(&outputs)).succeeds();
        let result = &io::read(&outputs).unwrap()[0];
        Tensor::new(result.dims(), &result.values::<f32>().unwrap()).unwrap()
    });
    assert!(without.values::<f32>().unwrap().iter().all(|number| number.is_finite()));
    assert_eq!(difference(&with, &without, 1e-5), None);
    let files = fs::read_dir(scratch.path()).unwrap().map(|entry| entry.unwrap().path());
    let programs = files.filter(|path| path.to_string_lossy().ends_with("before_optimizations.txt"));
    let text: String = programs.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert_eq!(text.matches(CALL).count(), kernels);
}

impl Graph {
    /// Checks the function from `x`, with these sizes, to `y`.
    fn check_padded(self, [x, y]: [&Value; 2], dims: &[i64], kernels: usize) {
        let scratch = tempfile::tempdir().unwrap();
        let [model, inputs] = ["model.mlir", "inputs.npz"].map(|name| scratch.path().join(name));
        let body = format!("{}\nreturn {} : {ANY}", self.0.join("\n"), y.0);
        fs::write(&model, format!("func.func @main(%x: {}) -> {ANY} {{\n{body}\n}}", x.1)).unwrap();
        io::write(&inputs, &Tensors::from([("arg0".to_owned(), noise(dims, 0, 2.0))])).unwrap();
        check_padded(&model, &inputs, kernels);
    }
}

#[test]
fn kernels_skip_the_padding_of_a_recurrent_layer() {
    // The inputs' projection, and the loop.
    check_padded(&fixture("models/recurrent/model"), &fixture("models/recurrent/inputs.npz"), 2);
}

#[test]
fn kernels_skip_the_padding_of_images() {
    let (mut g, x) = (Graph::default(), ("%x".to_owned(), "tensor<?x?x?x32xf32>".to_owned()));
    let op = |g: &mut Graph, name, operands: &[&Value], attrs: &str| g.op(name, operands, attrs, ANY.into());
    let y = g.layer("Conv2D", &x, [3, 3, 32, 32]);
    let (y, amounts) =
        (g.unary("Relu", &y), g.constant("[[0, 0], [2, 0], [1, 1], [0, 0]]".into(), tensor(&[4, 2], "i32")));
    let (padded, filter) = (op(&mut g, "Pad", &[&y, &amounts], ""), g.weights(&[3, 3, 32, 1]));
    let y = op(
        &mut g,
        "DepthwiseConv2dNative",
        &[&padded, &filter],
        r#"padding = "VALID", strides = [1, 1, 1, 1]"#,
    );
    let y =
        op(&mut g, "MaxPool", &[&y], r#"ksize = [1, 2, 2, 1], strides = [1, 2, 2, 1], padding = "VALID""#);
    let (shape, filter) = (g.op("Shape", &[&x], "", tensor(&[4], "i32")), g.weights(&[3, 3, 32, 32]));
    let y = op(
        &mut g,
        "Conv2DBackpropInput",
        &[&shape, &filter, &y],
        r#"padding = "SAME", strides = [1, 2, 2, 1]"#,
    );
    let (y, size) = (g.unary("Relu", &y), g.ints(&[31, 9]));
    let y = op(&mut g, "ResizeBilinear", &[&y, &size], "half_pixel_centers = true");
    // Three layers, four phases and their interleaving, and two axes to resize.
    g.check_padded([&x, &y], &[2, 18, 22, 32], 10);
}

#[test]
fn strided_windows_start_where_the_true_sizes_say() {
    for dims in [[2, 18, 21, 32], [1, 19, 20, 32]] {
        let (mut g, x) = (Graph::default(), ("%x".to_owned(), "tensor<?x?x?x32xf32>".to_owned()));
        let (window, dense, depthwise) = (
            r#"padding = "SAME", strides = [1, 2, 2, 1]"#,
            g.weights(&[3, 3, 32, 32]),
            g.weights(&[5, 5, 32, 1]),
        );
        let y = g.op("Conv2D", &[&x, &dense], window, ANY.into());
        let y = g.op("DepthwiseConv2dNative", &[&y, &depthwise], window, ANY.into());
        g.check_padded([&x, &y], &dims, 2);
    }
}

#[test]
fn kernels_skip_the_padding_of_sequences() {
    let (mut g, x) = (Graph::default(), ("%x".to_owned(), "tensor<?x?x32xf32>".to_owned()));
    let op = |g: &mut Graph, name, operands: &[&Value], attrs: &str| g.op(name, operands, attrs, ANY.into());
    let (weights, last, epsilon) =
        (g.weights(&[32, 32]), g.ints(&[2]), g.constant("0.1".into(), tensor(&[], "f32")));
    let queries = op(&mut g, "Einsum", &[&x, &weights], r#"equation = "btd,de->bte""#);
    let scores = op(&mut g, "BatchMatMulV2", &[&queries, &x], "adj_y = true");
    let shares = g.unary("Softmax", &scores);
    let y = op(&mut g, "BatchMatMulV2", &[&shares, &x], "");
    let squares = g.unary("Square", &y);
    let mean = op(&mut g, "Mean", &[&squares, &last], "keep_dims = true");
    let shifted = g.binary("AddV2", &mean, &epsilon);
    let inverse = g.unary("Rsqrt", &shifted);
    let y = g.binary("Mul", &y, &inverse);
    let y = op(&mut g, "BatchMatMulV2", &[&y, &x], "adj_y = true");
    let y = g.unary("Softmax", &y);
    // A product, attention, a normalization and a softmax.
    g.check_padded([&x, &y], &[3, 21, 32], 4);
}

#[test]
fn text_has_no_custom_calls() {
    let scratch = tempfile::tempdir().unwrap();
    let [model, text] = ["model.mlir", "text"].map(|name| scratch.path().join(name));
    fs::write(&model, network()).unwrap();
    for stage in ["stablehlo", "hlo"] {
        tf2hlo(&[&"compile", &model, &"--target", &"cpu", &"--emit", &stage, &"-o", &text]).succeeds();
        let text = fs::read_to_string(&text).unwrap();
        assert!(text.contains("convolution") && !text.contains(CALL));
    }
}

/// Each step adds the sum of the last two, so values and broadcasts cross from one piece to the next.
#[test]
fn a_long_program_is_cut_into_pieces_that_give_its_answer() {
    let (mut g, x) = (Graph::default(), ("%x".to_owned(), tensor(&[3], "i32")));
    let (axis, mut values, mut expected) = (g.ints(&[0]), [x.clone(), x.clone()], [[1_i32, 2, 3]; 2]);
    for _ in 0..1500 {
        let total = g.op("Sum", &[&values[0], &axis], "", tensor(&[], "i32"));
        let mixed = g.binary("AddV2", &values[1], &total);
        values = [values[1].clone(), g.binary("Sub", &mixed, &x)];
        let total = expected[0].into_iter().fold(0, i32::wrapping_add);
        expected = [
            expected[1],
            std::array::from_fn(|at| expected[1][at].wrapping_add(total).wrapping_sub(at as i32 + 1)),
        ];
    }
    let (folder, (name, ty)) = (crate::cli::Folder::with("counter"), &values[1]);
    folder.write(
        "m.mlir",
        format!("func.func @main(%x: {ty}) -> {ty} {{\n{}\nreturn {name} : {ty}\n}}", g.0.join("\n")),
    );
    folder.run("compile m.mlir -o m.hlopkg").succeeds();
    assert!(String::from_utf8_lossy(&fs::read(folder.path("m.hlopkg")).unwrap()).contains("stablehlo.case"));
    let printed = folder.call("m.hlopkg", serde_json::json!({"arg0": [1, 2, 3]})).succeeds();
    assert_eq!(printed, format!("result0: i32[3] {}\n", expected[1].iter().join(" ")));
}
