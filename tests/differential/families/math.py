"""Elementwise functions, activations and losses.

Each graph of a family of siblings holds all of them, so that the recorded cases cover every op.
"""

import numpy as np
import tensorflow as tf
from draw import ALL, COMPLEX, FLOATS, INDICES, INTEGERS, NUMBERS, REALS, SIGNED, WIDE_FLOATS, generator

ops = tf.raw_ops
INEXACT = FLOATS + COMPLEX
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.5, 1e-20, 1e4, -1e4]


def apply(names, *inputs):
    """Each of the ops on the same inputs."""
    graph = tf.compat.v1.get_default_graph()
    return [result for name in names.split() for result in graph.create_op(name, list(inputs)).outputs]


def shapes(d, count=2):
    """Shapes that broadcast together."""
    full = d.shape(0, 3)
    ranks = [d.choice([len(full), d.between(0, len(full))]) for _ in range(count)]
    return [[1 if d.chance(0.2) else size for size in full[len(full) - rank :]] for rank in ranks]


def one_input(name, names, dtypes, low=-4, high=4, special=True):
    generator(lambda d: apply(names, d.input(d.shape(0, 2), d.choice(dtypes), low, high, special)), name)


def two_inputs(name, names, dtypes, low=-4, high=4, special=True, broadcast=True):
    def build(d):
        dtype, both = d.choice(dtypes), shapes(d) if broadcast else [d.shape(0, 2)] * 2
        return apply(names, *(d.input(shape, dtype, low, high, special) for shape in both))

    generator(build, name)


def at_specials(name, names, dtypes=WIDE_FLOATS):
    generator(lambda d: apply(names, d.feed(np.array(SPECIALS, d.choice(dtypes).as_numpy_dtype))), name)


TRANSCENDENTAL = "Exp Expm1 Log Log1p Sqrt Rsqrt Sin Cos Tan Sinh Cosh Tanh Sigmoid"
INVERSES = "Asin Acos Atan Asinh Acosh Atanh"
ACTIVATIONS = "Relu Relu6 Elu Selu Softplus Softsign"
BESSEL = "BesselI0 BesselI0e BesselI1 BesselI1e"

one_input("signs", "Abs Neg Sign Square", FLOATS + SIGNED, -200, 200)
one_input("rounding", "Floor Ceil Round Rint IsNan IsInf IsFinite Reciprocal Inv", FLOATS)
one_input("transcendental", TRANSCENDENTAL, INEXACT)
one_input("inverses", INVERSES, WIDE_FLOATS + COMPLEX, -2, 2)
one_input("activations", ACTIVATIONS, FLOATS, -8, 8)
one_input("integer_relu", "Relu Relu6", INTEGERS, -8, 8)
one_input("bits", "Invert PopulationCount", INTEGERS, -1000, 1000)
one_input("complex_unary", "Conj Neg Sign Square Reciprocal", COMPLEX)
one_input("error_function", "Erf Erfc", FLOATS, -6, 6)
one_input("quantiles", "Erfinv Ndtri", WIDE_FLOATS, -0.99, 1.1)
one_input("gamma", "Lgamma Digamma", WIDE_FLOATS, -6, 15)
one_input("bessel", BESSEL, WIDE_FLOATS, -20, 20)
one_input("l2_loss", "L2Loss", FLOATS)
at_specials("elementary_specials", f"{TRANSCENDENTAL} {INVERSES} {ACTIVATIONS} Sign Round Rint")
# TensorFlow's f64 Erf gives NaN at the infinities.
at_specials("erf_specials", "Erf", [tf.float32])
at_specials("special_specials", f"Erfc Erfinv Ndtri Lgamma Digamma {BESSEL}")

two_inputs("arithmetic", "AddV2 Sub Mul", NUMBERS, -200, 200)
two_inputs("extremes", "Maximum Minimum Less LessEqual Greater GreaterEqual", REALS)
two_inputs("equality", "Equal NotEqual", ALL, 0, 2)
two_inputs("logic", "LogicalAnd LogicalOr", [tf.bool])
two_inputs("bitwise", "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", INTEGERS, -20, 70)
two_inputs("quotients", "Add Div RealDiv DivNoNan MulNoNan Xdivy Xlogy Xlog1py SquaredDifference", INEXACT)
two_inputs("float_division", "FloorDiv FloorMod TruncateDiv Mod TruncateMod Atan2", WIDE_FLOATS)
two_inputs("integer_division", "Div FloorDiv FloorMod TruncateDiv", INTEGERS, -40, 40)
two_inputs("integer_remainder", "Mod TruncateMod", INDICES, -40, 40)
two_inputs("power", "Pow", INEXACT + SIGNED, -1, 4)
two_inputs("output_gradients", "TanhGrad SigmoidGrad SqrtGrad RsqrtGrad InvGrad", INEXACT, broadcast=False)
two_inputs("reciprocal_gradient", "ReciprocalGrad", INEXACT, broadcast=False)
two_inputs(
    "activation_gradients",
    " ".join(f"{name}Grad" for name in ACTIVATIONS.split()),
    FLOATS,
    -3,
    8,
    broadcast=False,
)
two_inputs("incomplete_gamma", "Igamma Igammac IgammaGradA RandomGammaGrad", WIDE_FLOATS, -1, 12)


@generator
def logical_not(d):
    return ops.LogicalNot(x=d.input(d.shape(), tf.bool))


@generator
def add_n(d):
    shape, dtype = d.shape(0, 3), d.choice(NUMBERS)
    return ops.AddN(inputs=[d.input(shape, dtype) for _ in range(d.between(1, 4))])


@generator
def negative_division(d):
    """Every pair of signs, and the one quotient that overflows."""
    dtype = d.choice(SIGNED)
    x = d.feed(np.array([[dtype.min], [-7], [-6], [0], [7], [dtype.max]], dtype.as_numpy_dtype))
    y = d.choice([d.feed, tf.constant])(np.array([-3, -1, 1, 2], dtype.as_numpy_dtype))
    return apply("FloorDiv FloorMod TruncateDiv", x, y)


@generator
def division_by_zero(d):
    dtype, name = d.choice(INDICES), d.choice(["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv"])
    return apply(name, d.input([2], dtype), d.feed(np.array([1, 0], dtype.as_numpy_dtype)))


@generator
def exact_multiples(d):
    """Multiplying by the reciprocal of a constant would round these quotients down."""
    dtype = d.choice(WIDE_FLOATS)
    divisor = tf.constant(41 if dtype == tf.float32 else 49, dtype)
    x = d.feed(np.arange(1, 9, dtype=dtype.as_numpy_dtype)) * divisor + d.feed(dtype.as_numpy_dtype(0))
    return [*apply("FloorDiv TruncateDiv", x, divisor), tf.floor(x / divisor), tf.cast(x / divisor, tf.int32)]


@generator
def wrapped_square(d):
    """A square that wraps around may be negative, so its absolute value is not itself."""
    x = d.feed(np.array([12, -13, 100, -128, d.between(-128, 127)], np.int8))
    return [tf.abs(x * x), tf.abs(tf.square(x)), x * x < 0, x * x >= 0, tf.abs(x) >= 0, tf.abs(x**2)]


@generator
def false_identities(d):
    """Formulas that simplify over the real numbers, but not over floats."""
    dtype = d.choice(WIDE_FLOATS).as_numpy_dtype
    x, y = (d.feed(grid.astype(dtype)) for grid in np.meshgrid([*SPECIALS[:-3], 1e4], [np.nan, -1e4, 0, 0.5]))
    logarithms = [tf.math.log(tf.exp(x)), tf.math.log(x**y), tf.exp(x) * tf.exp(y), tf.exp(x) ** y]
    return [*logarithms, x * tf.cast(y > 0, dtype), x + 1e20 - 1e20, tf.abs(x) >= 0, x * x >= 0]


@generator
def bounded_twice(d):
    """The first bound lets NaN through, and the second takes it out."""
    x = d.feed(np.tile(np.array(SPECIALS, d.choice(WIDE_FLOATS).as_numpy_dtype), 4))
    floored, capped = tf.where(x < 0, tf.zeros_like(x), x), tf.where(x > 1, tf.ones_like(x), x)
    moved = tf.where(-x < 0, tf.zeros_like(x), -x)[::-1]
    clipped = ops.ClipByValue(t=x, clip_value_min=0, clip_value_max=5)
    above = [tf.where(y > 0, y, tf.zeros_like(x)) for y in (floored, moved, clipped)]
    return [*above, tf.compat.v1.where(capped < 1, capped, tf.ones_like(x))]


@generator
def large_integer_power(d):
    dtype = d.choice(SIGNED)
    return ops.Pow(x=d.input([3, 1], dtype, special=False), y=d.input([4], dtype, 60, 5000, special=False))


@generator
def cross(d):
    shape, dtype = [*d.shape(0, 2), 3], d.choice(WIDE_FLOATS + INTEGERS)
    return ops.Cross(a=d.input(shape, dtype), b=d.input(shape, dtype))


@generator
def incompatible_shapes(d):
    x, y = (d.input(d.shape(1, 2), tf.int32, 0, 1) for _ in range(2))
    return [compare(x=x, y=y, incompatible_shape_error=False) for compare in (ops.Equal, ops.NotEqual)]


@generator
def approximate_equal(d):
    shape, dtype = d.shape(), d.choice(WIDE_FLOATS)
    return ops.ApproximateEqual(
        x=d.input(shape, dtype), y=d.input(shape, dtype), tolerance=d.choice([1e-5, 2])
    )


@generator
def select(d):
    shape, dtype = d.shape(0, 3), d.choice(ALL)
    condition = d.input(d.choice([[], shape[:1], shape]), tf.bool)
    return ops.Select(condition=condition, x=d.input(shape, dtype), y=d.input(shape, dtype))


@generator
def select_v2(d):
    (condition, yes, no), dtype = shapes(d, 3), d.choice(ALL)
    return ops.SelectV2(condition=d.input(condition, tf.bool), t=d.input(yes, dtype), e=d.input(no, dtype))


@generator
def clip_by_value(d):
    shape, dtype = d.shape(0, 3), d.choice(NUMBERS)
    return apply("ClipByValue", d.input(shape, dtype), *(d.input(d.choice([[], shape]), dtype) for _ in "ab"))


@generator
def cast(d):
    """A float outside the range of an integer type has no defined cast."""
    source = d.choice(ALL)
    exact = source.is_integer or source.is_bool
    x = d.input(d.shape(0, 2), source, -300 if exact else 0, 300 if exact else 120, special=exact)
    return [ops.Cast(x=x, DstT=dtype) for dtype in dict.fromkeys(ALL)]


@generator
def narrow_round_trip(d):
    """The rounding must show, so the result is what it took away, magnified."""
    dtype = d.choice(WIDE_FLOATS)
    x = d.feed(d.array([6], dtype, special=False))
    narrow = [
        ops.Cast(x=x, DstT=to, Truncate=truncate)
        for to in (tf.float16, tf.bfloat16, tf.float32)
        for truncate in (False, True)
    ]
    return [(tf.cast(y, dtype) - x) * 2**20 for y in narrow]


@generator
def bitcast(d):
    """Through another type and on to bytes, since bits that make a NaN would not compare."""
    source, target = d.choice(NUMBERS), d.choice(INTEGERS + WIDE_FLOATS + COMPLEX)
    shape = d.shape(0, 2) + [target.size // source.size] * (target.size > source.size)
    return tf.bitcast(tf.bitcast(d.input(shape, source, special=False), target), tf.uint8)


@generator
def complex_parts(d):
    dtype = d.choice(COMPLEX)
    real, imag = (d.input(shape, dtype.real_dtype) for shape in shapes(d))
    z = ops.Complex(real=real, imag=imag, Tout=dtype)
    parts = [part(input=z, Tout=dtype.real_dtype) for part in (ops.Real, ops.Imag, ops.Angle)]
    return [*parts, tf.abs(d.input(d.shape(0, 2), dtype))]


@generator
def branch_cuts(d):
    points = [complex(x, y) for x in (-2, 0.5, 2) for y in (0.0, -0.0)]
    points += [complex(z.imag, z.real) for z in points]
    return apply(f"{INVERSES} Sqrt Rsqrt Log", d.feed(np.array(points, d.choice(COMPLEX).as_numpy_dtype)))


@generator
def next_after(d):
    dtype, bits = d.choice([(tf.float32, tf.int32), (tf.float64, tf.int64)])
    x, toward = (d.input(shape, dtype) for shape in shapes(d))
    result = ops.NextAfter(x1=x, x2=toward)
    return tf.where(tf.math.is_nan(result), tf.constant(-1, bits), tf.bitcast(result, bits))


@generator
def zeta(d):
    (first, second), dtype = shapes(d), d.choice(WIDE_FLOATS)
    return ops.Zeta(x=d.input(first, dtype, 0.5, 8, special=False), q=d.input(second, dtype, -1, 10))


@generator
def polygamma(d):
    """Away from the halves, where the terms on the two sides of zero cancel."""
    (first, second), dtype = shapes(d), d.choice(WIDE_FLOATS)
    order = np.floor(d.array(first, dtype, -1, 5, special=False))
    whole = np.floor(d.array(second, dtype, -3 if dtype == tf.float32 else -30, 9, special=False))
    return ops.Polygamma(a=d.feed(order), x=d.feed(whole + d.array(second, dtype, -0.3, 0.3, special=False)))


@generator
def betainc(d):
    shape, dtype = d.shape(0, 2), d.choice(WIDE_FLOATS)
    a, b = (d.input(d.choice([shape, shape, []]), dtype, -0.5, 12, special=False) for _ in range(2))
    return ops.Betainc(a=a, b=b, x=d.input(shape, dtype, -0.05, 1.05))


@generator
def composition(d):
    steps = ["Abs", "Asinh", "Atan", "Cos", "Elu", "Neg", "Relu", "Relu6", "Selu", "Sigmoid", "Sin", "Tanh"]
    names = tf.compat.v1.AttrValue(list={"s": [d.choice(steps).encode() for _ in range(3)]})
    x = d.input(d.shape(0, 2), d.choice(WIDE_FLOATS), special=False)
    return x.graph.create_op("_UnaryOpsComposition", [x], name="chain", attrs={"op_names": names}).outputs


@generator
def leaky_relu(d):
    shape, dtype, alpha = d.shape(0, 3), d.choice(FLOATS), d.choice([0.2, -0.5, 0.0, 3.0])
    x, dy = d.input(shape, dtype), d.input(shape, dtype)
    return [ops.LeakyRelu(features=x, alpha=alpha), ops.LeakyReluGrad(gradients=dy, features=x, alpha=alpha)]


@generator
def bias(d):
    shape, dtype, layout = d.shape(2, 4), d.choice(NUMBERS), d.choice(["NHWC", "NCHW"])
    x, bias = d.input(shape, dtype), d.input([shape[1 if layout == "NCHW" else -1]], dtype)
    return [
        ops.BiasAdd(value=x, bias=bias, data_format=layout),
        ops.BiasAddV1(value=x, bias=d.input(shape[-1:], dtype)),
        ops.BiasAddGrad(out_backprop=d.input(shape, dtype, 0, 4), data_format=layout),
    ]


@generator
def softmax(d):
    return apply("Softmax LogSoftmax", d.input(d.shape(1, 3), d.choice(FLOATS)))


@generator
def cross_entropy(d):
    shape, dtype = d.shape(2, 2, empty=False), d.choice(FLOATS)
    labels = d.input(d.choice([shape, shape, [1, shape[1]], [shape[0], 1]]), dtype, 0, 1, special=False)
    return list(ops.SoftmaxCrossEntropyWithLogits(features=d.input(shape, dtype), labels=labels))


@generator
def sparse_cross_entropy(d):
    rows, classes = d.shape(2, 2)
    labels = d.input([rows], d.choice(INDICES), 0, max(classes - 1, 0))
    logits = d.input([rows, classes], d.choice(FLOATS))
    return list(ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels))
