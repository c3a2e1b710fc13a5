"""Sound, image files, serialized tensors, printing, and the ops on pixels that the host runs."""

import gzip
import io
import struct
import zlib

import numpy as np
import tensorflow as tf
from draw import ALL, INDICES, WIDE_FLOATS, generator
from families.parse import jpeg_file, png_file
from PIL import Image

ops = tf.raw_ops


def damaged(d, data, probability=0.1):
    """Now and then cut short, lengthened, or with another byte in its header."""
    if not d.chance(probability):
        return data
    at = d.between(0, min(len(data), 44) - 1)
    changed = data[:at] + bytes([data[at] ^ 1 << d.between(0, 2)]) + data[at + 1 :]
    return d.choice([data[: d.between(0, len(data))], data + b"\0", changed])


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body


def wav_file(d):
    channels, rate, bits = d.between(1, 3), d.choice([8000, 16000, 44100]), 16 if d.chance(0.95) else 8
    frame = channels * bits // 8
    layout = struct.pack("<HHIIHH", 1, channels, rate, rate * frame, frame, bits) + d.choice([b"", b"\0\0"])
    chunks = [chunk(b"fmt ", layout), chunk(b"data", d.rng.bytes(frame * d.size(30)))]
    if d.chance(0.4):
        name = d.choice([b"JUNK", b"JUNK", b"bext", b"LIST", b"data"])
        chunks.insert(d.between(0, 2), chunk(name, d.rng.bytes(d.between(0, 5))))
    return damaged(d, chunk(b"RIFF", b"WAVE" + b"".join(chunks)))


@generator
def decode_wav(d):
    how = {"desired_channels": d.choice([-1, -1, 0, 1, 4]), "desired_samples": d.choice([-1, -1, 0, 5, 40])}
    return ops.DecodeWav(contents=d.feed(wav_file(d)), **how)


@generator
def encode_wav(d):
    audio = d.array([d.size(20), d.size(3)], tf.float32, -1.2, 1.2)
    # Halves of a step show how it rounds.
    audio = np.round(audio * 65536) / 65536 if d.chance() else audio
    rate = np.int32(d.choice([8000, 16000, 44100, 2**31 - 1, 16000, 0, -1]))
    return ops.EncodeWav(audio=d.feed(audio), sample_rate=d.feed(rate))


@generator
def spectrogram(d):
    audio = d.input([d.size(200), d.size(2)], tf.float32, -1, 1, special=False)
    how = {"window_size": d.choice([2, 3, 8, 25, 64]), "stride": d.between(1, 40)}
    return ops.AudioSpectrogram(input=audio, magnitude_squared=d.chance(), **how)


@generator
def mfcc(d):
    powers = d.input([d.size(2), d.size(3), d.choice([1, 2, 9, 33, 129, 257])], tf.float32, 0, 50)
    bands = d.choice([1, 5, 20, 40])
    return ops.Mfcc(
        spectrogram=powers,
        sample_rate=d.feed(np.int32(d.choice([16000, 16000, 22050, 8000, 44100, 6000, 0]))),
        lower_frequency_limit=d.choice([0.0, 20.0, 20.0, 300.5]),
        upper_frequency_limit=d.choice([4000.0, 4000.0, 1234.5, 7600.0, 200.0]),
        filterbank_channel_count=bands,
        dct_coefficient_count=d.between(1, bands + 1),
    )


def picture(d, shape, dtype=np.uint8):
    """A gradient with more or less noise, flat areas, or a pattern that repeats."""
    smooth = np.indices(shape).sum(0) * d.between(0, 6) + d.rng.normal(0, d.choice([0, 1, 10, 200]), shape)
    tiled = np.resize(d.rng.integers(256, size=d.between(1, 3000)), shape)
    skewed = d.rng.geometric(d.choice([0.1, 0.4, 0.6]), shape)
    pixels = d.choice([smooth, smooth, smooth // 40 * 40, tiled, skewed]).astype(np.int64)
    return (pixels * (1 if dtype == np.uint8 else d.choice([1, 257, 300]))).astype(dtype)


@generator
def encode_png(d):
    # Larger images need several blocks, and move the compressor's window.
    most = d.choice([1, 3, 12, 12, 60, 300])
    shape = [d.between(1, most), d.between(1, most), d.between(1, 4) if d.chance(0.97) else 5]
    batch = d.shape(0, 2) if most < 60 and d.chance(0.2) else []
    image = picture(d, batch + shape, d.choice([np.uint8, np.uint8, np.uint16]))
    return ops.EncodePng(image=d.feed(image), compression=d.choice([-1, d.between(-1, 9)]))


@generator
def encode_jpeg(d):
    most = d.choice([3, 20, 20, 150])
    image = d.feed(picture(d, [d.between(1, most), d.between(1, most), d.choice([1, 3] * 10 + [2, 4])]))
    if d.chance(0.2):
        return ops.EncodeJpegVariableQuality(images=image, quality=d.feed(np.int32(d.between(-5, 105))))
    return ops.EncodeJpeg(
        image=image,
        format=d.choice(["", "", "", "", "rgb", "grayscale"]),
        quality=d.choice([95, d.between(0, 100)]),
        progressive=d.chance(0.3),
        optimize_size=d.chance(0.3),
        chroma_downsampling=d.chance(),
        density_unit=d.choice(["in", "cm"]),
        x_density=d.choice([300, 72, 70000]),
        y_density=d.choice([300, 1]),
        xmp_metadata=d.choice(["", "<x:xmpmeta/>"]),
    )


def gif_frame(d, height, width, colors):
    """Its codes have 8 bits, and it clears the table before they would grow."""
    data = b""
    if d.chance():
        data += struct.pack("<3sBHBx", b"\x21\xf9\x04", d.between(0, 3) << 2 | d.chance(), 5, d.between(0, 3))
    flags, palette = 0x40 * d.chance(0.3), b""
    if d.chance(0.3):
        flags, palette, colors = flags | 0x82, d.rng.bytes(24), 8
    corner = [d.between(0, 3) * d.chance(0.4) for _ in range(2)]
    data += struct.pack("<c4HB", b",", *corner, width, height, flags) + palette + b"\x07"
    indices = d.rng.integers(colors + d.chance(0.03), size=height * width, dtype=np.uint8).tobytes()
    runs = [b"\x80" + indices[at : at + 100] for at in range(0, len(indices), 100)]
    return data + b"".join(bytes([len(run)]) + run for run in [*runs, b"\x81", b""])


def gif_file(d):
    height, width, count = d.between(1, 12), d.between(1, 12), d.choice([1, 1, 2, 4])
    data = b"GIF89a" + struct.pack("<HHBBx", width + d.between(0, 2), height, 0x81, 1) + d.rng.bytes(12)
    data += d.choice([b"", b"\x21\xfe\x02hi\0", b"\x21\xff\x0bNETSCAPE2.0\x03\x01\0\0\0"])
    for _ in range(count):
        size = (height, width) if d.chance() else (d.between(1, height), d.between(1, width))
        data += gif_frame(d, *size, 4)
    return data[:20] if d.chance(0.03) else data + b";" * d.chance(0.9)


def bmp_file(d):
    height, width, samples = d.between(1, 6), d.between(1, 6), d.choice([1, 3, 3, 4] * 4 + [2])
    rows = d.rng.bytes(height * ((width * samples + 3) // 4 * 4))
    palette = d.rng.bytes(d.choice([0, 8]))
    header = struct.pack("<2sI4xI", b"BM", 54 + len(palette + rows), 54 + len(palette))
    header += struct.pack("<IiiHH24x", 40, width, d.choice([height, -height]), 1, 8 * samples)
    return damaged(d, header + palette + rows)


def any_decoder(d, data):
    """Each op that decodes images, whether it takes this format or not."""
    contents, channels = d.feed(data), d.choice([0, 0, 0, 3, 3, 3, 1, 4])
    if d.chance():
        # TensorFlow crashes on a BMP with its top row first, in any type but bytes.
        top_down = data[:2] == b"BM" and data[25:26] >= b"\x80"
        dtype = tf.uint8 if top_down else d.choice([tf.uint8, tf.uint16, tf.float32])
        return ops.DecodeImage(
            contents=contents, channels=channels, dtype=dtype, expand_animations=d.chance()
        )
    op = d.choice([ops.DecodeGif, ops.DecodeBmp, ops.DecodeJpeg, ops.DecodePng])
    return op(contents=contents) if op is ops.DecodeGif else op(contents=contents, channels=channels)


@generator
def gif(d):
    return ops.DecodeGif(contents=d.feed(gif_file(d)))


@generator
def bmp(d):
    return ops.DecodeBmp(contents=d.feed(bmp_file(d)), channels=d.choice([0, 0, 0, 3, 3, 4, 4, 1]))


@generator
def mixed_formats(d):
    make = d.choice([gif_file, gif_file, bmp_file, png_file, lambda d: jpeg_file(d, 5, 7)])
    return any_decoder(d, make(d))


@generator
def serialize_tensor(d):
    return ops.SerializeTensor(tensor=d.input(d.shape(), d.choice([*ALL, tf.string])))


@generator
def parse_tensor(d):
    dtype, shape = d.choice([*ALL, tf.string, tf.string]), d.shape(0, 3)
    array = d.array(shape, dtype)
    proto = tf.make_tensor_proto(array, dtype)
    if d.chance():
        # Elements one by one, of which there may be too few or too many.
        proto = tf.make_tensor_proto(d.array([0], dtype), dtype)
        proto.tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
        for _ in range(d.choice([array.size, d.between(0, 4)])):
            proto.MergeFrom(tf.make_tensor_proto(d.array([], dtype), dtype))
    elif dtype == tf.string and d.chance():
        proto.tensor_content = bytes(map(len, array.flat)) + b"".join(array.flat)
    out_type = dtype if d.chance(0.95) else d.choice(ALL)
    data = proto.SerializeToString()
    return ops.ParseTensor(serialized=d.feed(data if d.chance(0.9) else data[:-1]), out_type=out_type)


@generator
def decode_compressed(d):
    kind = d.choice(["", "ZLIB", "ZLIB", "GZIP", "GZIP"])

    def packed():
        data = d.rng.bytes(d.size(10)) * d.size(30)
        data = gzip.compress(data, mtime=0) * d.between(1, 2) if kind == "GZIP" else zlib.compress(data)
        wrong_sum = data[:-1] + bytes([data[-1] ^ 1])
        return data if d.chance(0.8) else d.choice([data[: d.between(0, len(data))], wrong_sum, b"plain"])

    strings = np.array([packed() for _ in range(d.between(1, 3))], object)
    return ops.DecodeCompressed(bytes=d.feed(strings), compression_type=kind)


@generator
def printing(d):
    """Only the answer is compared, and the text that tf.print would write."""
    x, shown = (d.input(d.shape(0, 3), d.choice([*ALL, tf.bool])) for _ in range(2))
    text = ops.StringFormat(inputs=[shown], summarize=d.between(-1, 3))
    with tf.control_dependencies([ops.PrintV2(input="", end="")]):
        return ops.Print(input=x, data=[shown], first_n=0), text


@generator
def draw_boxes(d):
    batch, depth = d.size(2), d.choice([1, 3, 4] * 5 + [2])
    images = d.input([batch, d.size(9), d.size(9), depth], d.choice([tf.float32, tf.float16]))
    corners = d.array([batch, d.size(12), 2, 2], tf.float32, -0.4, 1.4)
    corners = (np.sort(corners, 2) if d.chance(0.8) else corners).reshape(*corners.shape[:2], 4)
    if d.chance():
        return ops.DrawBoundingBoxes(images=images, boxes=d.feed(corners))
    colors = d.input([d.between(0, 3), d.choice([4, 4, depth, 3])], tf.float32)
    return ops.DrawBoundingBoxesV2(images=images, boxes=d.feed(corners), colors=colors)


@generator
def glimpse(d):
    noise, normalized = d.choice(["zero", "zero", "uniform", "gaussian", ""]), d.chance()
    images = d.array([d.size(3), d.between(1, 8), d.between(1, 8), d.size(2)], tf.float32, special=False)
    # Noise stays within the image's range, so it is known only for an image of one value.
    images = images if noise == "zero" else np.full_like(images, 1.5)
    reach = 1.2 if normalized else 8
    return d.choice([ops.ExtractGlimpse, ops.ExtractGlimpseV2])(
        input=d.feed(images),
        size=[d.size(6), d.size(6)],
        offsets=d.input([len(images), 2], tf.float32, -reach / 2, reach, special=False),
        centered=d.chance(),
        normalized=normalized,
        uniform_noise=d.chance(0.1),
        noise=noise,
    )


@generator
def fractional_pool(d):
    shape = [d.between(1, 2), d.between(1, 20), d.between(1, 20), d.between(1, 3)]
    return d.choice([ops.FractionalMaxPool, ops.FractionalAvgPool])(
        value=d.input(shape, d.choice(WIDE_FLOATS + INDICES), -50, 50),
        pooling_ratio=[1, *(d.choice([1, 1.2, 1.44, 1.73, 2, 3.5]) for _ in range(2)), 1],
        pseudo_random=d.chance(),
        overlapping=d.chance(),
        deterministic=d.chance(0.95),
        seed=d.between(1, 2**40),
        seed2=d.between(-5, 5),
    )


@generator
def fused_pad_convolution(d):
    dtype, channels = d.choice([tf.float32, *WIDE_FLOATS]), d.between(1, 3)
    x = d.input([1, d.between(2, 9), d.between(2, 9), channels], dtype, -1, 1, special=False)
    taps = [d.between(1, 3), d.between(1, 3), channels, d.between(1, 3)]
    how = {
        "paddings": [[0, 0], *([d.between(0, 2), d.between(0, 2)] for _ in range(2)), [0, 0]],
        "filter": d.input(taps, dtype, -1, 1, special=False),
        "mode": d.choice(["REFLECT", "SYMMETRIC"]),
        "strides": [1, d.choice([1, 2, 5]), d.choice([1, 2, 4]), 1],
        "padding": d.choice(["SAME", "VALID"]),
    }
    if d.chance():
        return ops.FusedPadConv2D(input=x, **how)
    size = [d.between(2, 12), d.between(2, 12)]
    return ops.FusedResizeAndPadConv2D(input=x, size=size, resize_align_corners=d.chance(), **how)


@generator
def isotonic_regression(d):
    pairs = [
        (tf.float32,) * 2,
        (tf.float64,) * 2,
        (tf.float16,) * 2,
        (tf.int32, tf.float64),
        (tf.int8, tf.float32),
    ]
    dtype, result = d.choice(pairs)
    return ops.IsotonicRegression(input=d.input([*d.shape(0, 2), d.size(12)], dtype), output_dtype=result)


@generator
def webp(d):
    shape = [d.between(1, 40), d.between(1, 40), d.choice([3, 3, 4])]
    pixels = np.indices(shape).sum(0) * d.between(1, 6) + d.rng.normal(0, d.choice([0, 10, 200]), shape)
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(
        file, "webp", lossless=d.chance(0.3), quality=d.between(5, 100)
    )
    contents, channels = d.feed(file.getvalue()), d.choice([0, 0, 0, 3, 4])
    if d.chance():
        return ops.DecodeImage(contents=contents, channels=channels, expand_animations=d.chance())
    return d.choice([ops.DecodeWebP, ops.DecodeWebP, ops.DecodeJpeg])(contents=contents, channels=channels)
