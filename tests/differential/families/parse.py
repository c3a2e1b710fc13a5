"""Parsing tf.Example, and decoding images."""

import json
import struct
import zlib

import numpy as np
import tensorflow as tf
from draw import INDICES, WORDS, generator

ops = tf.raw_ops
TYPES = [tf.int64, tf.float32, tf.string]


def field(number, payload):
    """A length-delimited field of under 16 KiB."""
    size = [len(payload)] if len(payload) < 128 else [len(payload) & 127 | 128, len(payload) >> 7]
    return bytes([number << 3 | 2, *size]) + payload


def feature(d, dtype, count):
    """A serialized `Feature`, which is now and then unset, unpacked, or of the wrong type or size."""
    if d.chance(0.02):
        dtype, count = d.choice([(None, 0), (None, 0), (d.choice(TYPES), count), (dtype, count + 1)])
    if dtype == tf.string:
        return field(1, b"".join(field(1, d.choice(WORDS)) for _ in range(count)))
    if dtype == tf.float32:
        values = d.array([count], dtype)
        unpacked = b"".join(b"\x0d" + value.tobytes() for value in values)
        return field(2, unpacked if d.chance(0.2) else field(1, values.tobytes()))
    if dtype == tf.int64:
        packed = tf.train.Int64List(value=d.array([count], dtype, -300, 300)).SerializeToString()
        return field(3, b"\x08\x05" * count if d.chance(0.2) else packed)
    return b""


def entries(number, pairs):
    return field(number, b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in pairs))


class Features:
    """The keys, types and shapes of some sparse, dense and ragged features."""

    def __init__(self, d, ragged=True, padded=True):
        def draw(prefix, least=0):
            return {f"{prefix}{index}": d.choice(TYPES) for index in range(d.between(least, 2))}

        self.d, self.sparse, self.dense, self.ragged = d, draw("s"), draw("d", 1), draw("r") if ragged else {}
        shapes = [[], [], [1], [2], [2, 2], *([[-1], [-1, 2]] if padded else [])]
        self.shapes = {key: d.choice(shapes) for key in self.dense}
        self.splits = [d.choice(INDICES) for _ in self.ragged]

    def dense_shapes(self):
        return [[None if size < 0 else size for size in shape] for shape in self.shapes.values()]

    def defaults(self):
        shapes = [[] if -1 in s else [0] if self.d.chance(0.1) else s for s in self.shapes.values()]
        return [tf.constant(self.d.array(s, t), t) for s, t in zip(shapes, self.dense.values(), strict=True)]

    def value(self, key):
        count = np.prod([self.d.between(0, 3) if size < 0 else size for size in self.shapes.get(key, [-1])])
        return feature(self.d, self.types()[key], int(count))

    def types(self):
        return {**self.sparse, **self.dense, **self.ragged, "unused": tf.int64}

    def example(self):
        """Sometimes two in a row, which merges them, or one with an unknown field, or a damaged one."""
        d = self.d
        data = entries(1, [(key, self.value(key)) for key in self.types() if d.chance(0.8)])
        if d.chance(0.03):
            return d.choice([data[: d.between(0, len(data))], data + b"\xff", b""])
        return data + (d.choice([self.example(), b"\x28\x01"]) if d.chance(0.2) else b"")


def examples(d, make, scalar=True):
    return d.feed(
        make() if scalar and d.chance(0.3) else np.array([make() for _ in range(d.size(4))], object)
    )


def keys(features):
    return tf.constant(list(features), tf.string)


@generator
def example_v2(d):
    f = Features(d)
    return ops.ParseExampleV2(
        serialized=examples(d, f.example),
        names=keys([]),
        sparse_keys=keys(f.sparse),
        dense_keys=keys(f.dense),
        ragged_keys=keys(f.ragged),
        dense_defaults=f.defaults(),
        num_sparse=len(f.sparse),
        sparse_types=list(f.sparse.values()),
        ragged_value_types=list(f.ragged.values()),
        ragged_split_types=f.splits,
        dense_shapes=f.dense_shapes(),
    )


@generator
def example_v1(d):
    f = Features(d, ragged=False)
    how = {"sparse_keys": list(f.sparse), "dense_keys": list(f.dense), "dense_defaults": f.defaults()}
    how |= {"sparse_types": list(f.sparse.values()), "dense_shapes": f.dense_shapes()}
    if d.chance():
        return ops.ParseSingleExample(serialized=d.feed(f.example()), num_sparse=len(f.sparse), **how)
    return ops.ParseExample(serialized=examples(d, f.example, scalar=False), names=keys([]), **how)


@generator
def sequence_example(d):
    context, lists = Features(d, padded=False), Features(d, padded=False)

    def steps(key):
        return b"".join(field(1, lists.value(key)) for _ in range(d.between(0, 3)))

    def example():
        first = entries(1, [(key, context.value(key)) for key in context.types() if d.chance(0.9)])
        return first + entries(2, [(key, steps(key)) for key in lists.types() if d.chance(0.9)])

    serialized = examples(d, example)
    results = ops.ParseSequenceExampleV2(
        serialized=serialized,
        debug_name=keys([]),
        context_sparse_keys=keys(context.sparse),
        context_dense_keys=keys(context.dense),
        context_ragged_keys=keys(context.ragged),
        feature_list_sparse_keys=keys(lists.sparse),
        feature_list_dense_keys=keys(lists.dense),
        feature_list_ragged_keys=keys(lists.ragged),
        feature_list_dense_missing_assumed_empty=[d.chance(0.8) for _ in lists.dense],
        context_dense_defaults=context.defaults(),
        Ncontext_sparse=len(context.sparse),
        context_sparse_types=list(context.sparse.values()),
        context_ragged_value_types=list(context.ragged.values()),
        context_ragged_split_types=context.splits,
        context_dense_shapes=context.dense_shapes(),
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(lists.dense),
        feature_list_dense_types=list(lists.dense.values()),
        feature_list_sparse_types=list(lists.sparse.values()),
        feature_list_ragged_value_types=list(lists.ragged.values()),
        feature_list_ragged_split_types=lists.splits,
        feature_list_dense_shapes=lists.dense_shapes(),
    )
    if serialized.shape.rank == 0:
        # TensorFlow leaves these uninitialized.
        return results._replace(context_ragged_row_splits=[], feature_list_ragged_outer_splits=[])
    return results


@generator
def sequence_example_v1(d):
    context, lists = (Features(d, ragged=False, padded=False) for _ in range(2))

    def example():
        steps = [(key, [lists.value(key) for _ in range(d.between(0, 3))]) for key in lists.types()]
        first = entries(1, [(key, context.value(key)) for key in context.types() if d.chance(0.9)])
        listed = [(key, b"".join(field(1, step) for step in own)) for key, own in steps if d.chance(0.9)]
        return first + entries(2, listed)

    how = {"debug_name": keys([]), "context_dense_defaults": context.defaults()}
    for name, features in {"context": context, "feature_list": lists}.items():
        how |= {f"{name}_sparse_keys": list(features.sparse), f"{name}_dense_keys": list(features.dense)}
        how[f"{name}_sparse_types"] = list(features.sparse.values())
        how[f"{name}_dense_shapes"] = features.dense_shapes()
    how["feature_list_dense_types"] = list(lists.dense.values())
    how["feature_list_dense_missing_assumed_empty"] = [key for key in lists.dense if d.chance(0.8)]
    if d.chance():
        return ops.ParseSingleSequenceExample(serialized=d.feed(example()), **how | {"debug_name": ""})
    how |= {"Ncontext_sparse": len(context.sparse), "Ncontext_dense": len(context.dense)}
    how |= {"Nfeature_list_sparse": len(lists.sparse), "Nfeature_list_dense": len(lists.dense)}
    return ops.ParseSequenceExample(serialized=examples(d, example, scalar=False), **how)


@generator
def json_example(d):
    choices = {
        "bytesList": ["", "YQ==", "YQ", "+/8=", "-_8"],
        "float_list": [1.5, -2, "0.1", 1e-50, "NaN", "-Infinity", 2**60],
        "int64List": [0, -3, "7", 1e2, str(2**63 - 1), 2**53 + 1],
    }

    def feature():
        kind = d.choice(list(choices))
        values = [d.choice(choices[kind]) for _ in range(d.between(0, 3))]
        wrong = [d.choice([1.5, "!", 1e300, True, 2**60, 2**63, 1e17])] if d.chance(0.05) else []
        return d.choice([{kind: {"value": values + wrong}}] * 9 + [{}, {kind: {}}, {kind: None}])

    def example():
        features = {"features": {"feature": {key: feature() for key in "béa" if d.chance(0.7)}}}
        return json.dumps(d.choice([features] * 20 + [{}, {"other": 1}])).encode()

    return ops.DecodeJSONExample(json_examples=examples(d, example))


def jpeg_file(d, height, width):
    """Of a gradient with more or less noise."""
    shape = [height, width, d.choice([1, 3, 3])]
    pixels = np.indices(shape).sum(0) * d.between(1, 6) + d.rng.normal(0, d.choice([0, 10, 200]), shape)
    how = {
        "quality": d.choice([5, 50, 75, 95, 100]),
        "progressive": d.chance(),
        "chroma_downsampling": d.chance(0.7),
    }
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        data = session.run(ops.EncodeJpeg(image=pixels.clip(0, 255).astype(np.uint8), **how))
    return data[:100] if d.chance(0.03) else data


def png_file(d):
    """Of any color type and depth, with or without transparency and a gamma."""
    color, samples, depths = d.choice(
        [(0, 1, [1, 2, 4, 8, 16]), (2, 3, [8, 16]), (3, 1, [1, 2, 4, 8]), (4, 2, [8, 16]), (6, 4, [8, 16])]
    )
    height, width, depth = d.between(1, 6), d.between(1, 9), d.choice(depths)
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, depth, color))]
    if depth < 16 and d.chance(0.4):
        chunks.append(
            d.choice([(b"sRGB", b"\0"), (b"gAMA", struct.pack(">I", d.choice([45455, 55556, 10**5])))])
        )
    if color == 3:
        chunks.append((b"PLTE", d.rng.bytes(3 << depth)))
    if color < 4 and d.chance():
        chunks.append((b"tRNS", d.rng.bytes(2) if color == 3 else bytes(2 * samples)))
    size = (width * samples * depth + 7) // 8
    rows = [b"\0" + d.choice([bytes(size), d.rng.bytes(size), d.rng.bytes(size)]) for _ in range(height)]
    chunks += [(b"IDAT", zlib.compress(b"".join(rows))), (b"IEND", b"")]
    data = b"\x89PNG\r\n\x1a\n"
    for name, body in chunks:
        data += struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
    return data[: -d.between(1, 20)] if d.chance(0.03) else data


@generator
def jpeg(d):
    height, width, ratio = d.between(1, 70), d.between(1, 70), d.choice([1, 1, 1, 2, 4, 8])
    contents = d.feed(jpeg_file(d, height, width))
    how = {"channels": d.choice([0, 1, 3]), "ratio": ratio, "fancy_upscaling": d.chance(0.8)}
    how["dct_method"] = d.choice(["", "INTEGER_FAST", "INTEGER_ACCURATE"])
    rows, columns = -(-height // ratio), -(-width // ratio)
    top, left = d.between(0, rows - 1), d.between(0, columns - 1)
    window = [top, left, d.between(1, rows - top), d.between(1, columns - left)]
    return [
        ops.DecodeJpeg(contents=contents, **how),
        ops.DecodeAndCropJpeg(contents=contents, crop_window=window, **how),
        ops.ExtractJpegShape(contents=contents, output_type=d.choice(INDICES)),
    ]


@generator
def png(d):
    how = {"channels": d.choice([0, 1, 3, 4]), "dtype": d.choice([tf.uint8, tf.uint16])}
    return ops.DecodePng(contents=d.feed(png_file(d)), **how)


@generator
def any_image(d):
    contents = d.feed(png_file(d) if d.chance() else jpeg_file(d, d.between(1, 20), d.between(1, 20)))
    how = {"channels": d.choice([0, 1, 3, 3, 4]), "dtype": d.choice([tf.uint8, tf.uint16, tf.float32])}
    return ops.DecodeImage(contents=contents, expand_animations=d.chance(), **how)
