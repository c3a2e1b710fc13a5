"""Sets, sparse arithmetic, counts and edit distances."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from draw import COMPLEX, INDICES, WIDE_FLOATS, Draw, generator
from families.host import each, near

raw = tf.raw_ops
MEMBERS = [tf.string, tf.string, tf.int8, tf.uint16, *INDICES]
REAL = [*WIDE_FLOATS, tf.float32, tf.int8, *INDICES]


def entries(d: Draw, shape: Sequence[int], shuffled: bool = False, stray: bool = False) -> np.ndarray:
    """The indices of a sparse tensor. With `stray`, one is sometimes far outside the shape."""
    at = np.argwhere(d.rng.random(shape) < 0.6)
    if stray and at.size and d.chance(0.08):
        at[-1] = 1000
    return d.rng.permutation(at) if shuffled else at


def sparse(
    d: Draw, shape: Sequence[int], dtype: Any, low: int = -4, special: bool = False, **how: bool
) -> list[Any]:
    """A constant shape lets a device rule serve, and one that is fed leaves the op to the host."""
    at, sizes = entries(d, shape, **how), np.array(shape, np.int64)
    values = d.input([len(at)], dtype, low, 4, special)
    return [d.feed(at), values, tf.constant(sizes) if d.chance() else d.feed(sizes)]


def named(prefix: str, parts: Sequence[Any], shape: str = "shape") -> dict[str, Any]:
    return dict(zip([prefix + name for name in ("indices", "values", shape)], parts, strict=True))


@each("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def set_operation(d: Draw, op: str) -> Any:
    outer, dtype, given = d.shape(1, 2), d.choice(MEMBERS), {}
    for name, form in zip(("set1", "set2"), op.removesuffix("SetOperation").split("To"), strict=True):
        shape = [near(d, outer[0]), *outer[1:], d.size(7)]
        if form == "Dense":
            given[name] = d.input(shape, dtype)
        else:
            given |= named(f"{name}_", sparse(d, shape, dtype, shuffled=d.chance(0.2)))
    kind = d.choice(["a-b", "b-a", "intersection", "union", "Union"])
    return getattr(raw, op)(**given, set_operation=kind, validate_indices=d.chance())


@generator
def set_size(d: Draw) -> Any:
    parts = sparse(d, d.shape(2, 3), d.choice(MEMBERS), shuffled=d.chance(0.2), stray=True)
    return raw.SetSize(**named("set_", parts), validate_indices=d.chance())


@generator
def edit_distance(d: Draw) -> Any:
    outer, dtype = d.shape(1, 2), d.choice([tf.string, tf.int64, tf.float32, tf.bool])
    shapes = [[d.choice([size, size, d.size()]) for size in outer] + [d.size(9)] for _ in range(2)]
    a, b = (sparse(d, shape, dtype, 2, special=True, shuffled=d.chance(0.1)) for shape in shapes)
    return raw.EditDistance(**named("hypothesis_", a), **named("truth_", b), normalize=d.chance())


def two_sparse(d: Draw, dtype: Any) -> dict[str, Any]:
    shape = d.shape(1, 3)
    a = sparse(d, shape, dtype, special=True, shuffled=d.chance(0.1))
    return named("a_", a) | named("b_", sparse(d, [near(d, shape[0]), *shape[1:]], dtype))


@generator
def add(d: Draw) -> Any:
    dtype = d.choice(REAL + COMPLEX)
    return raw.SparseAdd(**two_sparse(d, dtype), thresh=tf.constant(d.choice([0, 0, 1, 3]), dtype.real_dtype))


@each("SparseSparseMaximum", "SparseSparseMinimum")
def extreme(d: Draw, op: str) -> Any:
    return getattr(raw, op)(**two_sparse(d, d.choice([*REAL, tf.float16, tf.uint8])))


@generator
def add_to_dense(d: Draw) -> Any:
    shape, dtype = d.shape(1, 4), d.choice(REAL + COMPLEX)
    at, values, sizes = sparse(d, shape, dtype, special=True, shuffled=True, stray=True)
    if d.chance():
        at, sizes = tf.cast(at, tf.int32), tf.cast(sizes, tf.int32)
    dense = d.input([near(d, shape[0]), *shape[1:]], dtype)
    return raw.SparseTensorDenseAdd(**named("a_", [at, values, sizes]), b=dense)


@each("SparseDenseCwiseAdd", "SparseDenseCwiseDiv", "SparseDenseCwiseMul")
def with_dense(d: Draw, op: str) -> Any:
    shape, dtype = d.shape(1, 4), d.choice([*REAL, tf.float16])
    other = [d.choice([near(d, size), size, 1]) for size in shape][d.between(0, len(shape)) :]
    parts = sparse(d, shape, dtype, shuffled=True, stray=True)
    return getattr(raw, op)(**named("sp_", parts), dense=d.input(other, dtype, 1, 4))


@each("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def reduce(d: Draw, op: str) -> Any:
    shape, dtype = d.shape(1, 3), d.choice(REAL + COMPLEX * ("Sum" in op))
    axes = np.array([near(d, d.axis(len(shape))) for _ in range(d.between(0, 3))], np.int32)
    parts = sparse(d, shape, dtype, special="Sum" in op, shuffled=True)
    return getattr(raw, op)(**named("input_", parts), reduction_axes=axes, keep_dims=d.chance())


@generator
def softmax(d: Draw) -> Any:
    parts = sparse(d, d.shape(1, 3), d.choice([*WIDE_FLOATS, tf.float16]), special=True, shuffled=d.chance())
    return raw.SparseSoftmax(**named("sp_", parts))


@generator
def product(d: Draw) -> Any:
    (m, k, n), dtype, flips = (
        d.shape(3, 3),
        d.choice([*WIDE_FLOATS, *COMPLEX, tf.int32]),
        [d.chance(), d.chance()],
    )
    a = sparse(d, [k, m] if flips[0] else [m, k], dtype, shuffled=True, stray=True)
    b = d.input([n, k] if flips[1] else [near(d, k), n], dtype)
    return raw.SparseTensorDenseMatMul(**named("a_", a), b=b, adjoint_a=flips[0], adjoint_b=flips[1])


@generator
def split(d: Draw) -> Any:
    shape = [d.size(9) for _ in range(d.between(1, 3))]
    parts = sparse(d, shape, d.choice([tf.string, tf.float32]), shuffled=d.chance(), stray=True)
    return raw.SparseSplit(split_dim=d.axis(len(shape)), **named("", parts), num_split=d.between(1, 4))


@generator
def serialize(d: Draw) -> Any:
    shape, dtype = d.shape(1, 3), d.choice([tf.string, tf.string, tf.float32, tf.int64, tf.bool])
    given = named("sparse_", sparse(d, shape, dtype, shuffled=d.chance(0.1), stray=True))
    return (raw.SerializeManySparse if d.chance() else raw.SerializeSparse)(**given)


@generator
def deserialize(d: Draw) -> Any:
    outer, rank, dtype = (
        d.shape(0, 2, empty=False),
        d.between(1, 2),
        d.choice([tf.string, tf.float32, tf.int64]),
    )
    outer, strings = [min(size, 2) for size in outer], []
    for _ in range(int(np.prod(outer))):
        parts = sparse(d, [d.size() for _ in range(near(d, rank))], dtype, shuffled=True)
        strings.append(raw.SerializeSparse(**named("sparse_", parts)))
    op = raw.DeserializeManySparse if len(outer) == 1 and d.chance() else raw.DeserializeSparse
    return op(serialized_sparse=tf.reshape(strings, [*outer, 3]), dtype=dtype if d.chance(0.9) else tf.int32)


@each("DenseCountSparseOutput", "RaggedCountSparseOutput", "SparseCountSparseOutput")
def count(d: Draw, op: str) -> Any:
    shape, dtype, low = d.shape(1, 2), d.choice(INDICES), -1 if d.chance(0.1) else 0
    if op.startswith("Sparse"):
        given = named("", sparse(d, shape, dtype, low, shuffled=True, stray=True), "dense_shape")
    elif op.startswith("Ragged"):
        splits = np.cumsum([0, *d.rng.integers(0, 5, d.size())])
        given = {"splits": d.feed(splits), "values": d.input([splits[-1]], dtype, low, 4, special=False)}
    else:
        given = {"values": d.input(shape, dtype, low, 4, special=False)}
    weights = d.input(given["values"].shape if d.chance() else [0], d.choice([tf.float32, tf.int64]))
    lengths = {name: d.choice([-1, -1, 0, 3, 9]) for name in ("minlength", "maxlength")}
    return getattr(raw, op)(**given, weights=weights, binary_output=d.chance(0.3), **lengths)


@generator
def ragged_fill_empty_rows(d: Draw) -> Any:
    rows, dtype = d.size(9), d.choice([tf.string, tf.float32])
    ids = d.array([d.size(9)], tf.int64, 0, max(near(d, rows - 1), 0), special=False)
    return raw.RaggedFillEmptyRows(
        value_rowids=d.feed(np.sort(ids) if d.chance() else ids),
        values=d.input(ids.shape, dtype),
        nrows=d.feed(np.int64(rows)),
        default_value=d.input([], dtype),
    )


@generator
def histogram(d: Draw) -> Any:
    """Round numbers fall on the edges of bins."""
    dtype = d.choice([*REAL, tf.float16])
    values = d.array([*d.shape(0, 1), d.size(40)], dtype)
    values = d.feed(values.round(1) if dtype in WIDE_FLOATS else values)
    ends = np.array(d.choice([[-3, 3], [0, 1], [-2.1, 4.9], [1, 4], [-1, 2], [2, 2]]), dtype.as_numpy_dtype)
    given = {"value_range": tf.constant(ends) if d.chance() else d.feed(ends), "dtype": d.choice(INDICES)}
    return raw.HistogramFixedWidth(values=values, nbins=d.choice([1, 3, 7, 10, 30, 60]), **given)


@generator
def unravel_index(d: Draw) -> Any:
    dims, dtype = d.shape(0, 4), d.choice(INDICES)
    dims += [dtype.max // 2] * 2 * d.chance(0.05)
    at = d.input(d.shape(0, 1), dtype, d.choice([0, 0, -9]), near(d, int(np.prod(dims[:4])) % 999 - 1), False)
    dims = np.array(dims, dtype.as_numpy_dtype)
    return raw.UnravelIndex(indices=at, dims=tf.constant(dims) if d.chance() else d.feed(dims))
