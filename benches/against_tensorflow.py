"""Time tf2hlo beside TensorFlow on whole models, in one run, and check that they agree.

Usage: python benches/against_tensorflow.py BINARY FOLDER...    (needs TensorFlow 2.21)

Each folder holds a SavedModel in model/ and its inputs in case0/inputs.npz. The two take turns, and
each figure is the median over the rounds. Both are timed from host inputs to host outputs.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tensorflow as tf

WARM_UP_CALLS = 3


def time_calls(call: Callable[[], Any], iterations: int) -> float:
    times = []
    for _ in range(WARM_UP_CALLS + iterations):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return median(times[WARM_UP_CALLS:])


def tf2hlo(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [str(argument) for argument in arguments], check=True, capture_output=True, text=True
    )


def compile_times(report: str) -> tuple[float, float]:
    """Everything before PJRT, and PJRT's own compile, from the outermost lines of --timings."""
    stages = re.findall(r"^ *([\d.]+) ms  (\S.*)$", report, re.MULTILINE)
    before = sum(float(ms) for ms, name in stages if name in ("open model", "lower"))
    return before, sum(float(ms) for ms, name in stages if name == "PJRT compile")


def measure(binary: str, folder: Path, rounds: int, iterations: int, scratch: Path) -> str:
    inputs, bundle, outputs = folder / "case0" / "inputs.npz", scratch / "model.hlopkg", scratch / "out.npz"
    model = tf.saved_model.load(str(folder / "model"))
    name = "serving_default" if "serving_default" in model.signatures else next(iter(model.signatures))
    arrays = dict(np.load(inputs))

    def call() -> dict[str, Any]:
        results = model.signatures[name](**{key: tf.constant(array) for key, array in arrays.items()})
        return {key: result.numpy() for key, result in results.items()}

    report = tf2hlo(binary, "compile", folder / "model", "--inputs", inputs, "--timings", "-o", bundle)
    tf2hlo(binary, "run", bundle, "--inputs", inputs, "-o", outputs)
    with np.load(outputs) as actual:
        for key, want in call().items():
            np.testing.assert_allclose(actual[key], want, rtol=1e-4, atol=2e-3)

    ours, theirs = [], []
    for _ in range(rounds):
        bench = tf2hlo(binary, "bench", bundle, "--inputs", inputs, "--iterations", iterations, "--json")
        ours.append(json.loads(bench.stdout)[0]["median_ms"])
        theirs.append(time_calls(call, iterations))
    before, pjrt = compile_times(report.stderr)
    speed = f"{median(theirs):.3g} | {median(ours):.3g} | {median(theirs) / median(ours):.2f}"
    return f"| {folder.name} | {speed} | {before:.0f} | {pjrt:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=10)
    options = parser.parse_args()
    print("| model | TensorFlow, ms | tf2hlo, ms | speed-up | before PJRT, ms | PJRT compile, ms |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in options.folders:
            print(
                measure(options.binary, folder, options.rounds, options.iterations, Path(scratch)), flush=True
            )


if __name__ == "__main__":
    main()
