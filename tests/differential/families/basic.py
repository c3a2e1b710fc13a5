"""Constants, identities, assertions and variables."""

import tensorflow as tf
from draw import ALL, FLOATS, INDICES, WIDE_FLOATS, generator


@generator
def constant(d):
    return tf.constant(d.array(d.shape(), d.choice(ALL)))


@generator
def identity_n(d):
    return tf.identity_n([d.input(d.shape(), d.choice(ALL)) for _ in range(2)])


@generator
def check_numerics(d):
    return tf.debugging.check_numerics(d.input(d.shape(), d.choice(FLOATS)), "x")


@generator
def assertion(d):
    with tf.control_dependencies([tf.raw_ops.Assert(condition=d.input([], tf.bool), data=["no"])]):
        return tf.identity(d.input([2], tf.float32))


@generator
def variable(d):
    shape, dtype = d.shape(), d.choice(WIDE_FLOATS + INDICES)
    handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name="v")
    step = tf.raw_ops.AssignVariableOp(resource=handle, value=d.input(shape, dtype))
    with tf.control_dependencies([step]):
        update = d.choice([tf.raw_ops.AssignAddVariableOp, tf.raw_ops.AssignSubVariableOp])
        step = update(resource=handle, value=d.input(shape, dtype))
    with tf.control_dependencies([step]):
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
