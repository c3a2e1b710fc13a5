"""Show how compile and run time grow with a loop's length, and lowering time with loops' depth.

Usage: python benches/loops.py BINARY MODEL    (needs TensorFlow 2.21)

MODEL is a SavedModel that takes `tokens`, int32 ids of shape [batch, length].
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from against_tensorflow import compile_times, tf2hlo


def nested(depth: int, x: Any, limit: Any) -> Any:
    """Each level fills a list of unknown shape under a run-time check, so each is lowered again."""
    if depth == 0:
        return tf.debugging.check_numerics(x + 1, "x")

    def step(index: Any, rows: Any) -> tuple[Any, Any]:
        return index + 1, rows.write(index, nested(depth - 1, x, limit))

    rows = tf.TensorArray(tf.float32, 2, infer_shape=False)
    return tf.while_loop(lambda index, _: index < limit, step, (0, rows))[1].read(0)


def main(binary: str, model: str, scratch: Path) -> None:
    print("| tokens | before PJRT, ms | PJRT compile, ms | call, ms |\n|---|---|---|---|")
    inputs, bundle, graph = scratch / "inputs.npz", scratch / "model.hlopkg", scratch / "graph.pb"
    for length in (128, 1280):
        np.savez(inputs, tokens=np.random.default_rng(0).integers(1, 1000, (1, length), np.int32))
        report = tf2hlo(binary, "compile", model, "--inputs", inputs, "--timings", "-o", bundle)
        before, pjrt = compile_times(report.stderr)
        timing = json.loads(tf2hlo(binary, "bench", bundle, "--inputs", inputs, "--json").stdout)[0]
        print(f"| {length} | {before:.0f} | {pjrt:.0f} | {timing['median_ms']:.3g} |")

    print("\n| depth | before PJRT, ms |\n|---|---|")
    for depth in (2, 4, 8, 16):
        with tf.Graph().as_default() as built:
            x, limit = tf.compat.v1.placeholder(tf.float32, [4]), tf.compat.v1.placeholder(tf.int32, [])
            tf.identity(nested(depth, x, limit), "y")
        graph.write_bytes(built.as_graph_def().SerializeToString())
        report = tf2hlo(
            binary, "compile", graph, "--fetch", "y", "--emit", "stablehlo", "--timings", "-o", "-"
        )
        print(f"| {depth} | {compile_times(report.stderr)[0]:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
