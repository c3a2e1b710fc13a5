"""The processes that are timed. Each runtime has its own, which answers one JSON line with another.

| order | answer |
|---|---|
| {"inputs": [FILE...], "seconds": S, "xla": B} | {"ms": [...]}, from calling on the files for S seconds |
| {"outputs": [FILE...]} | the same, once the outputs of the last turn are in these files |

tf2hlo's worker adds its count of compiles. Files are read before the clock starts.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Self

import numpy as np

HERE = Path(__file__).resolve().parent
Arrays = dict[str, Any]
# Idle threads spin for a while, and would take a core from whoever is next.
PAUSE_SECONDS = 0.05

# A process inherits the peak memory of the one that starts it, so a small one stands between.
MEASURE_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Refused(Exception):
    """A runtime cannot run this model."""


class Worker:
    def __init__(self, *command: object, **variables: str) -> None:
        self.log = tempfile.TemporaryFile("w+")
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            env=os.environ | {"TF2HLO_CACHE": "off"} | variables,
        )
        self.compiles = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.log.close()

    def ask(self, **order: object) -> list[float]:
        assert self.process.stdin and self.process.stdout
        # A process that has ended gives no answer, which is reported below.
        with suppress(BrokenPipeError):
            print(json.dumps(order, default=str), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline() or "{}")
        if "ms" not in answer:
            self.log.seek(0)
            raise Refused(answer.get("error") or self.log.read()[-500:])
        self.compiles = answer.get("compiles", 0)
        return list(answer["ms"])

    def call(self, inputs: Sequence[Path], seconds: float = 0, xla: bool = False) -> list[float]:
        return self.ask(inputs=inputs, seconds=seconds, xla=xla)

    def outputs(self, count: int = 1) -> list[Arrays]:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{index}.npz") for index in range(count)]
            self.ask(outputs=paths)
            return [dict(np.load(path)) for path in paths]

    def megabytes(self, field: str) -> float:
        """VmRSS is resident now and VmHWM was at most. Both include the pages of mapped files."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def first_result(self, inputs: Path) -> dict[str, float]:
        self.call([inputs])
        return {"seconds": time.perf_counter() - self.started, "megabytes": self.megabytes("VmHWM")}


@dataclass(frozen=True)
class Setup:
    """What every part of the benchmark needs."""

    built: Path
    zoo: Path
    cache: Path
    rounds: int
    seconds: float

    def tf2hlo(self, model: Path, signature: str, **variables: str) -> Worker:
        return Worker(self.built / "examples" / "worker", model, signature, **variables)

    def peer(self, model: Path, signature: str, peer: str = "tensorflow") -> Worker:
        return Worker(sys.executable, HERE / "peer.py", peer, model, signature, len(os.sched_getaffinity(0)))

    def take_turns(self, workers: dict[str, Worker], inputs: Path) -> dict[str, float]:
        """For each, the median of its turns' median calls."""
        times: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(self.rounds):
            for name, worker in workers.items():
                time.sleep(PAUSE_SECONDS)
                times[name].append(median(worker.call([inputs], self.seconds, name == "xla")))
        return {name: median(rounds) for name, rounds in times.items()}

    def compile(self, *arguments: object, limit: int = 600) -> dict[str, float]:
        """Runs `tf2hlo compile`, and reads the outermost lines of its --timings."""
        command = ["timeout", limit, self.built / "tf2hlo", "compile", *arguments, "--timings"]
        done = subprocess.run(
            [sys.executable, "-S", "-c", MEASURE_PEAK, *map(str, command)], capture_output=True, text=True
        )
        if done.returncode:
            raise Refused(done.stderr[-500:])
        stages = re.findall(r"^ *([\d.]+) ms  (\S.*)$", done.stderr, re.MULTILINE)
        pjrt = sum(float(ms) for ms in re.findall(r"([\d.]+) ms +PJRT compile", done.stderr))
        before = sum(float(ms) for ms, name in stages if name in ("open model", "split", "lower"))
        return {"before_ms": before, "pjrt_ms": pjrt, "megabytes": int(done.stdout.split()[-1]) * 1024 / 1e6}

    def prepared(self, name: str, *recipe: object) -> Path:
        """A file or folder of the cache, which prepare.py makes if it is missing."""
        if not (path := self.cache / name).exists():
            print(f"preparing {name}", file=sys.stderr)
            prepare(path, *recipe)
        return path


def prepare(path: Path, *recipe: object) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        command = [sys.executable, HERE / "prepare.py", Path(folder, path.name), *recipe]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"cannot prepare {path}:\n{done.stderr[-2000:]}")
        Path(folder, path.name).rename(path)


def agree(actual: Arrays, expected: Arrays, rtol: float, atol: float) -> bool:
    def close(got: Any, want: Any) -> bool:
        if want.dtype.kind != "f":
            return np.array_equal(got, want)
        return got.shape == want.shape and np.allclose(got, want, rtol, atol, equal_nan=True)

    return actual.keys() == expected.keys() and all(close(actual[name], expected[name]) for name in expected)
