"""bf16 and int8 beside f32 and ONNX Runtime's dynamic int8, from bundles at batch 1."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from workers import Setup
from zoo import CONVERTED

MODELS = ["minilm", "t5_small", "distilgpt2", "gpt2_generate", "vit", "resnet50"]
PRECISIONS = ["f32", "bf16", "int8"]


def measure_one(setup: Setup, name: str) -> dict[str, Any]:
    folder = setup.zoo / name
    signature, inputs = (
        json.loads((folder / "model.json").read_text())["signature"],
        folder / "case0/inputs.npz",
    )
    with tempfile.TemporaryDirectory(dir=setup.cache) as scratch, ExitStack() as stack:
        workers, sizes = {}, {}
        for precision in PRECISIONS:
            bundle = Path(scratch, f"{precision}.hlopkg")
            setup.compile(folder / "model", "--inputs", inputs, "--precision", precision, "-o", bundle)
            sizes[precision] = bundle.stat().st_size
            workers[precision] = stack.enter_context(setup.tf2hlo(bundle, signature))
            workers[f"{precision}, AVX2"] = stack.enter_context(
                setup.tf2hlo(bundle, signature, TF2HLO_KERNELS="avx2")
            )
        if name in CONVERTED:
            whole = setup.prepared(f"{name}.onnx", "onnx", folder / "model", signature)
            quantized = setup.prepared(f"{name}-int8.onnx", "quantized", whole)
            workers["onnx"] = stack.enter_context(setup.peer(quantized, signature, "onnx"))
        for worker in workers.values():
            worker.call([inputs])
        return {"ms": setup.take_turns(workers, inputs), "bytes": sizes}


def least_cosine(setup: Setup, precision: str) -> float:
    """Between our embeddings of minilm's sentences and TensorFlow's. Each is the mean over its tokens."""
    folder, cosines = setup.zoo / "minilm", []
    for inputs in sorted(folder.glob("case*/inputs.npz")):
        with tempfile.TemporaryDirectory() as scratch:
            setup.compile(
                folder / "model", "--inputs", inputs, "--precision", precision, "-o", f"{scratch}/m.hlopkg"
            )
            with setup.tf2hlo(Path(scratch, "m.hlopkg"), "serving_default") as worker:
                worker.call([inputs])
                sides = [worker.outputs()[0], np.load(inputs.with_name("expected.npz"))]
        mask = np.load(inputs)["attention_mask"][..., None]
        ours, theirs = ((side["last_hidden_state"] * mask).sum(1) for side in sides)
        cosines += list(
            (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
        )
    return float(min(cosines))


def measure(setup: Setup) -> dict[str, Any]:
    return {
        "models": {name: measure_one(setup, name) for name in MODELS},
        "cosines": {precision: least_cosine(setup, precision) for precision in PRECISIONS[1:]},
    }
