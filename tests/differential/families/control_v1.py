"""TensorFlow 1's control flow: Switch, Merge, Enter, Exit and NextIteration."""

import functools

import tensorflow as tf
from draw import generator
from tensorflow.python.ops import control_flow_ops

v1 = tf.compat.v1


def with_switches(build):
    """Register a generator whose conds and loops are built the TensorFlow 1 way."""

    @functools.wraps(build)
    def wrapped(d):
        v1.disable_control_flow_v2()
        try:
            return build(d)
        finally:
            v1.enable_control_flow_v2()

    return generator(wrapped)


def vector(d):
    return d.input([3], tf.float32, -1, 1, special=False)


def flag(d):
    return d.input([], tf.bool)


def count(d):
    return d.input([], tf.int32, 0, 3, special=False)


def program(d, values, flags, depth, loops=True):
    """A random expression of `values`, with conds and loops nested up to `depth` deep."""
    kind = d.choice(["cond", "cond", "loop" if loops else "cond", "pair"]) if depth else "leaf"
    x = d.choice(values)

    def inner(more=()):
        return program(d, [*values, *more], flags, depth - 1, loops)

    if kind == "leaf":
        return d.choice([lambda: x, lambda: tf.tanh(x * d.choice(values)), lambda: x * 0.5 + 0.25])()
    if kind == "pair":
        first = inner()
        return first - inner([first])
    if kind == "cond":
        # A flag that is used again nests a cond in one on the same predicate.
        return v1.cond(d.choice(flags) if d.chance(0.7) else x[0] > 0.1, inner, inner)
    steps = d.between(0, 3)
    return v1.while_loop(lambda i, _: i < steps, lambda i, y: (i + 1, y * 0.5 + inner([y])), [0, x])[1]


@with_switches
def nested(d):
    return program(d, [vector(d), vector(d)], [flag(d), flag(d)], 3)


@with_switches
def cond_gradient(d):
    x, w = vector(d), vector(d)
    y = program(d, [x * w, w + x], [flag(d), flag(d)], 3, loops=False)
    return [y, *tf.gradients(y * y, [x, w], unconnected_gradients="zero")]


@with_switches
def loop_gradient(d):
    x, w = vector(d), vector(d)
    steps, flags = d.between(0, 3), [flag(d)]

    def body(i, y):
        return i + 1, y * w + program(d, [y, w], flags, d.between(0, 1))

    y = v1.while_loop(lambda i, _: i < steps, body, [0, x])[1]
    return [y, *tf.gradients(y, [x, w])]


@with_switches
def scan_gradient(d):
    rows, w = d.input([d.between(1, 4), 3], tf.float32, -1, 1, special=False), vector(d)
    y = tf.scan(lambda total, row: tf.tanh(total * w + row), rows, tf.zeros([3]))
    return [y, *tf.gradients(y, [rows, w])]


@with_switches
def several_results(d):
    x, y, p = vector(d), vector(d), flag(d)
    a, b = v1.cond(p, lambda: (x + y, y), lambda: (tf.ones([3]), x * y))
    return v1.cond(p, lambda: a * b, lambda: a - b), b


@with_switches
def run_time_trip_count(d):
    limit, step = count(d), vector(d)
    return v1.while_loop(lambda i, _: i < limit, lambda i, y: (i + 1, y + step), [0, vector(d)])


@with_switches
def body_uses_condition(d):
    limit, shared = count(d), []

    def condition(i, _):
        shared.append(i * 2 + 1)
        return shared[0] < limit * 2

    return v1.while_loop(condition, lambda i, total: (i + 1, total + shared[0]), [0, 0])


@with_switches
def merge_index(d):
    no, yes = control_flow_ops.switch(vector(d), flag(d))
    maybe, surely = control_flow_ops.switch(yes, flag(d))
    inputs = [no * 2, maybe + 1, surely]
    return list(control_flow_ops.merge([inputs[index] for index in d.rng.permutation(3)]))


@with_switches
def switch_n(d):
    x, index = vector(d), d.input([], tf.int32, -1, 4, special=False)
    inputs, types = [x, index], [tf.float32] * 3
    attrs = {"num_outs": v1.AttrValue(i=3), "T": v1.AttrValue(type=tf.float32.as_datatype_enum)}
    outputs = v1.get_default_graph().create_op("_SwitchN", inputs, types, name="switch", attrs=attrs).outputs
    return list(control_flow_ops.merge([output + way for way, output in enumerate(outputs)]))


@with_switches
def effects(d):
    x, limit, p = vector(d), count(d), flag(d)
    if d.chance():
        variable = tf.raw_ops.VariableV2(shape=[3], dtype=tf.float32)
        start, add = v1.assign(variable, x), lambda y: v1.assign_add(variable, y)
        read = functools.partial(tf.add, variable, 0.0)
    else:
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="v")
        start = tf.raw_ops.AssignVariableOp(resource=handle, value=x)
        add = lambda y: tf.raw_ops.AssignAddVariableOp(resource=handle, value=y)  # noqa: E731
        read = functools.partial(tf.raw_ops.ReadVariableOp, resource=handle, dtype=tf.float32)

    def step(i, y):
        with tf.control_dependencies([add(y)]):
            return i + 1

    def body(i):
        return v1.cond(tf.not_equal(i > 0, p), lambda: step(i, x), lambda: step(i, x * x))

    with tf.control_dependencies([start]):
        done = v1.while_loop(lambda i: i < limit, body, [tf.constant(0)], parallel_iterations=1)
    with tf.control_dependencies([done]):
        return read()


@with_switches
def assertion_in_branch(d):
    x, holds = vector(d), flag(d)

    def checked():
        with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=["no"])]):
            return x + 1

    return v1.cond(flag(d), checked, lambda: x)


@with_switches
def nested_gradient(d):
    x, w = vector(d), vector(d)
    y = program(d, [x * w, w + x], [flag(d), flag(d)], 2)
    return [y, *tf.gradients(y * y, [x, w], unconnected_gradients="zero")]
