//! Models that say themselves how they are replicated.

use tf2hlo::{Request, Tensor, io};

use super::{arguments, open, with_mlir};
use crate::cli::Folder;
use crate::support::Ended;

/// One task with four devices, in a mesh of 2x2x1x1.
const TOPOLOGY: &str =
    r#"topology = "\0A\04\02\02\01\01\10\01\18\04\22\10\00\00\00\00\01\00\00\00\00\01\00\00\01\01\00\00""#;

/// Two replicas, in which `body` makes `%y` from `%x`. They get [1, 2] and [10, 20].
fn replicated(body: &str, cluster: &str) -> Folder {
    let folder = with_mlir(&format!(
        r#"func.func @main(%a: !F, %b: !F) -> (!F, !F) {{
          %r:2 = tf_device.replicate([%a, %b] as %x: !F) {{n = 2 : i32}} {{
            %c = "tf_device.cluster"() ({{
              %all = "tf.Const"() {{value = dense<[[0, 1]]> : tensor<1x2xi32>}} : () -> !I
              %zero = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> !I
              %two = "tf.Const"() {{value = dense<2> : tensor<i32>}} : () -> !I
              %id = "tf.XlaReplicaId"() : () -> !I
              {body}
              tf_device.return %y : !F
            }}) {{{cluster}}} : () -> !F
            tf_device.return %c : !F
          }}
          return %r#0, %r#1 : !F, !F
        }}"#
    ));
    let inputs = arguments([[1_f32, 2.0], [10.0, 20.0]].map(|x| Tensor::new(&[2], &x).unwrap()));
    io::write(folder.path("in.npz"), &inputs).unwrap();
    folder
}

fn run(folder: &Folder) -> Ended {
    folder.run("run model.mlir --inputs in.npz -o out.npz")
}

/// The elements of all outputs.
#[track_caller]
fn outputs(folder: &Folder) -> Vec<f32> {
    run(folder).succeeds();
    io::read(folder.path("out.npz"))
        .unwrap()
        .values()
        .flat_map(|x| x.values::<f32>().unwrap().to_vec())
        .collect()
}

const SUM: &str = r#"%y = "tf.CrossReplicaSum"(%x, %all) : (!F, !I) -> !F"#;

#[test]
fn collectives_exchange_between_replicas() {
    let keyed = "(%x, %two, %zero, %zero)";
    let cases: [(&str, &[f32]); 8] = [
        (SUM, &[11.0, 22.0, 11.0, 22.0]),
        (r#"%y = "tf.Cast"(%id) : (!I) -> !F"#, &[0.0, 1.0]),
        (r#"%y = "tf.CollectivePermute"(%x, %all) : (!F, !I) -> !F"#, &[0.0, 0.0, 1.0, 2.0]),
        (
            r#"%y = "tf.AllToAll"(%x, %all) {concat_dimension = 0, split_dimension = 0, split_count = 2} : (!F, !I) -> !F"#,
            &[1.0, 10.0, 2.0, 20.0],
        ),
        (
            r#"%y = "tf.XlaAllReduce"(%x, %all) {reduce_op = "Mean", mode = "CrossReplica"} : (!F, !I) -> !F"#,
            &[5.5, 11.0, 5.5, 11.0],
        ),
        (
            r#"%y = "tf.XlaReduceScatter"(%x, %all, %zero) {reduce_op = "Mul"} : (!F, !I, !I) -> !F"#,
            &[10.0, 40.0],
        ),
        (
            &format!(
                r#"%y = "tf.CollectiveReduceV2"{keyed} {{merge_op = "Max", final_op = "Div"}} : (!F, !I, !I, !I) -> !F"#
            ),
            &[5.0, 10.0, 5.0, 10.0],
        ),
        (
            &format!(r#"%y = "tf.CollectiveGatherV2"{keyed} : (!F, !I, !I, !I) -> !F"#),
            &[1.0, 2.0, 10.0, 20.0, 1.0, 2.0, 10.0, 20.0],
        ),
    ];
    for (body, expected) in cases {
        assert_eq!(outputs(&replicated(body, "")), expected, "{body}");
    }
}

#[test]
fn each_replica_is_sent_its_own_input_on_its_assigned_device() {
    let folder = replicated(SUM, &format!("{TOPOLOGY}, device_assignment = [1, 1, 0, 0, 1, 0, 0, 0]"));
    assert_eq!(outputs(&folder), [11.0, 22.0, 11.0, 22.0]);
    let mut request = Request::default();
    request.inputs = io::read(folder.path("in.npz")).unwrap();
    let program = open(&folder).lower(&request).unwrap();
    assert_eq!(program.mesh.as_ref().unwrap().devices, [3, 1]);
    assert_eq!(super::buffer_sizes(&program, &request.inputs), [[8], [8]]);
    folder.run("compile model.mlir --inputs in.npz -o m.hlopkg").succeeds();
    assert!(folder.run("run m.hlopkg --inputs in.npz").succeeds().contains("11.0 22.0"));
}

#[test]
fn a_replica_may_have_several_cores() {
    let body = r#"%s = "tf.XlaSharding"(%x) {sharding = "\08\03\1A\01\02\22\02\00\01"} : (!F) -> !F
                  %y = "tf.CrossReplicaSum"(%s, %all) : (!F, !I) -> !F"#;
    let folder = replicated(body, "num_replicas = 2, num_cores_per_replica = 2");
    assert_eq!(outputs(&folder), [11.0, 22.0, 11.0, 22.0]);
    let mut request = Request::default();
    request.inputs = io::read(folder.path("in.npz")).unwrap();
    let program = open(&folder).lower(&request).unwrap();
    assert_eq!(super::buffer_sizes(&program, &request.inputs), [[4]; 4]);
}

#[test]
fn a_cluster_may_ask_for_replicas_itself() {
    let folder = with_mlir(&format!(
        r#"func.func @main(%x: !F) -> !F {{
          %c = "tf_device.cluster"() ({{
            %all = "tf.Const"() {{value = dense<[[0, 1, 2]]> : tensor<1x3xi32>}} : () -> !I
            {SUM}
            tf_device.return %y : !F
          }}) {{num_replicas = 3}} : () -> !F
          return %c : !F
        }}"#
    ));
    io::write(folder.path("in.npz"), &arguments([super::counting(&[3])])).unwrap();
    assert_eq!(outputs(&folder), [0.0, 3.0, 6.0]);
}

#[test]
fn wrong_assignments_are_explained() {
    for (assignment, phrase) in [
        ("0, 0, 0, 0", "too short"),
        ("1, 0, 0, 0, 1, 0, 0, 0", "repeats the device at [1, 0, 0, 0]"),
        ("0, 0, 0, 0, 2, 0, 0, 0", "[2, 0, 0, 0], which is missing"),
    ] {
        run(&replicated(SUM, &format!("{TOPOLOGY}, device_assignment = [{assignment}]")))
            .is_refused(&[phrase]);
    }
    run(&replicated(SUM, "num_replicas = 3")).is_refused(&["num_replicas"]);
    let body = r#"%g = "tf.Const"() {value = dense<[[0, 2]]> : tensor<1x2xi32>} : () -> !I
                  %y = "tf.CrossReplicaSum"(%x, %g) : (!F, !I) -> !F"#;
    run(&replicated(body, "")).is_refused(&["each of the 2 replicas once"]);
    replicated(SUM, "")
        .run("run model.mlir --inputs in.npz --replicas 2")
        .is_refused(&["replicas of its own"]);
}

#[test]
fn one_replicas_failure_ends_the_call() {
    let first = r#"%first = "tf.Equal"(%id, %zero) : (!I, !I) -> !B"#;
    let body = format!(r#"{first} "tf.Assert"(%first, %id) : (!B, !I) -> () loc("only_first") {SUM}"#);
    run(&replicated(&body, "")).is_refused(&["only_first"]);
    let body = format!(
        r#"{first}
        %y = "tf.IfRegion"(%first) ({{
          %s = "tf.CrossReplicaSum"(%x, %all) : (!F, !I) -> !F
          "tf.Yield"(%s) : (!F) -> ()
        }}, {{ "tf.Yield"(%x) : (!F) -> () }}) {{is_stateless = false}} : (!B) -> !F"#
    );
    run(&replicated(&body, "")).is_refused(&["take different paths"]);
}

#[test]
fn replicated_inputs_and_outputs_form_a_cluster() {
    let folder = replicated(SUM, "");
    let text = r#"func.func @main(%a: !F, %b: !F) -> (!F, !F) {
      "tf.TPUReplicateMetadata"() {_tpu_replicate = "c", num_replicas = 2} : () -> ()
      %n = "tf.Neg"(%b) : (!F) -> !F
      %x = "tf.TPUReplicatedInput"(%a, %n) : (!F, !F) -> !F
      %p = "tf.TPUReplicatedInput"(%a) {is_packed = true} : (!F) -> !F
      %g = "tf.Const"() {_tpu_replicate = "c", value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> !I
      %m = "tf.Mul"(%x, %p) {_tpu_replicate = "c"} : (!F, !F) -> !F
      %own:2 = "tf.TPUReplicatedOutput"(%m) : (!F) -> (!F, !F)
      %late = "tf.Neg"(%own#1) : (!F) -> !F
      %s = "tf.CrossReplicaSum"(%m, %g) {_tpu_replicate = "c"} : (!F, !I) -> !F
      %sum:2 = "tf.TPUReplicatedOutput"(%s) : (!F) -> (!F, !F)
      return %late, %sum#0 : !F, !F
    }"#;
    folder.write("model.mlir", std::fs::read(with_mlir(text).path("model.mlir")).unwrap());
    assert_eq!(outputs(&folder), [10.0, 40.0, -9.0, -36.0]);
}
