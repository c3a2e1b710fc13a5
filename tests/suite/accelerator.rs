//! What passes between the host and an accelerator, for which the evaluator stands in.

use std::sync::Arc;

use parking_lot::Mutex;
use tf2hlo::{Device, Model, Tensor, TensorType, Tensors};
use tf2hlo_program::Program;
use tf2hlo_runtime::{Description, Engine, Error, Object};
use tf2hlo_targets::Platform;

/// Records how many elements each copy moves.
#[derive(Default)]
struct Counting {
    copies: Mutex<Vec<usize>>,
}

impl Engine for Counting {
    fn describe(&self) -> Result<(String, Description), Error> {
        Ok((
            "counting".into(),
            Description { kind: "counting".into(), architecture: "none".into(), memory: None },
        ))
    }

    fn upload(&self, _: usize, tensor: &Tensor) -> Result<Object, Error> {
        self.copies.lock().push(tensor.count());
        Ok(Object::new(tensor.clone()))
    }

    fn download(&self, buffer: &Object, ty: &TensorType) -> Result<Tensor, Error> {
        self.copies.lock().push(ty.count()?);
        buffer.get().cloned()
    }

    fn compile(&self, program: &Program) -> Result<Object, Error> {
        Ok(Object::new(program.stablehlo.clone()))
    }

    fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>, Error> {
        let arguments: Vec<Tensor> = arguments.iter().map(|it| it.get::<Tensor>().unwrap().clone()).collect();
        let results = tf2hlo_compiler::interpret(executable.get::<String>()?, &arguments).unwrap();
        Ok(results.into_iter().map(Object::new).collect())
    }
}

/// The host finds the distinct row sums, between two clusters that both use `%y`.
const TWO_CLUSTERS: &str = r#"!X = tensor<?x500xf32>
func.func @main(%x: !X) -> tensor<f32> {
  %rows = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %both = "tf.Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %y = "tf.Square"(%x) : (!X) -> !X
  %sums = "tf.Sum"(%y, %rows) : (!X, tensor<i32>) -> tensor<?xf32>
  %unique:2 = "tf.Unique"(%sums) : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi32>)
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %total = "tf.Sum"(%unique#0, %zero) : (tensor<?xf32>, tensor<i32>) -> tensor<f32>
  %z = "tf.Mul"(%y, %total) : (!X, tensor<f32>) -> !X
  %result = "tf.Sum"(%z, %both) : (!X, tensor<2xi32>) -> tensor<f32>
  return %result : tensor<f32>
}"#;

#[test]
fn clusters_pass_tensors_to_each_other_on_the_device() {
    let (scratch, engine) = (tempfile::tempdir().unwrap(), Arc::new(Counting::default()));
    std::fs::write(scratch.path().join("m.mlir"), TWO_CLUSTERS).unwrap();
    let model = Model::open(scratch.path().join("m.mlir")).unwrap();
    assert_eq!(model.summarize("main").unwrap().clusters.len(), 3);
    let model = model.load(&Device::of_engine(engine.clone(), Platform::Other, 0).unwrap());
    // Each second call finds its programs. From the second size on, they have padding.
    for rows in [2, 2, 5, 5, 6, 6] {
        let x = Tensor::new(&[rows], &vec![2.0_f32; rows as usize]).unwrap().reshape(&[rows, 1]).unwrap();
        let inputs: Tensors =
            [("arg0".into(), tf2hlo_tensor::strided::broadcast(&x, &[rows, 500]).unwrap())].into();
        model.warm_up(None, &inputs).unwrap();
        engine.copies.lock().clear();
        let result = model.run(None, &inputs).unwrap()["result0"].values::<f32>().unwrap()[0];
        assert_eq!(result, 2000.0 * 2000.0 * rows as f32);
        let large = engine.copies.lock().iter().filter(|&&count| count >= 500).count();
        assert_eq!(large, 1, "only the input is copied, with {rows} rows");
    }
}
