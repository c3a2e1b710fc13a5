"""What a bound on threads holds to, and what an idle model costs its neighbour."""

import os
import time
from pathlib import Path
from statistics import median
from typing import Any

from workers import Setup, Worker


def cores_used(worker: Worker, seconds: float, work: Any) -> float:
    """The worker's processor time over the time that passes, while `work` takes so many seconds."""

    def used() -> float:
        tasks = Path(f"/proc/{worker.process.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    before, start = used(), time.perf_counter()
    work(seconds)
    return (used() - before) / (time.perf_counter() - start)


def measure(setup: Setup) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name in ["efficientnet_b0", "gpt2_generate"]:
        model, inputs = (
            (setup.zoo / name / "model", "serving_default"),
            [setup.zoo / name / "case0/inputs.npz"],
        )
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            with setup.tf2hlo(*model, TF2HLO_THREADS=str(threads)) as worker:
                worker.call(inputs)
                times: list[float] = []
                busy = cores_used(worker, 1, lambda seconds: times.extend(worker.call(inputs, seconds)))  # noqa: B023
                idle = cores_used(worker, 0.5, time.sleep)
                results[f"{name}, {threads}"] = {"ms": median(times), "busy": busy, "idle": idle}
    return results
