"""Strings: hashing, editing, splitting, joining, matching, formatting and decoding."""

import base64

import numpy as np
import tensorflow as tf
from draw import ALL, INDICES, REALS, generator

ops = tf.raw_ops
PIECES = [
    piece.encode() for piece in [*"aabbKkZ09_ ,.-<[]{&\t\n\v", "  ", "ab", *"éßΣİŉǅ٣語😀\u212a\u0264\u2c2f"]
]
MALFORMED = [b"\xff", b"\x80", b"\xe2\x82", b"\xf0\x9f", b"\0", b"\x01"]
ATOMS = r"""a b k é . \w \W \d \D \s \S \pL \p{Lu} \PN \p{^Greek} \p{C} \C [ab] [^a] [a-z] [^\w\s] [[:punct:]]
    [[:^alpha:]] []a] [[] [a&&b] [,--] [\d-] [^\S\n] \< \. \x41 \x{e9} \101 \v { a{,2} } ] \Qa.\E""".split()  # noqa: SIM905
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\z", ""]
# What Keras's TextVectorization strips.
PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


def text(d, most=8, malformed=True):
    pieces = PIECES + MALFORMED if malformed and d.chance(0.3) else PIECES
    return b"".join(d.choice(pieces) for _ in range(d.between(0, most)))


def strings(d, shape, make=text):
    return d.feed(np.array([make(d) for _ in range(int(np.prod(shape)))], object).reshape(shape))


def some(d, make=text):
    return strings(d, d.shape(0, 2), make)


def noise(d):
    return d.rng.bytes(d.choice([d.between(0, 70), 64 * d.between(1, 5) + d.between(-1, 1)]))


def splits(d, rows, dtype):
    return np.cumsum([0] + [d.between(0, 3) for _ in range(rows)]).astype(dtype.as_numpy_dtype)


@generator
def hash_buckets(d):
    x, count = some(d, noise), d.choice([1, 10, 1000003, 2**63 - 1])
    key = [d.between(-(2**62), 2**62), d.between(0, 9)]
    return [
        ops.StringToHashBucket(string_tensor=x, num_buckets=count),
        ops.StringToHashBucketFast(input=x, num_buckets=count),
        ops.StringToHashBucketStrong(input=x, num_buckets=count, key=key),
    ]


@generator
def fingerprint(d):
    shape = d.shape(1, 3, empty=False)
    data = strings(d, shape, noise) if d.chance() else d.input(shape, d.choice(ALL), special=False)
    return ops.Fingerprint(data=data, method="farmhash64")


def feature_values(d, shape, integers=True):
    return d.input(shape, tf.int64, -(2**40), 2**40) if integers and d.chance() else strings(d, shape)


def sparse_feature(d, rows):
    indices = [[row, column] for row in range(rows) for column in range(d.between(0, 3))]
    values = feature_values(d, [len(indices)])
    return tf.constant(indices, tf.int64, [len(indices), 2]), values, tf.constant([rows, 3], tf.int64)


def crossed(d, dense_integers=True):
    rows = d.size(4)
    sparse = [sparse_feature(d, rows) for _ in range(d.between(0, 2))]
    dense = [feature_values(d, [rows, d.size(2)], dense_integers) for _ in range(d.between(not sparse, 2))]
    parts = {name: [part[at] for part in sparse] for at, name in enumerate(["indices", "values", "shapes"])}
    return {**parts, "dense_inputs": dense}


def hashing(d):
    key, buckets = d.between(-(2**62), 2**62), d.choice([0, 7, 10**6])
    return {"hashed_output": d.chance(), "hash_key": key, "num_buckets": buckets}


@generator
def sparse_cross(d):
    how = hashing(d)
    out = tf.int64 if how["hashed_output"] else tf.string
    return ops.SparseCross(**crossed(d), **how, out_type=out, internal_type=tf.int64)


@generator
def sparse_cross_v2(d):
    return ops.SparseCrossV2(**crossed(d), sep=text(d, 2))


@generator
def sparse_cross_hashed(d):
    # TensorFlow crashes on the strong hash of dense integers.
    strong, salt = d.chance(), [d.between(0, 2**62), 5]
    features = crossed(d, dense_integers=not strong)
    return ops.SparseCrossHashed(**features, num_buckets=d.choice([0, 1000]), strong_hash=strong, salt=salt)


@generator
def ragged_cross(d):
    rows, how, index = d.size(4), hashing(d), d.choice(INDICES)
    order = "".join(d.choice("RSD") for _ in range(d.between(1, 3)))
    cuts = [splits(d, rows, index) for _ in range(order.count("R"))]
    sparse = [sparse_feature(d, rows) for _ in range(order.count("S"))]
    return ops.RaggedCross(
        ragged_values=[feature_values(d, [cut[-1]]) for cut in cuts],
        ragged_row_splits=[d.feed(cut) for cut in cuts],
        sparse_indices=[part[0] for part in sparse],
        sparse_values=[part[1] for part in sparse],
        sparse_shape=[part[2] for part in sparse],
        dense_inputs=[feature_values(d, [rows, d.size(2)]) for _ in range(order.count("D"))],
        input_order=order,
        out_values_type=tf.int64 if how["hashed_output"] else tf.string,
        out_row_splits_type=index,
        **how,
    )


@generator
def edit(d):
    x, encoding = some(d), d.choice(["", "utf-8", "utf-8"])
    return [
        ops.StringLower(input=x, encoding=encoding),
        ops.StringUpper(input=x, encoding=encoding),
        ops.StringStrip(input=x),
        ops.StringLength(input=x, unit=d.choice(["BYTE", "UTF8_CHAR"])),
    ]


@generator
def substr(d):
    shape, index = d.shape(0, 2), d.choice(INDICES)
    x = strings(d, [d.choice([size, 1]) for size in shape], lambda d: text(d) + b"xyz"[: d.between(2, 9)])
    shape = shape[d.between(0, len(shape)) :]
    pos, length = (d.input(shape, index, low, 3, special=False) for low in (-3, d.choice([0, 0, -1])))
    return ops.Substr(input=x, pos=pos, len=length, unit=d.choice(["BYTE", "UTF8_CHAR"]))


@generator
def split(d):
    x, separator = (
        strings(d, [d.size()], lambda d: text(d, 14)),
        d.choice(["", "", " ", "a", "ab", ", ", "é"]),
    )
    return [
        ops.StringSplit(input=x, delimiter=separator, skip_empty=d.chance()),
        ops.StringSplitV2(input=x, sep=separator, maxsplit=d.choice([-1, -1, 0, 1, 2])),
    ]


@generator
def join(d):
    shape, separator = d.shape(1, 3), d.choice(["", " ", "--"])
    x = strings(d, shape, lambda d: text(d, 2))
    axes = [int(axis) - d.choice([0, len(shape)]) for axis in d.rng.permutation(len(shape))]
    axes = tf.constant(axes[d.between(0, len(shape)) :], tf.int32)
    ids = d.input(shape[: d.between(1, len(shape))], d.choice(INDICES), 0, 2, special=False)
    return [
        ops.StringJoin(inputs=[strings(d, []), x, strings(d, shape)], separator=separator),
        ops.ReduceJoin(inputs=x, reduction_indices=axes, keep_dims=d.chance(), separator=separator),
        ops.UnsortedSegmentJoin(inputs=x, segment_ids=ids, num_segments=d.between(3, 4), separator=separator),
    ]


@generator
def ngrams(d):
    cuts = splits(d, d.size(), d.choice(INDICES))
    return ops.StringNGrams(
        data=strings(d, [cuts[-1]], lambda d: text(d, 2)),
        data_splits=d.feed(cuts),
        separator=d.choice(["", " "]),
        ngram_widths=[d.between(1, 5) for _ in range(d.between(0, 3))],
        left_pad="<",
        right_pad=d.choice(["", ">"]),
        pad_width=d.between(-1, 3),
        preserve_short_sequences=d.chance(),
    )


def pattern(d, depth=2):
    def item():
        if d.chance(0.15):
            return d.choice(ANCHORS)
        group = d.choice(["(", "(", "(?:", "(?i:", "(?s:", "(?U:", f"(?P<n{d.between(0, 10**9)}>"])
        atom = f"{group}{pattern(d, depth - 1)})" if depth and d.chance(0.3) else d.choice(ATOMS)
        return atom + d.choice(["", "", "", "*", "+", "?", "*?", "{2}", "{1,2}", "{1,}?"])

    branches = ["".join(item() for _ in range(d.between(1, 2))) for _ in range(d.choice([1, 1, 2]))]
    return d.choice(["", "", "", "(?i)", "(?m)"]) + "|".join(branches)


@generator
def regex_replace(d):
    op = d.choice([ops.RegexReplace, ops.StaticRegexReplace])
    regex = PUNCTUATION if d.chance(0.1) else pattern(d)
    rewrite = d.choice(["", "_", r"<\0>", r"<\0>", r"\1$1\\", r"\2\1"])
    return op(input=strings(d, [12]), pattern=regex, rewrite=rewrite, replace_global=d.chance(0.8))


@generator
def regex_full_match(d):
    op = d.choice([ops.RegexFullMatch, ops.StaticRegexFullMatch])
    return op(input=strings(d, [4, 8], lambda d: text(d, 2)), pattern=pattern(d, 1))


def error_policy(d):
    return {"errors": d.choice(["replace", "ignore", "strict"]), "replacement_char": d.choice([65533, 63])}


@generator
def unicode_decode(d):
    how = {"input": some(d), "input_encoding": d.choice(["UTF-8", "utf8"]), **error_policy(d)}
    how["replace_control_characters"] = d.chance(0.3)
    if d.chance(0.3):
        return ops.UnicodeTranscode(**how, output_encoding=d.choice(["UTF-8", "UTF-16-BE", "UTF-32-BE"]))
    return (
        ops.UnicodeDecodeWithOffsets(**how)
        if d.chance()
        else ops.UnicodeDecode(**how, Tsplits=d.choice(INDICES))
    )


@generator
def unicode_encode(d):
    cuts = splits(d, d.size(), d.choice(INDICES))
    codes = [0, 65, 233, 0x8A9E, 0xFFFF, 0x1F600, *d.choice([[], [-1, 0xD800, 0x110000]])]
    values = d.feed(d.rng.choice(np.int32(codes), cuts[-1]))
    encoding = d.choice(["UTF-8", "UTF-16-BE", "UTF-32-BE"])
    return ops.UnicodeEncode(
        input_values=values, input_splits=cuts, output_encoding=encoding, **error_policy(d)
    )


@generator
def as_string(d):
    dtype, scale = d.choice([*ALL, tf.float32, tf.float64, tf.string]), d.choice([1e-5, 1, 100, 1e4])
    how = {"width": d.choice([-1, -1, 3, 12]), "fill": d.choice(["", "", *" +-0#"])}
    if not dtype.is_integer and dtype != tf.bool:
        how |= {
            "precision": d.choice([-1, 0, 2, 20]),
            **d.choice([{}, {"scientific": True}, {"shortest": True}]),
        }
    return ops.AsString(input=d.input(d.shape(0, 2), dtype, -scale, scale), **how)


@generator
def string_format(d):
    dtypes = [*REALS, tf.bool, tf.string, tf.string]
    inputs = [d.input(d.shape(0, 3), d.choice(dtypes), -100, 100) for _ in range(d.between(1, 2))]
    template = "x: " + " and ".join("{}" for _ in inputs)
    return ops.StringFormat(inputs=inputs, template=template, placeholder="{}", summarize=d.between(-1, 3))


def number(d, dtype):
    spellings = [str(d.between(0 if dtype.is_unsigned else -999, 2**31 - 1)), "+7", " 007\t"]
    if dtype.is_floating:
        spellings += [
            repr(d.rng.normal() * 10.0 ** d.between(-46, 40)),
            "1.",
            "-.5E1",
            "1e999",
            "-Inf",
            "nan",
        ]
    return d.choice(
        ["", "1e", "1 2", "+-1", "-0", "1.5", str(2**63)] if d.chance(0.02) else spellings
    ).encode()


@generator
def to_number(d):
    dtype = d.choice([tf.float32, tf.float64, *INDICES, tf.uint32, tf.uint64])
    return ops.StringToNumber(string_tensor=some(d, lambda d: number(d, dtype)), out_type=dtype)


@generator
def decode_csv(d):
    dtypes = [d.choice([tf.float32, tf.float64, *INDICES, tf.string]) for _ in range(d.between(1, 4))]
    delimiter, quotes = d.choice([b",", b";"]), d.chance(0.8)

    def field(dtype):
        if d.chance(0.2):
            return d.choice([b"", b"NA", b"NA", b"", b'a"b'] if d.chance(0.2) else [b"", b"NA"])
        if dtype != tf.string:
            return number(d, dtype)
        return b'"a""' + text(d) + b'"' if quotes else b'"x y'

    selected = [column for column in range(len(dtypes)) if d.chance()] if d.chance() else []
    defaults = [d.input([int(d.chance(0.9))], dtypes[column]) for column in selected or range(len(dtypes))]
    records = strings(d, d.shape(0, 1), lambda _: delimiter.join(map(field, dtypes)))
    how = {"field_delim": delimiter, "use_quote_delim": quotes, "na_value": "NA", "select_cols": selected}
    return ops.DecodeCSV(records=records, record_defaults=defaults, **how)


@generator
def decode_raw(d):
    dtype = d.choice([tf.uint8, tf.int8, tf.uint16, tf.int16, *INDICES, tf.float32, tf.float64])
    how, length = {"out_type": dtype, "little_endian": d.chance()}, dtype.size * d.size(3)
    if d.chance():
        return ops.DecodePaddedRaw(input_bytes=some(d), fixed_length=length, **how)
    return ops.DecodeRaw(bytes=some(d, lambda d: d.rng.bytes(length + d.chance(0.02))), **how)


@generator
def base_64(d):
    def encoded(d):
        full = base64.urlsafe_b64encode(d.rng.bytes(d.between(0, 7)))
        return d.choice(
            [b"QQ=", b"Q", b"QR", b"+/==", b"===="] if d.chance(0.05) else [full, full.rstrip(b"=")]
        )

    return [ops.EncodeBase64(input=some(d), pad=d.chance()), ops.DecodeBase64(input=some(d, encoded))]
