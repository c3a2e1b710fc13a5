"""Layers with fixed weights that are large enough for the CPU's kernels."""

import math

import numpy as np
import tensorflow as tf
from draw import generator

ACTIVATIONS = [
    lambda x: x,
    tf.nn.relu,
    tf.nn.relu6,
    tf.nn.leaky_relu,
    tf.nn.silu,
    tf.nn.gelu,
    tf.tanh,
    lambda x: tf.nn.gelu(x, approximate=True),
    lambda x: x * 0.5 * (1 + tf.math.erf(x / math.sqrt(2))),
    lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)),
    lambda x: tf.minimum(tf.maximum(x, -0.5), 1),
    # The inner value is needed too, so it cannot be fused away.
    lambda x: tf.nn.relu(x) - x,
]


def data(d, shape, outliers=(np.nan, np.inf, -np.inf)):
    """In steps of 1/8, so that the recorded cases compress."""
    values = (d.rng.normal(size=shape) * 8).round().astype("f4") / 8
    if d.chance(0.3):
        values.flat[d.rng.integers(values.size, size=2)] = d.rng.choice(outliers, 2)
    return d.feed(values)


def weights(d, shape, terms=1):
    return tf.constant((d.rng.normal(size=shape) / math.sqrt(terms)).astype("f4"))


def image(d, channels, least=8, most=30):
    return data(d, [d.between(1, 3), d.between(least, most), d.between(least, most), channels])


def padded(d, x):
    amounts = [[d.between(0, 2), d.between(0, 2)] for _ in range(2)]
    return tf.pad(x, [[0, 0], *amounts, [0, 0]], constant_values=d.choice([0, 0, 1])) if d.chance(0.3) else x


def finish(d, y):
    """Some of a bias, a normalization and a residual, in any order, and an activation."""
    channels = [y.shape[-1]]
    steps = [
        lambda y: y + weights(d, channels),
        lambda y: (y - weights(d, channels)) * weights(d, channels),
        lambda y: data(d, y.shape) + y,
    ]
    for index in d.rng.permutation(3)[: d.between(0, 3)]:
        y = steps[index](y)
    return d.choice(ACTIVATIONS)(y)


def convolve(d, x, taps, groups=1, **options):
    inputs = x.shape[-1] // groups
    w = weights(d, [*taps, inputs, groups * d.between(8, 70)], math.prod(taps) * inputs)
    return finish(d, tf.nn.conv2d(x, w, padding=d.choice(["SAME", "VALID"]), **{"strides": 1} | options))


@generator
def convolution(d):
    groups, taps = d.choice([1, 1, 1, 2]), [d.choice([1, 1, 2, 3, 5]) for _ in range(2)]
    x = padded(d, image(d, groups * d.choice([3, d.between(1, 70)]), least=10))
    options = d.choice([{}, {"strides": [d.between(1, 3), 2]}, {"dilations": [2, d.between(1, 2)]}])
    return convolve(d, x, taps, groups, **options)


@generator
def three_by_three(d):
    return convolve(d, padded(d, image(d, d.between(16, 70), least=12, most=40)), [3, 3])


@generator
def joined(d):
    small = image(d, d.between(12, 40), most=16)
    factors = [d.between(1, 4), d.between(1, 2)]
    size = [small.shape[1] * factors[0], small.shape[2] * factors[1]]
    enlarged = tf.image.resize(small, size, "nearest")
    if d.chance():
        enlarged = tf.repeat(tf.repeat(small, factors[0], 1), factors[1], 2)
    parts = [enlarged, data(d, [small.shape[0], *size, d.between(12, 40)])]
    return convolve(d, tf.concat(parts[:: d.choice([1, -1])], 3), d.choice([[1, 1], [3, 3]]))


@generator
def gated(d):
    x = image(d, d.between(16, 100))
    return convolve(d, x * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True)), [1, 1])


@generator
def depthwise(d):
    x, stride = padded(d, image(d, d.between(14, 100), least=12)), d.between(1, 3)
    w = weights(d, [d.between(1, 7), d.choice([2, 3, 3, 5, 7]), x.shape[-1], d.choice([1, 1, 1, 2])], 9)
    return finish(d, tf.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], d.choice(["SAME", "VALID"])))


@generator
def depthwise_filter_gradient(d):
    x, stride = image(d, d.between(16, 70), least=16), d.between(1, 2)
    shape = [d.between(2, 5), d.between(2, 5), x.shape[-1], 1]
    options = {"strides": [1, stride, stride, 1], "padding": d.choice(["SAME", "VALID"])}
    gradient = data(d, tf.nn.depthwise_conv2d(x, tf.zeros(shape), **options).shape) / 16
    return tf.nn.depthwise_conv2d_backprop_filter(x, shape, gradient, **options)


@generator
def inverted_residual(d):
    """Large enough for its layers to run as one chain."""
    channels, wide, stride = d.choice([3, 16]), d.between(90, 130), d.between(1, 4)
    x, w = image(d, channels, least=56, most=70), weights(d, [d.choice([1, 3]), 1, channels, wide], channels)
    y = tf.nn.relu6(tf.nn.conv2d(x, w, 1, "SAME"))
    if d.chance(0.2):
        return tf.nn.max_pool2d(padded(d, y), 3, stride, "VALID")
    w = weights(d, [d.choice([3, 5]), 3, wide, 1], 9)
    y = tf.nn.silu(tf.nn.depthwise_conv2d(padded(d, y), w, [1, stride, stride, 1], "SAME"))
    return convolve(d, y, [1, 1])


@generator
def transposed(d):
    taps, strides = ([d.between(1, most) for _ in range(2)] for most in (4, 3))
    shape = [d.between(1, 2), d.between(16, 40), d.between(16, 40), d.between(8, 40)]
    w, scheme = weights(d, [*taps, shape[3], d.between(16, 60)], 100), d.choice(["SAME", "VALID"])
    x = data(d, tf.nn.conv2d(tf.zeros(shape), w, strides, scheme).shape)
    return finish(d, tf.nn.conv2d_transpose(x, w, shape, strides, scheme))


@generator
def pooling(d):
    x, pool = padded(d, image(d, d.between(14, 70), least=12)), d.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])
    return pool(x, [d.between(2, 4), d.between(2, 3)], d.between(1, 2), d.choice(["SAME", "VALID"]))


@generator
def product(d):
    rows, depth, columns = d.choice([1, 2, d.between(3, 200)]), d.between(100, 700), d.between(100, 600)
    flip_x, flip_w = d.chance(0.2), d.chance()
    x = data(d, [depth, rows] if flip_x else [rows, depth])
    w = weights(d, [columns, depth] if flip_w else [depth, columns], depth)
    y = tf.matmul(x, w, flip_x, flip_w)
    return finish(d, tf.reshape(y, d.choice([[rows, columns], [1, rows, columns], [columns, rows]])))


@generator
def einsum(d):
    sizes = {"b": d.between(1, 3), "t": d.between(5, 40), "d": d.between(50, 200), "h": 4, "k": 24}
    equation = d.choice(["btd,dhk->bthk", "bthk,hkd->btd", "bthk,khd->btd", "btd,hdk->bhtk", "bthk,dhk->btd"])
    left, right = ([sizes[letter] for letter in term] for term in equation.split("->")[0].split(","))
    y = tf.einsum(equation, data(d, left), weights(d, right, 100))
    return finish(d, y + weights(d, y.shape[-2:]) if d.chance() else y)
