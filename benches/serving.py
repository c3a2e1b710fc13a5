"""Requests a second from `tf2hlo serve`, beside TensorFlow behind grpcio, and with and without batching."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peer
from servers import Server, request
from workers import PAUSE_SECONDS, Arrays, Refused, Setup, agree

CLIENTS, BATCHED_CLIENTS = 8, 32
# Long enough for the programs that changing sizes lead to.
WARM_SECONDS = 15
TURN_SECONDS = 3
TOLERANCE = (1e-4, 1e-4)
Turn = Callable[[float], dict[str, Any]]


def under_load(server: Server, requests: list[bytes], clients: int, seconds: float) -> dict[str, Any]:
    report = server.load(requests, clients, seconds)
    if failed := {it["status"] for it in report.pop("outcomes")} - {"0"}:
        raise Refused(f"requests ended with the statuses {failed}")
    return report


def take_turns(setup: Setup, turns: dict[str, Turn]) -> dict[str, Any]:
    """For each, the turn with the median rate."""
    reports: dict[str, list[dict[str, Any]]] = {name: [] for name in turns}
    for seconds in [WARM_SECONDS, *[TURN_SECONDS] * setup.rounds]:
        for name, turn in turns.items():
            time.sleep(PAUSE_SECONDS)
            reports[name].append(turn(seconds))
    return {
        name: sorted(own[1:], key=lambda it: it["rate"])[setup.rounds // 2] for name, own in reports.items()
    }


def compare(setup: Setup, model: Path, calls: list[Arrays], clients: int, batching: bool) -> dict[str, Any]:
    requests = [request(inputs).SerializeToString() for inputs in calls]
    with ExitStack() as stack:
        servers = {"baseline": Server.baseline(setup, model), "tf2hlo": Server.ours(setup, model)}
        if batching:
            servers["batching"] = Server.ours(setup, model, "--enable_batching")
        turns: dict[str, Turn] = {
            name: partial(under_load, stack.enter_context(it), requests, clients)
            for name, it in servers.items()
        }
        if not any(isinstance(it, list) for it in calls[0].values()):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            files = [folder / f"{index}.npz" for index in range(len(calls))]
            for file, inputs in zip(files, calls, strict=True):
                np.savez(file, **inputs)
            worker = stack.enter_context(setup.tf2hlo(model, "serving_default"))
            turns["in_process"] = lambda seconds: {"rate": 1e3 / np.mean(worker.call(files, seconds))}
        result = take_turns(setup, turns)
        expected, *ours = (server.answers(requests) for server in servers.values())
        differing = sum(
            not agree(*pair, *TOLERANCE) for answers in ours for pair in zip(answers, expected, strict=True)
        )
    return result | {"clients": clients, "differing": differing}


def measure(setup: Setup) -> dict[str, Any]:
    rng, zoo = np.random.default_rng(0), setup.zoo
    row = {name: it[:1] for name, it in np.load(zoo / "tiny_mlp/case0/inputs.npz").items()}
    examples = [
        peer.read(str(path)) for path in sorted(setup.prepared("requests", "requests", 1000).iterdir())[:200]
    ]
    text = dict(np.load(zoo / "minilm/case0/inputs.npz"))
    texts = [
        {name: np.resize(it[0], (1, length)) for name, it in text.items()}
        for length in rng.integers(8, 129, 100)
    ]
    rows = [{"x": rng.standard_normal((1, 1024), np.float32)} for _ in range(100)]
    return {
        "tiny_mlp": compare(setup, zoo / "tiny_mlp/model", [row], CLIENTS, False),
        "wide_deep": compare(setup, zoo / "wide_deep/model", examples, CLIENTS, False),
        "minilm": compare(setup, zoo / "minilm/model", texts, CLIENTS, False),
        "dense": compare(setup, setup.prepared("dense", "dense", 1024, 0), rows, BATCHED_CLIENTS, True),
    }
