"""Makes the files that the benchmarks cache: `prepare.py OUT RECIPE ARGUMENT...`."""

import base64
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from data_size_models import beam_search, detector, greedy_decoder

v1 = tf.compat.v1


def onnx(out: Path, model: str, signature: str) -> None:
    import tf2onnx.convert
    from tf2onnx.handler import tf_op

    class Erfc:
        """tf2onnx lacks this op: erfc(x) = 1 - erf(x)."""

        @classmethod
        def version_9(cls, ctx: Any, node: Any, **_: Any) -> None:
            one = ctx.make_const(f"{node.name}/one", np.array(1, np.float32))
            erf = ctx.make_node("Erf", [node.input[0]])
            node.type = "Sub"
            ctx.replace_inputs(node, [one.output[0], erf.output[0]])

    tf_op("Erfc")(Erfc)
    sys.argv = ["tf2onnx", "--saved-model", model, "--signature_def", signature]
    sys.argv += ["--opset", "17", "--output", str(out)]
    tf2onnx.convert.main()


def quantized(out: Path, model: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model, out)


def requests(out: Path, count: str) -> None:
    """Batches of 1 to 64 tf.Examples for wide_deep, each with 0 to 20 tags and some features missing."""
    rng = np.random.default_rng(0)

    def example() -> dict[str, str]:
        row = tf.train.Example()
        features = row.features.feature
        features["price"].float_list.value.append(rng.exponential(30))
        features["query"].bytes_list.value.append(b"query %d" % rng.integers(10_000))
        features["tags"].bytes_list.value.extend(
            b"%d" % tag for tag in rng.integers(500, size=rng.integers(21))
        )
        if rng.random() < 0.8:
            features["age"].int64_list.value.append(rng.integers(10, 90))
            features["country"].bytes_list.value.append(rng.choice(["br", "de", "jp", "us", "xx"]).encode())
        return {"b64": base64.b64encode(row.SerializeToString()).decode()}

    out.mkdir()
    for index in range(int(count)):
        rows = [example() for _ in range(rng.integers(1, 65))]
        (out / f"{index:04}.json").write_text(json.dumps({"inputs": {"examples": rows}}))


def chain(out: Path, nodes: str) -> None:
    """A GraphDef of residual layers of eight nodes each, which ends in `y`."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [4, 16], "x")
        for _ in range(int(nodes) // 8):
            weights = rng.standard_normal((17, 16), np.float32) / 4
            x = 0.5 * (x + tf.tanh(tf.nn.bias_add(x @ weights[1:], weights[0])))
        tf.identity(x, "y")
    out.write_bytes(graph.as_graph_def().SerializeToString())


def heavy(out: Path, layers: str) -> None:
    """A SavedModel of dense layers, each with 67 MB of weights."""
    first = np.random.default_rng(0).standard_normal((4096, 4096), np.float32) / 64
    module = tf.Module()
    module.weights = [tf.Variable(np.roll(first, layer, 0)) for layer in range(int(layers))]

    def call(x: Any) -> dict[str, Any]:
        for weights in module.weights:
            x = tf.tanh(x @ weights)
        return {"y": x}

    function = tf.function(call, [tf.TensorSpec([1, 4096], name="x")], autograph=False)
    tf.saved_model.save(module, str(out), function)


def dense(out: Path, width: str, seed: str) -> None:
    """A SavedModel of four dense layers of this width, and a fifth that gives 8 numbers."""
    rng, size, module = np.random.default_rng(int(seed)), int(width), tf.Module()
    module.weights = [
        tf.Variable(rng.standard_normal((size, it), np.float32) / size**0.5) for it in [size] * 4 + [8]
    ]

    def call(x: Any) -> dict[str, Any]:
        for weights in module.weights:
            x = tf.nn.relu(x) @ weights
        return {"y": x}

    tf.saved_model.save(
        module, str(out), tf.function(call, [tf.TensorSpec([None, size], name="x")], autograph=False)
    )


def nested_loops(out: Path, depth: str) -> None:
    """Each level fills a list of unknown shape under a run-time check, so each is lowered again."""

    def nested(depth: int, x: Any, limit: Any) -> Any:
        if depth == 0:
            return tf.debugging.check_numerics(x + 1, "x")

        def step(index: Any, rows: Any) -> tuple[Any, Any]:
            return index + 1, rows.write(index, nested(depth - 1, x, limit))

        rows = tf.TensorArray(tf.float32, 2, infer_shape=False)
        return tf.while_loop(lambda index, _: index < limit, step, (0, rows))[1].read(0)

    with tf.Graph().as_default() as graph:
        tf.identity(nested(int(depth), v1.placeholder(tf.float32, [4]), v1.placeholder(tf.int32, [])), "y")
    out.write_bytes(graph.as_graph_def().SerializeToString())


RECIPES: list[Callable[..., None]] = [onnx, quantized, requests, chain, heavy, dense, nested_loops]
RECIPES += [beam_search, greedy_decoder, detector]

if __name__ == "__main__":
    {recipe.__name__: recipe for recipe in RECIPES}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
