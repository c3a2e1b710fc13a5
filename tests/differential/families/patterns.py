"""Groups of ops that the optimizer rewrites together, and near misses that it must leave alone."""

import numpy as np
import tensorflow as tf
from draw import generator


def weights(d, *shape):
    return tf.constant(d.array(shape, tf.float32, -1, 1, special=False))


def activations(d, *shape):
    """Mostly ordinary numbers, so that one NaN or infinity shows where it goes."""
    x = d.array(shape, tf.float32, -2, 2, special=False)
    if d.chance(0.3):
        x.flat[d.rng.integers(x.size)] = d.choice([np.nan, np.inf, -np.inf])
    return d.feed(x)


@generator
def counted_loop(d):
    """An index made from the counter may leave its range, and then the check must stay."""
    rows, first, shift = d.between(3, 6), d.between(0, 2), d.choice([0, 0, 0, 1, -1])
    table, limit = activations(d, rows, 3), rows + d.choice([0, 0, -1, 1])

    def step(i, j, total):
        edge = tf.cast(d.choice([tf.less, tf.greater_equal, tf.equal, tf.not_equal])(j, rows), tf.float32)
        return i + 1, j + 1, total + tf.gather(table, i + shift) + edge

    early = d.chance()

    def go_on(i, j, total):
        return (i < limit) & (total[0] < 3) if early else i < limit

    return tf.while_loop(go_on, step, (first, d.between(0, rows), tf.zeros(3)))


@generator
def recurrence(d):
    steps, batch, depth, units = d.between(2, 9), d.between(1, 3), d.between(1, 20), d.between(1, 20)
    sequence = tf.TensorArray(tf.float32, steps).unstack(activations(d, steps, batch, depth))
    transposed, back = d.chance(), weights(d, units, units)
    kernel = weights(d, 2 * units, depth) if transposed else weights(d, depth, 2 * units)

    def step(t, h):
        half = kernel[:units] if transposed else kernel[:, units:]
        return t + 1, tf.tanh(tf.matmul(sequence.read(t), half, transpose_b=transposed) + h @ back)

    return tf.while_loop(lambda t, _: t < steps, step, (d.between(0, 1), tf.zeros([batch, units])))[1]


@generator
def gated_loop(d):
    """An LSTM with a mask, whose two states may swap, and which may end early or never start."""
    steps, batch, depth, units = d.between(1, 6), d.choice([1, 2, 5, 30]), d.between(1, 5), d.between(1, 20)
    sequence = tf.TensorArray(tf.float32, steps).unstack(activations(d, steps, batch, depth))
    masks = tf.TensorArray(tf.bool, steps).unstack(d.feed(d.rng.random([steps, batch, 1]) < 0.8))
    kernel, back, bias = weights(d, depth, 4 * units), weights(d, units, 4 * units), weights(d, 4 * units)
    gate = d.choice([tf.sigmoid, lambda x: tf.maximum(tf.minimum(0.2 * x + 0.5, 1.0), 0.0)])
    squash, swap, ending = (
        d.choice([tf.tanh, tf.nn.relu]),
        d.chance(0.2),
        d.choice(["", "", "", "flag", "data"]),
    )
    flag = d.feed(d.chance())

    def step(t, h, c, outputs):
        i, f, g, o = tf.split(sequence.read(t) @ kernel + h @ back + bias, 4, 1)
        cell = gate(f) * c + gate(i) * squash(g)
        new = tf.where(masks.read(t), (1.0 - gate(o)) * squash(cell), h)
        return t + 1, *((c, new) if swap else (new, cell)), outputs.write(t, new)

    def go_on(t, h, *_):
        return (t < steps) & {"": True, "flag": flag, "data": h[0, 0] < 0.2}[ending]

    outputs = tf.TensorArray(tf.float32, steps, element_shape=[batch, units])
    t, h, c, outputs = tf.while_loop(
        go_on, step, (0, activations(d, batch, units), tf.zeros([batch, units]), outputs)
    )
    return t, h, c, outputs.stack()


@generator
def dilated_convolution(d):
    rank, channels, padding = d.between(1, 2), d.between(1, 4), d.choice(["SAME", "VALID"])
    x = activations(d, d.between(1, 2), *(d.between(8, 12) for _ in range(rank)), channels)
    kernel = weights(d, *(d.between(1, 3) for _ in range(rank)), channels, d.between(1, 3))
    rates = [d.between(1, 3) for _ in range(rank)]
    depthwise = rank == 2 and d.chance(0.3)

    def convolve(x, _, padding):
        if depthwise:
            return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, padding)
        return tf.nn.convolution(x, kernel, padding=padding)

    return tf.nn.with_space_to_batch(x, rates, padding, convolve, filter_shape=kernel.shape)


def normalize(d, x):
    """Layer normalization as Keras and as others write it, or T5's by the root mean square."""
    depth, epsilon = x.shape[-1], d.choice([1e-12, 1e-5, 1e-3])
    gamma, beta, form = weights(d, depth), weights(d, depth), d.between(0, 2)
    if form == 0:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)
    if form == 1:
        x = x - tf.reduce_mean(x, -1, keepdims=True)
    scaled = gamma * (x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + epsilon))
    return scaled + beta if form == 1 else scaled


@generator
def normalization(d):
    return normalize(d, activations(d, *d.shape(1, 2, empty=False), d.between(8, 150)))


@generator
def kept_tokens(d):
    batch, tokens, depth = d.between(1, 3), d.between(32, 40), 128
    x = tf.tile(activations(d, batch, tokens, 8), [1, 1, depth // 8])
    hidden = tf.tanh(tf.tensordot(normalize(d, x), weights(d, depth, 4), 1) + weights(d, 4))
    y = x + tf.matmul(hidden, weights(d, 1, depth, 4), transpose_b=True) * weights(d, tokens, 1)
    kept = d.choice([np.s_[:, 0], np.s_[:, -1], np.s_[:, 3:5], np.s_[..., 7:9]])
    return [y[kept], *([tf.reduce_sum(hidden, 2)] if d.chance(0.3) else [])]


@generator
def attention(d):
    batch, heads, size = d.between(1, 2), d.between(1, 3), d.choice([4, 8, 16, 20, 32])
    queries, keys = d.choice([1, 5, 14]), d.between(1, 35)

    def split(x):
        return tf.transpose(tf.reshape(x, [batch, -1, heads, size]), [0, 2, 1, 3])

    layout = d.choice(["joined", "apart", "einsum", "heads first"])
    if layout == "joined":
        queries = keys
        q, k, v = map(split, tf.split(activations(d, batch, keys, 3 * heads * size), 3, 2))
    elif layout == "apart":
        q, k, v = (split(activations(d, batch, n, heads * size)) for n in (queries, keys, keys))
    elif layout == "einsum":
        q, k, v = (activations(d, batch, n, heads, size) for n in (queries, keys, keys))
    else:
        q, k, v = (activations(d, batch, heads, n, size) for n in (queries, keys, keys))
    scores = tf.einsum("aecd,abcd->acbe", k, q) if layout == "einsum" else tf.matmul(q, k, transpose_b=True)

    def mask():
        shape = d.choice([[batch, 1, 1, keys], [queries, keys], [batch, heads, queries, keys], [queries, 1]])
        return d.feed(d.rng.random(shape) < 0.8)

    changes = [
        lambda s: s / np.sqrt(size, dtype=np.float32),
        lambda s: 0.5 * s,
        lambda s: s + tf.where(mask(), 0.0, d.choice([-1e9, -np.inf])),
        lambda s: s - weights(d, heads, queries, keys),
        lambda s: s * tf.cast(mask(), tf.float32),
        lambda s: tf.where(mask(), s, d.choice([-1e4, -np.inf])),
    ]
    for _ in range(d.between(0, 3)):
        scores = d.choice(changes)(scores)
    shares = tf.nn.softmax(scores)
    if layout == "einsum":
        return tf.einsum("acbe,aecd->abcd", shares, v)
    mixed = shares @ v
    return [tf.transpose(mixed, [0, 2, 1, 3]) if d.chance() else mixed, *([shares] if d.chance(0.15) else [])]
