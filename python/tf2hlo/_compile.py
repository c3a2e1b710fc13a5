"""Compiling a model ahead of time."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from numpy.typing import ArrayLike

from . import _native
from ._arguments import checked
from ._arrays import Given, given, ports_of
from ._model import Path, Precision, names
from ._objects import Source, Specs, is_saved, saved

Shapes = Mapping[str, Sequence[int | str | None]]
Ranges = Mapping[str, tuple[int, int]]
Inputs = Mapping[str, ArrayLike]
Emit = Literal["bundle", "tf", "chlo", "stablehlo", "hlo", "vhlo"]


# The ranges that a size of None gets on the first axis, and on any other.
_ROWS, _LENGTHS = (1, 64), (1, 512)


def _named(shapes: Shapes, defaults: dict[str, tuple[int, int]]) -> dict[str, list[int | str]]:
    """Gives each None a name, and notes that name's default range."""

    def size(name: str, axis: int, given: int | str | None) -> int | str:
        if isinstance(given, str):
            return given
        if given is not None:
            if not 0 <= given < 2**63:
                raise _native.Error(
                    f"the shape of `{name}` has the size {given}; write None for an open size"
                )
            return given
        symbol = "batch" if axis == 0 else f"{name}_{axis}"
        defaults[symbol] = _LENGTHS if axis else _ROWS
        return symbol

    return {name: [size(name, *it) for it in enumerate(dims)] for name, dims in shapes.items()}


def _declared(source: "_native.Source", signature: str | None) -> Shapes:
    """The shapes of a signature's inputs, as far as their ranks are known."""
    inputs = ports_of(json.loads(_native.signature(source, signature)), "inputs")
    return {name: it.shape for name, it in inputs.items() if it.shape is not None}


def _ranges(programs: "list[_native.Program]", given: Ranges, defaults: Ranges, are_needed: bool) -> Ranges:
    assumed = {name: ends for name, ends in defaults.items() if are_needed and name not in given}
    ranges = {**assumed, **given}
    named = {
        size for _, sizes, _ in programs for dims in sizes.values() for size in dims if isinstance(size, str)
    }
    for name in sorted(named ^ ranges.keys() if are_needed else ranges.keys() - named):
        raise _native.Error(
            f"a bundle needs a range for the size `{name}`, as in ranges={{{name!r}: (1, 64)}}"
            if name in named
            else f"`ranges` has `{name}`, and no shape has that size"
        )
    for name, ends in ranges.items():
        if isinstance(ends, range) or len(ends) != 2 or any(abs(end) >= 2**63 for end in ends):
            raise _native.Error(f"the range of `{name}` is {ends!r}, expected its least and greatest size")
    if assumed:
        warnings.warn(
            f"the bundle takes the open sizes within ranges={assumed}; pass that to change them", stacklevel=4
        )
    return {name: (least, most) for name, (least, most) in ranges.items()}


@checked
def compile(
    path: Source,
    output: Path,
    *,
    shapes: Shapes | Sequence[Shapes] = (),
    inputs: Inputs | Sequence[Inputs] = (),
    ranges: Ranges | None = None,
    signature: str | Sequence[str] = (),
    input_signature: Specs = None,
    target: str | Sequence[str] = (),
    tags: str | Sequence[str] = (),
    fetch: str | Sequence[str] = (),
    feed: str | Sequence[str] = (),
    plugin: Path | None = None,
    precision: Precision = "f32",
    keep_f32: str | Sequence[str] = (),
    replicas: int = 0,
    partitions: int = 0,
    unchecked: bool = False,
    portable: bool = False,
    emit: Emit = "bundle",
    embed_weights: bool = False,
    vhlo_version: str | None = None,
) -> None:
    """Writes a bundle or one stage, whole or not at all. The options are those of `tf2hlo compile`.

    `path` and `input_signature` are as in `load`. A Python object or a Keras file needs no `shapes`.
    Each mapping of `shapes`, and each of example `inputs`, adds a program to every signature and target.
    A size may be a name, whose least and greatest value are in `ranges`. None is a name with a default range.
    A bundle is for the CPU by default.
    A stage is of one program, for no target by default, and its sizes need no ranges.
    """
    if emit not in get_args(Emit):
        raise _native.Error(f"`emit` is {emit!r}, expected one of {get_args(Emit)}")
    if vhlo_version is not None and emit != "vhlo":
        raise _native.Error('`vhlo_version` needs emit="vhlo"')
    with saved(path, input_signature) as readable:
        source = (readable, names(tags), names(fetch), names(feed))
        defaults: dict[str, tuple[int, int]] = {}
        variants: list[tuple[dict[str, list[int | str]], list[Given]]] = [
            *((_named(it, defaults), []) for it in ([shapes] if isinstance(shapes, Mapping) else shapes)),
            *(({}, given(it, {})) for it in ([inputs] if isinstance(inputs, Mapping) else inputs)),
        ]
        programs: list[_native.Program] = []
        signatures: list[str | None] = [*names(signature)] or [None]
        for name in signatures:
            declared = {} if variants or is_saved(path) else _declared(source, name)
            programs += [(name, *variant) for variant in variants or [(_named(declared, defaults), [])]]
        if emit != "bundle" and max(len(programs), len(names(target))) > 1:
            raise _native.Error(f"emit={emit!r} writes one program, so give one signature, shape and target")
        build: dict[str, object] = {
            "portable": portable,
            "emit": emit,
            "embed_weights": embed_weights,
            "vhlo_version": vhlo_version,
            "targets": names(target) or (["cpu"] if emit == "bundle" else []),
            "ranges": _ranges(programs, ranges or {}, defaults, emit == "bundle"),
            "plugin": plugin,
            "precision": precision,
            "keep_f32": names(keep_f32),
            "replicas": replicas,
            "partitions": partitions,
            "unchecked": unchecked,
        }
        _native.compile(source, output, programs, build)
