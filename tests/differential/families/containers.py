"""Maps, batches of lists, composite tensors, short-lived resources, and ops that take a function."""

import numpy as np
import tensorflow as tf
from draw import INDICES, generator
from tensorflow.python.framework import function
from tensorflow.python.ops import composite_tensor_ops, list_ops, map_ops

ops = tf.raw_ops


@generator
def tensor_map(d):
    dtype, shape = d.choice([tf.int32, tf.string]), d.shape(0, 1, empty=False)[:1]

    def key():
        return d.input(shape if d.chance(0.3) else [], dtype, 0, 2, special=False)

    held, first = map_ops.empty_tensor_map(), key()
    for added in [first, *(key() for _ in range(d.between(0, 3)))]:
        held = map_ops.tensor_map_insert(held, added, d.input(d.shape(0, 2), tf.float32))
    found = map_ops.tensor_map_lookup(held, first if d.chance(0.8) else key(), tf.float32)
    if d.chance():
        held = map_ops.tensor_map_erase(held, first, tf.float32)
    alone = map_ops.tensor_map_insert(map_ops.empty_tensor_map(), first, 1.0)
    keys = map_ops.tensor_map_stack_keys(alone, dtype)
    return found, keys, map_ops.tensor_map_size(held), map_ops.tensor_map_has_key(held, key())


@generator
def batch_of_lists(d):
    rows, shape = d.between(1, 3), d.shape(0, 2)

    def lists():
        rows_of = (d.input([d.size(), *shape], tf.float32) for _ in range(rows))
        return tf.stack([list_ops.tensor_list_from_tensor(x, shape) for x in rows_of])

    pushed = list_ops.tensor_list_push_back_batch(
        lists(), d.input([rows + d.chance(0.1), *shape], tf.float32)
    )
    joined = list_ops.tensor_list_concat_lists(pushed, lists(), tf.float32)
    return [list_ops.tensor_list_stack(one, tf.float32) for one in tf.unstack(joined, rows)]


@generator
def composite(d):
    lengths = d.input([d.size()], tf.int64, 0, 3, special=False)
    rows = tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(lengths)), lengths)
    held = composite_tensor_ops.composite_tensor_to_variants(rows)
    again = composite_tensor_ops.composite_tensor_from_variant(held, tf.type_spec_from_value(rows))
    return again.values, again.row_splits


@generator
def temporary_variable(d):
    shape, dtype = d.shape(), d.choice([tf.float32, tf.int32])
    total = ops.Assign(
        ref=ops.TemporaryVariable(shape=shape, dtype=dtype, var_name="t"), value=d.input(shape, dtype)
    )
    for _ in range(d.between(0, 2)):
        total = ops.AssignAdd(ref=total, value=d.input(shape, dtype))
    return ops.DestroyTemporaryVariable(ref=total, var_name="t")


@generator
def anonymous_table(d):
    dtype, count = d.choice(INDICES), d.between(1, 6)
    table = ops.AnonymousHashTable(key_dtype=dtype, value_dtype=tf.float32)
    keys, values = np.arange(count, dtype=dtype.as_numpy_dtype), d.array([count], tf.float32)
    with tf.control_dependencies([ops.LookupTableImportV2(table_handle=table, keys=keys, values=values)]):
        return ops.LookupTableFindV2(table_handle=table, keys=d.input(d.shape(), dtype), default_value=-1.0)


@generator
def batched_function(d):
    weights = d.input([3, 2], tf.float32, special=False)

    @tf.nondifferentiable_batch_function(1, 8, 100, d.choice([None, [4, 8]]))
    def layer(x):
        return tf.tanh(x @ weights)

    return layer(d.input([d.between(1, 8), 3], tf.float32, special=False))


@generator
def symbolic_gradient(d):
    unary = [
        tf.negative,
        tf.abs,
        tf.square,
        tf.sin,
        tf.cos,
        tf.tanh,
        tf.sigmoid,
        tf.nn.relu,
        tf.stop_gradient,
    ]
    first, second = d.choice([*unary, tf.exp]), d.choice([*unary, lambda x: tf.math.log(x * x + 1)])
    join = d.choice([tf.add, tf.subtract, tf.multiply, lambda a, b: a / (b * b + 1)])
    flips, axis = {"transpose_a": d.chance(), "transpose_b": d.chance()}, d.between(0, 1)

    @function.Defun(*[tf.float64] * 4)
    def model(a, b, row, unused):
        product = ops.MatMul(a=first(a), b=b, **flips)
        return tf.reduce_sum(second(join(product, tf.reshape(row, [1, 3]))), axis), a

    inputs = [d.input(shape, tf.float64, -1, 1, False) for shape in ([3, 3], [3, 3], [3], [2])]
    seeds = [d.input(shape, tf.float64, special=False) for shape in ([3], [3, 3])]
    model.add_to_graph(tf.compat.v1.get_default_graph())
    return ops.SymbolicGradient(input=inputs + seeds, Tout=[tf.float64] * 4, f=model)
