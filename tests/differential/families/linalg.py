"""Matrix products, factorizations, solvers and Fourier transforms."""

import numpy as np
import tensorflow as tf
from draw import COMPLEX, FLOATS, INDICES, SIGNED, WIDE_FLOATS, generator

ops = tf.raw_ops
FIELDS = WIDE_FLOATS + COMPLEX


def batch(d):
    return [d.size(3) for _ in range(d.between(0, 2))]


def broadcasting(d, shape):
    """A shape that broadcasts to this one."""
    return [1 if d.chance(0.3) else size for size in shape[d.between(0, len(shape)) * d.chance() :]]


def plain(d, shape, dtype, bound=1):
    return d.array(shape, dtype, -bound, bound, special=False)


def unshaped(x):
    """Hides a shape, so that a misfit is the kernel's error and not the graph builder's."""
    return tf.compat.v1.placeholder_with_default(x, None)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def with_spectrum(d, shape, dtype, values, hermitian=False):
    """Random matrices that have these singular values, or these eigenvalues."""
    *outer, m, n = shape
    wide = tf.complex128 if dtype.is_complex else tf.float64
    u, v = (np.linalg.qr(plain(d, [*outer, size, min(m, n)], wide))[0] for size in (m, n))
    return ((u * values) @ adjoint(u if hermitian else v)).astype(dtype.as_numpy_dtype)


def conditioned(d, shape, dtype, hermitian=False):
    return with_spectrum(d, shape, dtype, d.rng.uniform(0.5, 2, min(shape[-2:])), hermitian)


def square(d, most=6):
    return batch(d) + [d.size(most)] * 2


def spoil(d, a, value):
    if a.size:
        a.flat[d.between(0, a.size - 1)] = value
    return a


def factors(d, dtypes, flags, batches=([], [])):
    m, k, n = d.size(), d.size(), d.size()
    shapes = [[m, k], [k + d.chance(0.05), n]]
    return [
        unshaped(d.input(outer + (shape[::-1] if flag else shape), dtype, -2, 2))
        for outer, shape, flag, dtype in zip(batches, shapes, flags, dtypes, strict=True)
    ]


@generator
def mat_mul(d):
    flags = [d.chance(), d.chance()]
    a, b = factors(d, [d.choice(FLOATS + COMPLEX + INDICES)] * 2, flags)
    return ops.MatMul(a=a, b=b, transpose_a=flags[0], transpose_b=flags[1])


@generator
def sparse_mat_mul(d):
    shapes, flags = [[3, d.size(empty=False)], [3, d.size(empty=False)]], [d.chance(), d.chance()]
    a, b = (
        d.feed(plain(d, shape if flag else shape[::-1], d.choice([tf.float32, tf.bfloat16])))
        for shape, flag in zip(shapes, flags, strict=True)
    )
    return ops.SparseMatMul(a=a, b=b, transpose_a=flags[0], transpose_b=not flags[1], a_is_sparse=d.chance())


@generator
def fused_mat_mul(d):
    m, k, n = (d.size(empty=False) for _ in range(3))
    inputs = [d.feed(plain(d, shape, tf.float32, 3)) for shape in ([m, k], [k, n], [n])]
    activation = d.choice([[], [b"Relu"], [b"Relu6"], [b"Elu"], [b"LeakyRelu"], [b"Tanh"], [b"Sigmoid"]])
    attr = tf.compat.v1.AttrValue
    attrs = {
        "T": attr(type=tf.float32.as_datatype_enum),
        "num_args": attr(i=1),
        "fused_ops": attr(list=attr.ListValue(s=[b"BiasAdd", *activation])),
        "leakyrelu_alpha": attr(f=d.choice([0.1, 1.5])),
    }
    return tf.compat.v1.get_default_graph().create_op("_FusedMatMul", inputs, name="y", attrs=attrs).outputs


@generator
def batch_mat_mul(d):
    outer, flags = batch(d) + batch(d), [d.chance(), d.chance()]
    batches = [broadcasting(d, outer), broadcasting(d, outer)]
    op = d.choice([ops.BatchMatMul, ops.BatchMatMulV2, ops.BatchMatMulV2])
    if op is ops.BatchMatMul and d.chance(0.8):
        batches = [outer, outer]
    x, y = factors(d, [d.choice(FLOATS + COMPLEX + SIGNED)] * 2, flags, batches)
    return op(x=x, y=y, adj_x=flags[0], adj_y=flags[1])


@generator
def batch_mat_mul_v3(d):
    byte = [tf.int8, tf.uint8]
    *dtypes, result = d.choice(
        [[d.choice(byte), d.choice(byte), tf.int32], [tf.float32] * 3, [tf.int64] * 3, [tf.bfloat16] * 3]
    )
    outer, flags = batch(d), [d.chance(), d.chance()]
    x, y = factors(d, dtypes, flags, [outer, broadcasting(d, outer)])
    return ops.BatchMatMulV3(x=x, y=y, Tout=result, adj_x=flags[0], adj_y=flags[1])


@generator
def einsum(d):
    sizes, outer, dtype = {letter: d.size(3) for letter in "abcd"}, batch(d), d.choice(FIELDS + INDICES)
    subscripts, inputs = [], []
    for _ in range(d.choice([1, 2, 2])):
        labels = [d.choice("abcd") for _ in range(d.between(0, 3))]
        if d.chance():
            labels.insert(d.between(0, len(labels)), "...")
        shape = [
            n for label in labels for n in (broadcasting(d, outer) if label == "..." else [sizes[label]])
        ]
        subscripts.append(labels)
        inputs.append(d.feed(plain(d, shape, dtype, 2)))
    used = sorted({label for labels in subscripts for label in labels})
    output = [label for label in used if label == "..." or d.chance(0.6)]
    output += [label for label in output if label != "..." and d.chance(0.15)]
    equation = ",".join(map("".join, subscripts)) + "->" + "".join(d.rng.permutation(output))
    return ops.Einsum(inputs=inputs, equation=equation)


@generator
def cholesky(d):
    a = conditioned(d, square(d), d.choice(FIELDS), hermitian=True)
    return ops.Cholesky(input=d.feed(a + np.triu(np.full_like(a, np.nan), 1)))


@generator
def cholesky_failure(d):
    n, dtype = d.between(1, 5), d.choice(FIELDS)
    a = conditioned(d, [3, n, n], dtype, hermitian=True)
    k = d.between(0, n - 1)
    a[0, k, k] = d.choice([0, -1])
    if not dtype.is_complex:
        a[1, k, d.between(0, k)] = np.nan
    # TensorFlow leaves the upper triangle of a failed factor uninitialized.
    return tf.linalg.band_part(ops.Cholesky(input=d.feed(a)), -1, 0)


def triangular_system(d, special):
    outer, n, lower = batch(d), d.size(), d.chance()
    dtype = d.choice(WIDE_FLOATS if special else FIELDS)
    a = plain(d, [*broadcasting(d, outer), n, n], dtype) + 2 * np.eye(n, dtype=dtype.as_numpy_dtype)
    rhs = plain(d, [*broadcasting(d, outer), n, d.size()], dtype)
    if special:
        spoil(d, d.choice([a, rhs]), d.choice([np.nan, 0]))
        spoil(d, rhs, np.nan)
    return ops.MatrixTriangularSolve(matrix=d.feed(a), rhs=d.feed(rhs), lower=lower, adjoint=d.chance())


@generator
def triangular_solve(d):
    return triangular_system(d, special=False)


@generator
def triangular_solve_with_nan(d):
    return triangular_system(d, special=True)


@generator
def lu(d):
    a = conditioned(d, square(d), d.choice(FIELDS))
    return ops.Lu(input=d.feed(a), output_idx_type=d.choice(INDICES))


@generator
def inverse_and_solve(d):
    shape, dtype = square(d), d.choice(FIELDS)
    a, rhs = d.feed(conditioned(d, shape, dtype)), d.feed(plain(d, [*shape[:-1], d.size()], dtype))
    return ops.MatrixInverse(input=a, adjoint=d.chance()), ops.MatrixSolve(
        matrix=a, rhs=rhs, adjoint=d.chance()
    )


@generator
def singular(d):
    n, dtype = d.between(2, 5), d.choice(FIELDS)
    a = conditioned(d, [2, n, n], dtype)
    if dtype.is_complex or d.chance():
        a[1, :, d.between(0, n - 1)] = 0
    else:
        a[1, 0] = a[1, -1]
    a = d.feed(a)
    return d.choice([tf.linalg.inv, tf.linalg.lu, lambda a: tf.linalg.solve(a, a)])(a)


@generator
def elimination_with_nan(d):
    n = d.between(2, 4)
    a = conditioned(d, [2, n, n], d.choice(WIDE_FLOATS))
    a[0, -1, d.between(0, n - 1)] = np.nan
    a = d.feed(a)
    return ops.MatrixDeterminant(input=a), ops.MatrixInverse(input=a), ops.Lu(input=a)


@generator
def determinant(d):
    dtype = d.choice(FIELDS)
    a = conditioned(d, square(d), dtype)
    if d.chance(0.3):
        a[..., -1:, :] = 0
    elif d.chance(0.3) and not dtype.is_complex:
        spoil(d, a, np.nan)
    a = d.feed(a)
    return ops.MatrixDeterminant(input=a), ops.LogMatrixDeterminant(input=a)


@generator
def least_squares(d):
    outer, m, dtype = batch(d), d.size(empty=False), d.choice(FIELDS)
    a, rhs = conditioned(d, [*outer, m, d.size()], dtype), plain(d, [*outer, m, d.size()], dtype)
    fast, regularizer = d.chance(), d.choice([0.0, 0.0, 0.0, 0.5, 0.5, -1.0])
    if d.chance(0.3) and m >= a.shape[-1] > 1:
        a[..., 0] = 0
    return ops.MatrixSolveLs(matrix=d.feed(a), rhs=d.feed(rhs), l2_regularizer=d.feed(regularizer), fast=fast)


@generator
def qr(d):
    a = conditioned(d, [*batch(d), d.size(6), d.size(6)], d.choice(FIELDS))
    return ops.Qr(input=d.feed(np.triu(a) if d.chance(0.2) else a), full_matrices=d.chance())


def spectrum(d, count):
    """Values that are sometimes repeated or zero, where the vectors are least determined."""
    return d.rng.integers(-1, 3, count) if d.chance(0.4) else d.rng.uniform(-2, 2, count)


def product(u, values, v):
    return tf.matmul(u * tf.expand_dims(values, -2), v, adjoint_b=True)


def gram(u):
    return tf.matmul(u, u, adjoint_a=True)


@generator
def self_adjoint_eig(d):
    shape = square(d, 7)
    a = with_spectrum(d, shape, d.choice(FIELDS), spectrum(d, shape[-1]), hermitian=True)
    a = d.feed(a + np.triu(np.full_like(a, np.nan), 1))
    if d.chance(0.3):
        return ops.SelfAdjointEigV2(input=a, compute_v=False).e
    e, v = ops.SelfAdjointEigV2(input=a)
    return e, product(v, e, v), gram(v)


@generator
def svd(d):
    shape = [*batch(d), d.size(7), d.size(7)]
    k = min(shape[-2:])
    a = d.feed(with_spectrum(d, shape, d.choice(FIELDS), spectrum(d, k)))
    if d.chance(0.3):
        return ops.Svd(input=a, compute_uv=False).s
    s, u, v = ops.Svd(input=a, full_matrices=d.chance())
    return s, product(u[..., :k], s, v[..., :k]), gram(u), gram(v)


@generator
def spectrum_with_nan(d):
    n = d.between(1, 4)
    a = conditioned(d, [2, n, n], d.choice(FIELDS), hermitian=True)
    a[0, -1, 0] = np.nan
    return d.choice([ops.Svd, ops.SelfAdjointEigV2])(input=d.feed(a))[0]


@generator
def spectrum_at_extreme_scale(d):
    dtype = d.choice(WIDE_FLOATS)
    scale = dtype.as_numpy_dtype(dtype.max ** d.choice([-0.8, 0.8]))
    a = d.feed(conditioned(d, [4, 4], dtype, hermitian=True) * scale)
    return ops.Svd(input=a).s / scale, ops.SelfAdjointEigV2(input=a).e / scale


@generator
def tridiagonal_mat_mul(d):
    outer, n, dtype = batch(d), d.size(empty=False), d.choice(FIELDS)
    above, main, below = (d.input([*outer, 1, n], dtype) for _ in range(3))
    rhs = d.input([*outer, n, d.size()], dtype)
    return ops.TridiagonalMatMul(superdiag=above, maindiag=main, subdiag=below, rhs=rhs)


@generator
def tridiagonal_solve(d):
    outer, n, dtype, pivoting = batch(d), d.size(6), d.choice(FIELDS), d.chance()
    bands = plain(d, [*outer, 3, n], dtype)
    bands[..., 1, :] += 4
    if pivoting:
        # Large entries beside the diagonal, in pairs, force exchanges and keep the matrix well conditioned.
        for k in range(0, n - 1, 3):
            bands[..., 1, k : k + 2] -= 4
            bands[..., 0, k] += 5
            bands[..., 2, k + 1] += 5
    if n and d.chance(0.25):
        bands[..., d.between(0, n - 1)] = 0
    bands[..., 0, -1:] = bands[..., 2, :1] = np.nan
    rhs = d.feed(plain(d, [*outer, n, d.size()], dtype))
    return ops.TridiagonalSolve(diagonals=d.feed(bands), rhs=rhs, partial_pivoting=pivoting)


def transform(d, name):
    rank = d.between(1, 3)
    return getattr(ops, name + ["", "2D", "3D"][rank - 1]), rank


@generator
def fft(d):
    op, rank = transform(d, d.choice(["FFT", "IFFT"]))
    return op(input=d.feed(plain(d, batch(d)[:1] + d.shape(rank, rank), d.choice(COMPLEX))))


def lengths(d, sizes):
    """Lengths that mostly fit, and sometimes crop or are too long."""
    return [d.between(1, size + 1) if d.chance(0.4) else size for size in sizes]


@generator
def rfft(d):
    (op, rank), dtype = transform(d, "RFFT"), d.choice(COMPLEX)
    sizes = d.shape(rank, rank, empty=False)
    x = d.feed(plain(d, batch(d)[:1] + sizes, dtype.real_dtype))
    return op(input=x, fft_length=lengths(d, sizes), Tcomplex=dtype)


@generator
def irfft(d):
    (op, rank), dtype = transform(d, "IRFFT"), d.choice(COMPLEX)
    sizes = d.shape(rank, rank, empty=False)
    x = d.feed(plain(d, batch(d)[:1] + sizes, dtype))
    return op(input=x, fft_length=lengths(d, [*sizes[:-1], 2 * sizes[-1] - 1]), Treal=dtype.real_dtype)
