"""Gathers, scatters, segment reductions, encodings, searches and hash tables."""

from functools import partial

import numpy as np
import tensorflow as tf
from draw import ALL, FLOATS, INDICES, NUMBERS, REALS, WIDE_FLOATS, generator

ops = tf.raw_ops
PLAIN = WIDE_FLOATS + INDICES
POLICIES = ["", "DEFAULT", "ERROR", "IGNORE", "IGNORE"]


def register(name, build, *arguments):
    generator(lambda d: build(*arguments, d), name)


def given(d, array):
    return tf.constant(array) if d.chance(0.25) else d.feed(array)


def draw_indices(d, shape, sizes, dtype=None, bad=0.1):
    """Indices below `sizes`, which broadcasts. With probability `bad`, one is out of range."""
    dtype = dtype or d.choice(INDICES)
    array = np.array(d.rng.integers(0, np.maximum(sizes, 1), shape), dtype.as_numpy_dtype)
    if array.size and d.chance(bad):
        # The last would be in range if it were cut to 32 bits.
        wrong = [-1, np.max(sizes), dtype.min, dtype.max, *([2**32] if dtype == tf.int64 else [])]
        array.flat[d.between(0, array.size - 1)] = d.choice(wrong)
    return array


def indices(d, shape, sizes, dtype=None, bad=0.1):
    return given(d, draw_indices(d, shape, sizes, dtype, bad))


def index_vectors(d, shape, least_depth=1, dtype=None, bad=0.2):
    """Index vectors into a tensor of this shape, and the shape of the slices that they select."""
    batch, depth = d.shape(1, 2), d.between(least_depth, len(shape))
    return indices(d, [*batch, depth], shape[:depth], dtype, bad), batch + shape[depth:]


def with_resource(d, shape, dtype, use):
    """What `use(handle)` gives, or if that is an op, the variable's value after it."""
    handle = ops.VarHandleOp(dtype=dtype, shape=shape, shared_name="v")
    with tf.control_dependencies([ops.AssignVariableOp(resource=handle, value=d.input(shape, dtype))]):
        used = use(handle)
    with tf.control_dependencies([used]):
        return used if tf.is_tensor(used) else ops.ReadVariableOp(resource=handle, dtype=dtype)


def reference(d, shape, dtype):
    return ops.Assign(ref=ops.VariableV2(shape=shape, dtype=dtype), value=d.input(shape, dtype))


@generator
def gather(d):
    shape = d.shape(1)
    params, axis = d.input(shape, d.choice(ALL)), d.axis(len(shape))
    if d.chance(0.2):
        return ops.Gather(params=params, indices=indices(d, d.shape(0, 2), shape[0]))
    at = indices(d, d.shape(0, 2), shape[axis], d.choice([*INDICES, tf.int16]))
    return ops.GatherV2(params=params, indices=at, axis=axis)


@generator
def gather_batched(d):
    shape = d.shape(2)
    batch, own = d.between(1, len(shape) - 1), d.shape(0, 2)
    axis = d.between(batch, len(shape) - 1)
    params, at = d.input(shape, d.choice(ALL)), indices(d, shape[:batch] + own, shape[axis])
    batch = -len(own) if own and d.chance(0.3) else batch
    return ops.GatherV2(params=params, indices=at, axis=axis, batch_dims=batch)


@generator
def gather_out_of_range(d):
    at = d.feed(draw_indices(d, [3], 4, bad=1))
    return ops.GatherV2(params=d.input([4, 2], tf.float32), indices=at, axis=0)


@generator
def gather_nd(d):
    shape = d.shape(1)
    params, (at, _) = d.input(shape, d.choice(ALL)), index_vectors(d, shape, least_depth=0, bad=0.4)
    return ops.GatherNd(params=params, indices=at, bad_indices_policy=d.choice(POLICIES))


@generator
def resource_gather(d):
    shape, dtype = d.shape(1), d.choice(PLAIN)
    if d.chance(0.3):
        at, _ = index_vectors(d, shape)
        return with_resource(
            d, shape, dtype, lambda v: ops.ResourceGatherNd(resource=v, indices=at, dtype=dtype)
        )
    batch = d.between(0, len(shape) - 1)
    # With batch axes, TensorFlow lets a bad index read from a neighbouring batch.
    bad = 0 if batch else 0.2
    shape[batch] = shape[batch] or 1
    at = indices(d, shape[:batch] + d.shape(0, 2), shape[batch], bad=bad)
    use = partial(ops.ResourceGather, indices=at, dtype=dtype, batch_dims=batch)
    return with_resource(d, shape, dtype, lambda v: use(resource=v))


@generator
def scatter_nd(d):
    shape = d.shape(1, 3)
    at, slices = index_vectors(d, shape, bad=0.3)
    updates = d.input(slices, d.choice(ALL))
    return ops.ScatterNd(indices=at, updates=updates, shape=shape, bad_indices_policy=d.choice(POLICIES))


def tensor_scatter(op, dtypes, d):
    shape, dtype = d.shape(1, 3), d.choice(dtypes)
    at, slices = index_vectors(d, shape)
    x, updates = d.input(shape, dtype), d.input(slices, dtype)
    return op(tensor=x, indices=at, updates=updates, bad_indices_policy=d.choice(POLICIES))


for name, dtypes in {"Update": ALL, "Add": NUMBERS, "Sub": NUMBERS, "Min": REALS, "Max": REALS}.items():
    register(f"TensorScatter{name}", tensor_scatter, getattr(ops, f"TensorScatter{name}"), dtypes)


@generator
def scatter_out_of_range(d):
    op = d.choice([ops.TensorScatterUpdate, ops.TensorScatterAdd, ops.TensorScatterMax])
    at = d.feed(draw_indices(d, [3, 2], [4, 4], bad=1))
    return op(tensor=d.input([4, 4], tf.float32), indices=at, updates=d.input([3], tf.float32))


@generator
def last_update_wins(d):
    x = d.input([5], tf.int32)
    return [
        tf.tensor_scatter_nd_update(x, indices(d, [count, 1], 4, bad=0), tf.range(count))
        for count in (9, 150)
    ]


@generator
def extremes_with_nan(d):
    data, ids = d.array([8], tf.float32), d.feed(draw_indices(d, [8], 3, bad=0))
    data[d.rng.choice(8, 3)] = np.nan
    data = d.feed(data)
    scattered = [
        op(tensor=data[:3], indices=ids[:, None], updates=data)
        for op in (ops.TensorScatterMin, ops.TensorScatterMax)
    ]
    return [
        *scattered,
        tf.math.unsorted_segment_min(data, ids, 4),
        tf.math.unsorted_segment_max(data, ids, 4),
    ]


@generator
def sorted_extremes_with_nan(d):
    """The rows are wide enough for the kernel's vector and scalar loops, which treat NaN differently."""
    data, ids = d.array([7, 11], d.choice(FLOATS)), [0, 0, 0, 1, 3, 3, 3]
    data[d.rng.random(data.shape) < 0.3] = np.nan
    data = d.feed(data)
    return tf.math.segment_min(data, ids), tf.math.segment_max(data, ids)


def variable_scatter(name, d):
    shape, batch, dtype = d.shape(1, 3), d.shape(0, 2), d.choice(PLAIN)
    # An integer division by zero would crash TensorFlow.
    values = (1, 4, False) if name == "Div" else ()
    updates = d.input(batch + shape[1:] if d.chance(0.8) else [], dtype, *values)
    arguments = {"indices": indices(d, batch, shape[0]), "updates": updates}
    if d.chance(0.3):
        return tf.identity(getattr(ops, f"Scatter{name}")(ref=reference(d, shape, dtype), **arguments))
    op = getattr(ops, f"ResourceScatter{name}")
    return with_resource(d, shape, dtype, lambda v: op(resource=v, **arguments))


for name in ["Update", "Add", "Sub", "Mul", "Div", "Min", "Max"]:
    register(f"Scatter{name}", variable_scatter, name)


@generator
def variable_scatter_nd(d):
    shape, dtype, name = d.shape(1, 3), d.choice(PLAIN), d.choice(["Update", "Add", "Sub", "Min", "Max"])
    at, slices = index_vectors(d, shape)
    arguments = {"indices": at, "updates": d.input(slices, dtype), "bad_indices_policy": d.choice(POLICIES)}
    if d.chance(0.1):
        return ops.ScatterNdNonAliasingAdd(input=d.input(shape, dtype), **arguments)
    if d.chance(0.3):
        return tf.identity(getattr(ops, f"ScatterNd{name}")(ref=reference(d, shape, dtype), **arguments))
    op = getattr(ops, f"ResourceScatterNd{name}")
    return with_resource(d, shape, dtype, lambda v: op(ref=v, **arguments))


@generator
def in_place(d):
    shape, count, dtype = d.shape(1, 3, empty=False), d.size(), d.choice(PLAIN)
    op = d.choice([ops.InplaceUpdate, ops.InplaceAdd, ops.InplaceSub])
    # The op overwrites its input, which must not be the array that is fed.
    x = d.feed(d.array(shape, dtype)) * tf.constant(2, dtype)
    return op(x=x, i=d.input([count], tf.int32, -9, 9, special=False), v=d.input([count, *shape[1:]], dtype))


def unsorted_segment(op, dtypes, d):
    batch, count = d.shape(0, 2), d.size()
    data = d.input(batch + d.shape(0, 2), d.choice(dtypes), -2, 2, special=op is not ops.UnsortedSegmentProd)
    ids = indices(d, batch, count, bad=0.4)
    return op(data=data, segment_ids=ids, num_segments=tf.constant(count, d.choice(INDICES)))


def sorted_ids(d, length):
    ids = np.sort(draw_indices(d, [length], 5, bad=0))
    return given(d, d.choice([ids[::-1].copy(), ids - 1]) if d.chance(0.1) else ids)


def sorted_segment(op, dtypes, d):
    shape = d.shape(1, 3)
    data = d.input(shape, d.choice(dtypes), -2, 2, special=op not in (ops.SegmentProd, ops.SegmentMean))
    return op(data=data, segment_ids=sorted_ids(d, shape[0]))


for name, dtypes in {"Sum": NUMBERS, "Prod": NUMBERS, "Min": REALS, "Max": REALS}.items():
    register(f"UnsortedSegment{name}", unsorted_segment, getattr(ops, f"UnsortedSegment{name}"), dtypes)
    register(f"Segment{name}", sorted_segment, getattr(ops, f"Segment{name}"), dtypes)
register("SegmentMean", sorted_segment, ops.SegmentMean, NUMBERS)


@generator
def sparse_segment(d):
    shape, length = d.shape(1, 3, empty=False), d.size(12)
    data, at, ids = d.input(shape, d.choice(FLOATS)), indices(d, [length], shape[0]), sorted_ids(d, length)
    suffix, count = ("WithNumSegments", {"num_segments": d.between(4, 7)}) if d.chance() else ("", {})
    return [
        getattr(ops, f"SparseSegment{name}{suffix}")(data=data, indices=at, segment_ids=ids, **count)
        for name in ("Sum", "Mean", "SqrtN")
    ]


@generator
def sparse_segment_gradient(d):
    # With no indices, TensorFlow leaves the result uninitialized.
    shape, length, rows = d.shape(1, 3, empty=False), d.between(1, 12), d.between(1, 5)
    grad, at = d.input(shape, d.choice(WIDE_FLOATS)), indices(d, [length], rows)
    ids = given(d, np.sort(draw_indices(d, [length], shape[0], bad=0)))
    return [
        op(grad=grad, indices=at, segment_ids=ids, output_dim0=rows)
        for op in (ops.SparseSegmentSumGrad, ops.SparseSegmentMeanGrad, ops.SparseSegmentSqrtNGrad)
    ]


@generator
def dynamic_partition(d):
    batch, count = d.shape(0, 2), d.between(1, 4)
    data = d.input(batch + d.shape(0, 2, empty=False), d.choice(ALL))
    return ops.DynamicPartition(
        data=data, partitions=indices(d, batch, count, tf.int32), num_partitions=count
    )


@generator
def dynamic_stitch(d):
    batches, row, dtype = [d.shape(0, 2) for _ in range(d.between(1, 3))], d.shape(0, 2), d.choice(ALL)
    at = [d.input(batch, tf.int32, -1 if d.chance(0.05) else 0, 7, special=False) for batch in batches]
    op = d.choice([ops.DynamicStitch, ops.ParallelDynamicStitch])
    return op(indices=at, data=[d.input(batch + row, dtype) for batch in batches])


@generator
def one_hot(d):
    shape, dtype = d.shape(0, 3), d.choice(ALL)
    at = d.input(shape, d.choice([*INDICES, tf.uint8, tf.int8]), -1, 5)
    depth = 260 if len(shape) < 2 and d.chance(0.3) else d.size()
    on, off = d.input([], dtype), d.input([], dtype)
    return ops.OneHot(indices=at, depth=depth, on_value=on, off_value=off, axis=d.between(-1, len(shape)))


@generator
def sparse_to_dense(d):
    shape, dtype = d.shape(1, 3), d.choice(ALL)
    at = draw_indices(d, [d.size(), len(shape)], shape)
    at = np.unique(at, axis=0) if d.chance(0.7) else at
    return ops.SparseToDense(
        sparse_indices=given(d, at[:, 0] if len(shape) == 1 and d.chance() else at),
        output_shape=np.array(shape, at.dtype),
        sparse_values=d.input(d.choice([[], [len(at)]]), dtype),
        default_value=d.input([], dtype),
        validate_indices=d.chance(),
    )


@generator
def bincount(d):
    shape = d.shape(1, 2)
    weights = d.input(d.choice([shape, [0]]), d.choice(PLAIN))
    if d.chance(0.3):
        return ops.Bincount(arr=indices(d, shape, 6, tf.int32), size=d.size(), weights=weights)
    numbers = d.input(shape, d.choice(INDICES), -1 if d.chance(0.1) else 0, 6, special=False)
    return ops.DenseBincount(input=numbers, size=d.size(), weights=weights, binary_output=d.chance(0.3))


@generator
def bucketize(d):
    boundaries = np.sort(d.rng.integers(-8, 9, d.choice([d.size(), 140])) / 2)
    return ops.Bucketize(input=d.input(d.shape(), d.choice(PLAIN)), boundaries=boundaries.tolist())


@generator
def search_sorted(d):
    rows, dtype = d.size(), d.choice(REALS)
    sequences = given(d, np.sort(d.array([rows, d.size(20)], dtype)))
    arguments = {"sorted_inputs": sequences, "values": d.input([rows, d.size()], dtype)}
    return [op(**arguments, out_type=d.choice(INDICES)) for op in (ops.LowerBound, ops.UpperBound)]


TABLE_TYPES = [(tf.int64, tf.int64), (tf.int64, tf.int32), (tf.int64, tf.float32), (tf.int32, tf.int32)]


@generator
def integer_table(d):
    """Tables of consecutive keys, of a few and of many, which are each searched in their own way."""
    key, value = d.choice(TABLE_TYPES)
    wanted = d.feed(
        np.array([key.min, key.max, *d.rng.integers(-9, 9, 10)], key.as_numpy_dtype).reshape(3, 4)
    )
    default, results = d.input([], value), []
    for keys in (np.arange(-2, 5), np.array([key.min, key.max, -3, 0, 1, 7]), np.arange(-140, 140, 2)):
        table = ops.HashTableV2(key_dtype=key, value_dtype=value, shared_name=f"table{len(keys)}")
        fill = d.choice([ops.LookupTableImportV2, ops.InitializeTableV2])
        keys, values = tf.constant(d.rng.permutation(keys), key), d.array([len(keys)], value, -99, 99)
        with tf.control_dependencies([fill(table_handle=table, keys=keys, values=values)]):
            found = ops.LookupTableFindV2(table_handle=table, keys=wanted, default_value=default)
            results += [found, ops.LookupTableSizeV2(table_handle=table)]
    return results


@generator
def table_initialization(d):
    """A table that is filled never, once or twice, from entries that may repeat or conflict."""
    table, steps = ops.HashTable(key_dtype=tf.int64, value_dtype=tf.int64), []
    for _ in range(d.choice([0, 1, 1, 1, 2, 2])):
        keys = d.array([d.size(3)], tf.int64, 0, 4, special=False)
        values = keys + d.array(keys.shape if d.chance(0.3) else [], tf.int64, special=False)
        with tf.control_dependencies(steps):
            steps = [ops.InitializeTable(table_handle=table, keys=keys, values=values)]
    wanted, default = d.input([4], tf.int64, 0, 5), d.input([], tf.int64)
    with tf.control_dependencies(steps):
        found = ops.LookupTableFind(table_handle=table, keys=wanted, default_value=default)
        return found, ops.LookupTableSize(table_handle=table)
