"""Convolution, pooling and normalization."""

import numpy as np
import tensorflow as tf
from draw import FLOATS, INDICES, WIDE_FLOATS, generator

R = tf.raw_ops


def spatial(d, rank, most):
    return [1, *(d.between(1, most) for _ in range(rank)), 1]


def image(d, rank, channels, empty=True):
    return [d.size(2, empty), *(d.between(2, 8 - rank) for _ in range(rank)), channels]


def whole(d, shape, dtype, limit=2):
    """Small whole numbers, whose sums are exact in any order and whose maxima tie."""
    return d.feed(d.rng.integers(-limit, limit + 1, shape).astype(dtype.as_numpy_dtype))


def hostile(d, shape, dtype, extremes=(np.nan, -np.inf)):
    """Values of which about half, the first among them, are `extremes`."""
    values = np.where(d.rng.random(shape) < 0.5, d.rng.choice(extremes, shape), d.rng.integers(-3, 4, shape))
    values.flat[:1] = extremes[0]
    return d.feed(values.astype(dtype.as_numpy_dtype))


def padding(d, most=None):
    scheme = d.choice(["SAME", "VALID"] + ["EXPLICIT"] * bool(most))
    if scheme != "EXPLICIT":
        return {"padding": scheme}
    amounts = [d.between(0, limit) for limit in most for _ in range(2)]
    return {"padding": scheme, "explicit_paddings": [0, 0, *amounts, 0, 0]}


def with_xla(build, *inputs):
    """For what only XLA has kernels for."""
    return tf.function(build, jit_compile=True, autograph=False)(*inputs)


@generator
def conv2d(d):
    groups, depth, dtype = d.between(1, 3), d.between(1, 2), d.choice([*FLOATS, tf.int32])
    x = whole(d, image(d, 2, groups * depth), dtype)
    w = whole(d, [d.between(1, 3), d.between(1, 3), depth, groups * d.between(1, 2)], dtype)
    return R.Conv2D(
        input=x, filter=w, strides=spatial(d, 2, 3), dilations=spatial(d, 2, 2), **padding(d, [3, 3])
    )


@generator
def conv(d):
    # The kernel leaves the batch axes of an empty result flattened, against its own shape function.
    rank, batch = d.between(2, 3), d.shape(0, 1, empty=False)
    x, w = (
        d.input(batch + image(d, rank, 2, empty=False), tf.float32, special=False),
        whole(d, [2] * (rank + 2), tf.float32),
    )
    return R.Conv(input=x, filter=w, strides=spatial(d, rank, 2), batch_dims=len(batch) + 1, **padding(d))


def convolution_gradients(d, forward, to_input, to_filter, x, w, **attrs):
    y = forward(input=x, filter=w, **attrs)
    dy = whole(d, y.shape, x.dtype)
    dx = to_input(input_sizes=x.shape.as_list(), filter=w, out_backprop=dy, **attrs)
    return y, dx, to_filter(input=x, filter_sizes=w.shape.as_list(), out_backprop=dy, **attrs)


CONV2D = R.Conv2D, R.Conv2DBackpropInput, R.Conv2DBackpropFilter


@generator
def conv2d_gradients(d):
    dtype, depth = d.choice(WIDE_FLOATS), d.between(1, 3)
    x = whole(d, image(d, 2, depth), dtype)
    w = whole(d, [d.between(1, 4), d.between(1, 4), depth, d.between(1, 3)], dtype)
    return convolution_gradients(d, *CONV2D, x, w, strides=spatial(d, 2, 3), **padding(d, [3, 3]))


@generator
def conv2d_gradients_grouped_channels_first(d):
    groups, depth = d.between(1, 3), d.between(1, 2)
    x = whole(d, [2, groups * depth, d.between(5, 7), d.between(5, 7)], tf.float32)
    w = whole(d, [d.between(1, 3), d.between(1, 3), depth, groups * d.between(1, 2)], tf.float32)
    strides, dilations = ([1, 1, d.between(1, 2), d.between(1, 2)] for _ in range(2))
    attrs = {"strides": strides, "dilations": dilations, "data_format": "NCHW", **padding(d)}

    def build(x, w):
        y = R.Conv2D(input=x, filter=w, **attrs)
        dx = R.Conv2DBackpropInput(input_sizes=x.shape, filter=w, out_backprop=y, **attrs)
        return y, dx, R.Conv2DBackpropFilter(input=x, filter_sizes=w.shape, out_backprop=y, **attrs)

    return with_xla(build, x, w)


@generator
def conv3d(d):
    dtype = d.choice(WIDE_FLOATS)
    x, w = whole(d, image(d, 3, 2, empty=False), dtype), whole(d, [*spatial(d, 3, 2)[1:4], 2, 3], dtype)
    ops = R.Conv3D, R.Conv3DBackpropInputV2, R.Conv3DBackpropFilterV2
    return convolution_gradients(d, *ops, x, w, strides=spatial(d, 3, 3), **padding(d))


@generator
def depthwise(d):
    dtype, depth, stride = d.choice(WIDE_FLOATS), d.between(1, 3), d.between(1, 2)
    x = whole(d, image(d, 2, depth, empty=False), dtype)
    w = whole(d, [d.between(1, 2), d.between(1, 2), depth, d.between(1, 2)], dtype)
    ops = R.DepthwiseConv2dNative, R.DepthwiseConv2dNativeBackpropInput, R.DepthwiseConv2dNativeBackpropFilter
    return convolution_gradients(d, *ops, x, w, strides=[1, stride, stride, 1], **padding(d, [1, 1]))


@generator
def fused_conv2d(d):
    x, w = d.input(image(d, 2, 2, empty=False), tf.float32, special=False), whole(d, [2, 2, 2, 3], tf.float32)
    first, count = d.choice([("BiasAdd", 1), ("FusedBatchNorm", 4)])
    names = [first, *d.choice([[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]])]
    inputs = [x, w, *(d.input([3], tf.float32, 0.5, 2, special=False) for _ in range(count))]
    attr = tf.compat.v1.AttrValue
    attrs = {
        "T": attr(type=tf.float32.as_datatype_enum),
        "TArgs": attr(list={"type": [tf.float32.as_datatype_enum] * count}),
        "num_args": attr(i=count),
        "num_host_args": attr(i=0),
        "strides": attr(list={"i": spatial(d, 2, 2)}),
        "padding": attr(s=b"SAME"),
        "fused_ops": attr(list={"s": [name.encode() for name in names]}),
    }
    return x.graph.create_op("_FusedConv2D", inputs, [tf.float32], name="fused", attrs=attrs).outputs


def window(d, rank=2):
    return {"ksize": spatial(d, rank, 3), "strides": spatial(d, rank, 3), **padding(d)}


def average_pool(d, rank, forward, backward):
    x, attrs = d.input(image(d, rank, d.size(3, empty=False), empty=False), tf.float32), window(d, rank)
    y = forward(x, **attrs)
    return y, backward(orig_input_shape=x.shape, grad=d.input(y.shape, tf.float32), **attrs)


generator(lambda d: average_pool(d, 2, lambda x, **a: R.AvgPool(value=x, **a), R.AvgPoolGrad), "avg_pool")
generator(
    lambda d: average_pool(d, 3, lambda x, **a: R.AvgPool3D(input=x, **a), R.AvgPool3DGrad), "avg_pool3d"
)


@generator
def avg_pool_leaves_padding_out(d):
    x = d.input(image(d, 2, 2, empty=False), d.choice(FLOATS), 1, 2, special=False)
    return R.AvgPool(value=x, ksize=[1, 3, 3, 1], strides=spatial(d, 2, 2), padding="SAME")


@generator
def max_pool(d):
    x, attrs = d.input(image(d, 2, d.size(3)), d.choice(FLOATS + INDICES + [tf.uint8])), window(d)
    if d.chance():
        return R.MaxPoolV2(input=x, **attrs)
    return R.MaxPool(input=x, **attrs | padding(d, [size - 1 for size in attrs["ksize"][1:3]]))


@generator
def max_pool_with_nan(d):
    x, attrs = hostile(d, image(d, 2, 2, empty=False), d.choice(FLOATS)), window(d)
    y = R.MaxPool(input=x, **attrs)
    return y, R.MaxPoolGrad(orig_input=x, orig_output=y, grad=whole(d, y.shape, x.dtype), **attrs)


@generator
def max_pool_over_channels(d):
    sizes = [1, 1, 1, d.between(2, 3)]
    x = hostile(d, image(d, 2, 6), d.choice(WIDE_FLOATS))
    return R.MaxPool(input=x, ksize=sizes, strides=sizes, **padding(d))


@generator
def max_pool_gradients(d):
    x, attrs = whole(d, image(d, 2, 2), d.choice(FLOATS + INDICES)), window(d)
    given = {"orig_input": x, "orig_output": R.MaxPool(input=x, **attrs), **attrs}
    first, second = d.choice([(R.MaxPoolGrad, R.MaxPoolGradGrad), (R.MaxPoolGradV2, R.MaxPoolGradGradV2)])
    dy, ddx = whole(d, given["orig_output"].shape, x.dtype), whole(d, x.shape, x.dtype, 50)
    return first(grad=dy, **given), second(grad=ddx, **given)


@generator
def max_pool_ties_and_nan(d):
    x = hostile(d, [1, 5, 6, 2], tf.float32, (np.nan, 3, 3))
    attrs = {"ksize": [1, 3, 2, 1], "strides": [1, 3, d.between(1, 2), 1], "padding": "SAME"}
    y, argmax = R.MaxPoolWithArgmax(input=x, **attrs)
    return y, argmax, R.MaxPoolGrad(orig_input=x, orig_output=y, grad=whole(d, y.shape, x.dtype), **attrs)


@generator
def max_pool3d(d):
    x, attrs = whole(d, image(d, 3, 2, empty=False), tf.float32), window(d, 3) | {"ksize": spatial(d, 3, 2)}
    y = R.MaxPool3D(input=x, **attrs)
    given = {"orig_input": x, "orig_output": y, **attrs}
    dy, ddx = whole(d, y.shape, x.dtype), whole(d, x.shape, x.dtype, 50)
    return y, R.MaxPool3DGrad(grad=dy, **given), R.MaxPool3DGradGrad(grad=ddx, **given)


@generator
def max_pool3d_with_nan(d):
    # The kernel skips NaN only in channels that fill a whole vector register.
    return R.MaxPool3D(
        input=hostile(d, [1, 2, 2, 3, 16], tf.float32), **window(d, 3) | {"ksize": spatial(d, 3, 2)}
    )


@generator
def max_pool_with_argmax(d):
    x = hostile(d, image(d, 2, 2, empty=False), d.choice(FLOATS))
    attrs = window(d) | {"include_batch_in_index": d.chance()}
    y, argmax = R.MaxPoolWithArgmax(input=x, **attrs)
    return (
        y,
        argmax,
        R.MaxPoolGradWithArgmax(input=x, grad=whole(d, y.shape, x.dtype), argmax=argmax, **attrs),
    )


@generator
def pool_channels_first(d):
    attrs = {
        "ksize": [1, 1, 2, 3],
        "strides": [1, 1, d.between(1, 2), 2],
        "data_format": "NCHW",
        **padding(d),
    }

    def build(x):
        y, mean = R.MaxPool(input=x, **attrs), R.AvgPool(value=x, **attrs)
        dx = R.MaxPoolGrad(orig_input=x, orig_output=y, grad=mean, **attrs)
        return y, mean, dx, R.AvgPoolGrad(orig_input_shape=x.shape, grad=y, **attrs)

    return with_xla(build, d.input([2, 2, d.between(2, 5), d.between(3, 6)], tf.float32, special=False))


def batch(d, formats):
    data_format, channels = d.choice(formats), d.between(1, 3)
    # The gradient kernel leaves an empty 5-D batch flattened.
    shape = [d.size(3, empty=len(data_format) == 4), *(d.between(2, 3) for _ in data_format[2:])]
    shape.insert(data_format.index("C"), channels)
    dtype = d.choice([tf.float32, tf.float32, tf.float16, tf.bfloat16])
    vectors = [d.input([channels], tf.float32, 0.5, 2, special=False) for _ in range(4)]
    return d.input(shape, dtype, special=False), vectors, {"data_format": data_format, "epsilon": 0.01}


@generator
def batch_norm(d):
    x, (scale, offset, mean, variance), attrs = batch(d, ["NHWC", "NHWC", "NCHW", "NDHWC", "NCDHW"])
    training, version = (
        d.chance(),
        d.choice([R.FusedBatchNorm, R.FusedBatchNormV2, *[R.FusedBatchNormV3] * 2]),
    )
    attrs |= {"is_training": training, "exponential_avg_factor": d.choice([1.0, 0.25])}
    outputs = version(x=x, scale=scale, offset=offset, mean=mean, variance=variance, **attrs)
    # Otherwise the kernel leaves the reserve spaces unwritten.
    return outputs[:] if training and x.shape[0] else outputs[:3]


@generator
def batch_norm_gradient(d):
    training = d.chance()
    x, (scale, mean, variance, extra), attrs = batch(d, ["NHWC", "NDHWC"] + ["NCHW"] * training)
    attrs |= {"x": x, "scale": scale, "reserve_space_1": mean, "reserve_space_2": variance}
    attrs |= {"y_backprop": d.input(x.shape, x.dtype, special=False), "is_training": training}
    version = d.choice([R.FusedBatchNormGrad, R.FusedBatchNormGradV2, None, None])
    return version(**attrs) if version else R.FusedBatchNormGradV3(reserve_space_3=extra, **attrs)


@generator
def lrn(d):
    x, dy = (d.input([1, 2, 2, 5], tf.float32, special=False) for _ in range(2))
    attrs = {"depth_radius": d.between(0, 6), "bias": 1.5, "alpha": 0.2, "beta": d.choice([0.5, 0.75, 1.0])}
    y = R.LRN(input=x, **attrs)
    return y, R.LRNGrad(input_grads=dy, input_image=x, output_image=y, **attrs)


@generator
def image_patches(d):
    x = d.input(image(d, 2, d.size(2)), d.choice([*FLOATS, tf.int32, tf.uint8, tf.complex64, tf.bool]))
    sizes = spatial(d, 2, 3)
    strides = d.choice([sizes, spatial(d, 2, 3)])
    return R.ExtractImagePatches(
        images=x, ksizes=sizes, strides=strides, rates=spatial(d, 2, 2), **padding(d)
    )


@generator
def volume_patches(d):
    x = d.input(image(d, 3, 2), d.choice(WIDE_FLOATS + INDICES))
    return R.ExtractVolumePatches(input=x, ksizes=spatial(d, 3, 2), strides=spatial(d, 3, 2), **padding(d))


@generator
def volume_strides_past_the_window(d):
    size, attrs = d.between(1, 2), {"strides": [1, 4, 3, d.between(4, 6), 1], "padding": "SAME"}
    x, w = whole(d, [1, 4, 3, 6, 1], tf.float32, 9), whole(d, [size, 1, size, 1, 2], tf.float32)
    sizes, ops = [1, size, 1, size, 1], (R.Conv3D, R.Conv3DBackpropInputV2, R.Conv3DBackpropFilterV2)
    y = R.MaxPool3D(input=x, ksize=sizes, **attrs)
    return (
        convolution_gradients(d, *ops, x, w, **attrs),
        R.Conv(input=x, filter=w, **attrs),
        R.MaxPool3DGrad(orig_input=x, orig_output=y, grad=y, ksize=sizes, **attrs),
        R.AvgPool3D(input=x, ksize=sizes, **attrs),
        R.AvgPool3DGrad(orig_input_shape=x.shape, grad=y, ksize=sizes, **attrs),
        R.ExtractVolumePatches(input=x, ksizes=sizes, **attrs),
    )


@generator
def dilation(d):
    dtype, shape = d.choice(WIDE_FLOATS + INDICES), image(d, 2, 2, empty=False)
    x = hostile(d, shape, dtype) if dtype.is_floating and d.chance() else whole(d, shape, dtype)
    attrs = {"input": x, "filter": whole(d, [d.between(1, 3), d.between(1, 3), 2], dtype)}
    attrs |= {"strides": spatial(d, 2, 2), "rates": spatial(d, 2, 2), **padding(d)}
    y = R.Dilation2D(**attrs)
    attrs["out_backprop"] = whole(d, y.shape, dtype)
    return y, R.Dilation2DBackpropInput(**attrs), R.Dilation2DBackpropFilter(**attrs)


@generator
def mismatched_shapes(d):
    """Shapes that are hidden from TensorFlow until its kernel runs."""

    def hidden(shape):
        array = d.array(shape, tf.float32, special=False)
        name = f"input{len(d.feeds)}"
        d.feeds[name] = array
        return tf.compat.v1.placeholder(tf.float32, None, name)

    x, attrs = hidden([1, 3, 3, 4]), {"strides": [1, 1, 1, 1], "padding": "VALID"}
    return d.choice(
        [
            lambda: R.Conv2D(input=x, filter=hidden([d.between(3, 6), 1, d.between(2, 4), 2]), **attrs),
            lambda: R.MaxPool(input=x, ksize=[1, d.between(3, 6), 1, 1], **attrs),
            lambda: R.MaxPoolGrad(orig_input=x, orig_output=x, grad=x, ksize=[1, 2, 2, 1], **attrs),
        ]
    )()
