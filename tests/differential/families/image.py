"""Resizing, cropping, warping, color and non-maximum suppression."""

import numpy as np
import tensorflow as tf
from draw import FLOATS, WIDE_FLOATS, generator

ops = tf.raw_ops
PIXELS = [tf.float32, tf.float32, *FLOATS, tf.uint8, tf.int16]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


def image_shape(d):
    return [d.size(2), d.between(1, 8), d.between(1, 8), d.between(1, 3)]


def images(d, shape, dtypes=PIXELS):
    """Integers stay small, since sums of their limits cancel."""
    dtype = d.choice(dtypes)
    return d.input(shape, dtype, special=dtype.is_floating)


def new_size(d, shape):
    return [d.choice([size, 2 * size, (size + 1) // 2, d.between(1, 11)]) for size in shape[1:3]]


def centers(d):
    return d.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])


def resized(d, shape):
    return [shape[0], *new_size(d, shape), shape[3]]


def resize(op):
    def build(d):
        shape = image_shape(d)
        how = {"align_corners": d.chance()} if op is ops.ResizeArea else centers(d)
        return op(images=images(d, shape), size=new_size(d, shape), **how)

    return build


for name in ["ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"]:
    generator(resize(getattr(ops, name)), name)


@generator
def specials_stay_local(d):
    pixels = d.array([1, 7, 7, 1], tf.float32, special=False)
    pixels[0, d.between(0, 6), d.between(0, 2)] = np.nan
    pixels[0, d.between(0, 6), d.between(4, 6)] = np.inf
    given = {"images": d.feed(pixels), "size": [d.between(8, 14), d.between(4, 14)]}
    sampled = [op(**given, **centers(d)) for op in (ops.ResizeBilinear, ops.ResizeBicubic)]
    return [*sampled, ops.ResizeArea(**given)]


@generator
def nearest_at_ties(d):
    """Every other position is halfway between two pixels."""
    height, width = d.between(2, 6), d.between(2, 6)
    pixels = d.input([1, height, width, 1], tf.int32)
    return ops.ResizeNearestNeighbor(images=pixels, size=[2 * height - 1, 2 * width - 1], align_corners=True)


@generator
def resize_grad(d):
    shape = image_shape(d)
    given = {"grads": d.input(resized(d, shape), tf.float32), **centers(d)}
    return [
        ops.ResizeBilinearGrad(original_image=d.input(shape, d.choice(FLOATS)), **given),
        ops.ResizeBicubicGrad(original_image=d.input(shape, d.choice(WIDE_FLOATS)), **given),
        ops.ResizeNearestNeighborGrad(size=shape[1:3], **given),
    ]


@generator
def scale_and_translate(d):
    shape = image_shape(d)
    result = resized(d, shape)
    how = {"kernel_type": d.choice(FILTERS), "antialias": d.chance()}
    if d.chance():
        how |= {"scale": [result[1] / shape[1], result[2] / shape[2]], "translation": [0.0, 0.0]}
    else:
        how |= {"scale": d.array([2], tf.float32, 0.3, 3, False)}
        how |= {"translation": d.array([2], tf.float32, -2, 2, False)}
    gradient, original = d.input(result, tf.float32), d.input(shape, tf.float32)
    return [
        ops.ScaleAndTranslate(images=images(d, shape), size=result[1:3], **how),
        ops.ScaleAndTranslateGrad(grads=gradient, original_image=original, **how),
    ]


def crop_boxes(d, count, batch):
    """Round corners put points exactly on pixels and edges, where the last bit decides."""
    corners = d.array([count, 4], tf.float32, -0.2, 1.2, special=False)
    boxes = d.feed(corners.round(1) if d.chance() else corners)
    return {"boxes": boxes, "box_ind": d.input([count], tf.int32, 0, batch - d.chance(0.9), special=False)}


@generator
def crop_and_resize(d):
    shape = [2, *image_shape(d)[1:]]
    return ops.CropAndResize(
        image=images(d, shape),
        crop_size=new_size(d, shape),
        method=d.choice(["bilinear", "nearest"]),
        extrapolation_value=d.choice([0.0, -7.5]),
        **crop_boxes(d, d.size(3), 2),
    )


@generator
def crop_and_resize_grad(d):
    shape, count = [2, *image_shape(d)[1:]], d.size(3)
    gradient = d.input([count, d.between(1, 4), d.between(1, 4), shape[3]], tf.float32, -1, 1)
    given, method = {"grads": gradient, **crop_boxes(d, count, 2)}, d.choice(["bilinear", "nearest"])
    return [
        ops.CropAndResizeGradImage(image_size=shape, T=tf.float32, method=method, **given),
        ops.CropAndResizeGradBoxes(image=d.input(shape, tf.float32, -1, 1, special=False), **given),
    ]


@generator
def projective_transform(d):
    shape = image_shape(d)
    terms = d.array([d.choice([1, shape[0]]), 8], tf.float32, special=False) * np.float32([1] * 6 + [0.1] * 2)
    given = {
        "images": images(d, shape, [*FLOATS, tf.uint8, tf.int32]),
        "transforms": d.feed(terms.round(1) if d.chance() else terms),
        "output_shape": new_size(d, shape),
        "interpolation": d.choice(["NEAREST", "BILINEAR"]),
        "fill_mode": d.choice(["CONSTANT", "NEAREST", "REFLECT", "WRAP"]),
    }
    if d.chance(0.2):
        return ops.ImageProjectiveTransformV2(**given)
    return ops.ImageProjectiveTransformV3(fill_value=d.input([], tf.float32, 0, 9, special=False), **given)


def colors(d, dtype, least_rank):
    """With few distinct components, there are grays and ties."""
    values = d.array([*d.shape(least_rank, 3), 3], dtype, 0, 1)
    return d.feed((values * 4).round() / 4 if d.chance(0.3) else values)


@generator
def color_spaces(d):
    pixels = colors(d, d.choice(WIDE_FLOATS), 0)
    return [ops.RGBToHSV(images=pixels), ops.HSVToRGB(images=pixels)]


@generator
def adjust(d):
    pixels, amount = colors(d, tf.float32, 2), d.input([], tf.float32, -1, 2, special=False)
    return [
        ops.AdjustHue(images=pixels, delta=amount),
        ops.AdjustSaturation(images=pixels, scale=amount),
        ops.AdjustContrastv2(images=pixels, contrast_factor=amount),
    ]


def detections(d, shape, dtype=tf.float32):
    """Boxes on a coarse grid, so that some are flipped, empty, or overlap by just the threshold."""
    return d.feed((d.array([*shape, 4], dtype, 0, 1.2) * 4).round() / 4)


@generator
def non_max_suppression(d):
    count, dtype = d.size(12), d.choice([tf.float32, tf.float32, tf.float16])
    given = {"boxes": detections(d, [count], dtype), "scores": d.feed(d.array([count], dtype).round())}
    given["max_output_size"] = d.input([], tf.int32, 0, 14, special=False) - int(d.chance(0.1))
    given["iou_threshold"] = d.feed(np.float32(d.choice([0, 0.1, 0.25, 0.5, 0.5, 1, 1.5])))
    floor = d.input([], tf.float32, -4, 1)
    return [
        ops.NonMaxSuppressionV2(**given),
        ops.NonMaxSuppressionV3(**given, score_threshold=floor),
        *ops.NonMaxSuppressionV4(**given, score_threshold=floor, pad_to_max_output_size=d.chance()),
    ]


@generator
def other_suppression(d):
    count = d.size(10)
    boxes = d.input([count, 4], tf.float32, 0, 1, special=False)
    given = {"scores": d.input([count], tf.float32, special=False), "max_output_size": d.between(0, 12)}
    floor = {"score_threshold": d.choice([-5.0, 0.0, 0.5])}
    soft = {"soft_nms_sigma": d.choice([0.0, 0.1, 0.5]), "pad_to_max_output_size": d.chance()}
    overlaps = d.input([count, count], tf.float32, 0, 1, special=False)
    return [
        ops.NonMaxSuppression(boxes=boxes, iou_threshold=0.2, **given),
        ops.NonMaxSuppressionWithOverlaps(overlaps=overlaps, overlap_threshold=0.7, **given, **floor),
        *ops.NonMaxSuppressionV5(boxes=boxes, iou_threshold=0.2, **given, **floor, **soft),
    ]


@generator
def combined_suppression(d):
    batch, count, classes = d.between(1, 2), d.size(8), d.between(1, 3)
    return ops.CombinedNonMaxSuppression(
        boxes=detections(d, [batch, count, d.choice([1, classes])]),
        scores=d.input([batch, count, classes], tf.float32, 0, 1, special=False),
        max_output_size_per_class=d.between(1, 5),
        max_total_size=d.between(1, 12),
        iou_threshold=d.choice([0.1, 0.5]),
        score_threshold=d.choice([0.0, 0.4]),
        pad_per_class=d.chance(),
        clip_boxes=d.chance(),
    )
