"""Simulated, ranged and uniform quantization."""

import numpy as np
import tensorflow as tf
from draw import WIDE_FLOATS, generator

ops = tf.raw_ops
STORAGE = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint16: tf.int16, tf.quint16: tf.uint16}
STORAGE |= {tf.qint32: tf.int32}


def given(d, array):
    """XLA rewrites arithmetic with constants, so parameters are constants half of the time."""
    return tf.constant(array) if d.chance() else d.feed(array)


def stored(quantized):
    return tf.bitcast(quantized, STORAGE[quantized.dtype])


def integers(d, shape, dtype, most=100):
    return tf.bitcast(d.input(shape, STORAGE[dtype], -most, most, special=False), dtype)


def floats(d, shape, dtype=tf.float32, special=True):
    """Round numbers in round ranges fall halfway between levels, where the last bit decides."""
    return d.feed(d.array(shape, dtype, special=special).round(d.choice([1, 1, 6])))


def ends(d, shape, dtype=tf.float32):
    low = d.array(shape, dtype, -3, 0.5, special=False).round(1)
    return np.asarray(low), np.asarray(low + d.array(shape, dtype, 0.5, 5, special=False).round(1))


def channels(d, shape):
    axis = d.between(0, len(shape) - 1) if shape and d.chance() else -1
    return axis, [shape[axis]] if axis >= 0 else []


def grid(d):
    return {"num_bits": d.choice([2, 4, 8, 8, 16]), "narrow_range": d.chance()}


@generator
def fake_quant_args(d):
    shape, (low, high) = d.shape(), ends(d, [])
    how = {"inputs": floats(d, shape), "min": float(low), "max": float(high), **grid(d)}
    gradient = d.input(shape, tf.float32)
    return [
        ops.FakeQuantWithMinMaxArgs(**how),
        ops.FakeQuantWithMinMaxArgsGradient(gradients=gradient, **how),
    ]


def fake_quant_vars(suffix):
    def build(d):
        shape = d.shape(1)
        low, high = ends(d, shape[-1:] if suffix else [])
        unset = d.rng.random(low.shape) < 0.15
        low[unset] = high[unset] = 0
        how = {"inputs": floats(d, shape), "min": given(d, low), "max": given(d, high), **grid(d)}
        forward, backward = (
            getattr(ops, f"FakeQuantWithMinMaxVars{suffix}{end}") for end in ("", "Gradient")
        )
        return [forward(**how), *backward(gradients=d.input(shape, tf.float32), **how)]

    return build


generator(fake_quant_vars(""), "fake_quant_vars")
generator(fake_quant_vars("PerChannel"), "fake_quant_per_channel")


@generator
def quantize_and_dequantize(d):
    shape, dtype, range_given = d.shape(1, empty=False), d.choice(WIDE_FLOATS), d.chance()
    axis, sizes = channels(d, shape)
    low, high = (given(d, end) for end in ends(d, sizes, dtype)[:: -1 if d.chance(0.05) else 1])
    x = floats(d, shape, dtype, special=range_given)
    ranged = {"input": x, "input_min": low, "input_max": high, "axis": axis}
    how = {"signed_input": d.chance(), "range_given": range_given, **grid(d)}
    results = [
        ops.QuantizeAndDequantizeV3(**ranged, **how | {"num_bits": given(d, np.int32(how["num_bits"]))}),
        *ops.QuantizeAndDequantizeV4Grad(gradients=d.input(shape, dtype), **ranged),
    ]
    # TensorFlow's kernel for these versions rejects a given range for each channel.
    if axis < 0 or not range_given:
        op = d.choice([ops.QuantizeAndDequantizeV2, ops.QuantizeAndDequantizeV4])
        results.append(op(**ranged, **how, round_mode=d.choice(["HALF_UP", "HALF_TO_EVEN"])))
    return results


def ranged(d, shape):
    mode = d.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"])
    axis, sizes = channels(d, [] if mode == "MIN_FIRST" else shape)
    low, high = (given(d, end) for end in ends(d, sizes))
    return {"min_range": low, "max_range": high, "mode": mode, "axis": axis, "narrow_range": d.chance()}


@generator
def quantize(d):
    shape = d.shape(empty=False)
    how = ranged(d, shape)
    if how["mode"] == "SCALED" and d.chance():
        how["round_mode"] = "HALF_TO_EVEN"
    # The top of a range of `qint32` overflows in TensorFlow, except in this mode.
    dtype = d.choice(list(STORAGE)[: None if how["mode"] == "MIN_FIRST" else -1])
    levels, *limits = ops.QuantizeV2(input=floats(d, shape, special=False), T=dtype, **how)
    return [stored(levels), *limits]


@generator
def dequantize(d):
    shape = d.shape()
    how = ranged(d, shape)
    dtype = tf.bfloat16 if how["mode"] == "MIN_COMBINED" and d.chance(0.2) else tf.float32
    return ops.Dequantize(input=integers(d, shape, d.choice(list(STORAGE)), 30000), dtype=dtype, **how)


def uniform(d, prefix, dtype, axis=-1, sizes=()):
    scales = d.array(sizes, tf.float32, 0.1, 2, special=False).round(d.choice([1, 6]))
    return {
        f"{prefix}scales": given(d, scales),
        f"{prefix}zero_points": d.input(sizes, tf.int32, -20, 20, special=False),
        f"{prefix}quantization_axis": axis,
        f"{prefix}quantization_min_val": STORAGE[dtype].min + d.between(0, 1),
        f"{prefix}quantization_max_val": STORAGE[dtype].max,
    }


@generator
def uniform_conversions(d):
    shape, dtype = d.shape(empty=False), d.choice([tf.qint8, tf.quint8, tf.qint32])
    how = uniform(d, "", dtype, *channels(d, shape))
    return [
        stored(ops.UniformQuantize(input=floats(d, shape, special=False), Tout=dtype, **how)),
        ops.UniformDequantize(input=integers(d, shape, dtype), Tout=tf.float32, **how),
    ]


@generator
def uniform_elementwise(d):
    shape = d.shape(empty=False)
    along = channels(d, shape)
    x, y = integers(d, shape, tf.qint32), integers(d, shape if along[1] else shape[1:], tf.qint32)
    sides = uniform(d, "input_", tf.qint32, *d.choice([(), along]))
    sides |= uniform(d, "output_", tf.qint8, *d.choice([(), along]))
    terms = uniform(d, "lhs_", tf.qint32, *along) | uniform(d, "rhs_", tf.qint32, *along)
    terms |= uniform(d, "output_", tf.qint32, *d.choice([(), along]))
    low, high = (integers(d, along[1], tf.qint32) for _ in range(2))
    return [
        stored(ops.UniformRequantize(input=x, Tout=tf.qint8, **sides)),
        stored(ops.UniformQuantizedAdd(lhs=x, rhs=y, **terms)),
        stored(
            ops.UniformQuantizedClipByValue(operand=x, min=low, max=high, **uniform(d, "", tf.qint32, *along))
        ),
    ]


def products(d, name, shapes, kernel_axis, output_axis, **how):
    """The quantized op and, without batch groups, its hybrid."""
    sizes, per_channel = [shapes[1][kernel_axis]], d.chance()
    how |= {"rhs": integers(d, shapes[1], tf.qint8)}
    how |= uniform(d, "rhs_", tf.qint8, *((kernel_axis, sizes) if per_channel else ()))
    rest = uniform(d, "lhs_", tf.qint8)
    rest |= uniform(d, "output_", tf.qint32, *((output_axis, sizes) if per_channel and d.chance() else ()))
    results = [
        stored(getattr(ops, name)(lhs=integers(d, shapes[0], tf.qint8), Tout=tf.qint32, **how, **rest))
    ]
    if how.get("batch_group_count", 1) == 1:
        x = floats(d, shapes[0], special=False)
        results.append(getattr(ops, f"{name}Hybrid")(lhs=x, Tout=tf.float32, **how))
    return results


@generator
def uniform_dot(d):
    rows, depth, columns = (d.between(1, 5) for _ in range(3))
    return products(d, "UniformQuantizedDot", [[rows, depth], [depth, columns]], 1, 1)


def dimension_numbers(*layouts):
    """The serialized message. Each layout has two single axes and then the spatial ones."""
    fields = [field for first, second, *space in layouts for field in ([first], [second], space)]
    return bytes(byte for tag, axes in enumerate(fields, 1) for axis in axes for byte in (tag << 3, axis))


@generator
def uniform_convolution(d):
    space, (features, batches) = d.between(1, 2), d.choice([(1, 1), (1, 1), (2, 1), (1, 2)])

    def each(low, high, count=space):
        return [d.between(low, high) for _ in range(count)]

    how = {"padding": d.choice(["SAME", "VALID", "EXPLICIT"])}
    how |= {"feature_group_count": features, "batch_group_count": batches}
    how |= {name: each(1, 2) for name in ("window_strides", "lhs_dilation", "rhs_dilation") if d.chance()}
    if how["padding"] == "EXPLICIT":
        how["explicit_padding"] = each(0, 2, 2 * space)
    layouts = [[0, 1, *range(2, space + 2)], [1, 0, *range(2, space + 2)], [0, 1, *range(2, space + 2)]]
    if d.chance(0.7):
        layouts = [d.rng.permutation(space + 2).tolist() for _ in range(3)]
        how["dimension_numbers"] = dimension_numbers(*layouts)
    sizes = [[2 * batches, 2 * features, *each(5, 6)], [2, 2 * d.between(1, 2), *each(1, 3)]]
    shapes = [[sizes[side][i] for i in np.argsort(layouts[side])] for side in range(2)]
    return products(d, "UniformQuantizedConvolution", shapes, layouts[1][1], layouts[2][1], **how)
