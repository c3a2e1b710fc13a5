"""Fused recurrent cells, and connectionist temporal classification."""

import numpy as np
import tensorflow as tf
from draw import WIDE_FLOATS, generator

ops = tf.raw_ops


def numbers(d, shape, dtype):
    return d.input(shape, dtype, -1, 1, special=False)


def lstm_arguments(d, make, features, units):
    """All but the input and the states. `make` gives a tensor of a shape."""
    weights = {"w": make([features + units, 4 * units]), "b": make([4 * units])}
    weights |= {name: make([units]) for name in ("wci", "wcf", "wco")}
    return weights | {"use_peephole": d.chance(), "cell_clip": d.choice([3.0, 0.5, 0.0, -1.0])}


def block(d, **arguments):
    if d.chance():
        return ops.BlockLSTMV2(**arguments)
    return ops.BlockLSTM(forget_bias=d.choice([1.0, 0.0, -0.5]), **arguments)


@generator
def block_lstm(d):
    dtype = d.choice([tf.float32, tf.float32, tf.float16])
    time, batch, features, units = (d.between(1, 5) for _ in range(4))
    steps = d.choice([time, d.between(0, time)])
    results = block(
        d,
        seq_len_max=d.choice([tf.constant, d.feed])(np.int64(steps)),
        x=numbers(d, [time, batch, features], dtype),
        cs_prev=numbers(d, [batch, units], dtype),
        h_prev=numbers(d, [batch, units], dtype),
        **lstm_arguments(d, lambda shape: numbers(d, shape, dtype), features, units),
    )
    # TensorFlow leaves the other results uninitialized after the last step.
    return [results.cs, results.h, *(result[:steps] for result in results)]


@generator
def block_lstm_layer(d):
    features, units = d.between(1, 5), d.choice([3, 16])
    x = d.open_input(["time", "batch", features], tf.float32, -1, 1)
    zeros = tf.zeros([tf.shape(x)[1], units])

    def weights(shape):
        return tf.constant(d.array(shape, tf.float32, -1, 1, special=False))

    steps = tf.cast(tf.shape(x)[0], tf.int64) - d.choice([0, 0, 1])
    arguments = lstm_arguments(d, weights, features, units)
    results = block(d, seq_len_max=tf.maximum(steps, 0), x=x, cs_prev=zeros, h_prev=zeros, **arguments)
    return results.h, results.cs


@generator
def lstm_cell(d):
    dtype = d.choice([tf.float32, tf.float32, tf.float16])
    batch, features, units = d.size(), d.between(1, 5), d.between(1, 5)
    return ops.LSTMBlockCell(
        x=d.input([batch, features], dtype, -1, 1),
        cs_prev=d.input([batch, units], dtype),
        h_prev=numbers(d, [batch, units], dtype),
        forget_bias=d.choice([1.0, 0.0]),
        **lstm_arguments(d, lambda shape: numbers(d, shape, dtype), features, units),
    )


@generator
def gru_cell(d):
    batch, features, units = d.size(), d.between(1, 5), d.between(1, 5)
    shapes = {
        "h_prev": [batch, units],
        "w_ru": [features + units, 2 * units],
        "w_c": [features + units, units],
    }
    shapes |= {"b_ru": [2 * units], "b_c": [units + d.chance(0.03)]}
    rest = {name: numbers(d, shape, tf.float32) for name, shape in shapes.items()}
    return ops.GRUBlockCell(x=d.input([batch, features], tf.float32), **rest)


def logits(d, classes, special=False):
    """Scores, which often tie, and lengths, one of which is now and then too long."""
    steps, batch = d.size(12), d.size(3)
    scores = d.array([steps, batch, classes], d.choice(WIDE_FLOATS), special=special)
    scores = d.choice([scores, scores, np.round(scores), np.maximum(scores, 2), np.zeros_like(scores)])
    lengths = [d.choice([steps, d.between(0, steps)]) + d.chance(0.02) for _ in range(batch)]
    return {"inputs": d.feed(scores), "sequence_length": d.feed(np.array(lengths, np.int32))}


@generator
def ctc_greedy(d):
    classes = d.between(1, 6)
    blank = d.choice([-1, d.between(-classes, classes)])
    return ops.CTCGreedyDecoder(
        **logits(d, classes, special=True), merge_repeated=d.chance(), blank_index=blank
    )


@generator
def ctc_beam_search(d):
    width = d.choice([1, 2, 5, 16, 100, 100])
    how = {
        "beam_width": width,
        "top_paths": d.choice([1, d.between(1, min(width, 6))]),
        "merge_repeated": d.chance(),
    }
    return ops.CTCBeamSearchDecoder(**logits(d, d.choice([1, 2, 3, 4, 6, 8, 30])), **how)


@generator
def ctc_loss(d):
    classes = d.between(2, 6)
    given = logits(d, classes)
    lengths = d.feeds[given["sequence_length"].op.name]
    counts = [d.between(1, max(length // 2, 1)) + 8 * d.chance(0.05) - d.chance(0.03) for length in lengths]
    indices = np.array([[row, at] for row, count in enumerate(counts) for at in range(count)], np.int64)
    values = d.rng.integers(classes - 1, size=len(indices), dtype=np.int32)
    if counts and counts[-1] > 1 and d.chance(0.2):
        values[-1] = d.choice([classes - 1, classes + 3, -1])
    return ops.CTCLoss(
        labels_indices=d.feed(indices.reshape(-1, 2)),
        labels_values=d.feed(values),
        preprocess_collapse_repeated=d.chance(0.3),
        ctc_merge_repeated=d.chance(0.7),
        ignore_longer_outputs_than_inputs=d.chance(),
        **given,
    )
