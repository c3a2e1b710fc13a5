"""How the time and memory of compiling grow with a model's nodes, weights and loops."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from workers import Refused, Setup, prepare

NODES = [5_000, 50_000]
HEAVY_LAYERS = [8, 32]
PJRT_LIMIT_SECONDS = 60


def nodes(setup: Setup, count: int, scratch: Path) -> dict[str, Any]:
    graph = [setup.prepared(f"chain{count}.pb", "chain", count), "--fetch", "y", "--target", "cpu"]
    # Stopping at StableHLO keeps PJRT out of the peak memory.
    runs = [setup.compile(*graph, "--emit", "stablehlo", "-o", scratch / "chain.mlir") for _ in range(5)]
    figures = sorted(runs, key=lambda run: run["before_ms"])[len(runs) // 2]
    try:
        pjrt = setup.compile(*graph, "-o", scratch / "chain.hlopkg", limit=PJRT_LIMIT_SECONDS)["pjrt_ms"]
    except Refused as why:
        if "exit status 124" not in str(why):
            raise
        pjrt = None
    return {"size": count, **figures, "pjrt_ms": pjrt}


def weights(setup: Setup, layers: int, scratch: Path) -> dict[str, Any]:
    prepare(model := scratch / "heavy", "heavy", layers)
    size = sum(path.stat().st_size for path in (model / "variables").iterdir()) / 1e6
    figures = setup.compile(model, "-o", scratch / "heavy.hlopkg")
    shutil.rmtree(model)
    return {"size": size, **figures}


def tokens(setup: Setup, length: int, scratch: Path) -> dict[str, Any]:
    np.savez(inputs := scratch / "tokens.npz", tokens=np.ones((1, length), np.int32))
    model = setup.zoo / "lstm_tagger" / "model"
    return {"size": length, **setup.compile(model, "--inputs", inputs, "-o", scratch / "lstm.hlopkg")}


def nesting(setup: Setup, depth: int, scratch: Path) -> dict[str, Any]:
    graph = setup.prepared(f"nested{depth}.pb", "nested_loops", depth)
    return {"size": depth, **setup.compile(graph, "--fetch", "y", "-o", scratch / "nested.hlopkg")}


def measure(setup: Setup) -> dict[str, Any]:
    series = [(nodes, NODES), (weights, HEAVY_LAYERS), (tokens, [128, 1280]), (nesting, [4, 16])]
    with tempfile.TemporaryDirectory(dir=setup.cache) as scratch:
        return {kind.__name__: [kind(setup, size, Path(scratch)) for size in sizes] for kind, sizes in series}
