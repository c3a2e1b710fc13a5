"""Scripts of characters, encodings other than UTF-8, and compression."""

import gzip
import zlib

import tensorflow as tf
from draw import generator
from families.text import error_policy, some, text

ops = tf.raw_ops
ENCODINGS = ["UTF-16-BE", "UTF-16LE", "UTF-32-BE", "utf-32-le", "ISO-8859-1", "US-ASCII"]


@generator
def unicode_script(d):
    low, high = d.choice([(-2, 0x3100), (0xA000, 0xE100), (0x10000, 0x20000), (0x10FFF0, 0x110010)])
    return ops.UnicodeScript(input=d.input([*d.shape(0, 1), 50], tf.int32, low, high))


@generator
def other_encodings(d):
    encoding = d.choice(ENCODINGS)

    def encoded(d):
        characters = [*text(d, malformed=False).decode(), *d.choice(["", "", "\ud800", "\udc00", "\ufeff"])]
        spelled = "".join(d.rng.permutation(characters))
        whole = (
            spelled.encode(encoding, "surrogatepass")
            if encoding.upper().startswith("UTF")
            else spelled.encode(errors="ignore")
        )
        return whole[: len(whole) - d.choice([0, 0, 0, 1, 2])]

    how = {"input": some(d, encoded), "input_encoding": encoding, **error_policy(d)}
    how["replace_control_characters"] = d.chance(0.3)
    return [ops.UnicodeTranscode(**how, output_encoding="UTF-8"), ops.UnicodeDecodeWithOffsets(**how)]


@generator
def decompress(d):
    kind = d.choice(["", "ZLIB", "ZLIB", "GZIP", "GZIP"])
    compress = (lambda data: gzip.compress(data, mtime=0)) if kind == "GZIP" else zlib.compress

    def stream(d):
        whole = compress(text(d, 20) * d.between(1, 9))
        cut, wrong_sum = whole[: d.between(0, len(whole))], whole[:-1] + b"?"
        faulty = [
            cut,
            cut,
            cut,
            wrong_sum,
            whole + compress(text(d)),
            whole + b"trailing bytes",
            b"not compressed",
        ]
        return d.choice(faulty) if d.chance(0.2) else whole

    return ops.DecodeCompressed(bytes=some(d, stream), compression_type=kind)
