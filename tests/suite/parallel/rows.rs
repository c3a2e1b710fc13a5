//! Whether rows are independent, and the replicas that are built on that.

use tf2hlo::{Request, Shape, Tensor, io};
use tf2hlo_compiler::{Independence, Model, Open};
use tf2hlo_program::{Expr, Region, Symbol};

use super::{arguments, counting, open, with_mlir};
use crate::cli::Folder;
use crate::support::difference;

/// A model of `%x`, which has `%n` rows of 4. A line `y:F = Sum(x, zero) {attrs}` is one node.
fn model(lines: &str) -> Folder {
    let start = "shape:I = Shape(x); n:I = GatherV2(shape, zero, zero); zeros:F = ZerosLike(x)";
    let mut types = vec![("x", "tensor<?x4xf32>".to_owned())];
    let mut text = "func.func @main(%x: tensor<?x4xf32>) -> !F {\n".to_owned();
    let constants = [("zero", 0), ("one", 1), ("two", 2), ("four", 4), ("rest", -1)];
    for (name, value) in constants {
        text += &format!("%{name} = \"tf.Const\"() {{value = dense<{value}> : tensor<i32>}} : () -> !I\n");
        types.push((name, "!I".to_owned()));
    }
    for line in start.split(';').chain(lines.split(';')) {
        let (result, rest) = line.trim().split_once(" = ").unwrap();
        let ((name, ty), (op, rest)) = (result.split_once(':').unwrap(), rest.split_once('(').unwrap());
        let (operands, attrs) = rest.split_once(')').unwrap();
        let type_of = |operand| types.iter().find(|(known, _)| *known == operand).unwrap().1.as_str();
        let inputs = operands.split(", ").map(type_of).collect::<Vec<_>>().join(", ");
        let (left, right) = if ty.is_empty() {
            (String::new(), "()".to_owned())
        } else {
            (format!("%{name} = "), format!("!{ty}"))
        };
        text += &format!(
            "{left}\"tf.{op}\"(%{}) {attrs} : ({inputs}) -> {right} loc(\"{name}\")\n",
            operands.replace(", ", ", %")
        );
        types.push((name, right));
    }
    with_mlir(&format!("{text}return %y : !F\n}}"))
}

fn judged(model: &Model) -> Independence {
    let region = Region {
        symbols: vec![Symbol { name: "batch".to_owned(), range: [1, 8] }],
        inputs: vec![("arg0".to_owned(), vec![Expr::symbol(0), 4.into()])],
        ..Region::default()
    };
    let mut request = Request::default();
    request.open = Some(Open { region, sample: vec![5], ..Open::default() });
    model.independence(&request, 0).unwrap()
}

#[test]
fn replicas_of_independent_rows_take_any_number_of_them() {
    for lines in [
        "y:F = Softmax(x)",
        "s:I = Pack(n, two, rest); r:F = Reshape(x, s); y:F = Cumsum(r, one)",
        "m:I = Mul(n, two); s:I = Pack(m, two); y:F = Reshape(x, s)",
        "p:I = Pack(one, zero); t:F = Transpose(x, p); f:F = Reshape(t, rest); e:F = Sqrt(f); \
         s:I = Pack(four, n); y:F = Reshape(e, s)",
        "both:F = ConcatV2(x, zeros, zero); e:F = Cos(both); s:I = Pack(two, n, four); r:F = Reshape(e, s); \
         y:F = Sum(r, zero)",
        "v:I = Pack(n); edge:I = Pack(zero, one); edges:I = Pack(edge); p:I = Pad(v, edges); w:I = Pack(zero, four); \
         s:I = AddV2(p, w); y:F = Reshape(x, s)",
        "best:I = ArgMax(x, one); row:I = Range(zero, n, one); at:I = Pack(row, best) {axis = 1}; y:F = GatherNd(x, at)",
        "width:I = GatherV2(shape, one, zero); w:F = Cast(width); y:F = RealDiv(x, w)",
        "some:B = Greater(n, zero); check: = Assert(some, n); y:F = CheckNumerics(x) {message = \"\"}",
    ] {
        let model = open(&model(lines));
        let verdict = judged(&model);
        assert!(matches!(verdict, Independence::Independent(_)), "{lines}: {verdict:?}");
        let mut request = Request::default();
        request.shapes.insert("arg0".to_owned(), Shape::new(&[7, 4]));
        request.replicas = 2;
        let program = model.lower(&request).unwrap_or_else(|error| panic!("{lines}: {error}"));
        assert!([0, 9].iter().all(|&rows| !program.accepts(&arguments([counting(&[rows, 4])]))));
        for rows in [1, 5, 8] {
            let mut exact = Request::default();
            exact.inputs = arguments([counting(&[rows, 4])]);
            let alone = model.lower(&exact).unwrap();
            let [found, expected] = [&program, &alone].map(|it| super::call(it, &exact.inputs));
            assert_eq!(difference(&found["result0"], &expected["result0"], 1e-6), None, "{lines}");
        }
    }
}

#[test]
fn the_node_that_mixes_or_counts_rows_is_named() {
    for lines in [
        "bad:F = Mean(x, zero); y:F = Sub(x, bad)",
        "bad:F = Max(x, zero); y:F = Sub(x, bad)",
        "bad:F = Cumsum(x, zero); y:F = Neg(bad)",
        "a:I = Pack(zero); bad:F = ReverseV2(x, a); y:F = Neg(bad)",
        "bad:F = MatMul(x, x) {transpose_b = true}; y:F = Sum(bad, one)",
        "bad:F = GatherV2(x, zero, zero); y:F = AddV2(x, bad)",
        "s:I = Pack(four, rest); bad:F = Reshape(x, s); y:F = Sum(bad, zero)",
        "row:I = Range(zero, n, one); bad:F = Cast(row); y:F = Neg(bad)",
        "bad:I = Mul(n, two); count:F = Cast(bad); y:F = RealDiv(x, count)",
        "v:I = Pack(n); k:I = Pack(four); bad:I = Tile(v, k); count:F = Cast(bad); y:F = Mul(x, count)",
        "bad:I = AddV2(n, one); count:F = Cast(bad); y:F = Mul(x, count)",
        "bad:B = Greater(n, two); y:F = SelectV2(bad, x, zeros)",
        "many:B = Greater(n, two); bad: = Assert(many, n); y:F = Neg(x)",
        "bad:F = Squeeze(x); y:F = Neg(bad)",
    ] {
        match judged(&open(&model(lines))) {
            Independence::Mixed(why) | Independence::WholeBatch(why) if why.contains("(bad)") => {}
            other => panic!("{lines}: {other:?}"),
        }
    }
}

/// Runs on three rows, whose elements add up to 66.
fn run(lines: &str, flags: &str) -> crate::support::Ended {
    let folder = model(lines);
    io::write(folder.path("in.npz"), &arguments([counting(&[3, 4])])).unwrap();
    folder.run(&format!("run model.mlir --inputs in.npz{flags}"))
}

#[test]
fn replicas_refuse_mixed_rows() {
    run("mean:F = Mean(x, zero); y:F = Sub(x, mean)", " --replicas 2")
        .is_refused(&["(mean)` mixes the rows"]);
    run("r:F = RandomUniform(shape); y:F = Mul(x, r)", " --replicas 2")
        .is_refused(&["(r)` draws random numbers"]);
}

#[test]
fn replicas_keep_the_size_and_the_checks_of_the_whole_batch() {
    let scaled = "count:F = Cast(n); y:F = RealDiv(x, count)";
    assert_eq!(run(scaled, " --replicas 2").succeeds(), run(scaled, "").succeeds());
    let checked = |comparison| {
        format!(
            "axes:I = Pack(zero, one); total:F = Sum(x, axes); whole:I = Cast(total); \
             sum:I = Mul(four, four); big:I = Mul(sum, four); limit:I = AddV2(big, two); \
             ok:B = {comparison}(whole, limit); check: = Assert(ok, n); y:F = Neg(x)"
        )
    };
    for flags in [" --replicas 2", " --replicas 4"] {
        assert_eq!(run(&checked("Equal"), flags).succeeds(), run("y:F = Neg(x)", "").succeeds());
        run(&checked("Less"), flags).is_refused(&["(check)", "assertion failed"]);
    }
}

#[test]
fn a_size_from_an_input_is_not_taken_for_the_batch() {
    let folder = with_mlir(
        r#"func.func @main(%x: tensor<?x4xf32>, %k: tensor<i32>) -> (!F, !F) {
          %one = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> !F
          %dims = "tf.Pack"(%k) : (tensor<i32>) -> !I
          %ones = "tf.Fill"(%dims, %one) : (!I, !F) -> !F
          %y = "tf.Neg"(%x) : (tensor<?x4xf32>) -> !F
          return %y, %ones : !F, !F
        }"#,
    );
    for k in [3, 4, 1009] {
        let mut request = Request::default();
        (request.inputs, request.replicas) =
            (arguments([counting(&[3, 4]), Tensor::new(&[], &[k]).unwrap()]), 2);
        let program = open(&folder).lower(&request).unwrap();
        assert_eq!(program.inputs[0].ty.dims, [4, 4]);
        let outputs = super::call(&program, &request.inputs);
        assert_eq!(outputs["result0"].dims(), [3, 4]);
        assert_eq!(outputs["result1"], Tensor::new(&[k.into()], &vec![1.0_f32; k as usize]).unwrap());
    }
}

#[test]
fn the_lengths_of_a_joined_list_count_the_true_rows() {
    let folder = with_mlir(
        r#"!L = tensor<!tf_type.variant>
        func.func @main(%x: tensor<?x4xf32>) -> tensor<*xi64> {
          %none = "tf.Const"() {value = dense<> : tensor<0xi64>} : () -> tensor<0xi64>
          %shape = "tf.Const"() {value = dense<[-1, 4]> : tensor<2xi32>} : () -> !I
          %both = "tf.Pack"(%x, %x) : (tensor<?x4xf32>, tensor<?x4xf32>) -> !F
          %list = "tf.TensorListFromTensor"(%both, %shape) : (!F, !I) -> !L
          %joined:2 = "tf.TensorListConcatV2"(%list, %shape, %none)
            : (!L, !I, tensor<0xi64>) -> (!F, tensor<*xi64>) loc("join")
          return %joined#1 : tensor<*xi64>
        }"#,
    );
    let verdict = judged(&open(&folder));
    assert!(matches!(&verdict, Independence::WholeBatch(why) if why.contains("(join)")), "{verdict:?}");
    let mut request = Request::default();
    (request.inputs, request.replicas) = (arguments([counting(&[3, 4])]), 2);
    let outputs = super::call(&open(&folder).lower(&request).unwrap(), &request.inputs);
    assert_eq!(outputs["result0"], Tensor::new(&[2], &[3_i64, 3]).unwrap());
}

#[test]
fn a_batch_that_the_model_declares_or_spells_out_is_split() {
    let reshaped = r#""tf.Reshape"(%x, %shape) : (tensor<3x4xf32>, !I)"#;
    for (op, room) in [(r#""tf.Neg"(%x) : (tensor<3x4xf32>)"#, 4), (reshaped, 3)] {
        let model = open(&with_mlir(&format!(
            r#"func.func @main(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {{
              %shape = "tf.Const"() {{value = dense<[3, 4]> : tensor<2xi32>}} : () -> !I
              %y = {op} -> tensor<3x4xf32>
              return %y : tensor<3x4xf32>
            }}"#
        )));
        let (mut request, inputs) = (Request::default(), arguments([counting(&[3, 4])]));
        let expected = super::call(&model.lower(&request).unwrap(), &inputs);
        request.replicas = 2;
        let program = model.lower(&request).unwrap();
        assert_eq!((program.devices(), program.inputs[0].ty.dims[0]), (2, room));
        assert_eq!(super::call(&program, &inputs), expected);
    }
}

#[test]
fn an_input_that_is_a_shape_gets_no_more_rows() {
    let model = open(&with_mlir(
        r#"func.func @main(%dims: tensor<?xi32>) -> !F {
          %one = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> !F
          %y = "tf.Fill"(%dims, %one) : (tensor<?xi32>, !F) -> !F
          return %y : !F
        }"#,
    ));
    let mut request = Request::default();
    (request.inputs, request.replicas) = (arguments([Tensor::new(&[3], &[2, 1, 3]).unwrap()]), 2);
    let program = model.lower(&request).unwrap();
    assert_eq!(program.inputs[0].ty.dims, [3]);
    assert_eq!(super::call(&program, &request.inputs)["result0"].dims(), [2, 1, 3]);
}
