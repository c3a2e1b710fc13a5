"""`inspect`, `compare` and `bench`. Each runs the command in a new process, to measure the model alone."""

import json
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import _native
from ._arguments import checked, one
from ._arrays import given, ports_of
from ._compile import Inputs
from ._messages import respelled
from ._model import Path as AnyPath
from ._model import Precision, names
from ._objects import Source, Specs, is_saved, saved
from ._results import Benchmark, Comparison, Summary, of_json

Names = str | Sequence[str]
FixedShapes = Mapping[str, Sequence[int]]
Tolerance = float | Mapping[str, float]
_DIFFERS = 3


def _flags(name: str, value: object) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, Mapping):
        yield from (f"{flag}={key}={item}" for key, item in value.items())
    elif isinstance(value, bool) or value is None:
        yield from [flag] if value else []
    else:
        yield from (
            f"{flag}={item}" for item in (value if isinstance(value, list | tuple | range) else [value])
        )


def _written(folder: Path, name: str, tensors: Inputs, ports: Mapping[str, Any]) -> Path:
    arrays = given(tensors, ports)
    dtypes = {dtype for _, dtype, _, _ in arrays}
    path = folder / (
        name + (".json" if "string" in dtypes else ".safetensors" if "bf16" in dtypes else ".npz")
    )
    _native.write_tensors(path, arrays)
    return path


def _tensor_files(folder: Path, model: str, options: Mapping[str, Any]) -> dict[str, Path]:
    """Writes `inputs` and `expected`, where they are given."""
    files, signature = {}, None
    for name, side in [("inputs", "inputs"), ("expected", "outputs")]:
        if (tensors := options.get(name)) is None:
            continue
        ports = {}
        # Python's own numbers take the model's types, which only it can tell.
        if not all(hasattr(it, "dtype") for it in tensors.values()):
            source = (model, names(options["tags"]), names(options["fetch"]), names(options["feed"]))
            signature = signature or json.loads(_native.signature(source, options["signature"]))
            ports = ports_of(signature, side)
        files[name] = _written(folder, name, tensors, ports)
    return files


def _run(command: str, source: Source, specs: Specs, **options: Any) -> dict[str, Any]:
    """The command's JSON under `json`, with its text and its page."""
    for name in ["signature", "inputs", "expected", "shapes"]:
        one(name, options.get(name))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="tf2hlo-")))
        path = stack.enter_context(saved(source, specs))
        temporary = {} if is_saved(source) else {path: "the model"}
        if (other := options.get("against")) is not None:
            options["against"] = stack.enter_context(saved(other))
            temporary |= {} if is_saved(other) else {options["against"]: "the other model"}
        options |= _tensor_files(folder, path, options)
        options["shape"] = {
            name: ",".join(map(str, dims)) or "scalar"
            for name, dims in (options.pop("shapes", None) or {}).items()
        }
        options |= {
            "json_file": folder / "result.json",
            "html": None if command == "inspect" else folder / "page.html",
        }
        flags = [flag for name, value in options.items() for flag in _flags(name, value)]
        line = [sys.executable, "-m", "tf2hlo", command, "--error-kind", *flags, "--", path]
        ended = subprocess.run(line, capture_output=True, text=True, errors="replace")

        def tidied(text: str) -> str:
            for spelled, name in temporary.items():
                # The page writes a slash as an entity.
                text = text.replace(spelled, name).replace(spelled.replace("/", "&#x2F;"), name)
            return text

        notes, _, error = ("\n" + tidied(ended.stderr)).partition("\nerror: ")
        for note in notes.split("\nnote: ")[1:]:
            warnings.warn(respelled(note.rstrip()), stacklevel=4)
        if ended.returncode not in (0, _DIFFERS):
            raise _failure(error or f"`tf2hlo {command}` ended with status {ended.returncode}: {notes}")
        page = options["html"] and tidied(options["html"].read_text())
        return {
            "json": json.loads(options["json_file"].read_text()),
            "text": respelled(tidied(ended.stdout)),
            "page": page,
        }


def _failure(text: str) -> _native.Error:
    message, _, last = text.rstrip().rpartition("\n")
    kind: Any = last.lower()
    if kind not in ("file", "invalid", "input", "check", "unsupported", "limit", "device"):
        message, kind = text.partition("\n\nFor more information")[0].rstrip().replace("'--", "' --"), "input"
    error = (_native.CheckError if kind == "check" else _native.Error)(respelled(message))
    error.kind = kind
    return error


@checked
def inspect(
    path: Source,
    *,
    signature: str | None = None,
    input_signature: Specs = None,
    tags: Names = (),
    fetch: Names = (),
    feed: Names = (),
) -> Summary:
    """Lists a model's signatures, weights and ops, and what tf2hlo does not support."""
    ran = _run(
        "inspect",
        path,
        input_signature,
        signature=signature,
        tags=names(tags),
        fetch=names(fetch),
        feed=names(feed),
    )
    return of_json(Summary, ran | ran["json"])


@checked
def compare(
    path: Source,
    inputs: Inputs | None = None,
    *,
    device: Names = (),
    expected: Inputs | None = None,
    against: Source = None,
    rtol: Tolerance | None = None,
    atol: Tolerance | None = None,
    locate: bool = False,
    steps: int = 1,
    iterations: int = 0,
    shapes: FixedShapes | None = None,
    signature: str | None = None,
    input_signature: Specs = None,
    precision: Precision = "f32",
    keep_f32: Names = (),
    seed: int | None = None,
    tags: Names = (),
    fetch: Names = (),
    feed: Names = (),
    plugin: AnyPath | None = None,
) -> Comparison:
    """Compares outputs between devices, such as `["cpu", "tensorflow"]`, models, or with `expected` ones.

    The options are those of `tf2hlo compare`. Without `inputs`, they are drawn at random.
    """
    options = {name: value for name, value in locals().items() if name not in ("path", "input_signature")}
    ran = _run("compare", path, input_signature, **options)
    return of_json(Comparison, ran | ran["json"])


@checked
def bench(
    path: Source,
    inputs: Inputs | None = None,
    *,
    device: Names = "cpu",
    batch: int | Sequence[int] = (),
    iterations: int = 50,
    warm_up: int = 3,
    profile: bool = False,
    shapes: FixedShapes | None = None,
    signature: str | None = None,
    input_signature: Specs = None,
    precision: Precision = "f32",
    keep_f32: Names = (),
    seed: int | None = None,
    tags: Names = (),
    fetch: Names = (),
    feed: Names = (),
    plugin: AnyPath | None = None,
) -> Benchmark:
    """Times calls on each device and at each batch size. With `profile`, it also times each node.

    The options are those of `tf2hlo bench`. Without `inputs`, they are drawn at random.
    """
    options = {name: value for name, value in locals().items() if name not in ("path", "input_signature")}
    ran = _run("bench", path, input_signature, **options)
    return of_json(Benchmark, ran | {"timings": ran["json"]})
