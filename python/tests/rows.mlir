// A model of independent rows. It fails for a `kind` that is not 0, 1 or 2.
func.func @main(%age: tensor<?x1xf32>, %kind: tensor<?xi32>, %name: tensor<?x!tf_type.string>)
    -> (tensor<?x1xf32>, tensor<?x2xi32>, tensor<?xi32>)
    attributes {tf.entry_function = {inputs = "age,kind,name", outputs = "twice,pair,length"}} {
  %pairs = "tf.Const"() {value = dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>} : () -> tensor<3x2xi32>
  %twice = "tf.AddV2"(%age, %age) : (tensor<?x1xf32>, tensor<?x1xf32>) -> tensor<?x1xf32>
  %pair = "tf.Gather"(%pairs, %kind) : (tensor<3x2xi32>, tensor<?xi32>) -> tensor<?x2xi32>
  %length = "tf.StringLength"(%name) : (tensor<?x!tf_type.string>) -> tensor<?xi32>
  func.return %twice, %pair, %length : tensor<?x1xf32>, tensor<?x2xi32>, tensor<?xi32>
}
