"""Compare programs that have open sizes with TensorFlow, at several sizes in one process.

  sizes.py BINARY [--only REGEX] [--seed N] [--count N] [--keep DIR] [--bundle] [--kernels]

The graphs are those of differential.py. Some axes of their inputs are made unknown, the inputs are cut
or repeated along them, and TensorFlow says what each size gives, or that it fails. A program is made for
the drawn sizes, with garbage in its padding, and then serves every other size that its guards allow.
A generator that names its sizes, as those of families/layers.py do, must also have none of them pinned.

Cutting and repeating can make inputs that the generators avoid, such as a singular matrix. So where a
program for exactly those sizes differs from TensorFlow too, the call is listed as `apart`, and passes.
The example `calls` must be built beside the binary.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from differential import Case, answer, difference, draw_case, judge, load_families, open_session, strings, tf
from draw import GENERATORS, Axes

ROOM = 3
PADDED = {"TF2HLO_TEST_PADDING": str(ROOM), "TF2HLO_CACHE": "off"}
# How many choices of axes are tried for one that TensorFlow can vary.
TRIES = 6


@dataclass
class Series:
    """One graph, and its calls by the value of each named size."""

    axes: Axes
    calls: list[tuple[dict[str, int], Case]]


def choose_axes(inputs: dict[str, np.ndarray], rng: np.random.Generator) -> Axes:
    """Names one or two of the sizes that the inputs have, on most of the axes that have them."""
    sizes = sorted({size for array in inputs.values() for size in array.shape if size})
    chosen, share = rng.permutation(sizes)[: rng.integers(1, 3)], rng.choice([1, 1, 0.6])
    return {
        name: [f"n{size}" if size in chosen and rng.random() < share else None for size in array.shape]
        for name, array in inputs.items()
    }


def values(drawn: dict[str, int], rng: np.random.Generator) -> Iterator[dict[str, int]]:
    """The drawn sizes, their capacities, mixtures below those, 1, 0, and one past a capacity."""
    yield drawn
    yield {name: size + ROOM for name, size in drawn.items()}
    yield {name: size + 1 for name, size in drawn.items()}
    for _ in range(2):
        yield {name: int(rng.integers(1, size + ROOM + 1)) for name, size in drawn.items()}
    yield dict.fromkeys(drawn, 1)
    name = str(rng.choice(list(drawn)))
    yield drawn | {name: 0}
    yield drawn | {name: drawn[name] + ROOM + 1}


def resized(array: np.ndarray, axes: list[str | None], sizes: dict[str, int]) -> np.ndarray:
    for axis, name in enumerate(axes):
        if name:
            array = array.take(np.arange(sizes[name]), axis, mode="wrap")
    return array


def vary(case: Case, axes: Axes, rng: np.random.Generator) -> Series | None:
    """None unless TensorFlow runs the graph at a second size."""
    drawn = {
        name: n for key in axes for name, n in zip(axes[key], case.inputs[key].shape, strict=True) if name
    }
    if not drawn:
        return None
    definition = tf.compat.v1.GraphDef.FromString(case.graph)
    for node in (node for node in definition.node if node.name in axes):
        for dim, name in zip(node.attr["shape"].shape.dim, axes[node.name], strict=False):
            dim.size = -1 if name else dim.size
    calls = []
    with tf.Graph().as_default(), open_session() as session:
        try:
            tf.import_graph_def(definition, name="")
        except ValueError:
            return None
        for index, sizes in enumerate(values(drawn, rng)):
            inputs = {key: resized(array, axes.get(key, []), sizes) for key, array in case.inputs.items()}
            call = replace(case, graph=definition.SerializeToString(), inputs=inputs, expected={}, error=None)
            if answer(session, call):
                calls.append((sizes, call))
            if index == 2 and all(call.error is not None for _, call in calls[1:]):
                return None
    return Series(axes, calls)


def draw_series(name: str, seed: int) -> Series | None:
    case, rng = draw_case(name, seed), np.random.default_rng(seed)
    if not case or case.error is not None or strings(case.inputs) or strings(case.expected):
        return None
    tried = (vary(case, case.axes or choose_axes(case.inputs, rng), rng) for _ in range(TRIES))
    return next(filter(None, tried), None)


def all_series(options: argparse.Namespace) -> Iterator[Series]:
    """TensorFlow crashes on some shapes that do not fit together, so it runs in a process of its own."""
    pool = None
    for name in filter(re.compile(options.only).search, GENERATORS):
        found = 0
        for seed in range(options.seed, options.seed + 3 * options.count):
            pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
            try:
                series = pool.submit(draw_series, name, seed).result()
            except BrokenProcessPool:
                pool = series = None
            if series:
                yield series
                if (found := found + 1) == options.count:
                    break


def run_padded(command: list[str | Path], given: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=given, capture_output=True, text=True, env=os.environ | PADDED, timeout=600
    )


def compile_bundle(
    series: Series, binary: str, graph: Path, bundle: Path
) -> subprocess.CompletedProcess[str]:
    sizes, case = series.calls[0]
    command = [binary, "compile", graph, "-o", bundle, "--fetch", *case.fetches, "--shape"]
    for key, axes in series.axes.items():
        shape = [name or str(size) for name, size in zip(axes, case.inputs[key].shape, strict=True)]
        command += [f"{key}={','.join(shape)}"] * any(axes)
    return run_padded([*command, "--range", *(f"{name}=0..{n + ROOM + 1}" for name, n in sizes.items())])


def fault(case: Case, failure: list[str] | None, folder: Path) -> str | None:
    if case.error is not None:
        return None if failure and failure[0] in ("Invalid", "Check") else f"{failure}, not {case.error}"
    if failure:
        return failure[1]
    with np.load(folder / "actual.npz") as actual:
        return difference(case, dict(actual))


def judge_series(series: Series, options: argparse.Namespace, root: Path) -> Iterator[tuple[str, str]]:
    folders, first = [root / str(index) for index in range(len(series.calls))], series.calls[0][1]
    for folder, (_, case) in zip(folders, series.calls, strict=True):
        case.write(folder)
    model = [folders[0] / "graph.pb", *first.fetches]
    if first.axes:
        inputs = folders[0] / "inputs.npz"
        said = run_padded(
            [options.binary, "run", model[0], "--inputs", inputs, "--fetch", *first.fetches]
        ).stderr
        if set(re.findall(r"pinned by \[(.*)\]", said)) != {""}:
            yield "failed", said.strip()
    if options.bundle:
        model = [root / "model.hlopkg"]
        if (done := compile_bundle(series, options.binary, folders[0] / "graph.pb", model[0])).returncode:
            yield "failed", done.stderr.strip()
            return
    done = run_padded(
        [Path(options.binary).parent / "examples/calls", *model], "".join(f"{it}\n" for it in folders)
    )
    answers = done.stdout.splitlines()
    for (sizes, case), folder, line in zip(series.calls, folders, answers, strict=False):
        if why := fault(case, json.loads(line), folder):
            is_apart = judge(case, options.binary, folder / "exact")[0] in ("wrong", "refused")
            yield "apart" if is_apart else "failed", f"call {folder.name}, {sizes}: {why[:300]}"
        else:
            yield "passed", ""
    if done.returncode:
        yield "failed", f"call {len(answers)} crashed: {done.stderr[:600]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--only", default="", help="just the generators whose FAMILY/NAME matches")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="graphs for each generator")
    parser.add_argument("--keep", help="a folder to keep the graphs that fail in")
    parser.add_argument(
        "--bundle", action="store_true", help="compile a bundle for all the sizes, and call that"
    )
    parser.add_argument(
        "--kernels", action="store_true", help="let the CPU kernels be used, and write the garbage"
    )
    options = parser.parse_args()
    PADDED["TF2HLO_TEST_PADDING"] += ",kernels" * options.kernels
    load_families()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for series in all_series(options):
            name, failed_before = series.calls[0][1].name, counts["failed"]
            folder = Path(options.keep or scratch, name)
            for verdict, why in judge_series(series, options, folder):
                counts[verdict] += 1
                if verdict != "passed":
                    print(f"{verdict:8}{name}: {why}", flush=True)
            if counts["failed"] == failed_before:
                shutil.rmtree(folder)
    print("calls: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "apart", "failed")))
    return int(counts["passed"] == 0 or counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
