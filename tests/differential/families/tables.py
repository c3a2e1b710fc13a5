"""Mutable and dense tables, written and read in one call."""

import numpy as np
import tensorflow as tf
from draw import generator


def feed(d, array):
    """An op leaves its control edges to an input that has them, and an input that is fed loses them."""
    with tf.control_dependencies(None):
        return d.feed(array)


def keys_of(d, shape, dtype):
    """Few different keys, so that they meet. Now and then, one that a dense table reserves."""
    numbers = d.array(shape, tf.int64, -1 if d.chance(0.1) else 0, 4, special=False)
    return feed(d, numbers.astype(str) if dtype == tf.string else numbers.astype(dtype.as_numpy_dtype))


def use(d, table, key, value, key_shape, value_shape, is_dense=False):
    def batch():
        return [d.size()] if is_dense else d.shape(0, 2)

    def values(shape):
        return feed(d, d.array([*shape, *value_shape], value, special=False))

    ops, results = tf.raw_ops, []
    for _ in range(d.between(2, 6)):
        shape, action = batch(), d.choice(["insert", "insert", "remove", "import"])
        keys = keys_of(d, [*shape, *key_shape], key)
        with tf.control_dependencies(results):
            if action == "remove":
                done = ops.LookupTableRemoveV2(table_handle=table, keys=keys)
            elif action == "import" and not is_dense:
                done = ops.LookupTableImportV2(table_handle=table, keys=keys, values=values(shape))
            else:
                given = values([2, *shape] if d.chance(0.03) else shape)
                done = ops.LookupTableInsertV2(table_handle=table, keys=keys, values=given)
        with tf.control_dependencies([done]):
            shape = batch()
            wanted, default = keys_of(d, [*shape, *key_shape], key), values(d.choice([[], shape]))
            results.append(ops.LookupTableFindV2(table_handle=table, keys=wanted, default_value=default))
            results.append(ops.LookupTableSizeV2(table_handle=table))
    return results


def types(d):
    return d.choice([tf.int64, tf.string]), d.choice([tf.int64, tf.float32, tf.bool])


@generator
def of_scalars(d):
    key, value = d.choice([(tf.int64, tf.string), (tf.int64, tf.float32), (tf.string, tf.int64)])
    return use(d, tf.raw_ops.MutableHashTableV2(key_dtype=key, value_dtype=value), key, value, [], [])


@generator
def of_vectors(d):
    key, value = d.choice([(tf.int64, tf.string), (tf.int64, tf.float32), (tf.string, tf.int64)])
    shape = [d.between(1, 3)]
    table = tf.raw_ops.MutableHashTableOfTensorsV2(key_dtype=key, value_dtype=value, value_shape=shape)
    return use(d, table, key, value, [], shape)


@generator
def dense(d):
    (key, value), key_shape, value_shape = types(d), d.choice([[], [2]]), d.choice([[], [3]])
    empty, deleted = (np.full(key_shape, n).astype(str if key == tf.string else np.int64) for n in (-1, -2))
    table = tf.raw_ops.MutableDenseHashTableV2(
        empty_key=empty,
        deleted_key=deleted,
        value_dtype=value,
        value_shape=value_shape,
        initial_num_buckets=4,
    )
    return use(d, table, key, value, key_shape, value_shape, is_dense=True)


@generator
def exported(d):
    table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.float32)
    count = d.size(9)
    values = feed(d, d.array([count], tf.float32))
    done = tf.raw_ops.LookupTableInsertV2(
        table_handle=table, keys=keys_of(d, [count], tf.int64), values=values
    )
    with tf.control_dependencies([done]):
        keys, values = tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=tf.int64, Tvalues=tf.float32)
    # The order of the entries is TensorFlow's to choose.
    order = tf.argsort(keys)
    return tf.gather(keys, order), tf.gather(values, order)
