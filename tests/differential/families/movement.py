"""Reordering, scattering and searching on the host, mostly of strings."""

from typing import Any

import numpy as np
import tensorflow as tf
from draw import INDICES, Draw, generator
from families.host import MOVED, data, each, indices, masked, near

raw = tf.raw_ops


@generator
def copies(d: Draw) -> Any:
    shape, dtype = d.shape(1, 3), d.choice(MOVED)
    x = data(d, shape, dtype)
    copies = [raw.DeepCopy(x=x), raw.GuaranteeConst(input=x), raw.PreventGradient(input=x, message="no")]
    common = raw.BroadcastArgs(s0=tf.shape(x), s1=[2, *(d.choice([near(d, n), 1]) for n in shape)])
    empty = raw.Empty(shape=tf.shape(x), dtype=tf.string, init=True)
    return raw.Concat(concat_dim=d.between(0, len(shape) - 1), values=copies), common, empty


@generator
def guarantee_const(d: Draw) -> Any:
    return raw.GuaranteeConst(input=d.input(d.shape(), tf.float32)) * 2


@generator
def reverse_and_roll(d: Draw) -> Any:
    shape, count = d.shape(1, 3), d.between(1, 3)
    x, axes = data(d, shape), [near(d, d.axis(len(shape))) for _ in range(count)]
    rolled = raw.Roll(input=x, shift=d.input([count], tf.int32, -9, 9, special=False), axis=axes)
    return raw.Reverse(tensor=x, dims=[d.chance() for _ in shape]), rolled


@generator
def reverse_sequence(d: Draw) -> Any:
    shape = d.shape(2, 4)
    batch, time = (int(axis) for axis in d.rng.permutation(len(shape))[:2])
    lengths = d.feed(indices(d, [shape[batch]], shape[time] + 1))
    return raw.ReverseSequence(input=data(d, shape), seq_lengths=lengths, seq_dim=time, batch_dim=batch)


@generator
def mirror_pad(d: Draw) -> Any:
    shape, mode = d.shape(1, 3, empty=False), d.choice(["REFLECT", "SYMMETRIC"])
    edges = [[d.between(0, max(near(d, n - (mode == "REFLECT")), 0)) for _ in range(2)] for n in shape]
    return raw.MirrorPad(input=data(d, shape), paddings=edges, mode=mode)


@generator
def invert_permutation(d: Draw) -> Any:
    order = [near(d, at) for at in d.rng.permutation(d.size(7))]
    return raw.InvertPermutation(x=masked(d, order, d.choice(INDICES)))


@each("ScatterNd", "TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "TensorScatterUpdate")
def scatter(d: Draw, op: str) -> Any:
    dtype = d.choice({"ScatterNd": [tf.string, tf.int32], "TensorScatterUpdate": MOVED}.get(op, INDICES))
    shape, batch = d.shape(1, 3), d.shape(1, 2)
    depth = d.between(1, len(shape))
    given = {
        "indices": d.feed(indices(d, [*batch, depth], min(shape[:depth]), tf.int32)),
        "updates": data(d, batch + shape[depth:], dtype),
        "bad_indices_policy": d.choice(["", "IGNORE"]),
    }
    given |= {"shape": shape} if op == "ScatterNd" else {"tensor": d.input(shape, dtype)}
    return getattr(raw, op)(**given)


@generator
def update_rows(d: Draw) -> Any:
    shape, dtype, count = d.shape(1, 3, empty=False), d.choice(MOVED), d.size()
    at = d.input([count], tf.int32, -9, 9, special=False)
    return raw.InplaceUpdate(x=data(d, shape, dtype), i=at, v=d.input([near(d, count), *shape[1:]], dtype))


@generator
def update_slice(d: Draw) -> Any:
    shape, dtype = d.shape(1, 3), d.choice(MOVED)
    spans = [slice(d.between(-4, 1), d.between(1, 5), d.choice([1, 1, 2, -1])) for _ in shape]
    sizes = [d.choice([n, n, 1]) for n in np.zeros(shape)[tuple(spans)].shape][d.between(0, 1) :]
    bounds = {
        "begin": [s.start for s in spans],
        "end": [s.stop for s in spans],
        "strides": [s.step for s in spans],
    }
    return raw.TensorStridedSliceUpdate(input=data(d, shape, dtype), value=d.input(sizes, dtype), **bounds)


@generator
def one_hot(d: Draw) -> Any:
    shape, values = d.shape(0, 2), {name: d.input([], tf.string) for name in ("on_value", "off_value")}
    return raw.OneHot(
        indices=d.input(shape, tf.int64), depth=d.size(), axis=d.between(-1, len(shape)), **values
    )


@each("LowerBound", "UpperBound")
def search(d: Draw, op: str) -> Any:
    rows, dtype = d.size(), d.choice(INDICES)
    elements = d.array([rows, d.size(9)], dtype)
    elements = masked(d, np.sort(elements) if d.chance(0.8) else elements)
    values = d.input([near(d, rows), d.size()], dtype)
    return getattr(raw, op)(sorted_inputs=elements, values=values, out_type=d.choice(INDICES))


@each("UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd")
def unsorted_segment(d: Draw, op: str) -> Any:
    outer, count = d.shape(1, 2), d.size()
    x = data(d, outer + d.shape(0, 1), d.choice([*INDICES, tf.uint8]))
    return getattr(raw, op)(data=x, segment_ids=d.feed(indices(d, outer, count)), num_segments=count)
