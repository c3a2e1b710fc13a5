"""Datasets that a graph makes from its inputs and reads at once."""

import tensorflow as tf
from draw import generator

Dataset = tf.data.Dataset
DTYPES = [tf.float32, tf.float64, tf.int32, tf.int64, tf.uint8, tf.bool, tf.string]


def table(d, rows, dtype=None):
    return d.input([rows, *d.shape(0, 2, empty=False)], dtype or d.choice(DTYPES), special=False)


def batch_size(d, rows):
    """Mostly one that makes a single batch."""
    return d.choice([rows, rows, rows + 2, 1000, max(rows - 1, 0)])


def mapped(d, dataset, function):
    return dataset.map(function, num_parallel_calls=d.choice([None, None, 2, tf.data.AUTOTUNE]))


def tuned(d, dataset):
    if d.chance(0.3):
        dataset = dataset.prefetch(1)
    if d.chance(0.3):
        options = tf.data.Options()
        options.threading.max_intra_op_parallelism = 1
        dataset = dataset.with_options(options)
    return dataset


@generator
def batch_of_rows(d):
    rows = d.size()
    dataset = Dataset.from_tensor_slices((table(d, rows), table(d, rows + d.chance(0.1))))
    return tuned(d, dataset.batch(batch_size(d, rows), d.chance(0.3))).get_single_element()


@generator
def map_then_batch(d):
    rows, scale = d.size(), d.input([], tf.float32, special=False)
    dataset = Dataset.from_tensor_slices((table(d, rows, tf.float32), table(d, rows)))
    dataset = mapped(d, dataset, lambda x, y: (tf.tanh(x) * scale, y, tf.reduce_sum(x)))
    dataset = tuned(d, dataset).batch(batch_size(d, rows), d.chance(0.3))
    return (dataset.map(lambda x, y, z: (x + 1, y, z)) if d.chance() else dataset).get_single_element()


@generator
def map_and_batch(d):
    x = tf.compat.v1.placeholder_with_default(table(d, d.size(), tf.int32), None)
    size = tf.shape(x, tf.int64)[0] + d.between(-1, 2)
    fused = tf.data.experimental.map_and_batch(lambda row: row * 2, size, drop_remainder=d.chance(0.3))
    return Dataset.from_tensor_slices(x).apply(fused).get_single_element()


@generator
def whole_tensors(d):
    dataset = Dataset.from_tensors((table(d, d.size(), tf.float32), table(d, 2)))
    dataset = mapped(d, dataset, lambda x, y: (y, x * x))
    return (dataset.batch(d.between(1, 2)) if d.chance() else dataset).get_single_element()


@generator
def zip_and_take(d):
    inputs = tuple(Dataset.from_tensor_slices(table(d, d.size())) for _ in range(d.between(1, 3)))
    dataset = Dataset.zip(inputs).take(d.between(-2, 4))
    return (dataset.batch(8) if d.chance(0.8) else dataset).get_single_element()


@generator
def batch_of_batches(d):
    dataset = Dataset.from_tensor_slices(table(d, d.between(1, 7), tf.float32)).map(tf.negative)
    return dataset.batch(d.between(1, 3), d.chance()).batch(8).get_single_element()


def words(d):
    lines = [" ".join("abc"[: d.between(0, 3)] * d.between(1, 2)) for _ in range(d.size(empty=False))]
    dataset = Dataset.from_tensor_slices(d.feed(lines))
    return mapped(d, dataset, lambda line: tf.strings.split([line]).values)


@generator
def padded_words(d):
    dataset = words(d).map(lambda words: (words, tf.strings.length(words), tf.size(words)))
    shapes = d.choice([None, ([None], [d.between(2, 8)], [])])
    values = d.choice([None, ("pad", -1, 0)])
    return dataset.padded_batch(d.choice([3, 8, 8]), shapes, values, d.chance(0.1)).get_single_element()


@generator
def ragged_words_without_padding(d):
    return words(d).batch(8).get_single_element()


@generator
def padded_corners(d):
    """Each row is cut to sizes that the data give."""
    rows = d.size(empty=False)
    x = d.input([rows, 3, 4], d.choice(DTYPES), special=False)
    sizes = d.input([rows, 2], tf.int32, 0, 3, special=False)
    dataset = Dataset.from_tensor_slices((x, sizes)).map(lambda x, sizes: tf.slice(x, [0, 0], sizes))
    return dataset.padded_batch(8, [d.choice([None, 2, 5]), None]).get_single_element()


@generator
def padded_rows_of_one_shape(d):
    dataset = Dataset.from_tensor_slices(d.input([d.size(), 3], tf.float32)).map(tf.abs)
    return dataset.padded_batch(8, [d.choice([None, 3, 5])], -1.0).get_single_element()


@generator
def dataset_in_map(d):
    def doubled(row):
        return Dataset.from_tensor_slices(row).map(lambda x: x * 2).batch(8).get_single_element()

    x = d.input([d.size(), d.size(empty=False)], tf.float32)
    return Dataset.from_tensor_slices(x).map(doubled).batch(8).get_single_element()


@generator
def iterator(d):
    reads, size = d.between(1, 3), d.between(1, 3)

    @tf.function(autograph=False)
    def first_batches(x):
        batches = iter(Dataset.from_tensor_slices(x).map(lambda row: row + 1).batch(size))
        return [next(batches) for _ in range(reads)]

    return first_batches(table(d, d.between(2, 7), tf.int32))


@generator
def initializable_iterator(d):
    dataset = Dataset.from_tensor_slices(table(d, d.size())).batch(d.between(1, 4))
    batches = tf.compat.v1.data.make_initializable_iterator(dataset)
    with tf.control_dependencies([batches.initializer]):
        return batches.get_next()


@generator
def ragged_rows(d):
    lengths = d.input([d.size(empty=False)], tf.int64, 0, 3, special=False)
    rows = tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(lengths)), lengths)
    dataset = Dataset.from_tensor_slices(rows).map(lambda row: row * 2)
    if d.chance():
        return dataset.padded_batch(8, [None]).get_single_element()
    batch = dataset.ragged_batch(8).get_single_element()
    return batch.values, batch.row_splits
