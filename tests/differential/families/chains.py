"""Chains of 5 to 30 steps, on tensors that are large enough for every pass of the optimizer.

A step is an op, or a few that a pass looks for together. It takes the latest result or an earlier one,
so results are shared. It returns None if that operand does not suit it. None of the graphs are recorded.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from chain import Chain, Node, Rounding
from draw import Draw, generator

# How it rounds, its function, and any operands after the first.
Step = tuple[Rounding, Callable[..., Any], *tuple[Node, ...]] | None
Maker = Callable[[Draw, Chain, Node], Step]
STEPS: list[Maker] = []


def step(weight: int) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        STEPS.extend([make] * weight)
        return make

    return register


def weights(d: Draw, *shape: int, terms: int = 1) -> np.ndarray:
    """Small multiples of a power of two, which keep the scale in a sum of this many terms."""
    return np.asarray(d.rng.integers(-2, 3, shape) / 2 ** math.ceil(math.log2(2 * terms) / 2), "f4")


def partner(d: Draw, chain: Chain, x: Node) -> Node:
    """An earlier result of the same shape, perhaps `x` itself, or else a new input."""
    alike = [node for node in chain.nodes if node.shape == x.shape]
    return d.choice(alike) if d.chance(0.85) else chain.input(x.shape)


@step(10)
def product(d: Draw, chain: Chain, x: Node) -> Step:
    depth = x.shape[-1]
    w = weights(d, depth, d.choice([depth, depth, d.between(8, 160)]), terms=depth)
    forms = [
        lambda x: tf.tensordot(x, w, 1),
        lambda x: tf.einsum("...d,kd->...k", x, tf.constant(w.T)),
        lambda x: tf.matmul(x, w),
        lambda x: tf.matmul(x, w.T, transpose_b=True),
    ]
    return (Rounding.ORDER, d.choice(forms)) if len(x.shape) > 1 and depth <= 600 else None


@step(10)
def convolution(d: Draw, chain: Chain, x: Node) -> Step:
    if len(x.shape) != 4 or min(x.shape[1:3]) < 5 or x.shape[3] > 160:
        return None
    channels, taps, stride = x.shape[3], d.choice([1, 1, 2, 3, 3]), d.choice([1, 1, 1, 2])
    outputs, padding = d.choice([channels, d.between(16, 48), 128]), d.choice(["SAME", "SAME", "VALID"])
    kind = d.choice(["plain"] * 4 + ["depthwise"] * 3 + ["dilated", "transposed", "grouped"])
    if kind == "depthwise":
        w = weights(d, 3, d.choice([3, 5]), channels, d.choice([1, 1, 1, 2]), terms=9)
        return Rounding.ORDER, lambda x: tf.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], padding)
    inputs = channels // 2 if kind == "grouped" and channels % 2 == outputs % 2 == 0 else channels
    w = weights(d, taps, taps, inputs, outputs, terms=taps * taps * inputs)
    if x.value.size * taps * taps * outputs > 1 << 26:
        return None
    if kind == "dilated":
        return Rounding.APPROXIMATE, lambda x: tf.nn.atrous_conv2d(x, w, 2, padding)
    if kind == "transposed":
        shape = [x.shape[0], 2 * x.shape[1], 2 * x.shape[2], outputs]
        return Rounding.ORDER, lambda x: tf.nn.conv2d_transpose(x, w.swapaxes(2, 3), shape, 2)
    # Winograd's method rounds even where the plain sum does not.
    rounding = Rounding.APPROXIMATE if taps == 3 and stride == 1 else Rounding.ORDER
    return rounding, lambda x: tf.nn.conv2d(x, w, stride, padding)


@step(3)
def pooling(d: Draw, chain: Chain, x: Node) -> Step:
    if len(x.shape) != 4 or min(x.shape[1:3]) < 4:
        return None
    window = d.between(2, 3), d.between(1, 2), d.choice(["SAME", "VALID"])
    if d.chance():
        return Rounding.ORDER, lambda x: tf.nn.max_pool2d(x, *window)
    if d.chance():
        return Rounding.APPROXIMATE, lambda x: tf.nn.avg_pool2d(x, *window)
    return Rounding.APPROXIMATE, lambda x: x * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True))


@step(8)
def per_channel(d: Draw, chain: Chain, x: Node) -> Step:
    """The vector may have zeros, and rarely an infinity or a NaN."""
    v = weights(d, x.shape[-1]) if d.chance() else d.rng.normal(size=x.shape[-1]).astype("f4")
    if d.chance(0.05):
        v[0] = d.choice([np.inf, -np.inf, np.nan])
    forms = [lambda x: x + v, lambda x: x - v, lambda x: tf.constant(v) - x, lambda x: x * v]
    return Rounding.ARITHMETIC, d.choice([*forms, lambda x: x / (np.abs(v) + 1)])


@step(5)
def with_number(d: Draw, chain: Chain, x: Node) -> Step:
    c = d.choice([0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 0.1, -0.7])
    forms = [lambda x: x + c, lambda x: x - c, lambda x: c - x, lambda x: x * c, lambda x: x / c, tf.square]
    return Rounding.ARITHMETIC, d.choice([*forms, lambda x: x * 0.0 + x, lambda x: -x, tf.abs])


@step(7)
def combine(d: Draw, chain: Chain, x: Node) -> Step:
    forms = [tf.add, tf.add, tf.subtract, tf.multiply, lambda x, y: x / (1 + y * y), lambda x, y: x - x + y]
    if d.chance(0.2):
        return Rounding.ORDER, d.choice([tf.maximum, tf.minimum]), partner(d, chain, x)
    return Rounding.ARITHMETIC, d.choice(forms), partner(d, chain, x)


@step(6)
def clamp(d: Draw, chain: Chain, x: Node) -> Step:
    low, high = d.choice([-1.0, 0.0, 0.5]), d.choice([0.25, 1.0, 6.0])
    forms = [
        tf.nn.relu,
        tf.nn.relu6,
        lambda x: tf.clip_by_value(x, low, high),
        lambda x: tf.maximum(tf.minimum(x, high), low),
        lambda x: tf.maximum(x, x / 4),
        lambda x: -tf.nn.relu(-x),
    ]
    return Rounding.ORDER, d.choice(forms)


@step(5)
def select(d: Draw, chain: Chain, x: Node) -> Step:
    """These differ from ReLU and from each other only at NaN, the infinities and the zeros."""
    slope = d.choice([0.0, 0.25, 0.2, -1.0])
    forms = [
        lambda x: tf.where(x > 0, x, 0.0),
        lambda x: tf.where(x > 0, x, tf.zeros_like(x)),
        lambda x: tf.where(x > 0, x, slope * x),
        lambda x: tf.where(x >= 0, x, x * slope),
        lambda x: tf.where(x < 0, 0.0, x),
        lambda x: x * tf.cast(x > 0, tf.float32),
        lambda x: tf.nn.leaky_relu(x, slope),
        lambda x: tf.where(tf.math.is_finite(x), x, 1.0),
        lambda x: tf.where(tf.math.is_nan(x), -1.0, x),
    ]
    return Rounding.ARITHMETIC, d.choice(forms)


@step(7)
def smooth(d: Draw, chain: Chain, x: Node) -> Step:
    forms = [
        *(tf.tanh, tf.sigmoid, tf.nn.silu, tf.nn.gelu, tf.nn.elu, tf.nn.softplus, tf.math.erf, tf.sin),
        lambda x: tf.nn.gelu(x, approximate=True),
        lambda x: x * 0.5 * (1 + tf.math.erf(x / math.sqrt(2))),
        lambda x: x * tf.sigmoid(1.702 * x),
        lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)),
        lambda x: x * tf.nn.relu6(x + 3) / 6,
        lambda x: x * tf.tanh(tf.nn.softplus(x)),
        lambda x: tf.exp(-tf.abs(x)),
        lambda x: tf.math.log(1 + tf.exp(x)),
        lambda x: tf.sqrt(x * x + 1),
    ]
    return Rounding.APPROXIMATE, d.choice(forms)


@step(9)
def jump(d: Draw, chain: Chain, x: Node) -> Step:
    c = d.choice([3.0, 0.1, 0.3, 7.0, 1 / 3])

    def bounded(x: Any) -> Any:
        return tf.where(tf.math.is_finite(x), x, 0.0)

    forms = [
        lambda x: tf.floor(x / c * c * 4) / 4,
        lambda x: tf.round(x * c + 0.2) / c,
        lambda x: tf.math.ceil(x / c - 0.5),
        lambda x: tf.cast(tf.cast(bounded(x) / c * 3, tf.int32), tf.float32) / 8,
        lambda x: tf.cast(x * c + 0.1 > x, tf.float32),
        lambda x: tf.quantization.fake_quant_with_min_max_args(bounded(x) / c, -2, 2, 4),
        lambda x: tf.cast(tf.cast(x / c, tf.float16), tf.float32),
        # Sums that must not cancel.
        lambda x: (x + 2.0**23) - 2.0**23,
        lambda x: tf.nn.relu((x / 2**14 + 900) - 900) * 2**14,
    ]
    return Rounding.JUMP, d.choice(forms)


@step(4)
def along_rows(d: Draw, chain: Chain, x: Node) -> Step:
    gamma, beta, epsilon = weights(d, x.shape[-1]), weights(d, x.shape[-1]), d.choice([1e-5, 1e-3])

    def by_root_mean_square(x: Any) -> Any:
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + epsilon) * gamma

    forms = [
        tf.nn.softmax,
        tf.nn.log_softmax,
        by_root_mean_square,
        lambda x: by_root_mean_square(x - tf.reduce_mean(x, -1, keepdims=True)) + beta,
        lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), beta, gamma, epsilon),
    ]
    return Rounding.APPROXIMATE, d.choice(forms)


@step(2)
def reduction(d: Draw, chain: Chain, x: Node) -> Step:
    axis, keep = d.axis(len(x.shape)), d.chance()
    reduce = d.choice([tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_mean])
    rounding = Rounding.APPROXIMATE if reduce is tf.reduce_mean else Rounding.ORDER
    return rounding, (lambda x: x - reduce(x, axis, True)) if keep else lambda x: reduce(x, axis)


@step(4)
def attention(d: Draw, chain: Chain, x: Node) -> Step:
    if len(x.shape) != 3 or x.shape[1] > 128:
        return None
    batch, tokens, depth = x.shape
    heads, fill = math.gcd(depth, d.choice([1, 2, 4])), d.choice([-1e9, -np.inf])
    keep = np.tri(tokens, dtype=bool) if d.chance() else d.rng.random([batch, 1, 1, tokens]) < 0.8
    bias = np.where(keep, 0, fill).astype("f4")
    mask: Callable[[Any], Any] = d.choice(
        [tf.identity, lambda s: s + bias, lambda s: tf.where(keep, s, fill)]
    )

    def attend(x: Any, y: Any) -> Any:
        q, k = (tf.transpose(tf.reshape(z, [batch, tokens, heads, -1]), [0, 2, 1, 3]) for z in (x, y))
        scores = mask(tf.matmul(q, k, transpose_b=True) / math.sqrt(depth / heads))
        return tf.reshape(tf.transpose(tf.nn.softmax(scores) @ k, [0, 2, 1, 3]), x.shape)

    return Rounding.APPROXIMATE, attend, partner(d, chain, x)


@step(2)
def recurrence(d: Draw, chain: Chain, x: Node) -> Step:
    if len(x.shape) != 3 or x.shape[1] > 64:
        return None
    (batch, steps, depth), units = x.shape, d.between(16, 48)
    kernel, back = weights(d, depth, 2 * units, terms=depth), weights(d, units, 2 * units, terms=4 * units)

    def run(x: Any) -> Any:
        sequence = tf.TensorArray(tf.float32, steps).unstack(tf.transpose(x, [1, 0, 2]))

        def advance(t: Any, h: Any, outputs: Any) -> Any:
            gate, new = tf.split(tf.matmul(sequence.read(t), kernel) + tf.matmul(h, back), 2, 1)
            h = tf.sigmoid(gate) * h + (1 - tf.sigmoid(gate)) * tf.tanh(new)
            return t + 1, h, outputs.write(t, h)

        start = 0, tf.zeros([batch, units]), tf.TensorArray(tf.float32, steps, element_shape=[batch, units])
        return tf.transpose(tf.while_loop(lambda t, *_: t < steps, advance, start)[2].stack(), [1, 0, 2])

    return Rounding.APPROXIMATE, run


@step(1)
def control(d: Draw, chain: Chain, x: Node) -> Step:
    """A branch or a loop whose body is sliced, and uses a result from outside."""
    flag, count = chain.input([1]), d.between(0, 3)

    def branch(x: Any, y: Any, flag: Any) -> Any:
        return tf.cond(flag[0] > 0, lambda: (x * 2)[..., 1:], lambda: (x - y)[..., :-1])

    def loop(x: Any, y: Any, flag: Any) -> Any:
        def advance(i: Any, z: Any) -> Any:
            return i + 1, z / 2 + (y * flag)[..., :1]

        return tf.while_loop(lambda i, _: i < count, advance, (0, x))[1]

    return Rounding.ARITHMETIC, d.choice([branch, loop]), partner(d, chain, x), flag


@step(8)
def cut(d: Draw, chain: Chain, x: Node) -> Step:
    def index(size: int) -> Any:
        half = max(size // 2, 1)
        parts = [slice(half), slice(-half, None), slice(size // 3, size // 3 + half), slice(None, None, 2)]
        return d.choice([0, -1, *parts, slice(None, None, -1), slice(-1, None)])

    key = [slice(None)] * len(x.shape)
    for axis in d.rng.permutation(len(key))[: d.choice([1, 1, 1, 2])]:
        key[axis] = index(x.shape[axis])
    return Rounding.NONE, lambda x: x[tuple(key)]


@step(6)
def rearrange(d: Draw, chain: Chain, x: Node) -> Step:
    rank, axis = len(x.shape), d.axis(len(x.shape))
    order, picks = d.rng.permutation(rank), d.rng.integers(x.shape[axis], size=x.shape[axis])
    fill, parts = d.choice([0.0, 0.0, -0.0, 1.0]), math.gcd(x.shape[-1], d.choice([2, 4]))
    margins = [[d.between(0, 2) * (0 < at < rank - 1) for _ in range(2)] for at in range(rank)]
    if d.chance(0.2):
        return Rounding.NONE, lambda x, y: tf.concat([x, y], axis), partner(d, chain, x)
    forms = [
        lambda x: tf.transpose(x, order),
        lambda x: tf.reshape(x, [-1, x.shape[-1]]),
        lambda x: tf.reshape(x, [x.shape[0], -1, x.shape[-1]]),
        lambda x: tf.reshape(x, [*x.shape[:-1], parts, -1]),
        lambda x: tf.pad(x, margins, constant_values=fill),
        lambda x: tf.repeat(x, 2, axis),
        lambda x: tf.gather(x, picks, axis=axis),
    ]
    return (Rounding.NONE, d.choice(forms)) if 2 <= rank <= 4 else None


@step(2)
def sign_of_zero(d: Draw, chain: Chain, x: Node) -> Step:
    return Rounding.JUMP, lambda x: tf.sign(1 / x)


# What a step is often followed by, since passes look for such pairs.
EPILOGUES = [per_channel, per_channel, with_number, combine, clamp, select, select, smooth, jump, cut]
FOLLOWERS: dict[Maker, list[Maker]] = {
    product: EPILOGUES,
    convolution: [*EPILOGUES, convolution, convolution, pooling],
    per_channel: [*EPILOGUES, sign_of_zero],
    with_number: [*EPILOGUES, sign_of_zero],
    select: [sign_of_zero, cut],
    clamp: [convolution, product, pooling],
    smooth: [convolution, product, cut],
    rearrange: [convolution, pooling, cut],
    cut: [cut],
}


def grow(d: Draw, shape: list[int]) -> list[Any]:
    chain, length, likely = Chain(d), d.between(5, 30), [product, convolution]
    chain.nodes.append(chain.input(shape, has_specials=d.chance()))
    while len(chain.nodes) <= length:
        x, make = chain.nodes[-1], d.choice(likely if d.chance(0.6) else STEPS)
        if d.chance(0.1 if x.value.size >= 1 << 9 else 0.6):
            # Only exact results can show a fault in a last bit or in a zero's sign.
            wants_exact = d.chance()
            large = [node for node in chain.nodes if node.value.size >= 1 << 12]
            x = d.choice([node for node in large if node.is_exact or not wants_exact])
        if (found := make(d, chain, x)) and chain.add(make.__name__, found[0], found[1], x, *found[2:]):
            likely = FOLLOWERS.get(make, STEPS)
    return [node.tensor for node in chain.nodes[1:] if not node.is_used or d.chance(0.05)]


@generator
def rows(d: Draw) -> list[Any]:
    return grow(d, [d.between(48, 200), d.between(96, 256)])


@generator
def tokens(d: Draw) -> list[Any]:
    return grow(d, [d.between(2, 4), d.between(24, 48), 4 * d.between(24, 40)])


@generator
def image(d: Draw) -> list[Any]:
    return grow(d, [d.between(1, 2), d.between(20, 32), d.between(20, 32), d.between(16, 40)])


@generator
def large_image(d: Draw) -> list[Any]:
    """Its layers run as one call, a few rows at a time."""
    return grow(d, [1, d.between(48, 56), d.between(48, 56), d.choice([16, 128])])
