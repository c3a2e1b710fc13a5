"""Run SavedModels that TensorFlow's TPU API builds, and compare with each replica's share.

Usage: python tests/replication.py BINARY    (needs TensorFlow 2.21, and no TPU)
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.compiler.xla.experimental import xla_sharding
from tensorflow.python.tpu import device_assignment, topology, tpu

v1 = tf.compat.v1
rng = np.random.default_rng(0)
WEIGHT = rng.standard_normal((4, 6), dtype=np.float32)
MESH = topology.Topology(
    mesh_shape=[2, 2, 1, 1], device_coordinates=[[[x, y, 0, 0] for y in (0, 1) for x in (0, 1)]]
)


def run(build, inputs, *flags, variable=None):
    """Saves the graph that `build` makes of the inputs, and returns its outputs under tf2hlo."""
    given = {f"x{i}": tf.TensorSpec(x.shape, x.dtype, f"x{i}") for i, x in enumerate(inputs)}

    @tf.function(autograph=False)
    def function(*xs):
        return {f"y{i}": y for i, y in enumerate(build(*xs))}

    traced, module = function.get_concrete_function(*given.values()), tf.Module()
    outputs, module.variable = traced.structured_outputs, variable
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, f"{folder}/model", traced)
        np.savez(Path(folder, "in.npz"), **dict(zip(given, inputs, strict=True)))
        command = [sys.argv[1], "run", "model", "--inputs", "in.npz", "-o", "out.npz", *flags]
        subprocess.run(command, cwd=folder, check=True)
        with np.load(Path(folder, "out.npz")) as found:
            return [found[name] for name in outputs]


def replicate(computation, inputs, **options):
    return [outputs[0] for outputs in tpu.replicate(computation, [[x] for x in inputs], **options)]


def sums_in_groups(xs):
    weight = tf.Variable(WEIGHT)

    def build(*inputs):
        return replicate(lambda x: v1.tpu.cross_replica_sum(tf.tanh(x @ weight), [[0, 3], [2, 1]]), inputs)

    own = [tf.tanh(x @ WEIGHT) for x in xs]
    return run(build, xs, variable=weight), [own[i] + own[3 - i] for i in range(4)]


def all_to_all(xs):
    def exchange(x):
        groups = [[2, 0, 1, 3]]
        return tf.raw_ops.AllToAll(
            input=x, group_assignment=groups, concat_dimension=0, split_dimension=1, split_count=4
        )

    order = [2, 0, 1, 3]
    expected = [tf.concat([xs[sender][:, [order.index(i)]] for sender in order], 0) for i in range(4)]
    return run(lambda *inputs: replicate(exchange, inputs), xs), expected


def loop(xs):
    def repeated(x):
        return tf.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, v1.tpu.cross_replica_sum(y) / 2 + x), (0, x)
        )[1]

    ys = xs
    for _ in range(3):
        ys = [sum(ys) / 2 + x for x in xs]
    return run(lambda *inputs: replicate(repeated, inputs), xs), ys


def two_cores_each(xs):
    def split(x):
        weight = xla_sharding.split(tf.constant(WEIGHT), 1, 2, use_sharding_op=True)
        return v1.tpu.cross_replica_sum(xla_sharding.split(x, 0, 2, use_sharding_op=True) @ weight)

    assignment = device_assignment.DeviceAssignment.build(
        MESH, computation_shape=[1, 2, 1, 1], num_replicas=2
    )
    found = run(lambda *inputs: replicate(split, inputs, device_assignment=assignment), xs[:2])
    return found, [tf.matmul(xs[0] + xs[1], WEIGHT)] * 2


def writes_a_variable(xs):
    total = tf.Variable(np.zeros_like(xs[0]))

    def build(*inputs):
        return replicate(lambda x: total.assign_add(v1.tpu.cross_replica_sum(x)) + x, inputs)

    return run(build, xs, "--steps", "2", variable=total), [2 * sum(xs) + x for x in xs]


def annotated(xs):
    weight = tf.Variable(WEIGHT)

    def build(x):
        tiled = xla_sharding.mesh_split(
            weight.read_value(), np.array([[2, 0], [3, 1]]), [1, 0], use_sharding_op=True
        )
        return [x @ tiled]

    return run(build, xs[:1], "--partitions", "4", variable=weight), [tf.matmul(xs[0], WEIGHT)]


if __name__ == "__main__":
    for case in (sums_in_groups, all_to_all, loop, two_cores_each, writes_a_variable, annotated):
        found, expected = case([rng.standard_normal((2, 4), dtype=np.float32) for _ in range(4)])
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=case.__name__)
        print("ok", case.__name__)
