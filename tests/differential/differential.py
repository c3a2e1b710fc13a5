"""Compare tf2hlo with TensorFlow's plain CPU kernels on seeded random graphs.

  differential.py run BINARY [--only REGEX] [--seed N] [--count N] [--keep DIR] [--unoptimized]
  differential.py record FAMILY ...    write tests/fixtures/ops/FAMILY.zip, which `cargo test` replays

Each file in families/ registers generators. Where TensorFlow raises an error, tf2hlo must say that the
graph is invalid or that a check failed. A draw that TensorFlow has no kernel for, or rejects as the
graph is built, is skipped. Strings travel as JSON, so a draw that feeds them beside what JSON cannot
spell is skipped too.
"""

import argparse
import base64
import faulthandler
import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# The reference is the plain kernels, not oneDNN's.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")

import tensorflow as tf
from draw import GENERATORS, Axes, Draw, as_array

HERE = Path(__file__).parent
RECORDED_PER_GENERATOR = 3
# Compressed. Most layers that are large enough for the kernels take more.
MAX_RECORDED_BYTES = 100_000
# Both the relative and the absolute tolerance, by the type of the output.
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-4, "float64": 1e-9}
TOLERANCES |= {"complex64": 1e-4, "complex128": 1e-9}


@dataclass
class Case:
    name: str
    graph: bytes
    fetches: list[str]
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    error: str | None
    axes: Axes = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.files().items():
            (folder / name).write_bytes(data)

    def files(self) -> dict[str, bytes]:
        tolerances = {name: tolerance(array) for name, array in self.expected.items()}
        meta: dict[str, Any] = {"fetches": self.fetches, "tolerances": tolerances, "error": self.error}
        for key, arrays in (("string_inputs", self.inputs), ("expected_strings", self.expected)):
            if found := strings(arrays):
                meta[key] = {name: (a.shape, [list(item) for item in a.flat]) for name, a in found.items()}
        return {
            "graph.pb": self.graph,
            "inputs.npz": npz(self.inputs),
            "expected.npz": npz(self.expected),
            "case.json": json.dumps(meta).encode(),
        }


def tolerance(array: np.ndarray) -> float:
    return TOLERANCES.get(array.dtype.name, 0.0)


def strings(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array for name, array in arrays.items() if array.dtype == object}


def nested_shape(array: np.ndarray) -> tuple[int, ...]:
    """As much of the shape as nested lists show."""
    return array.shape[: array.shape.index(0) + 1] if array.size == 0 else array.shape


def fits_json(array: np.ndarray) -> bool:
    return array.dtype.kind != "c" and nested_shape(array) == array.shape


def to_json(value: Any) -> Any:
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    return value if np.isfinite(float(value)) else json.dumps(value)


def from_json(value: Any, like: np.ndarray) -> np.ndarray:
    """JSON has no element types, and no sizes after a zero, so those are taken from `like`."""
    array = np.array(value, object)
    if like.dtype == object:
        items = [base64.b64decode(x["b64"]) if isinstance(x, dict) else x.encode() for x in array.flat]
        array = np.array(items, object).reshape(array.shape)
    elif like.dtype.kind == "c" and array.size:
        array = array.astype(float).view(complex)[..., 0]
    elif tolerance(like):
        array = array.astype(float)
    return (array.reshape(like.shape) if array.shape == nested_shape(like) else array).astype(like.dtype)


def npz(arrays: dict[str, np.ndarray]) -> bytes:
    """The arrays that hold numbers."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, array in arrays.items():
            if array.dtype != object:
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, array)
    return data.getvalue()


def open_session() -> Any:
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(config=config)


def answer(session: Any, case: Case) -> bool:
    """Fills in TensorFlow's outputs or its error. It is false if TensorFlow has no kernel."""
    try:
        outputs = session.run(case.fetches, {f"{key}:0": value for key, value in case.inputs.items()})
        case.expected = {key: as_array(value) for key, value in zip(case.fetches, outputs, strict=True)}
    except (tf.errors.UnimplementedError, tf.errors.NotFoundError):
        return False
    except tf.errors.OpError as error:
        if "No OpKernel" in error.message or "No registered" in error.message:
            return False
        case.error = re.sub(r"(?s).*Detected at node.*\nNode: [^\n]*\n", "", error.message)[:120]
    return True


def draw_case(name: str, seed: int) -> Case | None:
    draw = Draw([zlib.crc32(name.encode()), seed])
    with tf.Graph().as_default() as graph:
        try:
            fetches = [tensor.name for tensor in tf.nest.flatten(GENERATORS[name](draw))]
        except (ValueError, TypeError):
            return None
        if strings(draw.feeds) and not all(map(fits_json, draw.feeds.values())):
            return None
        case = Case(f"{name}/{seed}", graph.as_graph_def().SerializeToString(), fetches, draw.feeds, {}, None)
        case.axes = draw.axes
        with open_session() as session:
            return case if answer(session, case) else None


def is_small(case: Case) -> bool:
    return len(zlib.compress(b"".join(case.files().values()))) <= MAX_RECORDED_BYTES


def draw_cases(name: str, first_seed: int, count: int, only_small: bool = False) -> Iterator[Case]:
    drawn = (draw_case(name, seed) for seed in range(first_seed, first_seed + 30 * count))
    cases = (case for case in drawn if case and (not only_small or is_small(case)))
    found = 0
    for found, case in enumerate(cases, 1):
        yield case
        if found == count:
            return
    if not found:
        sys.exit(f"{name} makes no graph that TensorFlow runs")


def difference(case: Case, actual: dict[str, np.ndarray]) -> str | None:
    for name, want in case.expected.items():
        got = actual[name].view(want.dtype) if actual[name].dtype.kind == "V" else actual[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
        if limit := tolerance(want):
            wide = complex if want.dtype.kind == "c" else float
            close = np.isclose(got.astype(wide), want.astype(wide), limit, limit, equal_nan=True)
        else:
            close = got == want
        if not np.all(close):
            at = tuple(int(i) for i in np.argwhere(~np.asarray(close))[0])
            return f"{name}{list(at)} ({want.dtype}) is {got[at]}, expected {want[at]}"
    return None


def judge(case: Case, binary: str, folder: Path, device: str = "cpu") -> tuple[str, str]:
    case.write(folder)
    inputs = folder / ("inputs.json" if strings(case.inputs) else "inputs.npz")
    outputs = folder / ("actual.json" if strings(case.expected) else "actual.npz")
    if strings(case.inputs):
        inputs.write_text(json.dumps({"inputs": {k: to_json(v.tolist()) for k, v in case.inputs.items()}}))
    command = [binary, "run", str(folder / "graph.pb"), "--inputs", str(inputs)]
    command += ["--error-kind", "--device", device, "-o", str(outputs), "--fetch", *case.fetches]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except subprocess.TimeoutExpired:
        return "crashed", "no answer in time"
    message = " ".join(done.stderr.split())[:300]
    if done.returncode not in (0, 1):
        return "crashed", message
    if case.error is not None:
        if done.returncode and done.stderr.splitlines()[-1] in ("Invalid", "Check"):
            return "passed", ""
        return "refused" if done.returncode else "wrong", f"{message} TensorFlow fails with: {case.error}"
    if done.returncode:
        return "refused", message
    if strings(case.expected):
        lists = json.loads(outputs.read_bytes())["outputs"]
        found = difference(case, {name: from_json(lists[name], want) for name, want in case.expected.items()})
    else:
        with np.load(outputs) as actual:
            found = difference(case, dict(actual))
    return ("wrong", found) if found else ("passed", "")


def judge_optimizer(case: Case, binary: str, folder: Path) -> tuple[str, str]:
    """Expect what the `reference` device gives, which runs no pass of the optimizer."""
    verdict, why = judge(case, binary, folder / "reference", "reference")
    if verdict != "passed":
        return verdict, f"without the optimizer: {why}"
    if case.error is None and not strings(case.expected):
        with np.load(folder / "reference/actual.npz") as actual:
            case.expected = {name: actual[name].view(want.dtype) for name, want in case.expected.items()}
    return judge(case, binary, folder)


def run(options: argparse.Namespace) -> int:
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for name in filter(re.compile(options.only).search, GENERATORS):
            for case in draw_cases(name, options.seed, options.count):
                folder = Path(options.keep or scratch, case.name)
                verdict, why = (judge_optimizer if options.unoptimized else judge)(
                    case, options.binary, folder
                )
                counts[verdict] += 1
                if verdict != "passed":
                    print(f"{verdict:8}{case.name}: {why}", flush=True)
                if not options.keep or verdict == "passed":
                    shutil.rmtree(folder)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "refused", "wrong", "crashed")))
    return int(counts["passed"] == 0 or counts["passed"] < counts.total())


def record(options: argparse.Namespace) -> int:
    for family in options.families:
        with zipfile.ZipFile(HERE.parent / "fixtures" / "ops" / f"{family}.zip", "w") as archive:
            for name in filter(lambda name: name.startswith(f"{family}/"), GENERATORS):
                for case in draw_cases(name, 0, RECORDED_PER_GENERATOR, only_small=True):
                    for file, data in case.files().items():
                        archive.writestr(zipfile.ZipInfo(f"{case.name}/{file}"), data, zipfile.ZIP_DEFLATED)
    return 0


def load_families() -> None:
    for family in sorted((HERE / "families").glob("*.py")):
        importlib.import_module(f"families.{family.stem}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    running = commands.add_parser("run")
    running.add_argument("binary")
    running.add_argument("--only", default="", help="just the generators whose FAMILY/NAME matches")
    running.add_argument("--seed", type=int, default=0, help="the first seed")
    running.add_argument("--count", type=int, default=2, help="graphs for each generator")
    running.add_argument("--keep", help="a folder to keep the cases that fail in")
    running.add_argument(
        "--unoptimized",
        action="store_true",
        help="compare with the unoptimized program, and that with TensorFlow",
    )
    running.set_defaults(command=run)
    recording = commands.add_parser("record")
    recording.add_argument("families", nargs="+")
    recording.set_defaults(command=record)
    options = parser.parse_args()
    # TensorFlow itself crashes on some graphs, and this shows which.
    faulthandler.enable()
    load_families()
    return int(options.command(options))


if __name__ == "__main__":
    sys.exit(main())
