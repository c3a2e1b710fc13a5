"""Branches, loops, tensor lists, and variables inside them."""

import tensorflow as tf
from draw import ALL, INDICES, WIDE_FLOATS, generator
from tensorflow.python.ops import list_ops, resource_variable_ops


def number(d, low, high):
    return d.input([], tf.int32, low, high, special=False)


def data(d, shape, dtype=tf.float32):
    return d.input(shape, dtype, -1, 1, special=False)


def variable(value):
    handle = resource_variable_ops.eager_safe_variable_handle(value, value.shape, "v", "v", True)
    assign = tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    with tf.control_dependencies([assign]):
        return tf.identity(handle)


@generator
def nested_cond(d):
    x, p, q = data(d, d.shape()), d.input([], tf.bool), d.input([], tf.bool)
    return tf.cond(p, lambda: tf.cond(q, lambda: (x + 1, x), lambda: (x * 2, x)), lambda: (x, x - 3))


@generator
def case(d):
    x = data(d, d.shape())
    return tf.switch_case(number(d, -2, 4), [lambda k=k: x + k for k in range(d.between(1, 3))])


@generator
def branches_of_different_shapes(d):
    x = data(d, [3])
    return tf.cond(d.input([], tf.bool), lambda: x, lambda: tf.concat([x, x], 0))


@generator
def error_in_one_branch(d):
    x = tf.compat.v1.placeholder_with_default(data(d, [3]), None)
    return tf.cond(d.input([], tf.bool), lambda: tf.reshape(x, [2]), lambda: x)


@generator
def cond_gradient(d):
    x = data(d, d.shape(1, 2))
    y = tf.cond(d.input([], tf.bool), lambda: tf.tanh(x * x) * x, lambda: tf.exp(x + 1))
    return tf.gradients(y, x)


@generator
def nested_loops(d):
    x, n = data(d, d.shape(), d.choice(WIDE_FLOATS)), number(d, 0, 4)

    def outer(i, x):
        return i + 1, tf.while_loop(lambda j, _: j < i, lambda j, y: (j + 1, y * 0.5 + 1), (0, x))[1]

    return tf.while_loop(lambda i, _: i < n, outer, (0, x))


@generator
def loop_with_changing_shape(d):
    x, n = data(d, [2]), number(d, 0, 4)
    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    grow = d.choice([lambda i, y: tf.concat([y, x], 0), lambda i, y: tf.fill([i + 1], tf.reduce_sum(y))])
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, grow(i, y)), (0, x), shapes)


@generator
def loop_gradient(d):
    x, n = data(d, d.shape(0, 2)), number(d, 1, 5)
    most = d.choice([None, 4])
    step = lambda i, y: (i + 1, tf.tanh(y * x) + y)  # noqa: E731
    return tf.gradients(tf.while_loop(lambda i, _: i < n, step, (0, x), maximum_iterations=most)[1], x)


@generator
def gradient_of_a_loop_that_data_ends(d):
    x = d.input([], tf.float32, 1.1, 2, special=False)
    y = tf.while_loop(lambda y: y < 5, lambda y: [y * x], [x], maximum_iterations=d.between(1, 9))
    return y, tf.gradients(y, x)


@generator
def scan_gradient(d):
    x = data(d, [d.between(1, 4), *d.shape(0, 2)])
    y = tf.scan(lambda total, row: tf.tanh(total) * row, x, reverse=d.chance())
    return y, tf.gradients(y, x)


@generator
def check_in_a_loop(d):
    x, n = data(d, [3]), number(d, 0, 5)
    return tf.while_loop(lambda i, _: i < n, lambda i, total: (i + 1, total + tf.gather(x, i)), (0, 0.0))


@generator
def variable_in_loop_and_branch(d):
    x, n = data(d, [2]), number(d, 0, 5)

    @tf.function
    def run(handle):
        for i in tf.range(n):
            if i % 2 == 0:
                tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)
            else:
                doubled = 2 * tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
                tf.raw_ops.AssignVariableOp(resource=handle, value=doubled)
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    return run(variable(x))


@generator
def growing_list(d):
    x, n, stride = data(d, d.shape(0, 2)), number(d, 1, 5), d.between(1, 2)
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=d.chance())
    step = lambda i, rows: (i + 1, rows.write(i * stride, x + tf.cast(i, tf.float32)))  # noqa: E731
    return tf.while_loop(lambda i, _: i < n, step, (0, rows))[1].stack()


@generator
def pushes_that_data_decides(d):
    x = data(d, [5])

    def step(i, kept):
        return i + 1, tf.cond(x[i] > 0, lambda: list_ops.tensor_list_push_back(kept, x[i]), lambda: kept)

    kept = tf.while_loop(lambda i, _: i < 5, step, (0, list_ops.empty_tensor_list([], tf.float32)))[1]
    return list_ops.tensor_list_length(kept), list_ops.tensor_list_pop_back(kept, tf.float32)[1]


@generator
def lists_that_swap_in_a_branch(d):
    shape = d.shape(0, 2)
    written = list_ops.tensor_list_from_tensor(data(d, [2, *shape]), None)
    empty, row = list_ops.tensor_list_reserve(None, 3, tf.float32), data(d, shape)
    first, second = tf.cond(
        d.input([], tf.bool),
        lambda: (written, list_ops.tensor_list_set_item(empty, 1, row)),
        lambda: (list_ops.tensor_list_set_item(empty, 0, row), written),
    )
    return [list_ops.tensor_list_get_item(items, 1, tf.float32) for items in (first, second)]


@generator
def list_indexing(d):
    shape, dtype = d.shape(0, 2), d.choice(ALL)
    items = list_ops.tensor_list_from_tensor(d.input([3, *shape], dtype), shape)
    items = list_ops.tensor_list_set_item(items, number(d, 0, 3), d.input(shape, dtype))
    items = list_ops.tensor_list_push_back(items, d.input(shape, dtype))
    gathered = list_ops.tensor_list_gather(items, d.input([2], tf.int32, 0, 3, special=False), dtype)
    items, last = list_ops.tensor_list_pop_back(items, dtype)
    items = tf.raw_ops.TensorListResize(input_handle=items, size=number(d, 0, 5))
    return gathered, last, list_ops.tensor_list_stack(items, dtype)


@generator
def list_split_scatter_concat(d):
    rows, rest = d.between(1, 2), d.shape(0, 2, empty=False)
    items = list_ops.tensor_list_split(data(d, [3 * rows, *rest]), [-1, *rest], [rows] * 3)
    indices = d.feed(d.rng.permutation(4)[:2].astype("int32"))
    items = list_ops.tensor_list_scatter(data(d, [2, rows, *rest]), indices, input_handle=items)
    shape = list_ops.tensor_list_element_shape(items, d.choice(INDICES))
    return list_ops.tensor_list_concat(items, tf.float32), shape


@generator
def tensor_array(d):
    shape = d.shape(0, 2)
    handle, flow = tf.raw_ops.TensorArrayV3(
        size=3, dtype=tf.float32, element_shape=shape, dynamic_size=d.chance(), clear_after_read=d.chance()
    )
    for _ in range(2):
        flow = tf.raw_ops.TensorArrayWriteV3(
            handle=handle, index=number(d, 0, 3), value=data(d, shape), flow_in=flow
        )
    first = tf.raw_ops.TensorArrayReadV3(handle=handle, index=number(d, 0, 2), flow_in=flow, dtype=tf.float32)
    with tf.control_dependencies([first]):
        rest = tf.raw_ops.TensorArrayGatherV3(handle=handle, indices=[2], flow_in=flow, dtype=tf.float32)
    return first, rest, tf.raw_ops.TensorArraySizeV3(handle=handle, flow_in=flow)
