"""Layers as models write them for a batch, a length or an image whose size is not known."""

import numpy as np
import tensorflow as tf
from draw import generator


def weights(d, *shape):
    return tf.constant(d.array(shape, tf.float32, -1, 1, special=False))


def sequences(d, width=4):
    return d.open_input(["batch", "length", width], tf.float32)


def images(d, channels=2):
    return d.open_input(["batch", d.choice(["height", "height", 5]), "width", channels], tf.float32)


def masked_tokens(d):
    """Embedded tokens, and which of them are not 0."""
    ids = d.open_input(["batch", "length"], tf.int32, 0, 3)
    return tf.gather(weights(d, 4, 4), ids), tf.not_equal(ids, 0)


def scheme(d):
    return d.choice(["SAME", "SAME", "VALID"])


@generator
def dense(d):
    x = tf.nn.relu(tf.nn.bias_add(tf.tensordot(sequences(d), weights(d, 4, 6), 1), weights(d, 6)))
    return tf.einsum("blw,wv->blv", x, weights(d, 6, 2)), tf.matmul(x, weights(d, 6, 3))


@generator
def normalization(d):
    x = images(d)
    mean, variance = tf.nn.moments(x, d.choice([[3], [1, 2], [0, 1, 2]]), keepdims=True)
    fused = tf.compat.v1.nn.fused_batch_norm(x, weights(d, 2), weights(d, 2), is_training=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-2), fused, tf.nn.lrn(x, 1)


@generator
def attention(d):
    x, mask = masked_tokens(d)
    batch, length = tf.shape(x)[0], tf.shape(x)[1]
    heads = [tf.reshape(x @ weights(d, 4, 4), [batch, length, 2, 2]) for _ in range(3)]
    query, key, value = (tf.transpose(head, [0, 2, 1, 3]) for head in heads)
    causal = d.choice(
        [
            lambda: tf.linalg.band_part(tf.ones([length, length], tf.bool), -1, 0),
            lambda: tf.range(length)[:, None] >= tf.range(length),
            lambda: True,
        ]
    )()
    scores = tf.where(mask[:, None, None] & causal, tf.matmul(query, key, transpose_b=True), -1e9)
    return tf.reshape(tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3]), [batch, length, 4])


@generator
def masked_pooling(d):
    x, mask = masked_tokens(d)
    kept = tf.cast(mask, tf.float32)[..., None]
    mean = tf.math.divide_no_nan(tf.reduce_sum(x * kept, 1), tf.reduce_sum(kept, 1))
    return mean, tf.reduce_max(x, 1), tf.reduce_mean(x, 1), x[:, -2:]


@generator
def recurrence(d):
    x, mask = masked_tokens(d)
    inward, around = weights(d, 4, 3), weights(d, 3, 3)

    def step(state, given):
        return tf.where(given[1][:, None], tf.tanh(given[0] @ inward + state @ around), state)

    steps = tf.transpose(x, [1, 0, 2]), tf.transpose(mask)
    return tf.scan(step, steps, tf.zeros([tf.shape(x)[0], 3]), reverse=d.chance())


@generator
def causal_convolution(d):
    x, taps, rate = sequences(d), d.between(2, 3), d.between(1, 3)
    padded = tf.pad(x, [[0, 0], [rate * (taps - 1), 0], [0, 0]])
    return tf.nn.convolution(padded, weights(d, taps, 4, 3), padding="VALID", dilations=rate)


@generator
def strided_convolutions(d):
    x = images(d)
    for _ in range(d.between(1, 3)):
        kernel, strides = (
            weights(d, d.between(1, 5), d.between(1, 4), 2, 2),
            [d.between(1, 3), d.between(1, 3)],
        )
        x = tf.nn.conv2d(x, kernel, strides, "SAME") + 1
    return x


@generator
def convolutions(d):
    x, explicit = images(d), [[0, 0], [2, 1], [0, 3], [0, 0]]
    kernel, stride = weights(d, d.between(1, 3), d.between(1, 3), 2, 2), d.between(1, 2)
    return (
        tf.nn.conv2d(x, kernel, stride, d.choice([explicit, "VALID"])),
        tf.nn.conv2d(x, kernel[:, :, :1], stride, "SAME"),
        tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME"),
        tf.nn.atrous_conv2d(x, kernel, d.between(2, 3), "SAME"),
    )


@generator
def volumes(d):
    x = d.open_input(["batch", "depth", "height", 3, 2], tf.float32)
    size, strides = d.between(1, 3), [1, d.between(1, 3), d.between(1, 2), 1, 1]
    y = tf.nn.conv3d(x, weights(d, size, 2, 2, 2, 3), strides, "SAME")
    return y, tf.nn.max_pool3d(x, size, strides, "SAME"), tf.nn.avg_pool3d(x, 3, 2, "SAME")


@generator
def transposed_convolution(d):
    """Up to a multiple of the size, as Keras does, and back to the size from before a stride."""
    x, stride, taps, padding = images(d), d.between(1, 3), d.between(1, 4), scheme(d)
    kernel, shape = weights(d, taps, taps, 2, 2), tf.shape(x)
    extra = max(taps - stride, 0) if padding == "VALID" else 0
    larger = [shape[0], shape[1] * stride + extra, shape[2] * stride + extra, 2]
    smaller = tf.nn.conv2d(x, kernel, stride, padding)
    return [
        tf.nn.conv2d_transpose(y, kernel, to, stride, padding) for y, to in ((x, larger), (smaller, shape))
    ]


@generator
def pooling(d):
    x, how = images(d), ([d.between(1, 4), d.between(1, 3)], [d.between(1, 3), d.between(1, 3)], scheme(d))
    most, mean = tf.nn.max_pool2d(x, *how), tf.nn.avg_pool2d(x, *how)
    return most, mean, tf.nn.max_pool_with_argmax(x, *how), tf.gradients(most * mean, x)


@generator
def patches(d):
    x, strides = images(d), [1, d.between(1, 3), d.between(1, 3), 1]
    sizes, rates = [1, d.between(1, 3), d.between(1, 3), 1], [1, d.between(1, 2), 1, 1]
    eroded = tf.nn.erosion2d(x, weights(d, 2, 3, 2), strides, "SAME", "NHWC", rates)
    return tf.image.extract_patches(x, sizes, strides, rates, scheme(d)), eroded


@generator
def resizing(d):
    x, other = images(d), d.open_input(["rows", "columns"], tf.float32)
    size = d.choice([tf.shape(other), tf.shape(x)[1:3] * d.between(1, 3), [d.between(1, 9), d.between(1, 9)]])
    mode = d.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    ops = tf.raw_ops.ResizeNearestNeighbor, tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeBicubic
    area = tf.raw_ops.ResizeArea(images=x, size=size, align_corners=d.chance())
    return [op(images=x, size=size, **mode) for op in ops], area, -other


@generator
def skip_connection(d):
    x = images(d)
    low = tf.nn.conv2d(tf.nn.max_pool2d(x, 2, 2, "SAME"), weights(d, 3, 3, 2, 3), 1, "SAME")
    shape = tf.shape(x)
    high = d.choice(
        [
            lambda: tf.image.resize(low, shape[1:3]),
            lambda: tf.repeat(tf.repeat(low, 2, 1), 2, 2)[:, : shape[1], : shape[2]],
        ]
    )()
    return tf.nn.conv2d(tf.concat([x, high], 3), weights(d, 3, 3, 5, 1), 1, "SAME")


@generator
def crops(d):
    x, boxes = images(d), d.open_input(["boxes", 4], tf.float32, -0.2, 1.2)
    which = tf.range(tf.shape(boxes)[0]) % tf.maximum(tf.shape(x)[0], 1)
    crops = tf.image.crop_and_resize(x, boxes, which, [d.between(1, 3), 2], d.choice(["bilinear", "nearest"]))
    return crops, tf.image.adjust_contrast(x, 2), tf.quantization.fake_quant_with_min_max_args(x, -2, 3)


@generator
def spectrogram(d):
    x, step = d.open_input(["batch", "samples"], tf.float32, most=24), d.between(2, 5)
    spectra = tf.signal.stft(x, d.choice([6, 8]), step, 8, pad_end=d.chance())
    bands = tf.abs(spectra) @ np.abs(d.array([5, 4], tf.float32, special=False))
    return spectra, tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(bands + 0.1))


@generator
def frames(d):
    x, size, step = d.open_input(["batch", "samples"], tf.float32, most=16), d.between(2, 6), d.between(1, 4)
    return tf.signal.frame(x, size, step, pad_end=d.chance())


@generator
def filled_up(d):
    """What is added is empty at the drawn length, and not at a shorter one."""
    x = sequences(d)
    missing = tf.maximum(d.sizes["length"] - tf.shape(x)[1], 0)
    return tf.concat([x, tf.fill([tf.shape(x)[0], missing, 4], 7.0)], 1)


@generator
def overlap_and_add(d):
    x, step = sequences(d, 8), d.between(1, 5)
    return tf.signal.overlap_and_add(x, step), tf.signal.inverse_stft(tf.signal.rfft(x), 8, step)


def layer_norm(d, x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, weights(d, 64), weights(d, 64), 1e-3)


@generator
def wide_encoder(d):
    """This and the next two are large enough for the CPU kernels, which skip padding."""
    x = d.open_input(["batch", "length", 64], tf.float32, -1, 1, most=d.choice([12, 30]))
    batch, length = tf.shape(x)[0], tf.shape(x)[1]

    def dense(x, width):
        return tf.tensordot(x, weights(d, x.shape[-1], width) / 8, 1) + weights(d, width)

    heads = [tf.reshape(dense(x, 64), [batch, length, 4, 16]) for _ in range(3)]
    query, key, value = (tf.transpose(head, [0, 2, 1, 3]) for head in heads)
    scores = tf.matmul(query, key, transpose_b=True) * 0.25
    if d.chance():
        scores += tf.cast(x[:, None, None, :, 0] > 0.8, tf.float32) * -1e4
    mixed = tf.reshape(tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3]), [batch, length, 64])
    x = layer_norm(d, x + dense(mixed, 64))
    x = layer_norm(d, x + dense(tf.nn.gelu(dense(x, 128)), 64))
    return x, dense(tf.reduce_mean(x, 1), 32)


@generator
def wide_convolutions(d):
    batch, height = d.choice([("batch", "height"), (1, "height"), ("batch", 16)])
    x = d.open_input([batch, height, "width", 32], tf.float32, -1, 1, most=20)

    def convolved(x, taps, stride=1):
        kernel = weights(d, taps, taps, x.shape[-1], 32) / (4 * taps)
        return tf.nn.relu(tf.nn.conv2d(x, kernel, stride, "SAME") + weights(d, 32))

    y = convolved(convolved(x, 3, d.between(1, 2)), 1)
    y += tf.nn.depthwise_conv2d(y, weights(d, 3, 3, 32, 1) / 3, [1] * 4, "SAME")
    y *= tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
    y = convolved(d.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])(y, d.between(2, 3), 2, "SAME"), 3)
    return convolved(tf.repeat(tf.repeat(y, 2, 1), 2, 2), 3)


@generator
def wide_recurrence(d):
    x = d.open_input(["length", "batch", 64], tf.float32, -1, 1, most=16)
    inward, around, bias = weights(d, 64, 256) / 8, weights(d, 64, 256) / 8, weights(d, 256)

    def step(state, given):
        enter, forget, new, leave = tf.split(given @ inward + state[0] @ around + bias, 4, 1)
        cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(new)
        return tf.sigmoid(leave) * tf.tanh(cell), cell

    return tf.scan(step, x, (tf.zeros([tf.shape(x)[1], 64]),) * 2)[0]
