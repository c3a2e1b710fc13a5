"""Ops that rearrange elements."""

import math

import numpy as np
import tensorflow as tf
from draw import ALL, FLOATS, INDICES, NUMBERS, REALS, WIDE_FLOATS, generator

ops = tf.raw_ops
ALIGNMENTS = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


def tensor(d, least_rank=0, most_rank=3, dtypes=ALL, empty=True):
    return d.input(d.shape(least_rank, most_rank, empty), d.choice(dtypes))


def ints(d, values, dtype=None):
    """A constant, or an input, whose value TensorFlow does not see as the graph is built."""
    array = np.array(values, (dtype or d.choice(INDICES)).as_numpy_dtype)
    return d.feed(array) if d.chance() else tf.constant(array)


def packed(d, values, dtype):
    """A vector of which only some elements come from inputs."""
    return tf.stack([ints(d, value, dtype) for value in values]) if values else tf.zeros([0], dtype)


def rarely(d, wrong, right):
    return wrong if d.chance(0.08) else right


def edges(d, most):
    return np.reshape([[d.between(0, max(n, 0)), d.between(0, max(n, 0))] for n in most], (-1, 2))


@generator
def sizes(d):
    x, y, dtype = tensor(d, dtypes=[tf.float32]), tensor(d, dtypes=[tf.float32]), d.choice(INDICES)
    single = [ops.Shape(input=x, out_type=dtype), ops.Size(input=x, out_type=dtype), ops.Rank(input=x)]
    return single + ops.ShapeN(input=[x, y], out_type=dtype)


@generator
def broadcast_args(d):
    full, dtype = d.shape(), d.choice(INDICES)
    shapes = [[d.choice([n, n, 1]) for n in full[d.between(0, len(full)) // 2 :]] for _ in range(2)]
    a, b = ints(d, shapes[0], dtype), ints(d, rarely(d, [7], shapes[1]), dtype)
    return [ops.BroadcastArgs(s0=a, s1=b), *ops.BroadcastGradientArgs(s0=a, s1=b)]


@generator
def reshape(d):
    x = tensor(d)
    dims = [*d.rng.permutation(x.shape.as_list()), rarely(d, 2, 1)]
    if d.chance(0.7):
        dims[d.axis(len(dims))] = -1
    return ops.Reshape(tensor=x, shape=ints(d, dims))


@generator
def expand_and_squeeze(d):
    x = tensor(d)
    axis = d.axis(x.shape.rank + 1)
    y = ops.ExpandDims(input=x, axis=ints(d, axis))
    return y, ops.Squeeze(input=y, axis=d.choice([[], [axis], [axis, axis]]))


@generator
def transpose(d):
    x = tensor(d, most_rank=4)
    first, second = (ints(d, d.rng.permutation(x.shape.rank)) for _ in range(2))
    y = ops.Transpose(x=x, perm=first)
    return y, d.choice([ops.Transpose, ops.ConjugateTranspose])(x=y, perm=second)


@generator
def tile(d):
    x = tensor(d)
    return ops.Tile(input=x, multiples=ints(d, [rarely(d, d.between(-1, 0), d.size(3)) for _ in x.shape]))


@generator
def broadcast_to(d):
    dims = d.shape()
    x = d.input([d.choice([n, 1]) for n in dims[d.between(0, len(dims)) :]], d.choice(ALL))
    return ops.BroadcastTo(input=x, shape=ints(d, dims)), ops.DeepCopy(x=x)


@generator
def pack_and_unpack(d):
    dims, dtype = d.shape(0, 3), d.choice(ALL)
    parts = [d.input(dims, dtype) for _ in range(d.between(1, 3))]
    x, axis = ops.Pack(values=parts, axis=d.axis(len(dims) + 1)), d.axis(len(dims) + 1)
    return [x, *tf.unstack(x, axis=axis)]


@generator
def concat(d):
    dims, dtype = d.shape(1, 3), d.choice(ALL)
    axis = d.between(0, len(dims) - 1)
    shapes = [[*dims[:axis], d.between(0, 3), *dims[axis + 1 :]] for _ in range(d.between(2, 4))]
    parts, given = (
        [d.input(shape, dtype) for shape in shapes],
        ints(d, axis - d.choice([0, len(dims)]), tf.int32),
    )
    joined = (
        ops.ConcatV2(values=parts, axis=given) if d.chance(0.7) else ops.Concat(concat_dim=axis, values=parts)
    )
    piece = joined[(slice(None),) * axis + (slice(d.between(0, 4), d.between(2, 8), d.between(1, 2)),)]
    return [joined, piece, *ops.ConcatOffset(concat_dim=given, shape=[ints(d, s, tf.int32) for s in shapes])]


@generator
def partly_known_shape(d):
    x = d.input([2, 3, 4], tf.float32)
    # The evaluator cannot decide a random element, so the others must be known without it.
    unknown = tf.random.uniform([], 0, 5, tf.int32)
    dims = tf.concat([[unknown], tf.shape(x), [unknown]], 0)
    return tf.reshape(x, dims[1:4] // [2, 1, 1] * [1, 1, 2]), tf.reshape(x, [dims[d.between(1, 3)], -1])


@generator
def split(d):
    dims, count = d.shape(1, 3), d.between(1, 3)
    axis = d.axis(len(dims))
    pieces = [d.between(0, 3) for _ in range(count)]
    even = d.chance()
    dims[axis] = (pieces[0] * count if even else sum(pieces)) + rarely(d, 1, 0)
    x, given = d.input(dims, d.choice(ALL)), ints(d, axis, tf.int32)
    if even:
        return ops.Split(axis=given, value=x, num_split=count)
    if d.chance():
        pieces[d.axis(count)] = -1
    return ops.SplitV(value=x, size_splits=ints(d, pieces), axis=given, num_split=count)


@generator
def plain_slice(d):
    x, dtype = tensor(d), d.choice(INDICES)
    begin = [d.between(0, n // 2) for n in x.shape]
    size = [d.choice([-1, n - at, d.between(0, n - at)]) for n, at in zip(x.shape, begin, strict=True)]
    begin = [at + rarely(d, d.choice([-3, 3]), 0) for at in begin]
    return ops.Slice(input=x, begin=packed(d, begin, dtype), size=tf.constant(size, dtype))


def strided_bounds(d, dims):
    """The arguments of a random strided op, and the shape that it selects."""
    key = [
        d.axis(n)
        if n and d.chance(0.3)
        else slice(
            *(d.choice([None, d.between(-n - 1, n + 1)]) for _ in range(2)), d.choice([1, 1, 2, -1, -2])
        )
        for n in dims
    ]
    start = d.between(0, len(key))
    key[start : d.between(start, len(key))] = [...]
    if d.chance(0.3):
        key.insert(d.between(0, len(key)), None)
    if key[-1] is ... and d.chance():
        key.pop()
    dtype, slices = d.choice(INDICES), [k if isinstance(k, slice) else slice(k, 0, 1) for k in key]

    def vector(values):
        return packed(d, [value if isinstance(value, int) else 0 for value in values], dtype)

    def mask(test):
        return sum(1 << i for i, k in enumerate(key) if test(k))

    return {
        "begin": vector(k.start for k in slices),
        "end": vector(k.stop for k in slices),
        "strides": tf.constant([k.step for k in slices], dtype),
        "begin_mask": mask(lambda k: isinstance(k, slice) and k.start is None),
        "end_mask": mask(lambda k: isinstance(k, slice) and k.stop is None),
        "ellipsis_mask": mask(lambda k: k is ...),
        "new_axis_mask": mask(lambda k: k is None),
        "shrink_axis_mask": mask(lambda k: isinstance(k, int)),
    }, list(np.empty(dims)[tuple(key)].shape)


@generator
def strided_slice(d):
    x = tensor(d, most_rank=4)
    return [ops.StridedSlice(input=x, **strided_bounds(d, x.shape.as_list())[0]) for _ in range(3)]


@generator
def strided_slice_grad(d):
    dims = d.shape(1, 3)
    bounds, shape = strided_bounds(d, dims)
    dy = d.input(shape, d.choice(ALL))
    return ops.StridedSliceGrad(shape=ints(d, dims, bounds["strides"].dtype), dy=dy, **bounds)


@generator
def strided_slice_update(d):
    x = tensor(d, 1)
    bounds, shape = strided_bounds(d, x.shape.as_list())
    value = d.input(d.choice([shape, shape, shape[1:], [1, *shape], [1] * len(shape)]), x.dtype)
    if d.chance():
        return ops.TensorStridedSliceUpdate(input=x, value=value, **bounds)
    if d.chance():
        reference = ops.Assign(ref=ops.VariableV2(shape=x.shape, dtype=x.dtype), value=ops.DeepCopy(x=x))
        return tf.identity(ops.StridedSliceAssign(ref=reference, value=value, **bounds))
    handle = ops.VarHandleOp(dtype=x.dtype, shape=x.shape, shared_name="v")
    with tf.control_dependencies([ops.AssignVariableOp(resource=handle, value=x)]):
        step = ops.ResourceStridedSliceAssign(ref=handle, value=value, **bounds)
    with tf.control_dependencies([step]):
        return ops.ReadVariableOp(resource=handle, dtype=x.dtype)


def runtime(value, dtype):
    """An integer that no input decides, so that the program cannot be specialized on it."""
    return tf.random.uniform([], value, value + 1, dtype)


@generator
def runtime_index(d):
    x = tensor(d, 2, empty=False)
    rows, columns = x.shape[:2]
    i, j = runtime(d.axis(rows), tf.int32), runtime(rarely(d, columns, d.axis(columns)), tf.int32)
    return x[i], x[::-1, j], x[i, j]


@generator
def runtime_index_out_of_range(d):
    return d.input([3, 2], tf.float32)[runtime(d.choice([-4, 3]), d.choice(INDICES))]


@generator
def runtime_window(d):
    x, dtype = d.input([2, 8], d.choice(ALL)), d.choice(INDICES)
    width, stride = d.between(1, 4), d.choice([1, 1, 2, 3, -1, -2])
    i = runtime(d.between(0, 7 - width) - d.choice([0, 8]), dtype)
    first, last = (i, i + width) if stride > 0 else (i + width, i)
    zero = tf.constant(0, dtype)
    bounds = {"begin": [zero, first], "end": [zero, last], "strides": tf.constant([1, stride], dtype)}
    bounds |= {"begin_mask": 1, "end_mask": 1}
    value = d.input([2, math.ceil(width / abs(stride))], x.dtype)
    block = runtime(d.between(0, 1), tf.int32)
    return (
        ops.StridedSlice(input=x, **bounds),
        ops.TensorStridedSliceUpdate(input=x, value=value, **bounds),
        ops.StridedSliceGrad(shape=tf.constant([2, 8], dtype), dy=value, **bounds),
        x[:, block * width : (block + 1) * width],
        tf.slice(x, [block, block * width], [1, width]),
        tf.range(first, last, stride),
    )


@generator
def runtime_index_in_loop(d):
    x = d.input([2, 6], tf.float32)

    def step(i, total):
        return i + 1, total + x[:, i] + x[0, i : i + 2] + x[1, -2:]

    return tf.while_loop(lambda i, _: i < runtime(5, tf.int32), step, (0, tf.zeros([2])))[1]


@generator
def fill(d):
    dims, x = d.shape(0, 3), tensor(d)
    return (
        ops.Fill(dims=ints(d, rarely(d, [-1], dims)), value=d.input([], x.dtype)),
        ops.Empty(shape=ints(d, dims, tf.int32), dtype=d.choice(WIDE_FLOATS + INDICES), init=True),
        ops.ZerosLike(x=x),
        ops.OnesLike(x=x),
    )


@generator
def sequence(d):
    dtype = d.choice(FLOATS + INDICES * 2)
    start, limit = np.sort(d.array([2], dtype, -6, 6, special=False))
    delta = d.array([], dtype, 1 if dtype.is_integer else 0.3, 3, special=False)
    if d.chance():
        start, limit, delta = limit, start, -delta
    return ops.Range(start=d.feed(start), limit=d.feed(limit), delta=d.feed(rarely(d, -delta, delta)))


@generator
def lin_space(d):
    dtype = d.choice(WIDE_FLOATS)
    return ops.LinSpace(start=d.input([], dtype), stop=d.input([], dtype), num=ints(d, d.size(6)))


@generator
def pad(d):
    x = tensor(d)
    paddings = ints(d, edges(d, [2] * x.shape.rank) - rarely(d, 1, 0))
    fill = d.input([], x.dtype)
    return ops.Pad(input=x, paddings=paddings), ops.PadV2(input=x, paddings=paddings, constant_values=fill)


@generator
def mirror_pad(d):
    x, mode = tensor(d, 1, dtypes=NUMBERS), d.choice(["REFLECT", "SYMMETRIC"])
    amounts = edges(d, [min(n - (mode == "REFLECT"), 2) for n in x.shape])
    dy = d.input(x.shape.as_list() + amounts.sum(1), d.choice(WIDE_FLOATS + INDICES))
    return (
        ops.MirrorPad(input=x, paddings=ints(d, amounts + rarely(d, 2, 0)), mode=mode),
        ops.MirrorPadGrad(input=dy, paddings=ints(d, amounts), mode=mode),
    )


@generator
def reverse(d):
    x = tensor(d)
    flags = d.array([x.shape.rank], tf.bool)
    axes = [axis - d.choice([0, len(flags)]) for axis in np.flatnonzero(flags)]
    return ops.Reverse(tensor=x, dims=d.feed(flags)), ops.ReverseV2(
        tensor=x, axis=ints(d, rarely(d, axes * 2, axes))
    )


@generator
def reverse_sequence(d):
    x = tensor(d, 2, 4)
    batch, steps = (int(axis) for axis in d.rng.permutation(x.shape.rank)[:2])
    lengths = [d.between(0, x.shape[steps]) + rarely(d, 1, 0) for _ in range(x.shape[batch])]
    return ops.ReverseSequence(input=x, seq_lengths=ints(d, lengths), seq_dim=steps, batch_dim=batch)


@generator
def roll(d):
    x, count = tensor(d, 1, empty=False), d.between(1, 3)
    shifts, axes = [d.between(-9, 9) for _ in range(count)], [d.axis(x.shape.rank) for _ in range(count)]
    if d.chance(0.3):
        shifts, axes = shifts[0], axes[0]
    return ops.Roll(input=x, shift=ints(d, shifts), axis=ints(d, axes))


@generator
def invert_permutation(d):
    return ops.InvertPermutation(x=ints(d, d.rng.permutation(d.size(6)) * d.choice([1, 1, 1, 2])))


@generator
def space_and_batch(d):
    blocks = [d.between(1, 3) for _ in range(d.between(1, 3))]
    spatial = [d.size(3, empty=False) for _ in blocks]
    paddings = edges(d, [1] * len(blocks))
    paddings[:, 1] += -(spatial + paddings.sum(1)) % blocks + rarely(d, 1, 0)
    x = d.input([d.size(2), *spatial, *d.shape(0, 1)], d.choice(REALS))
    y = ops.SpaceToBatchND(input=x, block_shape=ints(d, blocks), paddings=ints(d, paddings))
    crops = ints(d, edges(d, [n // 2 for n in spatial]))
    return y, ops.BatchToSpaceND(input=y, block_shape=ints(d, blocks), crops=crops)


@generator
def square_blocks(d):
    size = d.between(2, 3)
    x = d.input([d.size(2), size * d.size(2, False), size * d.size(2, False), d.size(2)], d.choice(REALS))
    batched = ops.SpaceToBatch(input=x, paddings=ints(d, [[1, size - 1], [0, 0]]), block_size=size)
    deep = ops.SpaceToDepth(input=x, block_size=size)
    return (
        batched,
        ops.BatchToSpace(input=batched, crops=ints(d, edges(d, [1, 1])), block_size=size),
        deep,
        ops.DepthToSpace(input=deep[..., ::-1], block_size=size),
    )


@generator
def data_format(d):
    letters = list(d.choice(["NHWC", "NDHWC"]))
    formats = {name: "".join(d.rng.permutation(letters)) for name in ("src_format", "dst_format")}
    axes = d.input(d.shape(0, 2), d.choice(INDICES), -8, 8, special=False)
    vector = d.input([len(letters) - d.choice([0, 2]), *d.choice([[], [2]])], d.choice(INDICES))
    return ops.DataFormatDimMap(x=axes, **formats), ops.DataFormatVecPermute(x=vector, **formats)


@generator
def diag(d):
    x = tensor(d, 1, 2, NUMBERS)
    return ops.Diag(diagonal=x), ops.DiagPart(input=d.input(x.shape.as_list() * 2, x.dtype))


@generator
def main_diagonal(d):
    x = tensor(d, 2)
    diagonal = d.input([*x.shape[:-2], min(x.shape[-2:])], x.dtype)
    return (
        ops.MatrixDiagPart(input=x),
        ops.MatrixDiag(diagonal=diagonal),
        ops.MatrixSetDiag(input=x, diagonal=diagonal),
    )


@generator
def diagonals(d):
    x = tensor(d, 2, empty=False)
    rows, columns = x.shape[-2:]
    lower, upper = sorted(d.between(1 - rows, columns - 1) for _ in range(2))
    version, extra = d.choice([("V2", {}), *[("V3", {"align": align}) for align in ALIGNMENTS]])
    extra |= {"k": ints(d, d.choice([[lower, upper], [lower, upper], lower, [upper]]), tf.int32)}
    padding = d.input([], x.dtype)
    part = getattr(ops, f"MatrixDiagPart{version}")(input=x, padding_value=padding, **extra)
    given = {"num_rows": d.choice([rows, -1]), "num_cols": d.choice([columns, -1]), "padding_value": padding}
    return (
        part,
        getattr(ops, f"MatrixDiag{version}")(diagonal=part[..., ::-1], **given, **extra),
        getattr(ops, f"MatrixSetDiag{version}")(input=x, diagonal=part[..., ::-1], **extra),
    )


@generator
def matrix_band_part(d):
    x, dtype = tensor(d, 2), d.choice(INDICES)
    below, above = (ints(d, d.between(-2, n) + rarely(d, 3, 0), dtype) for n in x.shape[-2:])
    return ops.MatrixBandPart(input=x, num_lower=below, num_upper=above)


def repetitive(d, shape, dtype):
    """Few distinct values, which for floats include NaN and both zeros."""
    # TensorFlow hashes the bits of an f16, so whether its two zeros meet is left to chance.
    zero = 0.0 if dtype == tf.float16 else -0.0
    values = [np.nan, 0.0, zero, 1, 1, 1, 2] if dtype.is_floating else [0, 1, 1, 2]
    return d.feed(d.rng.choice(values, shape).astype(dtype.as_numpy_dtype))


@generator
def where(d):
    return ops.Where(condition=repetitive(d, d.shape(1, 3), d.choice([tf.bool] * 6 + NUMBERS)))


@generator
def shape_from_where(d):
    x = d.feed(d.array([6], tf.float32))
    hits = tf.where(x > 0)
    return tf.size(hits), hits[:2], tf.zeros(tf.shape(hits))


@generator
def unique(d):
    x = repetitive(d, [d.size(12)], d.choice([*REALS, tf.bool]))
    return list(d.choice([ops.Unique, ops.UniqueWithCounts])(x=x, out_idx=d.choice(INDICES)))


@generator
def unique_slices(d):
    dims = [d.size(2, empty=False) for _ in range(d.between(1, 3))]
    axis = d.axis(len(dims))
    dims[axis] = d.size(12)
    x, op = (
        repetitive(d, dims, d.choice(WIDE_FLOATS + INDICES)),
        d.choice([ops.UniqueV2, ops.UniqueWithCountsV2]),
    )
    return list(op(x=x, axis=ints(d, [axis]), out_idx=d.choice(INDICES)))


@generator
def list_diff(d):
    dtype = d.choice(REALS)
    x, y = repetitive(d, [d.size(8)], dtype), repetitive(d, [d.size(2)], dtype)
    return list(ops.ListDiff(x=x, y=y, out_idx=d.choice(INDICES)))
