"""What each further exact shape of minilm costs in memory, and what the cache on disk saves at a start."""

import json
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from workers import Setup

LENGTHS = range(24, 128, 5)
STARTS = 3


def measure(setup: Setup) -> dict[str, Any]:
    folder = setup.zoo / "minilm"
    model = (folder / "model", json.loads((folder / "model.json").read_text())["signature"])
    whole = folder / "case0" / "inputs.npz"
    weights = sum(path.stat().st_size for path in (folder / "model" / "variables").iterdir()) / 1e6
    with tempfile.TemporaryDirectory() as scratch:
        resident = []
        with setup.tf2hlo(*model, TF2HLO_PADDING="0") as worker:
            for length in LENGTHS:
                request = Path(scratch, "request.npz")
                np.savez(request, **{name: x[:, :length] for name, x in np.load(whole).items()})
                worker.call([request])
                resident.append(worker.megabytes("VmRSS"))

        def start(cache: str) -> tuple[float, int]:
            with setup.tf2hlo(*model, TF2HLO_CACHE=cache) as worker:
                return worker.first_result(whole)["seconds"], worker.compiles

        start(scratch)
        cold, warm = ([start(cache) for _ in range(STARTS)] for cache in ["off", scratch])
    return {
        "shapes": len(resident),
        "weights": weights,
        "first": resident[0],
        "each": (resident[-1] - resident[0]) / (len(resident) - 1),
        "cold": median(seconds for seconds, _ in cold),
        "warm": median(seconds for seconds, _ in warm),
        "compiles": sum(compiles for _, compiles in warm),
    }
