//! What one thread sees while another is held in the middle of a call.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use tf2hlo::{ErrorKind, LoadedModel, Tensors};
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::{dense_layer, load, rows_of, vector};
use crate::cli::Folder;

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Calls a function with the name of each span that starts.
struct OnSpan<F>(F);

impl<S: tracing::Subscriber, F: Fn(&str) + 'static> Layer<S> for OnSpan<F> {
    fn on_new_span(&self, span: &Attributes, _: &Id, _: Context<S>) {
        self.0(span.metadata().name());
    }
}

pub fn watching<T>(on_span: impl Fn(&str) + Send + Sync + 'static, work: impl FnOnce() -> T) -> T {
    // With just one subscriber, a span that another thread reaches first stays off for all threads.
    static SECOND: OnceLock<tracing::Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| tracing_subscriber::registry().into());
    tracing::subscriber::with_default(tracing_subscriber::registry().with(OnSpan(on_span)), work)
}

/// Runs `held` on another thread, stops it as its `nth` span that starts with `stage` begins, and
/// lets it go on once `meanwhile` has returned.
pub fn holding<T: Send, U>(
    (stage, nth): (&'static str, usize),
    held: impl FnOnce() -> T + Send,
    meanwhile: impl FnOnce() -> U,
) -> (T, U) {
    let ((arrive, arrived), (release, released)): ((Sender<()>, _), (_, Receiver<()>)) =
        (channel(), channel());
    let (seen, released) = (AtomicUsize::new(0), Mutex::new(released));
    let stop = move |name: &str| {
        if name.starts_with(stage) && seen.fetch_add(1, SeqCst) + 1 == nth {
            arrive.send(()).unwrap();
            released.lock().recv_timeout(PATIENCE).expect("the other thread waited for this one");
        }
    };
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| watching(stop, held));
        arrived.recv_timeout(PATIENCE).unwrap();
        let other = meanwhile();
        release.send(()).unwrap();
        (thread.join().unwrap(), other)
    })
}

#[test]
fn calls_go_on_while_another_shape_is_compiled() {
    for stage in ["lower", "PJRT"] {
        let model = load(&dense_layer(1.0), "model.mlir");
        let check =
            |rows| assert_eq!(model.run(None, &rows_of("x", rows, 1.0)).unwrap(), rows_of("y", rows, 2.0));
        check(8);
        holding((stage, 1), || check(9), || [8, 10].map(check));
    }
}

#[test]
fn threads_that_meet_one_shape_together_compile_it_once() {
    let (model, compiles) = (load(&dense_layer(1.0), "model.mlir"), Arc::new(AtomicUsize::new(0)));
    std::thread::scope(|scope| {
        for compiles in std::iter::repeat_n(compiles.clone(), 8) {
            let count = move |name: &str| {
                compiles.fetch_add(usize::from(name == "lower" || name.starts_with("PJRT")), SeqCst);
            };
            scope.spawn(|| watching(count, || model.run(None, &rows_of("x", 8, 1.0)).unwrap()));
        }
    });
    assert_eq!(compiles.load(SeqCst), 2);
}

/// A call adds the sum of `x` to `a`. The host then reads that sum back from text, which fails if it is
/// not whole, and a second cluster adds it to `b`. So the two are equal between calls.
fn two_clusters() -> LoadedModel {
    let folder = Folder::with("counter");
    folder.write(
        "model.mlir",
        r#"!V = tensor<!tf_type.resource<tensor<1xf32>>>
        !F = tensor<*xf32>
        module attributes {tf_saved_model.semantics} {
          "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "a", type = tensor<1xf32>, value = dense<0.0> : tensor<1xf32>}> : () -> ()
          "tf_saved_model.global_tensor"() <{is_mutable, sym_name = "b", type = tensor<1xf32>, value = dense<0.0> : tensor<1xf32>}> : () -> ()
          func.func @main(%x: tensor<?xf32> {tf_saved_model.index_path = ["x"]},
                          %a: !V {tf_saved_model.bound_input = @a}, %b: !V {tf_saved_model.bound_input = @b}) -> !F {
            %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
            %sum = "tf.Sum"(%x, %axis) {keep_dims = true} : (tensor<?xf32>, tensor<i32>) -> !F
            "tf.AssignAddVariableOp"(%a, %sum) : (!V, !F) -> ()
            %new = "tf.ReadVariableOp"(%a) : (!V) -> !F
            %text = "tf.AsString"(%new) {shortest = true} : (!F) -> tensor<*x!tf_type.string>
            %whole = "tf.StringToNumber"(%text) : (tensor<*x!tf_type.string>) -> tensor<*xi32>
            %back = "tf.Cast"(%whole) : (tensor<*xi32>) -> !F
            "tf.AssignVariableOp"(%b, %back) : (!V, !F) -> ()
            return %back : !F
          }
        }"#,
    );
    load(&folder, "model.mlir")
}

fn both(value: f32) -> Tensors {
    vector("a", &[value]).into_iter().chain(vector("b", &[value])).collect()
}

fn add(model: &LoadedModel, x: &[f32]) -> f32 {
    model.run(None, &vector("x", x)).unwrap()[0].values::<f32>().unwrap()[0]
}

#[test]
fn nobody_sees_half_of_a_call_of_several_clusters() {
    let model = two_clusters();
    add(&model, &[1.0]);
    let (_, seen) = holding(("launch", 2), || add(&model, &[2.0]), || model.state().unwrap());
    assert_eq!((seen, model.state().unwrap()), (both(1.0), both(3.0)));

    assert_eq!(model.run(None, &vector("x", &[0.5])).unwrap_err().kind(), ErrorKind::Check);
    assert_eq!(model.state().unwrap(), both(3.0));
}

#[test]
fn state_is_set_after_a_call_and_not_inside_it() {
    let model = two_clusters();
    add(&model, &[1.0]);
    std::thread::scope(|scope| {
        let set = || {
            let setter = scope.spawn(|| model.set_state(&both(100.0)).unwrap());
            // Time for a setter that does not wait to do its harm.
            std::thread::sleep(Duration::from_millis(100));
            setter
        };
        let (sum, setter) = holding(("launch", 2), || add(&model, &[2.0]), set);
        setter.join().unwrap();
        assert_eq!((sum, model.state().unwrap()), (3.0, both(100.0)));
    });
}

#[test]
fn a_call_that_compiles_lets_writers_by_and_loses_none_of_their_writes() {
    let model = two_clusters();
    // The first call has written `a` when it starts to compile its second cluster.
    let (sum, ()) = holding(("lower", 2), || add(&model, &[1.0]), || model.set_state(&both(10.0)).unwrap());
    assert_eq!((sum, model.state().unwrap()), (11.0, both(11.0)));
    let sums = holding(("lower", 1), || add(&model, &[1.0, 1.0]), || add(&model, &[5.0]));
    assert_eq!((sums, model.state().unwrap()), ((18.0, 16.0), both(18.0)));
}

#[test]
fn every_write_of_many_threads_counts() {
    let model = two_clusters();
    std::thread::scope(|scope| {
        for length in 1..=4 {
            let model = &model;
            scope.spawn(move || {
                for _ in 0..50 {
                    add(model, &vec![1.0; length]);
                    let state = model.state().unwrap();
                    assert_eq!(state["a"], state["b"]);
                }
            });
        }
    });
    assert_eq!(model.state().unwrap(), both(500.0));
}
