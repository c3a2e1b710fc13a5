"""Whole models: the time to the first result, and warm calls at each batch size."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from workers import Arrays, Refused, Setup, Worker, agree

CONVERTED = ["mobilenet_v2", "efficientnet_b0", "resnet50", "unet", "minilm", "t5_small", "lstm_tagger"]
CONVERTED += ["vit", "distilgpt2", "tiny_mlp"]
BATCHES = [1, 8]


def repeated(inputs: Path, batch: int, folder: Path) -> Path:
    path = folder / f"batch{batch}{inputs.suffix}"
    if inputs.suffix == ".json":
        request = json.loads(inputs.read_text())["inputs"]
        path.write_text(json.dumps({"inputs": {name: rows * batch for name, rows in request.items()}}))
    else:
        arrays: Arrays = {name: np.repeat(array, batch, 0) for name, array in np.load(inputs).items()}
        np.savez(path, **arrays)
    return path


class Model:
    def __init__(self, setup: Setup, name: str) -> None:
        self.setup, self.folder = setup, setup.zoo / name
        self.saved = self.folder / "model"
        meta = json.loads((self.folder / "model.json").read_text())
        self.signature, self.tolerance = meta["signature"], (meta["rtol"], meta["atol"])
        self.inputs = next(self.folder.glob("case0/inputs.*"))
        self.onnx = None
        if name in CONVERTED:
            self.onnx = setup.prepared(f"{name}.onnx", "onnx", self.saved, self.signature)
        self.result: dict[str, Any] = {"start": {}, "latency": {}, "differs": [], "refused": {}}

    def measure(self, batches: list[int]) -> dict[str, Any]:
        # Every runtime finds its files in memory.
        for path in [*self.saved.rglob("*.*"), *filter(None, [self.onnx])]:
            path.read_bytes()
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            workers = self.start(stack, Path(scratch, "model.hlopkg"))
            inputs = {batch: repeated(self.inputs, batch, Path(scratch)) for batch in batches}
            for batch, path in inputs.items():
                self.check(workers, batch, path)
            for batch, path in inputs.items():
                self.result["latency"][str(batch)] = self.take_turns(workers, batch, path)
        self.result["operations"] = self.operations(self.inputs)
        return self.result

    def first_result(self, name: str, worker: Worker) -> dict[str, float]:
        figures = worker.first_result(self.inputs)
        if not agree(worker.outputs()[0], dict(np.load(self.folder / "case0/expected.npz")), *self.tolerance):
            self.result["differs"].append(f"{name}, first result")
        return figures

    def start(self, stack: ExitStack, bundle: Path) -> dict[str, Worker]:
        """Times a fresh process of each runtime, and keeps those that warm calls need."""
        setup, signature, starts = self.setup, self.signature, self.result["start"]
        arguments = [self.saved, "--signature", signature, "--inputs", self.inputs, "-o", bundle]
        self.result["compile"] = setup.compile(*arguments)

        quick: dict[str, Callable[[], Worker]] = {"bundle": partial(setup.tf2hlo, bundle, signature)}
        if self.onnx:
            quick["onnx"] = partial(setup.peer, self.onnx, signature, "onnx")
        samples: dict[str, list[dict[str, float]]] = {name: [] for name in quick}
        for _ in range(setup.rounds):
            for name, begin in quick.items():
                with begin() as worker:
                    samples[name].append(self.first_result(name, worker))
        for name, runs in samples.items():
            starts[name] = {field: median(run[field] for run in runs) for field in runs[0]}

        workers = {}
        for name, open_model in [("tensorflow", partial(setup.peer)), ("tf2hlo", partial(setup.tf2hlo))]:
            workers[name] = stack.enter_context(open_model(self.saved, signature))
            starts[name] = self.first_result(name, workers[name])
        # XLA has no strings, and TensorFlow's process ends if it is given some.
        if self.inputs.suffix != ".json":
            workers["xla"] = workers["tensorflow"]
        if any(self.folder.glob("case0/expected_step*.npz")):
            # Calls change this model's variables, so each runtime has its own and makes the same calls.
            workers["xla"] = stack.enter_context(setup.peer(self.saved, signature))
            workers["xla"].call([self.inputs])
        if "onnx" in quick:
            workers["onnx"] = stack.enter_context(quick["onnx"]())
        if self.onnx:
            workers["openvino"] = stack.enter_context(setup.peer(self.onnx, signature, "openvino"))
        return workers

    def check(self, workers: dict[str, Worker], batch: int, inputs: Path) -> None:
        """Compiles for this batch, and compares with plain TensorFlow."""
        outputs = {}
        for name, worker in workers.items():
            try:
                worker.call([inputs], xla=name == "xla")
                [outputs[name]] = worker.outputs()
            except Refused as why:
                if name not in ("xla", "openvino"):
                    raise
                self.result["refused"][f"{name}, batch {batch}"] = str(why)[:300]
        differing = [
            name for name in outputs if not agree(outputs[name], outputs["tensorflow"], *self.tolerance)
        ]
        self.result["differs"] += [f"{name}, batch {batch}" for name in differing]

    def take_turns(self, workers: dict[str, Worker], batch: int, inputs: Path) -> dict[str, float]:
        able = [name for name in workers if f"{name}, batch {batch}" not in self.result["refused"]]
        return self.setup.take_turns({name: workers[name] for name in able}, inputs)

    def operations(self, inputs: Path) -> float:
        """The additions and multiplications of a call, as the profile counts them."""
        command = [
            self.setup.built / "tf2hlo",
            "bench",
            self.saved,
            "--signature",
            self.signature,
            "--inputs",
            inputs,
        ]
        command += ["--profile", "--json", "--iterations=1", "--warm-up=0"]
        [timing] = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
        return float(sum((part["gflops"] or 0) * part["ms"] * 1e6 for part in timing["profile"]["parts"]))
