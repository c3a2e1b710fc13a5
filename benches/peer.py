"""The peers' side of against_peers.py: `peer.py PEER MODEL SIGNATURE THREADS`, as workers.py describes.

PEER is `tensorflow`, `onnx` or `openvino`, and only that one is imported. The last two take an .onnx file.
"""

import base64
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
Call = Callable[[Arrays], Arrays]


def as_tensor(array: Any) -> Any:
    import tensorflow as tf

    return tf.convert_to_tensor(array)


def timed(call: Callable[[], object], seconds: float) -> list[float]:
    """The milliseconds of each call, for at least so long."""
    times: list[float] = []
    while sum(times) <= 1e3 * seconds:
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def tensorflow(path: str, signature: str, threads: int) -> dict[bool, Call]:
    import tensorflow as tf

    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
    model = tf.saved_model.load(path)

    def plain(**inputs: Any) -> Any:
        return model.signatures[signature](**inputs)

    def on_arrays(function: Callable[..., Any]) -> Call:
        def call(inputs: Arrays) -> Arrays:
            outputs = function(**{name: as_tensor(array) for name, array in inputs.items()})
            return {name: tensor.numpy() for name, tensor in outputs.items()}

        return call

    return {False: on_arrays(plain), True: on_arrays(tf.function(plain, jit_compile=True, autograph=False))}


def onnx_runtime(path: str, _: str, threads: int) -> dict[bool, Call]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return {False: lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))}


def openvino(path: str, _: str, threads: int) -> dict[bool, Call]:
    import openvino as ov

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = ov.Core().compile_model(path, "CPU", settings)
    request = compiled.create_infer_request()

    def call(inputs: Arrays) -> Arrays:
        outputs = request.infer(inputs, share_inputs=True)
        return {name: array for port, array in outputs.items() for name in port.names}

    return {False: call}


def read(path: str) -> Arrays:
    if path.endswith(".npz"):
        return dict(np.load(path))
    request = json.loads(Path(path).read_text())["inputs"]
    return {name: [base64.b64decode(row["b64"]) for row in rows] for name, rows in request.items()}


def main(peer: str, model: str, signature: str, threads: int) -> None:
    calls = {"tensorflow": tensorflow, "onnx": onnx_runtime, "openvino": openvino}[peer](
        model, signature, threads
    )
    latest: list[Arrays] = []

    def obey(order: dict[str, Any]) -> list[float]:
        times: list[float] = []
        if "outputs" in order:
            for path, outputs in zip(order["outputs"], latest, strict=True):
                np.savez(path, **outputs)
            return times
        call, requests = calls[order["xla"]], [read(path) for path in order["inputs"]]
        begun = time.perf_counter()
        while not times or time.perf_counter() - begun < order["seconds"]:
            latest.clear()
            for request in requests:
                start = time.perf_counter()
                latest.append(call(request))
                times.append(1e3 * (time.perf_counter() - start))
        return times

    for line in sys.stdin:
        try:
            print(json.dumps({"ms": obey(json.loads(line))}), flush=True)
        except Exception as error:  # XLA refuses some models, and the same process goes on without it.
            print(json.dumps({"error": f"{type(error).__name__}: {error}"}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
