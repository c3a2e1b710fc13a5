"""Ops at the sizes from which the CPU takes a faster way: factorizations, sorts, narrow types, batches."""

import numpy as np
import tensorflow as tf
from draw import WIDE_FLOATS, generator
from families.linalg import conditioned, gram, plain, product, spectrum, spoil, with_spectrum

ops = tf.raw_ops


def side(d):
    return d.choice([17, 20, 33, d.between(17, 40), d.between(17, 150)])


def stack(d, rows, columns):
    return [*d.choice([[], [], [2]]), rows, columns]


def given(d, array):
    """A constant is factorized at compile time."""
    return tf.constant(array) if d.chance(0.25) else d.feed(array)


def kept(d, results):
    """So that there is an input."""
    zero = d.feed(np.float32(0))
    return [x + tf.cast(zero, x.dtype) for x in results]


@generator
def large_cholesky(d):
    n = side(d)
    a = conditioned(d, stack(d, n, n), d.choice(WIDE_FLOATS), hermitian=True)
    if d.chance(0.3):
        a.reshape(-1, n, n)[0, n // 2, d.choice([0, n // 2])] = d.choice([-5, np.nan])
    factor = ops.Cholesky(input=given(d, a + np.triu(np.full_like(a, np.nan), 1)))
    return kept(d, [tf.linalg.band_part(factor, -1, 0)])


@generator
def large_systems(d):
    n, dtype = side(d), d.choice(WIDE_FLOATS)
    a = conditioned(d, stack(d, n, n), dtype)
    rhs = given(d, plain(d, [*a.shape[:-1], d.choice([1, 3, n])], dtype))
    triangle = given(d, a / 2 + 2 * np.eye(n, dtype=a.dtype))
    a = given(d, a)
    solved = ops.MatrixTriangularSolve(matrix=triangle, rhs=rhs, lower=d.chance(), adjoint=d.chance())
    others = [ops.MatrixSolve(matrix=a, rhs=rhs), ops.MatrixInverse(input=a, adjoint=d.chance())]
    return kept(d, [solved, *others, *ops.LogMatrixDeterminant(input=a), *ops.Lu(input=a)])


@generator
def large_singular(d):
    n = side(d)
    a = conditioned(d, [2, n, n], d.choice(WIDE_FLOATS))
    a[1, :, d.between(0, n - 1)] = 0
    return d.choice([tf.linalg.inv, lambda a: tf.linalg.det(a)[1]])(d.feed(a))


@generator
def large_qr(d):
    a = conditioned(d, stack(d, side(d), side(d)), d.choice(WIDE_FLOATS))
    return kept(d, ops.Qr(input=given(d, a), full_matrices=d.chance()))


@generator
def large_qr_of_low_rank(d):
    shape = stack(d, side(d), side(d))
    a = with_spectrum(d, shape, d.choice(WIDE_FLOATS), d.rng.integers(0, 2, min(shape[-2:])))
    a[..., d.between(0, 10)] = 0
    q, r = ops.Qr(input=d.feed(a), full_matrices=d.chance())
    return q @ r, gram(q), r - tf.linalg.band_part(r, 0, -1)


@generator
def large_eig(d):
    n, dtype = side(d), d.choice(WIDE_FLOATS)
    scale = dtype.as_numpy_dtype(dtype.max ** d.choice([0, 0, -0.7, 0.7]))
    a = with_spectrum(d, stack(d, n, n), dtype, spectrum(d, n), hermitian=True) * scale
    a = d.choice([a, a, a, np.zeros_like(a), np.diag(spectrum(d, n)).astype(a.dtype) * scale])
    a = given(d, a + np.triu(np.full_like(a, np.nan), 1))
    e, v = ops.SelfAdjointEigV2(input=a)
    return kept(
        d, [ops.SelfAdjointEigV2(input=a, compute_v=False).e / scale, product(v, e / scale, v), gram(v)]
    )


@generator
def large_svd(d):
    shape = stack(d, side(d), side(d))
    k = min(shape[-2:])
    a = with_spectrum(d, shape, d.choice(WIDE_FLOATS), spectrum(d, k))
    if d.chance(0.15):
        return ops.Svd(input=d.feed(spoil(d, a, np.nan)), compute_uv=False).s
    a = given(d, d.choice([a, a, a, np.zeros_like(a), np.ones_like(a) / k]))
    s, u, v = ops.Svd(input=a, full_matrices=d.chance())
    values = ops.Svd(input=a, compute_uv=False).s
    return kept(d, [values, product(u[..., :k], s, v[..., :k]), gram(u), gram(v)])


def keys(d, dtypes):
    shape, dtype = [*d.choice([[], [3], [2, 2]]), d.between(512, 900)], d.choice(dtypes)
    values = d.rng.integers(-40, 40, shape).astype(dtype.as_numpy_dtype)
    if dtype.is_floating:
        values.flat[d.rng.integers(values.size, size=3)] = d.rng.choice([np.inf, -np.inf, -0.0], 3)
    return values


@generator
def long_top_k(d):
    x = keys(d, [tf.float32, tf.float64, tf.int32, tf.int64, tf.float16])
    return tf.math.top_k(d.feed(x), d.choice([1, 2, 50, x.shape[-1]]))


@generator
def long_argmax(d):
    x = keys(d, [tf.float32, tf.float32, tf.float64, tf.int32, tf.int64])
    x = d.feed(np.full_like(x, x.min()) if d.chance(0.2) else x)
    return tf.argmax(x, -1), tf.argmin(x, -1)


@generator
def fixed_conv3d(d):
    channels, taps = d.choice([3, 16]), [d.between(1, 5), d.between(1, 3), 3]
    x = d.feed(d.rng.integers(-4, 5, [d.between(1, 2), 9, 10, 11, channels]).astype("f4"))
    weights = d.rng.integers(-4, 5, [*taps, channels, 16]).astype("f4") / 64
    strides = [1, d.between(1, 3), d.between(1, 2), 1, 1]
    return tf.nn.relu(tf.nn.conv3d(x, weights, strides, d.choice(["SAME", "VALID"])) + 0.5)


@generator
def narrow_product(d):
    rows, depth, columns = d.choice([1, 5, 40]), d.choice([7, 64, 300, 1100]), d.between(1, 70)
    x, weights = (
        d.rng.integers(-128, 128, shape).astype("i1") for shape in ([rows, depth], [depth, columns])
    )
    if d.chance():
        sums = tf.matmul(d.feed(x), weights, output_type=tf.int32)
        return tf.cast(sums, tf.float32) if d.chance() else sums
    dtype = d.choice([tf.bfloat16, tf.float16])
    # TensorFlow's plain kernel may sum in the narrow type, so the sums stay small.
    x, weights = (x / 128).astype("f4"), (weights / 128 / depth).astype("f4")
    return tf.nn.relu(tf.cast(d.feed(x), dtype) @ tf.cast(weights, dtype))


@generator
def many_images(d):
    """More than are decoded ahead at once, and now and then one that is broken."""
    encode = d.choice([tf.io.encode_jpeg, tf.io.encode_png])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        pictures = [
            d.rng.integers(256, size=[d.between(4, 9), 8, 3], dtype="u1") for _ in range(d.between(1, 40))
        ]
        files = session.run([encode(picture) for picture in pictures])
    if d.chance(0.2):
        files[-1] = files[-1][:30]

    def one(file):
        image = tf.image.resize(tf.io.decode_jpeg(file, channels=3), [5, 6])
        return image / 255 if scales else image

    scales = d.chance()
    return tf.map_fn(one, d.feed(np.array(files, object)), fn_output_signature=tf.float32)
