"""One piece of work of a realistic size for each family of ops and each common preprocessing layer.

A workload gives a function and its inputs by name. Variables that it makes are saved with it.
"""

from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Work = tuple[Callable[..., Any], dict[str, Any]]
rng = np.random.default_rng(0)
layers, linalg = keras.layers, tf.linalg


def floats(*shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def ids(limit: int, *shape: int) -> Any:
    return rng.integers(limit, size=shape, dtype=np.int32)


def positive_definite(*shape: int) -> Any:
    x = floats(*shape, shape[-1])
    return x @ x.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1], dtype=np.float32)


def words(count: int, vocabulary: int = 20_000) -> list[bytes]:
    return [b"word%d" % index for index in rng.zipf(1.2, count) % vocabulary]


def sentences(count: int) -> list[bytes]:
    return [b" ".join(words(int(rng.integers(10, 40)))).capitalize() + b"." for _ in range(count)]


def pictures(encode: Callable[[Any], Any], count: int, side: int) -> list[bytes]:
    def picture() -> Any:
        smooth = tf.image.resize(rng.random((12, 12, 3)), [side * 3 // 4, side], "bicubic") * 255
        return tf.saturate_cast(smooth + 6 * floats(*smooth.shape), tf.uint8)

    return [encode(picture()).numpy() for _ in range(count)]


def of(function: Callable[..., Any], *makers: Callable[[], Any]) -> Callable[[], Work]:
    return lambda: (function, {name: make() for name, make in zip("abc", makers, strict=False)})


def on(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[[], Work]:
    return of(function, *(partial(floats, *shape) for shape in shapes))


def layer(make: Callable[[], Any], data: Callable[[], Any]) -> Callable[[], Work]:
    return lambda: (make(), {"a": data()})


def dense_model(policy: str = "float32", quantized: bool = False) -> Any:
    stack = [layers.Dense(1024, activation="relu", dtype=policy) for _ in range(4)]
    model = keras.Sequential([keras.Input([1024]), *stack, layers.Dense(10)])
    if quantized:
        with redirect_stdout(None):
            model.quantize("int8")
    return model


def adapted(unadapted: Any, data: Any) -> Any:
    unadapted.adapt(data)
    return unadapted


def decoded(decode: Callable[..., Any]) -> Callable[[Any], Any]:
    def one(file: Any) -> Any:
        return tf.image.resize(decode(file, channels=3), [224, 224])

    return lambda files: tf.map_fn(one, files, fn_output_signature=tf.float32)


def examples(count: int) -> list[bytes]:
    def one() -> bytes:
        example = tf.train.Example()
        example.features.feature["numbers"].float_list.value.extend(floats(32))
        example.features.feature["ids"].int64_list.value.extend(ids(1000, int(rng.integers(1, 20))))
        return bytes(example.SerializeToString())

    return [one() for _ in range(count)]


def parsed(serialized: Any) -> Any:
    kinds = {"numbers": tf.io.FixedLenFeature([32], tf.float32), "ids": tf.io.VarLenFeature(tf.int64)}
    features = tf.io.parse_example(serialized, kinds)
    return features["numbers"], features["ids"].values


def gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: tf.gradients(tf.reduce_sum(function(*inputs) ** 2), list(inputs))


def gaussian_process() -> Work:
    points, targets = tf.Variable(rng.random((300, 2))), tf.Variable(rng.random((300, 1)))

    def covariance(a: Any, b: Any) -> Any:
        return tf.exp(-8 * tf.reduce_sum((a[:, None] - b) ** 2, -1))

    def predict(x: Any) -> Any:
        factor = linalg.cholesky(covariance(points, points) + 0.01 * tf.eye(300, dtype=tf.float64))
        across = linalg.triangular_solve(factor, covariance(points, x))
        mean = tf.matmul(across, linalg.triangular_solve(factor, targets), transpose_a=True)
        return mean, 1 - tf.reduce_sum(across**2, 0)

    return predict, {"a": rng.random((8, 2))}


def suppressed(corners: Any, scores: Any) -> Any:
    return tf.image.non_max_suppression(tf.concat([corners, corners + 0.3], 1), scores, 100)


VOCABULARY = [f"word{index}" for index in range(5000)]
IMAGES, MATRIX, MANY = (8, 224, 224, 3), (1000, 1000), 200_000

WORKLOADS: dict[str, Callable[[], Work]] = {
    "arithmetic, 1M": on(lambda a, b: a * b + a / (1 + b * b), MATRIX, MATRIX),
    "exp, tanh and log, 1M": on(lambda a: tf.tanh(a) + tf.math.log1p(tf.exp(a)), MATRIX),
    "lgamma and erf, 1M": on(lambda a: tf.math.lgamma(a * a + 1) + tf.math.erf(a), MATRIX),
    "comparison and select, 1M": on(lambda a, b: tf.where(a > b, a, 0.0), MATRIX, MATRIX),
    "softmax, 1000x1000": on(tf.nn.softmax, MATRIX),
    "sums of rows and columns, 1000x1000": on(lambda a: tf.reduce_sum(a, 0) + tf.reduce_sum(a, 1), MATRIX),
    "argmax, 1000x1000": on(lambda a: tf.argmax(a, 1), MATRIX),
    "cumulative sum, 1000x1000": on(lambda a: tf.cumsum(a, 1), MATRIX),
    "sort, 16x20,000": on(tf.sort, (16, 20_000)),
    "top 100 of 200,000": on(lambda a: tuple(tf.math.top_k(a, 100)), (MANY,)),
    "transpose, 8x56x56x64": on(lambda a: tf.transpose(a, [0, 3, 1, 2]), (8, 56, 56, 64)),
    "concat, pad and slice, 1M": on(lambda a: tf.pad(tf.concat([a, a[::2]], 0), [[1, 1]] * 2), MATRIX),
    "gather of 20,000 rows": of(tf.gather, partial(floats, 10_000, 64), partial(ids, 10_000, 20_000)),
    "scatter of 20,000 rows": of(
        lambda a, b: tf.scatter_nd(b, a, [5000, 64]),
        partial(floats, 20_000, 64),
        partial(ids, 5000, 20_000, 1),
    ),
    "segment sum of 20,000 rows": of(
        lambda a, b: tf.math.unsorted_segment_sum(a, b, 1000),
        partial(floats, 20_000, 64),
        partial(ids, 1000, 20_000),
    ),
    "searchsorted of 200,000": of(tf.searchsorted, lambda: np.sort(floats(1000)), partial(floats, MANY)),
    "unique of 200,000": of(lambda a: tuple(tf.unique(a)), partial(ids, 10_000, MANY)),
    "boolean mask of 200,000": on(lambda a: tf.boolean_mask(a, a > 0), (MANY,)),
    "bincount of 200,000": of(tf.math.bincount, partial(ids, 1000, MANY)),
    "matrix product, 512": on(tf.matmul, (512, 512), (512, 512)),
    "batched product, 96x128x64": on(
        lambda a, b: tf.einsum("bqd,bkd->bqk", a, b), (96, 128, 64), (96, 128, 64)
    ),
    "Cholesky, 300": of(linalg.cholesky, partial(positive_definite, 300)),
    "solve, 256": of(linalg.solve, partial(positive_definite, 256), partial(floats, 256, 16)),
    "triangular solve, 256": of(
        linalg.triangular_solve, partial(positive_definite, 256), partial(floats, 256, 256)
    ),
    "inverse, 256": of(linalg.inv, partial(positive_definite, 256)),
    "inverses of 1,000 4x4": of(linalg.inv, partial(positive_definite, 1000, 4)),
    "QR, 256": on(lambda a: tuple(linalg.qr(a)), (256, 256)),
    "eigenvalues, 128": of(linalg.eigvalsh, partial(positive_definite, 128)),
    "singular values, 256x128": on(lambda a: linalg.svd(a, compute_uv=False), (256, 128)),
    "Gaussian process of 300 points": gaussian_process,
    "STFT of 8 seconds": on(lambda a: tf.abs(tf.signal.stft(a, 400, 160)), (8, 16_000)),
    "random normal, 1M": of(lambda a: tf.random.stateless_normal(MATRIX, a), partial(ids, 100, 2)),
    "fake quantization, 1M": on(tf.quantization.fake_quant_with_min_max_args, MATRIX),
    "1-D convolution": layer(lambda: layers.Conv1D(128, 5), partial(floats, 8, 1000, 64)),
    "2-D convolution": layer(lambda: layers.Conv2D(64, 3), partial(floats, 8, 56, 56, 64)),
    "3-D convolution": layer(lambda: layers.Conv3D(32, 3), partial(floats, 1, 16, 56, 56, 16)),
    "transposed convolution": layer(lambda: layers.Conv2DTranspose(32, 4, 2), partial(floats, 8, 32, 32, 64)),
    "gradients of a convolution": on(
        gradient(lambda a, b: tf.nn.conv2d(a, b / 100, 1, "SAME")), (8, 28, 28, 32), (3, 3, 32, 64)
    ),
    "max and average pooling": on(
        lambda a: tf.nn.max_pool2d(a, 3, 2, "SAME") + tf.nn.avg_pool2d(a, 3, 2, "SAME"), (8, 56, 56, 64)
    ),
    "layer normalization": layer(layers.LayerNormalization, partial(floats, 1024, 768)),
    "GRU of 100 steps": layer(lambda: layers.GRU(128), partial(floats, 8, 100, 64)),
    "scan of 1,000 steps": on(lambda a: tf.scan(lambda total, row: 0.9 * total + row, a), (1000, 64)),
    "dense model in mixed_bfloat16": layer(lambda: dense_model("mixed_bfloat16"), partial(floats, 1, 1024)),
    "dense model in mixed_float16": layer(lambda: dense_model("mixed_float16"), partial(floats, 1, 1024)),
    "dense model in Keras's int8": layer(lambda: dense_model(quantized=True), partial(floats, 1, 1024)),
    "bilinear resize": on(lambda a: tf.image.resize(a, [300, 300]), IMAGES),
    "hue and contrast": on(
        lambda a: tf.image.adjust_contrast(tf.image.adjust_hue(tf.abs(a), 0.1), 2), IMAGES
    ),
    "crop and resize, 100 boxes": of(
        lambda a, b: tf.image.crop_and_resize(a, b, tf.zeros(100, tf.int32), [14, 14]),
        partial(floats, 1, 64, 64, 128),
        lambda: rng.random((100, 4), np.float32),
    ),
    "suppression of 5,000 boxes": on(suppressed, (5000, 2), (5000,)),
    "decoding and resizing 32 JPEGs": of(
        decoded(tf.io.decode_jpeg), partial(pictures, tf.io.encode_jpeg, 32, 500)
    ),
    "decoding and resizing 8 PNGs": of(
        decoded(tf.io.decode_png), partial(pictures, tf.io.encode_png, 8, 500)
    ),
    "parsing 2,000 tf.Examples": of(parsed, partial(examples, 2000)),
    "parsing 20,000 CSV rows": of(
        lambda a: tuple(tf.io.decode_csv(a, [0.0, 0, 0.0])),
        lambda: [b"%.4f,%d,%.2f" % (x, y * 100, z) for x, y, z in floats(20_000, 3)],
    ),
    "TextVectorization of 2,000 rows": layer(
        lambda: layers.TextVectorization(vocabulary=VOCABULARY, output_sequence_length=32),
        partial(sentences, 2000),
    ),
    "tf-idf TextVectorization of 2,000 rows": layer(
        lambda: adapted(layers.TextVectorization(2000, output_mode="tf_idf"), sentences(500)),
        partial(sentences, 2000),
    ),
    "StringLookup of 50,000": layer(
        lambda: layers.StringLookup(vocabulary=VOCABULARY), partial(words, 50_000)
    ),
    "one-hot StringLookup of 50,000": layer(
        lambda: layers.StringLookup(vocabulary=VOCABULARY[:100], output_mode="one_hot"),
        partial(words, 50_000, 120),
    ),
    "IntegerLookup of 200,000": layer(
        lambda: layers.IntegerLookup(vocabulary=np.arange(0, 15_000, 3)),
        lambda: ids(15_000, MANY).astype(np.int64),
    ),
    "Hashing of 50,000": layer(lambda: layers.Hashing(1000), partial(words, 50_000)),
    "Discretization of 200,000": layer(
        lambda: layers.Discretization(np.linspace(-2, 2, 50).tolist()), partial(floats, MANY)
    ),
    "multi-hot CategoryEncoding of 2,000 rows": layer(
        lambda: layers.CategoryEncoding(1000), partial(ids, 1000, 2000, 20)
    ),
    "Normalization of 20,000 rows": layer(
        lambda: adapted(layers.Normalization(), floats(100, 50)), partial(floats, 20_000, 50)
    ),
}
