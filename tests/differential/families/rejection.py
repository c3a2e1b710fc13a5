"""Gamma, Poisson and binomial numbers."""

import numpy as np
import tensorflow as tf
from draw import FLOATS, INDICES, WIDE_FLOATS, generator
from families.random import key, node_seeds, on_generator, seed

ops = tf.raw_ops
COUNTS = [*WIDE_FLOATS, tf.float16, *INDICES]


def picked(d, shape, dtype, choices):
    values = np.array(np.array(choices)[d.rng.integers(len(choices), size=shape)], dtype.as_numpy_dtype)
    return tf.constant(values) if d.chance(0.2) else d.feed(values)


def shapes(d):
    """Those of the draws for each parameter, and of the parameters."""
    return [*d.shape(0, 1), d.size(12)], d.shape(0, 2, empty=False)


@generator
def gamma(d):
    draws, shape = shapes(d)
    alpha = picked(d, shape, d.choice(FLOATS), [0.05, 0.3, 0.9, 1, 1.01, 2.5, 40, 0, -2, np.nan, np.inf])
    if d.chance(0.4):
        return ops.RandomGamma(shape=draws, alpha=alpha, **node_seeds(d))
    whole = draws + (shape if d.chance(0.9) else shape[::-1])
    if d.chance():
        return ops.StatelessRandomGammaV2(shape=whole, alpha=alpha, **seed(d))
    return ops.StatelessRandomGammaV3(shape=whole, alpha=alpha, **key(d))


@generator
def poisson(d):
    (draws, shape), dtype, result = shapes(d), d.choice(COUNTS), d.choice(COUNTS)
    rate = picked(d, shape, dtype, [0, -1, 0.3, 2, 9.9, 10, 14, 70, 3000] + [np.inf] * dtype.is_floating)
    if d.chance():
        return ops.RandomPoissonV2(shape=draws, rate=rate, dtype=result, **node_seeds(d))
    return ops.StatelessRandomPoisson(shape=draws + shape, lam=rate, dtype=result, **seed(d))


@generator
def binomial(d):
    (draws, shape), dtype, result = shapes(d), d.choice([*WIDE_FLOATS, tf.float16]), d.choice(COUNTS)
    chances = [0, 0.01, 0.1, 0.3, 0.5, 0.6, 0.97, 1, 1.5, -1] + [np.nan] * result.is_floating
    given = {
        "shape": np.array(draws + shape, np.int32),
        "counts": picked(d, shape, dtype, [0, -2, 1, 7, 20, 25.5, 100, 100, 2000]),
        "probs": picked(d, [d.choice([size, 1]) for size in shape], dtype, chances),
        "dtype": result,
    }
    if d.chance():
        return ops.StatelessRandomBinomial(**given, **seed(d))
    return on_generator(d, lambda handle: [ops.StatefulRandomBinomial(resource=handle, algorithm=1, **given)])
