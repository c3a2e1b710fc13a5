"""Special functions, some linear algebra, nearest neighbours and counters."""

from typing import Any

import numpy as np
import tensorflow as tf
from draw import COMPLEX, INDICES, WIDE_FLOATS, Draw, generator
from families.host import each, near

raw = tf.raw_ops
BESSEL = [f"Bessel{kind}" for kind in ("J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1")]


@each(*BESSEL, "Dawsn", "Expint", "FresnelCos", "FresnelSin", "Spence")
def function(d: Draw, op: str) -> Any:
    dtype = d.choice([*WIDE_FLOATS, tf.float64, *[tf.float16] * (op in BESSEL)])
    parts = [d.array([12], dtype, *ends) for ends in [(-3, 3), (0, 0.01), (0, 8), (8, 70)]]
    return getattr(raw, op)(x=d.feed(np.concatenate(parts)))


@generator
def banded_triangular_solve(d: Draw) -> Any:
    batch, size, dtype, lower = d.shape(0, 2), d.size(9), d.choice(WIDE_FLOATS + COMPLEX), d.chance()
    bands = d.array([*batch, d.between(1, size + 1), size], dtype, -1, 1, special=False)
    bands[..., 0 if lower else -1, :] += 3
    rhs = d.input([*(d.choice([n, 1]) for n in batch[1:]), near(d, size), d.size()], dtype, special=False)
    return raw.BandedTriangularSolve(matrix=d.feed(bands), rhs=rhs, lower=lower, adjoint=d.chance())


@each("MatrixLogarithm", "MatrixSquareRoot")
def matrix_function(d: Draw, op: str) -> Any:
    """The square of a matrix whose eigenvalues are right of zero has eigenvalues on both sides."""
    size, dtype = d.size(9), d.choice(COMPLEX + WIDE_FLOATS * ("Root" in op))
    x = d.array([*d.shape(0, 1), size, size], dtype, -1, 1, special=False)
    root = 2 * (x - np.swapaxes(x, -1, -2).conj()) + 0.3 * x + np.eye(size, dtype=x.dtype) * 2
    return getattr(raw, op)(input=d.feed((root @ root)[..., : near(d, size)]))


@generator
def nearest_neighbors(d: Draw) -> Any:
    width = d.size(empty=False)
    points, centers = (d.input([d.size(9), near(d, width)], tf.float32, special=False) for _ in range(2))
    return raw.NearestNeighbors(points=points, centers=centers, k=d.size())


@generator
def count_up_to(d: Draw) -> Any:
    dtype, limit = d.choice(INDICES), d.between(0, 6)
    start = d.input([], dtype, special=False)
    if d.chance():
        return raw.CountUpTo(
            ref=raw.Assign(ref=raw.VariableV2(shape=[], dtype=dtype), value=start), limit=limit
        )
    handle = raw.VarHandleOp(dtype=dtype, shape=[], shared_name="count")
    with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=start)]):
        before = raw.ResourceCountUpTo(resource=handle, limit=limit, T=dtype)
    with tf.control_dependencies([before]):
        return before, raw.ReadVariableOp(resource=handle, dtype=dtype)


@generator
def eig(d: Draw) -> Any:
    """The phase of a vector is open, so it is not compared."""
    dtype, size = d.choice(COMPLEX), d.size()
    x = d.input([*d.shape(0, 1), size, size], dtype, special=False)
    values, vectors = tf.linalg.eig(x)
    residual = x @ vectors - vectors * values[..., None, :]
    lengths = tf.reduce_sum(tf.abs(vectors) ** 2, -2)
    return values, tf.linalg.eigvals(x), residual, lengths
