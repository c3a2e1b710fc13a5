"""Formulas that are equal for real numbers and not for floats, at sizes that the optimizer rewrites.

Products are of small whole numbers or of eighths, so that no answer depends on the order of a sum.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from draw import Draw, generator


def whole(d: Draw, *shape: int) -> np.ndarray:
    return d.rng.integers(-4, 5, shape).astype(np.float32)


def special_rows(d: Draw, depth: int) -> Any:
    """Rows whose products are ordinary, zero, NaN, infinite and close to overflow."""
    x = whole(d, 8, depth)
    x[3:] = 0
    x[4:, 0] = [np.nan, np.inf, -np.inf, 2.0**127]
    return d.feed(x)


def product(d: Draw, x: Any, columns: int = 16) -> Any:
    """Each call has its own weights, so that what follows it is the only use of its result."""
    return x @ tf.constant(whole(d, x.shape[-1], columns) / 8)


def with_zero_signs(y: Any) -> Any:
    """Makes 0 and -0 into infinities, which a tolerance tells apart."""
    return 1 / y


@generator
def activation_lookalikes(d: Draw) -> Any:
    x = special_rows(d, d.between(2, 9))
    formulas = [
        lambda y: with_zero_signs(tf.where(y > 0, y, 0.0)),
        lambda y: with_zero_signs(tf.where(y > 0, y, y * 0.0)),
        lambda y: tf.where(y > 0, y, y - y),
        lambda y: tf.nn.relu(y + y * 0.0),
        lambda y: tf.nn.relu(y * y - y * y + y),
        lambda y: tf.nn.relu(y + y - y),
        lambda y: y * tf.sigmoid(y - 0.5 * y * y * y),
        lambda y: y * tf.sigmoid(0.0 * y),
        lambda y: y * tf.nn.relu6(y + 3.0),
        lambda y: y * tf.sigmoid(y),
        lambda y: tf.nn.leaky_relu(y, 0.25),
        lambda y: tf.nn.gelu(y, approximate=True),
        tf.nn.gelu,
    ]
    return [formula(product(d, x)) for formula in formulas]


@generator
def offsets_that_cancel(d: Draw) -> Any:
    """Adding and then subtracting 2^23 or more rounds to a whole number."""
    x, big = d.feed(whole(d, 4, d.between(8, 40))), d.choice([1.5 * 2**23, 2.0**25])
    tiny, row = d.feed(d.array([16], tf.float32, special=False)), np.full(16, big, np.float32)
    row[::2] *= 2
    return [
        tf.nn.relu((product(d, x * 2.0**-16) + 900.0) - 900.0) * 2.0**16,
        tf.nn.relu((product(d, x) + big) - big),
        (product(d, x) + row) - row,
        (product(d, x) + row) * np.full(16, 2, np.float32) - 2 * row,
        (product(d, x) + row) - row / 2 - row / 2,
        (product(d, x) + d.feed(np.tile(-row, [4, 1]))) + row,
        tf.reshape(tiny + big, [4, 4]) - big,
        (tiny + row) - row,
        (tiny + big) - big / 2 - big / 2,
    ]


@generator
def scales_of_zero_sums(d: Draw) -> Any:
    x, scale = special_rows(d, d.between(2, 9))[:7], whole(d, 16) / 2
    zeros = np.zeros(16, np.float32)
    return [
        with_zero_signs(product(d, x) * scale),
        with_zero_signs((product(d, x) + zeros) * scale),
        with_zero_signs(product(d, x) * scale - zeros),
        product(d, x) * scale + whole(d, 16),
        product(d, x * 2.0**-100) * np.full(16, 2.0**127, np.float32) * np.full(16, 4, np.float32),
    ]


@generator
def neutral_constants(d: Draw) -> Any:
    x = d.feed(np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1.0], d.choice([np.float32, np.float64])))
    formulas = [x + 0.0, 0.0 + x, x + -0.0, x - 0.0, x - -0.0, 0.0 - x, x * 0.0, x * 1.0, x - x, 0.0 / x]
    return [with_zero_signs(y) for y in formulas]


@generator
def last_bit_decides(d: Draw) -> Any:
    """Each formula gives a whole number for real numbers."""
    count, c = 300, float(d.choice([3, 7, 41, 49, 255]))
    n, tenth = np.arange(count, dtype=np.float32), np.float32(0.1)
    x = d.feed(n)
    per_column = tf.constant(np.full(20, 1 / c, np.float32))
    rows = tf.reshape(x, [-1, 20]) @ tf.constant(np.eye(20, dtype=np.float32) * c)
    looped = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y / c * c), (0, x))[1]
    return [
        tf.cast(x / c * c, tf.int32),
        tf.cast(tf.constant(n) / c * c, tf.int32),
        tf.cast(tf.cast(x, tf.float64) / c * c, tf.int64),
        tf.floor(tf.reshape(x / c, [-1, 3])[::-1] * c),
        tf.math.ceil(x * c * np.float32(1 / c)),
        tf.round(x / c * c + 0.5),
        tf.sign(x * tenth - d.feed(n * tenth)),
        -(x * tenth) + d.feed(n * tenth) > 0,
        tf.equal(x / c / 3 * (3 * c), x),
        tf.cast(tf.reduce_max(tf.stack([x / c, x / (2 * c)]), 0) * c, tf.int32),
        tf.cast(x / tf.sqrt(d.feed(np.full(count, c * c, np.float32))) * c, tf.int32),
        tf.cast(rows * per_column, tf.int32),
        tf.cast(looped, tf.int32),
        (x / c * c) % 1.0,
        tf.cast(tf.cast(x * tenth * 10 + 2048, tf.float16), tf.float32) - 2048,
    ]


@generator
def means_of_equal_numbers(d: Draw) -> Any:
    """The mean is exact, so no deviation is left for a small epsilon to make large."""
    x = d.feed(np.repeat(np.arange(1, 60, dtype=np.float32)[:, None], d.choice([7, 41, 47, 55]), 1))
    deviation = x - tf.reduce_mean(x, 1, keepdims=True)
    return deviation / (tf.abs(deviation) + 1e-12)


@generator
def slices_of_slices(d: Draw) -> Any:
    batch, length, width = d.between(14, 20), d.between(4, 8), d.between(300, 400)
    x = d.feed(whole(d, batch, length, 3))
    square = d.feed(whole(d, 3, 70, 1)) * d.feed(whole(d, 3, 1, 70))
    return [
        product(d, x, width)[:, -1][:, :10],
        tf.tanh(square)[0][-1],
        tf.exp(square / 8)[1:][:, 2:][:, :, :2][0, -2:],
        tf.sigmoid(tf.tanh(square / 2)[-1] + 1)[3],
        tf.nn.softmax(product(d, x, width)[:, 0])[:1],
    ]
