"""Warm calls of each of the workloads, beside TensorFlow with its default settings."""

import base64
import json
import re
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from workers import PAUSE_SECONDS, Arrays, Setup, agree


def save(name: str, folder: Path) -> None:
    import tensorflow as tf
    from workloads import WORKLOADS

    function, inputs = WORKLOADS[name]()
    tensors = {key: tf.constant(value) for key, value in inputs.items()}

    def call(*arguments: Any) -> Arrays:
        results = tf.nest.flatten(function(*arguments))
        return {f"output{index}": result for index, result in enumerate(results)}

    # Only strings come in batches of any size, as they do in a served model.
    specs = [
        tf.TensorSpec([None] if x.dtype == tf.string else x.shape, x.dtype, key) for key, x in tensors.items()
    ]
    module, signature = tf.Module(), tf.function(call, specs, autograph=False).get_concrete_function()
    module.tracked = [function if hasattr(function, "build") else [], list(signature.variables)]
    tf.saved_model.save(module, str(folder / "model"), signature)
    if isinstance(inputs["a"], list):
        rows = [{"b64": base64.b64encode(row).decode()} for row in inputs["a"]]
        (folder / "inputs.json").write_text(json.dumps({"inputs": {"a": rows}}))
    else:
        np.savez(folder / "inputs.npz", **inputs)


def measure_one(setup: Setup, name: str) -> dict[str, Any]:
    import peer

    folder = setup.cache / "workloads" / re.sub(r"\W+", "_", name)
    if not any(folder.glob("inputs.*")):
        save(name, folder)
    inputs = next(folder.glob("inputs.*"))
    # Strings are made tensors beforehand, since Python would take longer over that than most ops do.
    request = {
        key: peer.as_tensor(x) if isinstance(x, list) else x for key, x in peer.read(str(inputs)).items()
    }
    theirs = partial(peer.tensorflow(str(folder / "model"), "serving_default", 0)[False], request)
    with setup.tf2hlo(folder / "model", "serving_default") as ours:
        ours.call([inputs])
        expected = theirs()
        scale = max(float(np.abs(x).max()) for x in expected.values())
        # Halves and Keras's int8 round between layers.
        tolerance = 3e-2 if "dense model" in name else 1e-3
        agrees = agree(ours.outputs()[0], expected, tolerance, tolerance * scale)
        rounds: dict[str, list[float]] = {"tensorflow": [], "tf2hlo": []}
        for _ in range(setup.rounds):
            time.sleep(PAUSE_SECONDS)
            rounds["tensorflow"].append(median(peer.timed(theirs, setup.seconds / 2)))
            time.sleep(PAUSE_SECONDS)
            rounds["tf2hlo"].append(median(ours.call([inputs], setup.seconds / 2)))
    return {"agrees": agrees} | {runtime: median(times) for runtime, times in rounds.items()}


def names(pattern: str) -> list[str]:
    from workloads import WORKLOADS

    return [name for name in WORKLOADS if re.search(pattern, name)]
