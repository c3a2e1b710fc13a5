//! Open sizes: bundles for ranges, and models that meet ever new sizes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use itertools::{Itertools, iproduct};
use tf2hlo::{Bundle, Device, ErrorKind, LoadedBundle, Model, Request, Tensor, Tensors};

use crate::cli::Folder;
use crate::loaded::threads::{PATIENCE, holding, watching};
use crate::support::{assert_close, fixture};

/// A folder with `model.mlir`, whose `main` takes `%x` and `%y` of these types, and gives `%z`.
fn model(types: [&str; 2], body: &str) -> Folder {
    let folder = Folder::with("counter");
    let text = format!(
        r#"!F = tensor<*xf32>
        !I = tensor<*xi32>
        func.func @main(%x: tensor<{}>, %y: tensor<{}>) -> !F
            attributes {{tf.entry_function = {{inputs = "in_x,in_y", outputs = "z"}}}} {{
          %one = "tf.Const"() {{value = dense<1> : tensor<i32>}} : () -> !I
          {}
          return %z : !F
        }}"#,
        types[0],
        types[1],
        body.replace("!X", &format!("tensor<{}>", types[0])).replace("!Y", &format!("tensor<{}>", types[1]))
    );
    folder.write("model.mlir", text);
    folder
}

/// Each row of `x * y` less its mean, which padding would change.
fn centered() -> Folder {
    model(
        ["?x?xf32"; 2],
        r#"%p = "tf.Mul"(%x, %y) : (!X, !Y) -> !F loc("product")
           %m = "tf.Mean"(%p, %one) {keep_dims = true} : (!F, !I) -> !F
           %z = "tf.Sub"(%p, %m) : (!F, !F) -> !F"#,
    )
}

fn counting(dims: &[i64]) -> Tensor {
    Tensor::new(dims, &(0..dims.iter().product()).map(|n: i64| n as f32).collect_vec()).unwrap()
}

/// Inputs of `centered`, and its output.
fn call(rows: i64, length: i64) -> (Tensors, Tensors) {
    let twos = Tensor::new(&[rows, length], &vec![2.0_f32; (rows * length) as usize]).unwrap();
    let z = iproduct!(0..rows, 0..length).map(|(_, column)| (2 * column - (length - 1)) as f32).collect_vec();
    (
        [("in_x".to_owned(), counting(&[rows, length])), ("in_y".to_owned(), twos)].into(),
        [("z".to_owned(), Tensor::new(&[rows, length], &z).unwrap())].into(),
    )
}

fn without_compiler(folder: &Folder) -> LoadedBundle {
    Bundle::open(folder.path("m.hlopkg")).unwrap().load(&Device::open("cpu").unwrap())
}

#[test]
fn a_bundle_takes_every_size_in_its_ranges_and_no_other() {
    let folder = centered();
    let compile =
        "compile model.mlir --shape in_*=batch,length --range batch=0..3 --range length=1..9 -o m.hlopkg";
    folder.shell(&format!("set -f; TF2HLO_TEST_PADDING=0 \"$0\" {compile}")).succeeds();
    let bundle = without_compiler(&folder);
    for (rows, length) in iproduct!(0..=3, 1..=9) {
        let (inputs, expected) = call(rows, length);
        assert_close(&bundle.run(None, &inputs).unwrap(), &expected);
    }
    let takes = "in_x: [batch,length], in_y: [batch,length] with batch=0..3, length=1..9";
    assert_eq!(bundle.bundle().input_shapes("main").iter().join("; "), takes);
    assert!(folder.run("inspect m.hlopkg").succeeds().contains(takes));

    let error = bundle.run(None, &call(2, 10).0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.to_string().contains("`length` is 10, outside its range of 1..9"), "{error}");
    let (mut uneven, _) = call(2, 4);
    uneven["in_y"] = counting(&[2, 1]);
    assert!(bundle.run(None, &uneven).unwrap_err().to_string().contains(takes));
}

#[test]
fn sizes_that_tensorflow_rejects_fail_at_their_node_and_the_others_broadcast() {
    let folder = centered();
    folder.run("compile model.mlir --shape in_x=1,a in_y=1,b --range a=1..5 b=1..5 -o m.hlopkg").succeeds();
    let (bundle, exact) = (without_compiler(&folder), || crate::loaded::load(&folder, "model.mlir"));
    for (a, b) in iproduct!(1..=5, 1..=5) {
        let inputs = [("in_x".to_owned(), counting(&[1, a])), ("in_y".to_owned(), counting(&[1, b]))].into();
        if a == b || a.min(b) == 1 {
            assert_close(&bundle.run(None, &inputs).unwrap(), &exact().run(None, &inputs).unwrap());
            continue;
        }
        let error = bundle.run(None, &inputs).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Check);
        assert!(
            error.to_string().contains("product") && error.to_string().contains(&format!("a = {a}, b = {b}"))
        );
    }
}

#[test]
fn a_node_that_pins_a_size_is_named() {
    let folder = model(["?x?xf32", "f32"], r#"%z = "tf.Cholesky"(%x) : (!X) -> !F loc("factor")"#);
    let compile =
        |range| folder.run(&format!("compile model.mlir --shape in_x=n,n --range n={range} -o m.hlopkg"));
    compile("1..40").is_refused(&["factor", "`n` as a fixed number", "help: put a number"]);
    let ended = compile("1..3");
    assert!(ended.stderr.contains("each of its values gets programs"), "{}", ended.stderr);
    assert_eq!(without_compiler(&folder).bundle().programs().count(), 3);
    assert!(folder.run("inspect model.mlir").succeeds().contains("in_x[0] is pinned by node"));
    assert!(centered().run("inspect model.mlir").succeeds().contains("in_y[1] can stay open"));
}

#[test]
fn wrong_names_and_ranges_are_explained() {
    let folder = centered();
    let compile = |options| folder.run(&format!("compile model.mlir {options} -o m.hlopkg"));
    compile("--shape in_*=batch,4").is_refused(&["`batch`", "--range batch="]);
    compile("--shape in_*=2,4 --range batch=1..2").is_refused(&["`batch`", "no --shape"]);
    compile("--shape in_*=n,4 --range n=5..2").is_refused(&["5..2"]);
    compile("--shape in_*=n --range n=1..2").is_refused(&["in_x", "[?,?]"]);
    compile("--shape in_*=?,4").is_refused(&["unknown sizes", "name"]);
    compile("--shape out_*=n,4 --range n=1..2").is_refused(&["no input `out_*`"]);
    for options in ["--shape in_x=Nx4", "--shape in_*=n,4 --range n=4"] {
        assert_eq!(compile(options).status, Some(2), "{options}");
    }
}

#[test]
fn a_bundle_with_host_clusters_takes_its_ranges_without_a_compiler() {
    let source = Model::open(fixture("models/clusters/model")).unwrap();
    let signature = source.signature(Some("examples")).unwrap();
    let examples =
        crate::clusters::read(&fixture("models/clusters/examples-0.inputs.json"), &signature.inputs);
    let mut request = Request::default();
    (request.signature, request.inputs) = (Some("examples".to_owned()), examples.clone());
    request.open_shapes.insert("serialized".to_owned(), "batch".parse().unwrap());
    request.ranges.insert("batch".to_owned(), 1..=12);
    let device = Device::open("cpu").unwrap();
    let (bundle, model) = (source.compile(&device, &[request]).unwrap().load(&device), source.load(&device));
    let batch = |rows: i64| {
        let strings = examples[0].strings().iter().cycle().take(rows as usize).cloned().collect();
        [("serialized".to_owned(), Tensor::from_strings(&[rows], strings).unwrap())].into()
    };
    for rows in 1..=12 {
        let outputs = bundle.run(Some("examples"), &batch(rows)).unwrap();
        assert_close(&outputs, &model.run(Some("examples"), &batch(rows)).unwrap());
    }
    assert!(bundle.run(Some("examples"), &batch(13)).unwrap_err().to_string().contains("range of 1..12"));
}

/// Counts the lowerings on the calling thread, which a call waits for.
pub fn count_waits(work: impl FnOnce()) -> usize {
    let (count, caller) = (Arc::new(AtomicUsize::new(0)), std::thread::current().id());
    let counter = count.clone();
    let on_span = move |name: &str| {
        counter.fetch_add(usize::from(name == "lower" && std::thread::current().id() == caller), SeqCst);
    };
    watching(on_span, work);
    count.load(SeqCst)
}

#[test]
fn a_model_stops_making_calls_wait_once_it_has_seen_which_sizes_change() {
    let model = crate::loaded::load(&centered(), "model.mlir");
    let check = |(rows, length)| {
        let (inputs, expected) = call(rows, length);
        assert_close(&model.run(None, &inputs).unwrap(), &expected);
    };
    // One exact program, and one for up to 4 rows of 64.
    assert_eq!(count_waits(|| [(3, 40), (2, 7)].into_iter().for_each(check)), 2);
    assert_eq!(count_waits(|| iproduct!(1..=4, 1..=64).for_each(check)), 0);
    assert_eq!(count_waits(|| [(4, 65), (1, 128), (0, 5)].into_iter().for_each(check)), 2);
}

#[test]
fn a_size_that_keeps_coming_gets_an_exact_program_and_no_call_waits_for_it() {
    let model = crate::loaded::load(&centered(), "model.mlir");
    let check = |rows, length| {
        let (inputs, expected) = call(rows, length);
        assert_close(&model.run(None, &inputs).unwrap(), &expected);
    };
    [(3, 40), (2, 7)].into_iter().for_each(|(rows, length)| check(rows, length));
    // A lowering begins, and the calls that led to it all return while it is held.
    let (done, returned) = std::sync::mpsc::channel();
    let repeat = || {
        (0..10).for_each(|_| check(4, 64));
        done.send(()).unwrap();
    };
    holding(("lower", 1), repeat, || {
        returned.recv_timeout(PATIENCE).unwrap();
        assert_eq!(count_waits(|| check(4, 64)), 0);
    });
}

#[test]
fn a_size_that_an_input_gives_by_its_value_stays_open_too() {
    let folder = model(["1xi32", "f32"], r#"%z = "tf.Fill"(%x, %y) : (!X, !Y) -> !F"#);
    let model = crate::loaded::load(&folder, "model.mlir");
    let check = |count: i32| {
        let (size, value) = (Tensor::new(&[1], &[count]).unwrap(), Tensor::new(&[], &[7.0_f32]).unwrap());
        let outputs =
            model.run(None, &[("in_x".to_owned(), size), ("in_y".to_owned(), value)].into()).unwrap();
        assert_eq!(*outputs["z"].values::<f32>().unwrap(), vec![7.0; count as usize]);
    };
    assert_eq!(count_waits(|| [30, 9].into_iter().chain(1..=32).for_each(check)), 2);
}

/// Checks a bundle for `in_x` of each length from 2 to 20, which is too many for a node to pin.
fn check_each_length(body: &str, expected: impl Fn(i64) -> Vec<i64>) {
    let folder = model(["?xf32", "f32"], body);
    folder
        .shell("TF2HLO_TEST_PADDING=0 \"$0\" compile model.mlir --shape in_x=n --range n=2..20 -o m.hlopkg")
        .succeeds();
    let bundle = without_compiler(&folder);
    for length in 2..=20 {
        let inputs = [("in_x".to_owned(), counting(&[length])), ("in_y".to_owned(), counting(&[]))].into();
        let z = expected(length).into_iter().map(|element| element as f32).collect_vec();
        assert_close(
            &bundle.run(None, &inputs).unwrap(),
            &[("z".to_owned(), Tensor::new(&[z.len() as i64], &z).unwrap())].into(),
        );
    }
}

#[test]
fn a_size_that_passes_through_floats_stays_open() {
    let body = r#"%n = "tf.Size"(%x) : (!X) -> !I
        %length = "tf.Cast"(%n) : (!I) -> !F
        %by = "tf.Const"() {value = dense<1.5> : tensor<f32>} : () -> !F
        %quotient = "tf.RealDiv"(%length, %by) : (!F, !F) -> !F
        %up = "tf.Ceil"(%quotient) : (!F) -> !F
        %product = "tf.Mul"(%length, %by) : (!F, !F) -> !F
        %start = "tf.Cast"(%up) : (!F) -> !I
        %limit = "tf.Cast"(%product) : (!F) -> !I
        %range = "tf.Range"(%start, %limit, %one) : (!I, !I, !I) -> !I
        %z = "tf.Cast"(%range) : (!I) -> !F"#;
    check_each_length(body, |length| ((2 * length + 2) / 3..3 * length / 2).collect());
}

#[test]
fn a_scan_runs_along_an_open_axis() {
    let body = r#"%last = "tf.Neg"(%one) : (!I) -> !I
        %z = "tf.Cumsum"(%x, %last) {exclusive = true, reverse = true} : (!X, !I) -> !F"#;
    check_each_length(body, |length| (0..length).map(|at| (at + 1..length).sum()).collect());
}

#[test]
fn equal_open_sizes_make_a_vector() {
    let body = r#"%n = "tf.Size"(%x) : (!X) -> !I
        %pair = "tf.Pack"(%n, %n) : (!I, !I) -> !I
        %z = "tf.Cast"(%pair) : (!I) -> !F"#;
    check_each_length(body, |length| vec![length; 2]);
}

#[test]
fn a_list_grows_in_a_loop_over_an_open_axis() {
    let body = r#"%any = "tf.Neg"(%one) : (!I) -> !I
        %two = "tf.AddV2"(%one, %one) : (!I, !I) -> !I
        %n = "tf.Size"(%x) : (!X) -> !I
        %empty = "tf.EmptyTensorList"(%any, %any) : (!I, !I) -> !L
        %last:2 = "tf.WhileRegion"(%one, %empty) ({
          ^bb0(%i: !I, %list: !L):
            %more = "tf.Less"(%i, %n) : (!I, !I) -> tensor<i1>
            "tf.Yield"(%more) : (tensor<i1>) -> ()
        }, {
          ^bb0(%i: !I, %list: !L):
            %element = "tf.Gather"(%x, %i) : (!X, !I) -> !F
            %longer = "tf.TensorListPushBack"(%list, %element) : (!L, !F) -> !L
            %next = "tf.AddV2"(%i, %two) : (!I, !I) -> !I
            "tf.Yield"(%next, %longer) : (!I, !L) -> ()
        }) {is_stateless = true} : (!I, !L) -> (!I, !L)
        %z = "tf.TensorListStack"(%last#1, %any) : (!L, !I) -> !F"#;
    let body = body.replace("!L", "tensor<!tf_type.variant<tensor<*xf32>>>");
    check_each_length(&body, |length| (1..length).step_by(2).collect());
}
