"""Reductions, scans and order statistics."""

import numpy as np
import tensorflow as tf
from draw import COMPLEX, FLOATS, HALVES, INDICES, INTEGERS, NUMBERS, REALS, WIDE_FLOATS, generator

ops = tf.raw_ops


def some_axes(d, rank):
    """Distinct axes, or now and then a repeated one, which is an error."""
    axes = [axis - rank * d.chance() for axis in d.rng.permutation(rank) if d.chance()]
    if axes and d.chance(0.05):
        axes.append(axes[0])
    axes = np.array(axes[0] if len(axes) == 1 and d.chance() else axes, d.choice([np.int32, np.int64]))
    return d.feed(axes) if d.chance(0.2) else axes


def reduction(op, dtypes, d):
    shape, dtype = d.shape(), d.choice(dtypes)
    # Cancellation and overflow would show the order of the terms.
    near_one = dtype in HALVES or (op is ops.Prod and not dtype.is_integer)
    low, high = (0.6, 1.4) if near_one else (-4, 4)
    if op is ops.Prod and not dtype.is_integer:
        shape = shape[:2]
    x = d.input(shape, dtype, low, high, special=not (op is ops.EuclideanNorm and dtype.is_integer))
    return op(input=x, axis=some_axes(d, len(shape)), keep_dims=d.chance())


for name, dtypes in {
    "Sum": NUMBERS,
    "Prod": NUMBERS,
    "Mean": NUMBERS,
    "Min": REALS,
    "Max": REALS,
    "All": [tf.bool],
    "Any": [tf.bool],
    "EuclideanNorm": FLOATS + COMPLEX + INDICES,
}.items():
    generator(lambda d, name=name, dtypes=dtypes: reduction(getattr(ops, name), dtypes, d), name.lower())


@generator
def of_nothing(d):
    x = d.input([2, 0], d.choice(REALS))
    return [op(input=x, axis=1) for op in (ops.Sum, ops.Prod, ops.Mean, ops.Min, ops.Max)]


@generator
def over_rank(d):
    x = d.input(d.shape(), tf.float32)
    return ops.Sum(input=x, axis=ops.Range(start=0, limit=ops.Rank(input=x), delta=1))


def with_nan(d):
    """Rows with NaN at the start, in the middle, at the end and everywhere, and one of infinities."""
    x = d.array([6, d.choice([3, 9, 40])], d.choice(FLOATS))
    x[0, 0] = x[1, 1] = x[2, -1] = x[3] = np.nan
    x[4] = d.choice([np.inf, -np.inf])
    x[4, 0] = np.nan
    return d.feed(x)


@generator
def extremes_keep_nan(d):
    x = with_nan(d)
    return [op(input=x, axis=axis) for op in (ops.Max, ops.Min) for axis in (0, 1, [0, 1])]


@generator
def arg_extremes_skip_nan(d):
    x = with_nan(d)
    return [op(input=x, dimension=axis) for op in (ops.ArgMax, ops.ArgMin) for axis in (0, 1)]


@generator
def arg_extremes(d):
    shape = d.shape(1)
    x, axis = d.input(shape, d.choice([*REALS, tf.bool])), d.axis(len(shape))
    return [op(input=x, dimension=axis, output_type=d.choice(INDICES)) for op in (ops.ArgMax, ops.ArgMin)]


def scan(d, op, dtype, low, high):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    if d.chance(0.4):
        shape = [min(size, 2) for size in shape]
        shape[axis] = d.choice([16, 17, 33, 300])
    x = d.input(shape, dtype, low, high)
    return op(x=x, axis=axis, exclusive=d.chance(), reverse=d.chance())


@generator
def cumsum(d):
    return scan(d, ops.Cumsum, d.choice(NUMBERS), -4, 4)


@generator
def cumprod(d):
    dtype = d.choice(FLOATS + INTEGERS)
    return scan(d, ops.Cumprod, dtype, *((1, 3) if dtype.is_integer else (0.8, 1.2)))


@generator
def cumprod_complex(d):
    return ops.Cumprod(x=d.input([2, 20], d.choice(COMPLEX), -1, 1), axis=1, exclusive=d.chance())


@generator
def cumulative_logsumexp(d):
    return scan(d, ops.CumulativeLogsumexp, d.choice(FLOATS), -4, 4)


def ordered(d, shape, dtype):
    """Values with ties and no NaN, among which TensorFlow's order is undefined."""
    x = d.array(shape, dtype)
    if dtype.is_floating:
        x = np.where(np.isnan(x), 0, np.round(x.astype(float))).astype(x.dtype)
    return tf.constant(x) if d.chance(0.1) else d.feed(x)


@generator
def top_k(d):
    shape = [*d.shape(0, 2), d.size(30)]
    k = d.choice([1, shape[-1], d.between(0, shape[-1] + 1)])
    x = ordered(d, shape, d.choice([tf.float32] * 6 + REALS))
    return ops.TopKV2(input=x, k=d.feed(np.int32(k)), index_type=d.choice([tf.int16, *INDICES]))


@generator
def approx_top_k(d):
    shape = [*d.shape(0, 2), d.between(1, 30)]
    return ops.ApproxTopK(input=ordered(d, shape, tf.float32), k=d.between(1, shape[-1]))


@generator
def in_top_k(d):
    rows, classes, dtype = d.size(8), d.size(), d.choice(INDICES)
    x, targets = d.input([rows, classes], tf.float32), d.input([rows], dtype, -1, classes)
    if d.chance(0.3):
        return ops.InTopK(predictions=x, targets=targets, k=d.between(0, 4))
    return ops.InTopKV2(predictions=x, targets=targets, k=d.input([], dtype, 0, 4))


@generator
def nth_element(d):
    shape = d.shape(1, 3)
    n = d.feed(np.int32(d.between(0, max(shape[-1] - d.chance(0.8), 0))))
    return ops.NthElement(input=ordered(d, shape, d.choice(WIDE_FLOATS + REALS)), n=n, reverse=d.chance())
