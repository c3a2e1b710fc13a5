"""Random ops whose seeds decide their values."""

import numpy as np
import tensorflow as tf
from draw import ALL, FLOATS, INDICES, WIDE_FLOATS, generator

ops = tf.raw_ops

WORDS = [*INDICES, tf.uint32, tf.uint64]
# The element types of each distribution, and its ops: on a node's seeds, stateless, on a variable.
DISTRIBUTIONS = {
    "uniform": (FLOATS, "RandomUniform", "StatelessRandomUniform", "StatefulUniform"),
    "normal": (FLOATS, "RandomStandardNormal", "StatelessRandomNormal", "StatefulStandardNormalV2"),
    "truncated": (FLOATS, "TruncatedNormal", "StatelessTruncatedNormal", "StatefulTruncatedNormal"),
    "int": (INDICES, "RandomUniformInt", "StatelessRandomUniformInt", "StatefulUniformInt"),
    "full_int": (WORDS, None, "StatelessRandomUniformFullInt", "StatefulUniformFullInt"),
}


def words(d, count, dtype):
    """Any bits, or some that make a counter carry."""
    bits = d.rng.integers(0, 2**64, count, np.uint64)
    if d.chance(0.3):
        bits[0] = 2**64 - 2
    array = bits.astype(dtype.as_numpy_dtype)
    return tf.constant(array) if d.chance(0.2) else d.feed(array)


def seed(d):
    return {"seed": words(d, 2, d.choice(INDICES))}


def node_seeds(d):
    return {"seed": d.between(-(2**40), 2**40), "seed2": d.between(-5, 5)}


def key(d):
    return {"key": words(d, 1, tf.uint64), "counter": words(d, 2, tf.uint64), "alg": d.choice([1, 3])}


def on_generator(d, use):
    """What `use` gives for a generator's variable, and the state that it leaves."""
    handle = ops.VarHandleOp(dtype=tf.int64, shape=[3], shared_name="state")
    # A copy, since the binomial op would write into the array that was fed.
    state = ops.DeepCopy(x=words(d, 3, tf.int64))
    with tf.control_dependencies([ops.AssignVariableOp(resource=handle, value=state)]):
        results = use(handle)
    with tf.control_dependencies(results):
        return [*filter(tf.is_tensor, results), ops.ReadVariableOp(resource=handle, dtype=tf.int64)]


def request(d, name):
    shape, dtype = np.array(d.shape(0, 3), np.int32), d.choice(DISTRIBUTIONS[name][0])
    if name != "int":
        return {"shape": shape, "dtype": dtype}
    least, limit = d.choice([(-3, 7), (0, 1000), (dtype.min, dtype.max), (5, 6), (-9, 2), (2, 2)])
    bounds = [d.feed(np.array(bound, dtype.as_numpy_dtype)) for bound in (least, limit)]
    return {"shape": shape, "minval": bounds[0], "maxval": bounds[1]}


def seeded(d, name):
    return getattr(ops, DISTRIBUTIONS[name][1])(**request(d, name), **node_seeds(d))


def stateless(d, name):
    version, source = d.choice([("", seed), ("V2", key)])
    return getattr(ops, DISTRIBUTIONS[name][2] + version)(**request(d, name), **source(d))


def stateful(d, name):
    op = getattr(ops, DISTRIBUTIONS[name][3])
    return on_generator(d, lambda handle: [op(resource=handle, algorithm=1, **request(d, name))])


for name, (_, seeded_op, *_) in DISTRIBUTIONS.items():
    for kind in [stateless, stateful] + [seeded] * bool(seeded_op):
        generator(lambda d, kind=kind, name=name: kind(d, name), f"{kind.__name__}_{name}")


@generator
def uniform_bits(d):
    """Scaled to integers, which are compared exactly."""
    return tf.cast(tf.random.stateless_uniform([9], **seed(d)) * 2.0**23, tf.int32)


@generator
def key_counter(d):
    return ops.StatelessRandomGetKeyCounterAlg(**seed(d)), ops.StatelessRandomGetAlg()


@generator
def skip(d):
    if d.chance():
        delta = d.input([], tf.int64, 0, 99)
        return on_generator(d, lambda handle: [ops.RngSkip(resource=handle, algorithm=1, delta=delta)])
    delta = d.input([], tf.uint64, 0, 99)
    return on_generator(d, lambda handle: [ops.RngReadAndSkip(resource=handle, alg=1, delta=delta)])


@generator
def multinomial(d):
    logits = d.input([d.size(), d.size(20)], d.choice(FLOATS))
    common = {"logits": logits, "num_samples": d.size(9), "output_dtype": d.choice(INDICES)}
    if d.chance():
        return ops.Multinomial(**common, **node_seeds(d))
    return ops.StatelessMultinomial(**common, **seed(d))


@generator
def shuffle(d):
    x = d.input([d.size(30), *d.shape(0, 1)] if d.chance(0.9) else [], d.choice(ALL))
    return (
        ops.RandomShuffle(value=x, **node_seeds(d)) if d.chance() else ops.StatelessShuffle(value=x, **key(d))
    )


@generator
def bounded_normal(d):
    """The bounds reach each of the three samplers, from both sides."""
    rows, columns, dtype = d.size(4), d.size(40), d.choice(WIDE_FLOATS)
    is_stateless = d.chance()
    shape = [] if d.chance(0.3) else [rows]
    choices = [(-9, 9), (0, 0.5), (-0.4, 0.3), (2, 9), (1, np.inf), (-np.inf, -2), (-7, -3), (-np.inf, 5)]
    bounds = np.array(choices, dtype.as_numpy_dtype)[d.rng.integers(len(choices), size=shape)]
    means = d.input(d.choice([[], shape]), dtype, -0.5, 0.5, special=False)
    deviations = d.input([], dtype, *d.choice([(0.5, 2)] * 9 + [(-2, -1)]), special=False)
    common = {"means": means, "minvals": d.feed(bounds[..., 0]), "maxvals": d.feed(bounds[..., 1])}
    if is_stateless:
        op = ops.StatelessParameterizedTruncatedNormal
        return op(shape=[columns, rows], stddevs=deviations, **common, **seed(d))
    return ops.ParameterizedTruncatedNormal(
        shape=[rows, columns], stdevs=deviations, **common, **node_seeds(d)
    )


@generator
def stochastic_cast(d):
    """The op has no Python wrapper. Values stay finite, as a cast of 2**31 is undefined."""
    x = d.array([d.size(), d.size(7)], d.choice(FLOATS), -150, 150)
    x = d.feed(np.where(np.isinf(x), 0, x).astype(x.dtype))
    source, dtype = key(d), d.choice([tf.int8, tf.int16, tf.int32, tf.int32])
    inputs = [x, source["key"], source["counter"], tf.constant(source["alg"])]
    attrs = {"Tin": x.dtype, "Tout": dtype}
    attrs = {name: tf.compat.v1.AttrValue(type=value.as_datatype_enum) for name, value in attrs.items()}
    return x.graph.create_op("StochasticCastToInt", inputs, [dtype], attrs=attrs).outputs
