"""Plant faults in SavedModels, and check that `compare --locate` names them against TensorFlow.

Usage: python tests/locate.py BINARY    (needs TensorFlow 2.21)
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

FIXTURES = Path(__file__).resolve().parent / "fixtures/models"
BINARY = os.path.abspath(sys.argv[1])


def report(status: int, *arguments: object, device: str = "tensorflow") -> Any:
    command = [BINARY, "compare", *map(str, arguments), "--device", device, "--json"]
    ended = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHON": sys.executable}
    )
    assert ended.returncode == status, (command, ended.stdout, ended.stderr)
    assert "cannot" not in ended.stderr, (command, ended.stderr)
    return json.loads(ended.stdout)


def compare(status, *arguments):
    return report(status, *arguments)["comparisons"][0]


def locate(model, against, node, *arguments):
    found = compare(3, model, "--against", against, "--locate", *arguments)["first_difference"]
    assert found and found["node"].endswith(node), (node, found)
    print(f"{model}: {found['node']} in {found['probes']} probes")
    return found


def save_network(path, policy="float32", scale=1.0, altered=False):
    keras.utils.set_random_seed(0)
    x = image = keras.Input((8, 8, 3), name="image")
    for layer in range(6):
        x = keras.layers.Conv2D(4, 3, padding="same", activation="relu", name=f"conv{layer}", dtype=policy)(x)
        if layer == 3:
            for name, factor in [("up", scale), ("further", scale), ("down", 1 / scale), ("back", 1 / scale)]:
                x = keras.layers.Rescaling(factor, name=name, dtype=policy)(x)
    model = keras.Model(image, keras.layers.Dense(5, name="logits", dtype="float32")(x))
    if altered:
        kernel = model.get_layer("conv4").kernel
        kernel.assign(kernel + np.float32(np.arange(144).reshape(3, 3, 4, 4) == 64))
    model.export(path, verbose=False)


def save_functions(path, activation):
    """One function is called twice, and only in its second call is the operand negative."""

    @tf.function
    def block(x):
        return activation(tf.split(x, 2, 1)[1], name="activation")

    def run(x):
        return {"y": block(block(x + 1) - 5) * 2}

    signature = tf.function(run).get_concrete_function(tf.TensorSpec([None, 8], tf.float32, "x"))
    tf.saved_model.save(tf.Module(), path, signature)


def save_graph(path, last):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.bfloat16, [None, 3], "x")
        tf.negative(last(tf.exp(x), name="last"), name="y")
    Path(path).write_text(str(graph.as_graph_def()))


def check_grappler() -> None:
    """Grappler makes the logarithm of a softmax one op, which does not underflow as the two do."""

    @tf.function
    def inner(x: Any) -> Any:
        return tf.math.log(tf.nn.softmax(x + [0.0, 0.0, 0.0, 500.0]))

    signature = tf.function(lambda x: {"y": inner(x)}).get_concrete_function(tf.TensorSpec([4], name="x"))
    tf.saved_model.save(tf.Module(), "softmax", signature)
    plain = report(0, "softmax")
    assert plain["tensorflow"] == {
        "tensorflow": {"version": tf.__version__, "grappler": False, "onednn": False}
    }
    deployed = report(3, "softmax", "--html", "page.html", device="tensorflow:deployed")
    assert deployed["comparisons"][0]["outputs"][0]["infinity_mismatches"] == 3
    assert deployed["timings"][0]["tensorflow"] == deployed["tensorflow"]["tensorflow:deployed"]
    assert f"is TensorFlow {tf.__version__}, with Grappler on and oneDNN on" in Path("page.html").read_text()


def check_quantized() -> None:
    """Keras numbers the second model's layers on from the first's."""
    for path in ("floats", "quantized"):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(16, "relu") for _ in range(5)]
        model = keras.Sequential([keras.Input((16,), name="x"), *layers])
        if path == "quantized":
            for layer in layers[1:]:
                layer.quantize("int8")
        model.export(path, verbose=False)
    found = locate("quantized", "floats", "")
    assert re.search(rf"/{layers[1].name}(_1)?/", found["node"]), found


def check_loops() -> None:
    """The activations part at step 5, in a state, in a list alone, and in a variable alone."""

    def save(path: str, activation: Callable[[Any], Any]) -> None:
        keras.utils.set_random_seed(0)
        layer = keras.layers.SimpleRNN(4, activation, return_sequences=True, kernel_initializer="ones")
        keras.Sequential([keras.Input((9, 2), name="x"), layer]).export(path, verbose=False)
        mapped = tf.function(lambda x: {"y": tf.map_fn(activation, x[0] * 10)})
        spec = tf.TensorSpec([1, 9, 2], name="x")
        tf.saved_model.save(tf.Module(), f"{path}_mapped", mapped.get_concrete_function(spec))

        module = tf.Module()
        module.total = tf.Variable([0.0, 0.0])

        def summed(x: Any) -> Any:
            def step(i: Any) -> Any:
                module.total.assign_add(activation(x[0, i] * 10))
                return (i + 1,)

            tf.while_loop(lambda i: i < 9, step, (0,))
            return {"y": module.total * 2}

        tf.saved_model.save(module, f"{path}_summed", tf.function(summed).get_concrete_function(spec))

    save("bounded", tf.nn.relu6)
    save("unbounded", tf.nn.relu)
    np.savez("steps.npz", x=np.float32([[[5 if step == 5 else 0.01] * 2 for step in range(9)]]))
    for suffix in ("", "_mapped", "_summed"):
        found = locate(f"bounded{suffix}", f"unbounded{suffix}", "Relu6", "--inputs", "steps.npz")
        assert [loop["iteration"] for loop in found["loops"]] == [5], found


def main():
    check_grappler()
    check_quantized()
    check_loops()

    save_network("good")
    save_network("altered", altered=True)
    found = locate("altered", "good", "conv4/convolution/ReadVariableOp")
    assert found["used_by"].endswith("conv4/convolution"), found

    save_network("single", scale=4096.0)
    save_network("half", "mixed_float16", 4096.0)
    assert locate("half", "single", "further/mul", "--reproducer", "small")["reproducer"]

    save_functions("safe", lambda x, name: tf.sqrt(tf.abs(x), name=name))
    save_functions("unsafe", tf.sqrt)
    assert locate("unsafe", "safe", "PartitionedCall_1/activation")["difference"]["nan_mismatches"] > 0

    save_graph("square.pbtxt", tf.square)
    save_graph("root.pbtxt", lambda x, name: tf.sqrt(x - 2, name=name))
    assert locate("root.pbtxt", "square.pbtxt", "last")["difference"]["nan_mismatches"] > 0

    # Variables of TensorFlow 1 with an init op, tables from assets, and state.
    for model, steps in [("legacy", 1), ("lookup", 1), ("training", 3)]:
        compare(0, FIXTURES / model / "model", "--steps", steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
