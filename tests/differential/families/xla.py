"""The ops that expose XLA's own. They have no plain kernels, so the reference is XLA's."""

import numpy as np
import tensorflow as tf
from draw import FLOATS, INDICES, WIDE_FLOATS, generator
from families.nn import whole, with_xla
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as X
from tensorflow.compiler.xla import xla_data_pb2 as numbers

DTYPES = [tf.float32, tf.float64, tf.bfloat16, tf.int32, tf.int64, tf.uint8, tf.complex64, tf.bool]


def on_scalars(function, *dtypes):
    specs = [tf.TensorSpec([], dtype) for dtype in dtypes]
    return tf.function(lambda *xs: function(*xs), autograph=False).get_concrete_function(*specs)


def ints(values):
    return np.array(values, np.int32)


def each(d, rank, low, high):
    return ints([d.between(low, high) for _ in range(rank)])


def edges(d, rank, low=0):
    return each(d, 2 * rank, low, 1).reshape(rank, 2)


@generator
def broadcast_helper(d):
    shape = d.shape(1, 3)
    places = [axis for axis in range(len(shape)) if d.chance()]
    pair = [d.input(shape, tf.float32), d.input([shape[axis] for axis in places], tf.float32)]
    return with_xla(lambda a, b: X.xla_broadcast_helper(a, b, ints(places)), *pair[:: d.choice([1, -1])])


@generator
def dot(d):
    narrow, wide = d.choice([(tf.float32, None), (tf.bfloat16, tf.float32), (tf.int8, tf.int32)])
    batch, inner, limit = d.size(3), d.size(), 100 if wide else 2
    how = numbers.DotDimensionNumbers(
        lhs_batch_dimensions=[1],
        rhs_batch_dimensions=[2],
        lhs_contracting_dimensions=[0],
        rhs_contracting_dimensions=[1],
    ).SerializeToString()
    pair = whole(d, [inner, batch, 2], narrow, limit), whole(d, [3, inner, batch], narrow, limit)
    return with_xla(
        lambda a, b: X.xla_dot_v2(a, b, how, "", wide) if wide else X.xla_dot(a, b, how, ""), *pair
    )


@generator
def convolution(d):
    rank, (features, batches) = d.between(1, 2), d.choice([(1, 1), (2, 1), (1, 2)])
    source, kernel, result = (d.rng.permutation(rank + 2).tolist() for _ in range(3))
    how = numbers.ConvolutionDimensionNumbers(
        input_batch_dimension=source[0],
        input_feature_dimension=source[1],
        input_spatial_dimensions=source[2:],
        kernel_input_feature_dimension=kernel[0],
        kernel_output_feature_dimension=kernel[1],
        kernel_spatial_dimensions=kernel[2:],
        output_batch_dimension=result[0],
        output_feature_dimension=result[1],
        output_spatial_dimensions=result[2:],
    ).SerializeToString()
    x = whole(d, ints([2, 2 * features, *each(d, rank, 5, 6)])[np.argsort(source)], tf.float32)
    w = whole(d, ints([2, 4, *each(d, rank, 1, 2)])[np.argsort(kernel)], tf.float32)
    window = each(d, rank, 1, 2), edges(d, rank, -1), each(d, rank, 1, 3), each(d, rank, 1, 2)
    return with_xla(lambda x, w: X.xla_conv_v2(x, w, *window, features, how, "", tf.float32, batches), x, w)


@generator
def dynamic_slices(d):
    shape, dtype = d.shape(1, 3), d.choice(DTYPES)
    sizes, starts = [d.between(0, size) for size in shape], d.input([len(shape)], tf.int32, special=False)

    def build(x, update, starts):
        return X.xla_dynamic_slice(x, starts, sizes), X.xla_dynamic_update_slice(x, update, starts)

    return with_xla(build, d.input(shape, dtype), d.input(sizes, dtype), starts)


@generator
def gather(d):
    x, index_type, sizes = d.input([3, 4, 5], d.choice(DTYPES)), d.choice(INDICES), [1, d.between(1, 4), 1]
    how = numbers.GatherDimensionNumbers(offset_dims=[d.between(0, 2)], index_vector_dim=d.between(0, 2))
    shape = [3, 2]
    if d.chance():
        how.collapsed_slice_dims[:], how.start_index_map[:] = [0, 2], [2, 0]
    else:
        how.collapsed_slice_dims[:], how.start_index_map[:] = [2], [2, 1]
        how.operand_batching_dims[:], how.start_indices_batching_dims[:] = (
            [0],
            [int(how.index_vector_dim == 0)],
        )
    shape.insert(how.index_vector_dim, 2)
    indices = d.input(shape, index_type, -1, 5, special=False)
    return with_xla(lambda x, i: X.xla_gather(x, i, sizes, how.SerializeToString(), False), x, indices)


@generator
def scatter(d):
    dtype, count = d.choice(WIDE_FLOATS + INDICES), d.size()
    how = numbers.ScatterDimensionNumbers(
        update_window_dims=[1], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0], index_vector_dim=1
    ).SerializeToString()
    combine = on_scalars(d.choice([tf.add, tf.multiply]), dtype, dtype)
    indices = d.input(d.choice([[count], [count, 1]]), tf.int32, -1, 4, special=False)
    inputs = whole(d, [4, 3], dtype), indices, whole(d, [count, d.between(1, 3)], dtype)
    return with_xla(lambda *inputs: X.xla_scatter(*inputs, combine, how, False), *inputs)


@generator
def pad(d):
    rank, dtype = d.between(1, 3), d.choice(DTYPES)
    amounts = each(d, rank, -1, 2), each(d, rank, -1, 2), each(d, rank, 0, 2)
    inputs = d.input(each(d, rank, 2, 3).tolist(), dtype), d.input([], dtype)
    return with_xla(lambda x, fill: X.xla_pad(x, fill, *amounts), *inputs)


@generator
def reduce(d):
    shape, dtype = d.shape(1, 3), d.choice(WIDE_FLOATS + INDICES)
    axes, zero = [axis for axis in range(len(shape)) if d.chance()], dtype.as_numpy_dtype(0)
    add = on_scalars(tf.add, dtype, dtype)
    both = on_scalars(lambda a, b, c, e: (a + c, b + e), *[dtype] * 4)
    mixed = on_scalars(lambda a, b, c, e: (a + c, b * e), *[dtype, tf.int32] * 2)

    def build(x, y):
        return (
            X.xla_reduce(x, zero, axes, add),
            X.xla_variadic_reduce([x, x * x], [tf.constant(zero)] * 2, axes, both),
            X.xla_variadic_reduce_v2([x, y], [tf.constant(zero), tf.constant(1)], axes, mixed),
        )

    return with_xla(build, whole(d, shape, dtype), whole(d, shape, tf.int32))


@generator
def reduce_window(d):
    rank, dtype = d.between(1, 3), d.choice(WIDE_FLOATS + INDICES)
    window = [*(each(d, rank, 1, 2) for _ in range(4)), edges(d, rank)]
    add, x = on_scalars(tf.add, dtype, dtype), whole(d, each(d, rank, 3, 4), dtype)
    return with_xla(lambda x: X.xla_reduce_window(x, dtype.as_numpy_dtype(0), *window, add), x)


@generator
def select_and_scatter(d):
    shape, sizes, strides, padding = each(d, 2, 3, 5), each(d, 2, 2, 3), each(d, 2, 1, 2), edges(d, 2)
    select, add = (on_scalars(function, tf.float32, tf.float32) for function in (tf.greater_equal, tf.add))
    x = d.input(shape.tolist(), tf.float32, special=False)
    source = whole(d, (shape + padding.sum(1) - sizes) // strides + 1, tf.float32)
    return with_xla(
        lambda x, s: X.xla_select_and_scatter(x, sizes, strides, padding, s, 0.0, select, add), x, source
    )


@generator
def sort(d):
    return with_xla(lambda x: X.xla_sort(x), d.input(d.shape(1, 3), d.choice(FLOATS + INDICES)))


@generator
def sort_together(d):
    shape = d.shape(1, 3)
    keys, axis = d.feed(ints(d.rng.permutation(np.prod(shape))).reshape(shape)), d.between(0, len(shape) - 1)
    before = on_scalars(lambda a, b, *_: a % 3 > b % 3, tf.int32, tf.int32, tf.float32, tf.float32)

    def build(keys, values):
        return X.xla_key_value_sort(keys, values), X.xla_variadic_sort([keys, values], axis, before, True)

    return with_xla(build, keys, d.input(shape, tf.float32))


@generator
def reduce_precision(d):
    bits = d.between(2, 9), d.between(0, 12)
    return with_xla(lambda x: X.xla_reduce_precision(x, *bits), d.input(d.shape(), d.choice(WIDE_FLOATS)))


@generator
def dequantize(d):
    x, flip = d.input(d.shape(1, 3, empty=False), tf.uint32, 0, 2**32, special=False), d.chance()
    return with_xla(lambda x: X.xla_dequantize(x, -1.0, 3.0, "MIN_COMBINED", flip), x)


@generator
def identities(d):
    def build(x, size):
        passed = X.xla_optimization_barrier([X.xla_sharding(x), X.xla_set_bound(size, 9)])
        return passed, tf.reduce_sum(X.xla_set_dynamic_dimension_size(x, 0, 2), 0)

    return with_xla(build, whole(d, [4, 2], tf.float32), d.input([], tf.int32, 0, 9, special=False))


@generator
def split_and_join(d):
    rank, dtype = d.between(1, 3), d.choice(WIDE_FLOATS + INDICES)
    counts, padding = each(d, rank, 1, 2), each(d, rank, 0, 1)
    x = d.input((counts * each(d, rank, 2, 3) - padding).tolist(), dtype)

    def build(x):
        blocks = tf.raw_ops.XlaSplitND(
            input=x, N=counts.prod(), num_splits=list(counts), paddings=list(padding)
        )
        return blocks, tf.raw_ops.XlaConcatND(
            inputs=blocks[::-1], num_concats=list(counts), paddings=list(padding)
        )

    return with_xla(build, x)
