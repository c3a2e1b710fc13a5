"""TensorFlow 1's ops on quantized tensors. Their ranges are compared bit for bit, as their levels are."""

import numpy as np
import tensorflow as tf
from draw import generator
from families.host import near
from families.quantize import STORAGE, given, stored
from tensorflow.python.framework import op_def_registry

ops = tf.raw_ops


def levels(d, shape, dtype=tf.quint8):
    most = d.choice([100, 30_000, 2**31])
    return tf.bitcast(d.input(shape, STORAGE[dtype], -most, most), dtype)


def ends(d, scale=1.0):
    """Zero is usually in the range, and sometimes below or above it."""
    low, high = d.choice([(-3, 0)] * 4 + [(0, 0), (0, 1), (-9, -5)]), (0.1, 7)
    low = np.float32(round(d.rng.uniform(*low), d.choice([1, 6])) * scale)
    high = np.float32(low + round(d.rng.uniform(*high), d.choice([1, 6])) * scale * d.chance(0.96))
    return given(d, low), given(d, high)


def exact(results):
    return [tf.bitcast(x, tf.int32) if x.dtype == tf.float32 else stored(x) for x in results]


def call(op, *inputs, **attrs):
    """Takes the inputs in order, since each op has its own names for them."""
    names = [argument.name for argument in op_def_registry.get(op).input_arg]
    return getattr(ops, op)(**dict(zip(names, inputs, strict=True)), **attrs)


def window(d):
    stride = d.between(1, 5)
    return {"strides": [1, stride, near(d, stride) or 1, 1], "padding": d.choice(["SAME", "VALID"])}


@generator
def matmul(d):
    (m, k, n), flips = d.shape(3, 3, empty=False), {"transpose_a": d.chance(), "transpose_b": d.chance()}
    a = levels(d, [k, m] if flips["transpose_a"] else [m, k])
    b = levels(d, [n, k] if flips["transpose_b"] else [k, n])
    return exact(call("QuantizedMatMul", a, b, *ends(d), *ends(d), **flips))


@generator
def convolution(d):
    batch, channels, filters = d.shape(3, 3, empty=False)
    x = levels(d, [batch, d.between(3, 12), d.between(3, 12), channels])
    kernel = levels(d, [d.between(1, 3), d.between(1, 3), channels, filters])
    return exact(call("QuantizedConv2D", x, kernel, *ends(d), *ends(d), **window(d)))


@generator
def pool(d):
    x = levels(d, [d.size(2), d.between(4, 12), d.between(4, 12), d.size(3, empty=False)])
    op, size = d.choice(["QuantizedAvgPool", "QuantizedMaxPool"]), [1, d.between(1, 4), d.between(1, 4), 1]
    return exact(call(op, x, *ends(d), ksize=size, **window(d)))


@generator
def bias_add(d):
    shape, dtype = d.shape(2, 4), d.choice([tf.quint8, tf.qint8])
    x, bias = levels(d, shape, dtype), levels(d, [near(d, shape[-1])], dtype)
    return exact(call("QuantizedBiasAdd", x, bias, *ends(d), *ends(d), out_type=tf.qint32))


@generator
def add_and_multiply(d):
    shape = d.shape(0, 3, empty=False)
    cut = d.between(0, len(shape))
    other = d.choice([shape, shape[cut:], shape[:cut] + [1] * (len(shape) - cut)])
    x, y = [levels(d, shape), levels(d, other)][:: d.choice([1, -1])]
    return [exact(call(op, x, y, *ends(d), *ends(d))) for op in ("QuantizedAdd", "QuantizedMul")]


@generator
def relu(d):
    dtype = d.choice([tf.quint8, tf.qint32])
    x, range_ = levels(d, d.shape(), dtype), ends(d, d.choice([1, 4]))
    return [exact(call(op, x, *range_, out_type=dtype)) for op in ("QuantizedRelu", "QuantizedRelu6")]


@generator
def requantize(d):
    x, dtype = levels(d, d.shape(1, 3), tf.qint32), d.choice([tf.quint8, tf.quint8, tf.qint8])
    most = np.float32(d.rng.uniform(1, 3) * d.choice([1, 1e5, 2e7]))
    wide = ends(d) if d.chance(0.3) else (given(d, -most), given(d, most))
    return exact(call("Requantize", x, *wide, *ends(d), out_type=dtype))


@generator
def shrink_range(d):
    x, range_ = levels(d, d.shape(1, 3, empty=False), tf.qint32), ends(d, 1000)
    shrunk = call("QuantizeDownAndShrinkRange", x, *range_, out_type=tf.quint8)
    return exact([*shrunk, *call("RequantizationRange", x, *range_)])


@generator
def concat_and_reshape(d):
    shape, dtype, shared = d.shape(1, 3), d.choice([tf.quint8, tf.qint32]), ends(d)
    axis = d.between(0, len(shape) - 1)
    parts = [levels(d, [*shape[:axis], d.size(), *shape[axis + 1 :]], dtype) for _ in range(d.between(2, 3))]
    lows, highs = zip(*(shared if d.chance() else ends(d) for _ in parts), strict=True)
    joined, *range_ = call("QuantizedConcat", axis, parts, lows, highs)
    return exact([joined, *call("QuantizedReshape", joined, [-1], *range_)])


@generator
def batch_norm(d):
    shape = d.shape(4, 4, empty=False)
    inputs = [[levels(d, shape), *ends(d)]] + [[levels(d, shape[3:]), *ends(d)] for _ in range(4)]
    inputs[2][1:] = [given(d, np.float32(end)) for end in (0, d.rng.uniform(0.5, 3))]
    how = {"out_type": tf.qint32, "variance_epsilon": 0.001, "scale_after_normalization": d.chance()}
    return exact(call("QuantizedBatchNormWithGlobalNormalization", *tf.nest.flatten(inputs), **how))


@generator
def instance_norm(d):
    """Its range comes from sums of floats, whose last bits depend on their order."""
    x = levels(d, [d.between(1, 2), d.between(2, 5), d.between(2, 5), d.between(1, 3)])
    how = {"output_range_given": d.chance(), "given_y_min": -2.0, "given_y_max": d.choice([1.5, 3.0])}
    y, *range_ = call("QuantizedInstanceNorm", x, *ends(d), min_separation=d.choice([0.001, 6.0]), **how)
    return stored(y), range_


@generator
def resize_bilinear(d):
    shape, dtype = d.shape(4, 4, empty=False), d.choice([tf.quint8, tf.quint8, tf.qint32, tf.float32])
    x = d.input(shape, dtype, special=False) if dtype == tf.float32 else levels(d, shape, dtype)
    how = {"align_corners": d.chance(), "half_pixel_centers": d.chance()}
    return exact(call("QuantizedResizeBilinear", x, [d.size(9), d.size(9)], *ends(d), **how))
