func.func @main(%words: tensor<?x!tf_type.string>) -> (tensor<?x!tf_type.string>, tensor<?xi32>) {
  %twice = "tf.Add"(%words, %words) : (tensor<?x!tf_type.string>, tensor<?x!tf_type.string>) -> tensor<?x!tf_type.string>
  %lengths = "tf.StringLength"(%words) : (tensor<?x!tf_type.string>) -> tensor<?xi32>
  return %twice, %lengths : tensor<?x!tf_type.string>, tensor<?xi32>
}
