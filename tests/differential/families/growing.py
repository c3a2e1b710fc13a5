"""Loops and branches whose sizes depend on data, and the values that only the host can carry."""

import tensorflow as tf
from draw import generator

v1 = tf.compat.v1


def data(d, shape):
    return d.feed(d.array(shape, tf.float32, -1, 1, special=False))


def unknown(x):
    return v1.placeholder_with_default(x, [None] * x.shape.rank)


def in_either_version(build):
    """Register a generator that draws TensorFlow 1's control flow half of the time."""

    def draw(d):
        if d.chance():
            v1.disable_control_flow_v2()
        try:
            return build(d)
        finally:
            v1.enable_control_flow_v2()

    draw.__module__ = build.__module__
    return generator(draw, build.__name__)


@in_either_version
def growing_prefix(d):
    table, limit = tf.constant(d.array([7, 7], tf.float32, special=False)), d.between(0, 30)

    def step(tokens):
        logits = tf.reduce_mean(tf.gather(table, tokens) @ table, 0)
        return [tf.concat([tokens, [tf.argmax(logits, output_type=tf.int32)]], 0)]

    def go_on(tokens):
        return (tf.size(tokens) < limit) & tf.not_equal(tokens[-1], 0)

    start = d.feed(d.array([d.between(1, 4)], tf.int32, 1, 6, special=False))
    return tf.while_loop(go_on, step, [start], [tf.TensorShape([None])])


@in_either_version
def early_stop(d):
    x, bound = data(d, [d.between(1, 12)]), d.between(1, 20)
    is_bounded = d.chance()

    def go_on(i, x, _):
        return (tf.reduce_sum(tf.abs(x)) > 0.3) & (i < bound if is_bounded else True)

    start = (0, x, tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=x.shape))
    count, _, rows = tf.while_loop(go_on, lambda i, x, rows: (i + 1, x * 0.7, rows.write(i, x)), start)
    return count, tf.tanh(rows.stack())


@in_either_version
def shrinking(d):
    def step(x, total):
        return tf.boolean_mask(x, x < tf.reduce_max(x))[1:], total + tf.reduce_sum(tf.exp(x))

    shapes = (tf.TensorShape([None]), tf.TensorShape([]))
    return tf.while_loop(lambda x, _: tf.size(x) > 0, step, (data(d, [d.between(0, 12)]), 0.0), shapes)


@in_either_version
def short_last_slice(d):
    x, width = data(d, [d.between(0, 13), 2]), d.between(2, 4)

    def step(i, total):
        return i + width, total + tf.reduce_mean(tf.exp(x[i : i + width]), 0)

    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, tf.zeros([2])))


@in_either_version
def pieces_of_different_sizes(d):
    x, count = data(d, [12, 2]), d.between(1, 5)

    def step(i, pieces):
        return i + 1, pieces.write(i, tf.boolean_mask(x, x[:, 0] * tf.cast(i, tf.float32) > 0.5))

    start = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, 2])
    return tf.while_loop(lambda i, _: i < count, step, (0, start))[1].concat()


@in_either_version
def branch_on_a_result(d):
    x = data(d, [10])
    y = tf.cond(tf.reduce_sum(tf.sin(x)) > 0, lambda: x[:3] * 2, lambda: tf.concat([x, x], 0))
    return y + 1, tf.gradients(y, x)[0]


@in_either_version
def suppression_for_each_row(d):
    def row(pair):
        boxes, scores = pair
        kept = tf.image.non_max_suppression(boxes, tf.sigmoid(scores), 4, 0.3, 0.5)
        return tf.pad(tf.gather(boxes, kept), [[0, 4 - tf.size(kept)], [0, 0]]), tf.size(kept)

    rows = d.between(1, 3)
    return tf.map_fn(
        row, (data(d, [rows, 9, 4]), data(d, [rows, 9])), fn_output_signature=(tf.float32, tf.int32)
    )


@in_either_version
def strings_and_numbers(d):
    count = d.between(1, 4)
    texts = d.feed([str(n) for n in d.array([count], tf.int32, special=False)])
    return tf.map_fn(
        lambda pair: tf.strings.to_number(pair[0]) * tf.exp(pair[1]),
        (texts, data(d, [count, 3])),
        fn_output_signature=tf.float32,
    )


@in_either_version
def gradient_of_a_growing_loop(d):
    x, count = data(d, [3]), d.between(1, 4)
    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    step = lambda i, y: (i + 1, tf.concat([tf.tanh(y), x], 0))  # noqa: E731
    y = tf.while_loop(lambda i, _: i < count, step, (0, unknown(x)), shapes)[1]
    return y, tf.gradients(y * y, x)[0]


@generator
def gradient_of_nested_scans(d):
    x = data(d, [d.between(1, 3), d.between(1, 3), 2])
    y = tf.scan(lambda outer, rows: tf.scan(lambda a, b: tf.tanh(a * b), rows + outer), x)
    return y, tf.gradients(y * y, x)[0]


@generator
def sampling(d):
    table, count = data(d, [5, 5]), d.between(1, 24)

    def step(tokens):
        logits = tf.reduce_sum(tf.gather(table, tokens), 0, keepdims=True)
        seed = tf.stack([tf.size(tokens), 7])
        return [tf.concat([tokens, tf.random.stateless_categorical(logits, 1, seed)[0]], 0)]

    start = tf.constant([1], tf.int64)
    return tf.while_loop(lambda tokens: tf.size(tokens) < count, step, [start], [tf.TensorShape([None])])


@generator
def greatest_of_a_selection(d):
    x = d.feed(d.array([d.between(1, 12), *d.shape(0, 1)], tf.int32, -3, 3, special=False).astype("float32"))
    rows = tf.transpose(tf.boolean_mask(x, d.feed(d.array(x.shape[:1], tf.bool))))
    return tf.math.top_k(rows, tf.minimum(tf.shape(rows)[-1], d.between(0, 5)) + d.chance(0.1))


def ragged(d, rank):
    lengths, count = [], d.between(0, 4)
    for _ in range(rank):
        lengths.append(d.array([count], tf.int64, 0, 3, special=False))
        count = int(lengths[-1].sum())
    values = data(d, [count, *d.shape(0, 1, empty=False)])
    rows = tf.RaggedTensor.from_nested_row_lengths(values, [d.feed(x) for x in lengths], validate=False)
    return rows.with_row_splits_dtype(d.choice([tf.int32, tf.int64])) if rank else rows


@generator
def ragged_map(d):
    rows = ragged(d, d.between(1, 3))
    spec = tf.RaggedTensorSpec(
        [None] * (rows.shape.rank - 1), tf.float32, rows.ragged_rank - 1, rows.row_splits.dtype
    )
    result = tf.map_fn(lambda row: tf.concat([row, row * 2], 0), rows, fn_output_signature=spec)
    return [result.flat_values, *result.nested_row_splits]


@generator
def ragged_variants(d):
    rank, is_batched = d.between(0, 3), d.chance(0.7)
    rows = ragged(d, rank)
    splits, values = (rows.nested_row_splits, rows.flat_values) if rank else ([], rows)
    encoded = tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=splits, rt_dense_values=values, batched_input=is_batched
    )
    splits, values = tf.raw_ops.RaggedTensorFromVariant(
        encoded_ragged=encoded,
        input_ragged_rank=d.choice([-1, max(rank - is_batched, 0), 1]),
        output_ragged_rank=rank,
        Tvalues=tf.float32,
        Tsplits=splits[0].dtype if rank else tf.int64,
    )
    return [values, *splits]
