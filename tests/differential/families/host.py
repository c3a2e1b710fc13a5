"""Data movement, index arithmetic, sets, sparse and ragged tensors, and lists, on the host.

An op gets there through strings, or through an operand whose size a mask decides.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from draw import FLOATS, INDICES, INTEGERS, SIGNED, WIDE_FLOATS, Draw, generator

raw = tf.raw_ops
MOVED = [tf.string, tf.string, tf.float32, tf.float16, tf.int32, tf.int64, tf.uint8, tf.bool, tf.complex64]
SUMMED = [*WIDE_FLOATS, *INDICES]


def masked(d: Draw, array: Any, dtype: Any = None) -> Any:
    """The array, which must have an axis, as the rows that a mask keeps. Its shape is not declared."""
    array = np.asarray(array, dtype and dtype.as_numpy_dtype)
    rows = d.feed(np.concatenate([array, array[:1]]))
    kept = tf.gather(rows, tf.where(d.feed(np.arange(rows.shape[0]) < len(array)))[:, 0])
    return tf.reshape(kept, tf.gather(array.shape, tf.where(d.feed([True] * array.ndim))[:, 0]))


def data(d: Draw, shape: Sequence[int], dtype: Any = None, special: bool = True) -> Any:
    return masked(d, d.array(shape, dtype or d.choice(MOVED), special=special))


def near(d: Draw, value: int) -> int:
    """Mostly the value, and sometimes one that should be refused."""
    return value + (d.choice([-1, 1]) if d.chance(0.04) else 0)


def indices(d: Draw, shape: Sequence[int], size: int, dtype: Any = None) -> np.ndarray:
    low, high = (-1, size) if d.chance(0.08) else (0, max(size - 1, 0))
    return d.array(shape, dtype or d.choice(INDICES), low, high, special=False)


def each(*names: str) -> Callable[[Callable[[Draw, str], Any]], None]:
    def register(build: Callable[[Draw, str], Any]) -> None:
        for name in names:

            def draw(d: Draw, name: str = name) -> Any:
                return build(d, name)

            draw.__module__ = build.__module__
            generator(draw, name)

    return register


@generator
def shapes(d: Draw) -> Any:
    shape = d.shape(1, 3)
    x = data(d, shape)
    wide = tf.expand_dims(x, d.axis(len(shape) + 1))
    sizes = [tf.shape(x, d.choice(INDICES)), tf.size(x), tf.rank(x), *tf.shape_n([x, wide])]
    flat = tf.reshape(tf.ensure_shape(x, [near(d, shape[0]), *shape[1:]]), [-1, near(d, shape[-1])])
    return sizes, flat, tf.identity_n([wide, tf.squeeze(wide)]), raw.ToBool(input=x), raw.ZerosLike(x=x)


@generator
def assertion(d: Draw) -> Any:
    x = data(d, d.shape(1, 2))
    with tf.control_dependencies([raw.Assert(condition=tf.size(x) > 2, data=["too few:", x])]):
        return tf.identity(x)


@generator
def slices(d: Draw) -> Any:
    shape = d.shape(1, 3)
    x, begin = data(d, shape), [d.between(0, size) for size in shape]
    sizes = [d.choice([-1, near(d, d.between(0, n - at))]) for at, n in zip(begin, shape, strict=True)]
    return tf.slice(x, begin, sizes), tf.reverse(x, [a for a in range(len(shape)) if d.chance()])


@generator
def strided_slice(d: Draw) -> Any:
    shape = d.shape(1, 4)
    count = d.between(1, len(shape))
    begin, end = ([d.between(-4, 4) for _ in range(count)] for _ in range(2))
    masks = [sum(d.chance(p) << bit for bit in range(count)) for p in (0.5, 0.5, 0.15, 0.15, 0.15)]
    return tf.strided_slice(data(d, shape), begin, end, [d.choice([1, 1, 2, -1, -3]) for _ in end], *masks)


@generator
def join(d: Draw) -> Any:
    shape, dtype = d.shape(1, 3), d.choice(MOVED)
    x, y = data(d, shape, dtype), data(d, [near(d, shape[0]), *shape[1:]], dtype)
    return tf.concat([x, y, x], d.axis(len(shape))), tf.stack([x, y], d.axis(len(shape) + 1))


@generator
def split(d: Draw) -> Any:
    shape = d.shape(1, 3, empty=False)
    x, axis = data(d, shape), d.axis(len(shape))
    size, first = shape[axis], d.between(0, shape[axis])
    uneven = tf.split(x, [first, d.choice([-1, near(d, size - first)])], axis)
    return uneven, tf.split(x, d.choice([1, size, size, 2]), axis), tf.unstack(x, size, axis)


@generator
def repeat(d: Draw) -> Any:
    shape, dtype = d.shape(1, 3), d.choice(MOVED)
    x, value = data(d, shape, dtype), d.input([], dtype)
    wider = [2, *(d.size() if size == 1 else size for size in shape)]
    tiled = tf.tile(x, [d.size(3) for _ in shape])
    return tiled, tf.broadcast_to(x, wider), tf.fill(tf.shape(x), value)


@generator
def pad_and_transpose(d: Draw) -> Any:
    shape, dtype = d.shape(1, 4), d.choice(MOVED)
    x, edges = data(d, shape, dtype), [[d.choice([0, 0, 1, 2]) for _ in range(2)] for _ in shape]
    filled = raw.PadV2(input=x, paddings=edges, constant_values=d.input([], dtype))
    return raw.Pad(input=x, paddings=edges), filled, tf.transpose(x, d.rng.permutation(len(shape)))


@generator
def gather(d: Draw) -> Any:
    shape = d.shape(1, 3)
    axis = d.between(0, len(shape) - 1)
    batch = d.between(0, axis)
    at = d.feed(indices(d, shape[:batch] + d.shape(0, 2), shape[axis]))
    return raw.GatherV2(params=data(d, shape), indices=at, axis=axis, batch_dims=batch)


@generator
def gather_nd(d: Draw) -> Any:
    shape = d.shape(1, 3)
    x, at = data(d, shape), d.feed(indices(d, [*d.shape(0, 2), d.between(0, len(shape))], min(shape)))
    rows = raw.Gather(params=x, indices=d.feed(indices(d, d.shape(0, 2), shape[0])))
    return raw.GatherNd(params=x, indices=at, bad_indices_policy=d.choice(["", "IGNORE"])), rows


def pair(d: Draw, dtype: Any) -> list[Any]:
    shape = d.shape(1, 3)
    other = [d.choice([size, size, 1]) for size in shape][d.between(0, len(shape)) :]
    return [data(d, shape, dtype), d.input(other, dtype)][:: d.choice([1, -1])]


@generator
def compare(d: Draw) -> Any:
    x, y = pair(d, d.choice(FLOATS + INTEGERS))
    return x < y, x <= y, x > y, x >= y, tf.equal(*pair(d, d.choice(MOVED))), tf.not_equal(x, y)


@generator
def select(d: Draw) -> Any:
    shape, dtype = d.shape(1, 3), d.choice(MOVED)
    x, y = data(d, shape, dtype), data(d, shape, dtype)
    rows = raw.Select(condition=d.input(d.choice([[], shape[:1], shape]), tf.bool), x=x, y=y)
    return rows, tf.where(d.input([d.choice([n, 1]) for n in shape], tf.bool), x, d.input([], dtype))


@generator
def cast(d: Draw) -> Any:
    types = [*FLOATS, *INTEGERS, tf.bool, tf.complex64]
    x = masked(d, d.array(d.shape(1, 2), d.choice(types), 0, 100, special=False))
    return [raw.Cast(x=x, DstT=d.choice(types), Truncate=d.chance(0.3)) for _ in range(4)], raw.OnesLike(x=x)


@generator
def arithmetic(d: Draw) -> Any:
    (x, y), (p, q) = pair(d, d.choice(SIGNED)), pair(d, tf.bool)
    divisor = y if d.chance(0.2) else tf.where(tf.abs(y) <= 1, tf.constant(-3, y.dtype), y)
    results = [x + y, x - y, x * y, x // divisor, x % divisor, tf.maximum(x, y), tf.minimum(x, y)]
    return results, -x, abs(y), p & q, p | q, ~p, tf.add(*pair(d, tf.string))


@generator
def reduce(d: Draw) -> Any:
    shape = d.shape(1, 3)
    x, axes, keep = data(d, shape, d.choice(INTEGERS)), [d.axis(len(shape)) for _ in shape[1:]], d.chance()
    folds = [fold(x, axes, keep) for fold in (tf.reduce_sum, tf.reduce_prod, tf.reduce_min, tf.reduce_max)]
    truths = [fold(data(d, shape, tf.bool), axes, keep) for fold in (tf.reduce_all, tf.reduce_any)]
    steps = tf.range(d.between(-3, 1), tf.size(x), d.choice([1, 1, 2, 3, 5, -1]))
    return folds, truths, tf.cumsum(x, d.axis(len(shape)), d.chance(), d.chance()), steps


@generator
def where(d: Draw) -> Any:
    return raw.Where(condition=d.input(d.shape(), d.choice([tf.bool, tf.float32, tf.int8, tf.complex64])))


@generator
def unique(d: Draw) -> Any:
    dtype, index = d.choice([tf.string, tf.int64, tf.float32, tf.bool]), d.choice(INDICES)
    x, shape = d.input([d.size(12)], dtype), d.shape(1, 3)
    slabs, axis = d.input(shape, dtype, 0, 1), [d.axis(len(shape))]
    flat = raw.Unique(x=x, out_idx=index), raw.UniqueWithCounts(x=x, out_idx=index)
    return flat, raw.UniqueV2(x=slabs, axis=axis), raw.UniqueWithCountsV2(x=slabs, axis=axis)


@generator
def list_diff(d: Draw) -> Any:
    dtype = d.choice([tf.string, tf.int32, tf.float32])
    return raw.ListDiff(
        x=d.input([d.size(9)], dtype), y=d.input([d.size()], dtype), out_idx=d.choice(INDICES)
    )


@each("DynamicStitch", "ParallelDynamicStitch")
def partition_and_stitch(d: Draw, op: str) -> Any:
    outer, count = d.shape(0, 2), d.between(1, 3)
    ids, order = d.feed(indices(d, outer, count, tf.int32)), d.rng.permutation(int(np.prod(outer)))
    parts = tf.dynamic_partition(d.input(outer + d.shape(0, 1), d.choice(MOVED)), ids, count)
    places = tf.dynamic_partition(d.feed(order.astype(np.int32).reshape(outer)), ids, count)
    return parts, getattr(raw, op)(indices=places, data=parts)


def sorted_ids(d: Draw, count: int) -> Any:
    ids = indices(d, [count], 5)
    return d.feed(ids if d.chance(0.05) else np.sort(ids))


@each("SegmentSum", "SegmentMean", "SegmentProd", "SegmentMin", "SegmentMax")
def segment(d: Draw, op: str) -> Any:
    shape = d.shape(1, 3)
    return getattr(raw, op)(
        data=data(d, shape, d.choice(SUMMED), special=False), segment_ids=sorted_ids(d, shape[0])
    )


@each(*(f"SparseSegment{how}{end}" for how in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")))
def sparse_segment(d: Draw, op: str) -> Any:
    shape, count = d.shape(1, 3, empty=False), d.size(12)
    given = {"num_segments": d.between(4, 7)} if "Num" in op else {}
    at = masked(d, indices(d, [count], shape[0]))
    return getattr(raw, op)(
        data=d.input(shape, d.choice(FLOATS)), indices=at, segment_ids=sorted_ids(d, count), **given
    )


@generator
def unsorted_segment_sum(d: Draw) -> Any:
    outer, count = d.shape(1, 2), d.size()
    x = data(d, outer + d.shape(0, 1), d.choice(SUMMED))
    return tf.math.unsorted_segment_sum(x, d.feed(indices(d, outer, count)), count)


def sparse(d: Draw, shape: Sequence[int], dtype: Any = None, shuffled: bool = False) -> list[Any]:
    at = np.argwhere(d.rng.random(shape) < 0.4)
    at = d.rng.permutation(at) if shuffled else at
    return [masked(d, at), data(d, [len(at)], dtype, special=False), d.feed(np.array(shape, np.int64))]


def ragged(d: Draw, levels: int, inner: Sequence[int] = ()) -> tuple[list[np.ndarray], Any]:
    nested, count = [], d.size()
    for _ in range(levels):
        nested.append(np.cumsum([0, *d.rng.integers(0, 4, count)]))
        count = int(nested[-1][-1])
    return nested, data(d, [count, *inner])


@generator
def bincount(d: Draw) -> Any:
    shape, dtype, size = d.shape(1, 2), d.choice(SUMMED), d.size()
    x = masked(d, indices(d, shape, 6, tf.int32))
    weights = d.input(shape if d.chance() else [0], dtype, special=False)
    dense = raw.DenseBincount(input=x, size=size, weights=weights, binary_output=d.chance())
    return dense, raw.Bincount(arr=x, size=size, weights=weights)


@generator
def sparse_and_ragged_bincount(d: Draw) -> Any:
    (at, values, shape), size = sparse(d, d.shape(1, 2), tf.int32), d.size()
    weights = tf.cast(values, tf.float32) / 2 if d.chance() else tf.zeros([0])
    values = abs(values) if d.chance(0.9) else values
    given = {"values": values, "size": size, "weights": weights, "binary_output": d.chance()}
    count = tf.size(values, tf.int64)
    by_splits = raw.RaggedBincount(splits=tf.stack([0, count // 3, count // 3, count]), **given)
    return raw.SparseBincount(indices=at, dense_shape=shape, **given), by_splits


@generator
def sparse_rows(d: Draw) -> Any:
    at, values, shape = sparse(d, d.shape(1, 3), shuffled=d.chance())
    default = d.input([], values.dtype)
    filled = raw.SparseFillEmptyRows(indices=at, values=values, dense_shape=shape, default_value=default)
    return filled, raw.SparseReorder(input_indices=at, input_values=values, input_shape=shape)


@generator
def sparse_reshape_and_slice(d: Draw) -> Any:
    sizes = d.shape(1, 3)
    at, values, shape = sparse(d, sizes)
    new = d.choice([[-1], [-1, near(d, sizes[0])], sizes[::-1], [1, *sizes]])
    start, size = ([d.between(0, most) for _ in sizes] for most in (2, 6))
    part = raw.SparseSlice(indices=at, values=values, shape=shape, start=start, size=size)
    return raw.SparseReshape(input_indices=at, input_shape=shape, new_shape=new), part


@generator
def sparse_to_dense(d: Draw) -> Any:
    at, values, shape = sparse(d, d.shape(1, 3), shuffled=d.chance(0.3))
    default, one = d.input([], values.dtype), d.input([], values.dtype)
    given = {"sparse_values": d.choice([values, one]), "validate_indices": d.chance()}
    return raw.SparseToDense(sparse_indices=at, output_shape=shape, default_value=default, **given)


@generator
def sparse_concat(d: Draw) -> Any:
    sizes, dtype = d.shape(1, 3), d.choice(MOVED)
    axis = d.axis(len(sizes))
    other = [d.size() if a == axis % len(sizes) else near(d, size) for a, size in enumerate(sizes)]
    at, values, shapes = zip(sparse(d, sizes, dtype), sparse(d, other, dtype), strict=True)
    return raw.SparseConcat(indices=at, values=values, shapes=shapes, concat_dim=axis)


@generator
def sparse_product(d: Draw) -> Any:
    m, k, n, dtype, flip_a, flip_b = (
        d.size(),
        d.size(),
        d.size(),
        d.choice(WIDE_FLOATS),
        d.chance(),
        d.chance(),
    )
    a = tf.SparseTensor(*sparse(d, [k, m] if flip_a else [m, k], dtype))
    return tf.sparse.sparse_dense_matmul(a, d.input([n, k] if flip_b else [k, n], dtype), flip_a, flip_b)


@generator
def ragged_to_tensor(d: Draw) -> Any:
    inner = d.shape(0, 1)
    nested, values = ragged(d, d.between(1, 2), inner)
    kinds, parts = ["ROW_SPLITS"] * len(nested), nested
    if d.chance():
        kinds = ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * len(nested)]
        parts = [
            np.array(len(nested[0]) - 1),
            *(np.repeat(np.arange(len(s) - 1), np.diff(s)) for s in nested),
        ]
    shape = -1 if d.chance(0.3) else [d.choice([-1, d.size()]) for _ in range(len(nested) + 1)] + inner
    return raw.RaggedTensorToTensor(
        shape=shape,
        values=values,
        default_value=d.input(d.choice([[], inner]), values.dtype),
        row_partition_tensors=[d.feed(part) for part in parts],
        row_partition_types=kinds,
    )


@generator
def ragged_gather_and_to_sparse(d: Draw) -> Any:
    nested, values = ragged(d, d.between(1, 2), d.shape(0, 1))
    splits, at = [d.feed(part) for part in nested], indices(d, d.shape(1, 3), len(nested[0]) - 1)
    given = {"indices": d.feed(at), "OUTPUT_RAGGED_RANK": len(nested) + at.ndim - 1}
    rows = raw.RaggedGather(params_nested_splits=splits, params_dense_values=values, **given)
    return rows, raw.RaggedTensorToSparse(rt_nested_splits=splits, rt_dense_values=values)


@generator
def ragged_range(d: Draw) -> Any:
    dtype, count = d.choice(SUMMED), d.size()
    starts, limits = (d.input(d.choice([[], [count]]), dtype, -9, 9, special=False) for _ in range(2))
    deltas = d.input(d.choice([[], [count]]), dtype, *d.choice([(1, 3), (-3, -1), (0, 2)]), special=False)
    return raw.RaggedRange(starts=starts, limits=limits, deltas=deltas, Tsplits=d.choice(INDICES))


@each(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5", "WithOverlaps")))
def suppression(d: Draw, op: str) -> Any:
    version, count = op.removeprefix("NonMaxSuppression"), d.size(30)
    dtype = d.choice([tf.float32, tf.float32, tf.float16]) if version.startswith("V") else tf.float32
    scores = np.round(d.array([count], dtype, -0.2, 1), d.choice([1, 3]))
    given = {"scores": masked(d, scores), "max_output_size": d.feed(np.int32(near(d, d.size(12))))}
    threshold, floor = (tf.constant(d.choice(x), dtype) for x in ([0, 0.1, 0.3, 0.5, 1], [-np.inf, 0, 0.3]))
    if version not in ("", "V2"):
        given["score_threshold"] = floor
    if version == "WithOverlaps":
        return getattr(raw, op)(
            overlaps=d.input([count, count], dtype, 0, 0.6), overlap_threshold=threshold, **given
        )
    if version in ("V4", "V5"):
        given["pad_to_max_output_size"] = d.chance()
    if version == "V5":
        given["soft_nms_sigma"] = tf.constant(d.choice([0, 0.1, 0.5]), dtype)
    return getattr(raw, op)(
        boxes=d.input([count, 4], dtype, 0, 1), iou_threshold=threshold if version else 0.2, **given
    )


@generator
def resize_bilinear(d: Draw) -> Any:
    images = data(d, [d.size(2), d.size(7), d.size(7), d.size(3)], d.choice([tf.uint8, *WIDE_FLOATS]))
    mode = d.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    return raw.ResizeBilinear(images=images, size=[d.size(9), d.size(9)], **mode)


def lists(d: Draw) -> tuple[Any, Any, list[int]]:
    """A list of strings, an element for it, and the elements' shape."""
    shape = d.shape(0, 2, empty=False)
    declared = d.choice([-1, tf.constant(shape, tf.int32), tf.constant([-1] * len(shape), tf.int32)])
    if d.chance():
        handle = raw.TensorListFromTensor(
            tensor=d.input([d.size(), *shape], tf.string), element_shape=declared
        )
    else:
        count = d.choice([0, 1, 3, 70])
        handle = raw.TensorListReserve(element_shape=declared, num_elements=count, element_dtype=tf.string)
    return handle, d.input([near(d, size) for size in shape], tf.string), shape


@generator
def list_items(d: Draw) -> Any:
    old, item, _ = lists(d)
    grows, how = d.chance(), {"element_shape": -1, "element_dtype": tf.string}
    at = d.feed(np.int32(d.choice([0, 0, 2, 66])))
    new = raw.TensorListSetItem(input_handle=old, index=at, item=item, resize_if_index_out_of_bounds=grows)
    sizes = [raw.TensorListLength(input_handle=handle) for handle in (old, new)]
    sizes.append(raw.TensorListElementShape(input_handle=new, shape_type=d.choice(INDICES)))
    first = raw.TensorListGetItem(input_handle=d.choice([old, new]), index=0, **how)
    return sizes, first, raw.TensorListStack(input_handle=new, **how)


@generator
def list_ends(d: Draw) -> Any:
    handle, item, shape = lists(d)
    how = {"element_shape": -1, "element_dtype": tf.string}
    if d.chance(0.3):
        handle = raw.EmptyTensorList(max_num_elements=d.choice([-1, 2, 1]), **how)
    for element in (item, tf.concat([item, item], 0) if shape and d.chance() else item):
        handle = raw.TensorListPushBack(input_handle=handle, tensor=element)
    shorter, last = raw.TensorListPopBack(input_handle=handle, **how)
    leading = tf.constant(d.choice([[], [2, 0, 1]]), tf.int64)
    joined = raw.TensorListConcatV2(input_handle=handle, leading_dims=leading, **how) if shape else []
    return last, raw.TensorListLength(input_handle=shorter), joined
