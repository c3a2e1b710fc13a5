"""A stream of wide_deep requests whose batch sizes and list lengths keep changing."""

import json
from statistics import median, quantiles
from typing import Any

from workers import Setup, agree

REQUESTS = 1000
BLOCK = 100


def measure(setup: Setup) -> dict[str, Any]:
    folder = setup.zoo / "wide_deep"
    meta = json.loads((folder / "model.json").read_text())
    requests = sorted(setup.prepared("requests", "requests", REQUESTS).iterdir())
    times: dict[str, list[float]] = {"tensorflow": [], "tf2hlo": []}
    blocks, differing = [], 0
    model = (folder / "model", meta["signature"])
    with setup.peer(*model) as theirs, setup.tf2hlo(*model) as ours:
        for start in range(0, REQUESTS, BLOCK):
            for name, worker in [("tensorflow", theirs), ("tf2hlo", ours)]:
                times[name] += worker.call(requests[start : start + BLOCK])
            pairs = zip(ours.outputs(BLOCK), theirs.outputs(BLOCK), strict=True)
            differing += sum(not agree(*pair, meta["rtol"], meta["atol"]) for pair in pairs)
            blocks.append(
                {"served": start + BLOCK, "compiles": ours.compiles, "megabytes": ours.megabytes("VmRSS")}
            )
    latency = {name: {"median": median(ms), "p99": quantiles(ms, n=100)[98]} for name, ms in times.items()}
    return {"latency": latency, "blocks": blocks, "differing": differing}
