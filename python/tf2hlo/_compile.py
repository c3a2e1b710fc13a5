"""Compiling a model ahead of time."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from numpy.typing import ArrayLike

from . import _native
from ._arrays import Given, given
from ._model import Path, Precision, names

Shapes = Mapping[str, Sequence[int | str]]
Inputs = Mapping[str, ArrayLike]
Emit = Literal["bundle", "tf", "chlo", "stablehlo", "hlo", "vhlo"]


def compile(
    path: Path,
    output: Path,
    *,
    shapes: Shapes | Sequence[Shapes] = (),
    inputs: Inputs | Sequence[Inputs] = (),
    ranges: Mapping[str, tuple[int, int]] | None = None,
    signature: str | Sequence[str] = (),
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

    Each mapping of `shapes`, and each of example `inputs`, adds a program to every signature and target.
    A size may be a name, whose least and greatest value are in `ranges`. A bundle is for the CPU by default.
    A stage is of one program, for no target by default, and its sizes need no ranges.
    """
    if emit not in get_args(Emit):
        raise _native.Error(f"`emit` is {emit!r}, expected one of {get_args(Emit)}")
    if vhlo_version is not None and emit != "vhlo":
        raise _native.Error('`vhlo_version` needs emit="vhlo"')
    variants: list[tuple[dict[str, list[int | str]], list[Given]]] = []
    for sizes in [shapes] if isinstance(shapes, Mapping) else shapes:
        variants.append(({name: list(dims) for name, dims in sizes.items()}, []))
    for example in [inputs] if isinstance(inputs, Mapping) else inputs:
        variants.append(({}, given(example, {})))
    ranges = dict(ranges or {})
    named = {
        size for sizes, _ in variants for dims in sizes.values() for size in dims if isinstance(size, str)
    }
    for name in sorted(named ^ ranges.keys() if emit == "bundle" else ranges.keys() - named):
        raise _native.Error(
            f"a bundle needs a range for the size `{name}`, as in ranges={{{name!r}: (1, 64)}}"
            if name in named
            else f"`ranges` has `{name}`, and no shape has that size"
        )
    for name, ends in ranges.items():
        if isinstance(ends, range) or len(ends) != 2:
            raise _native.Error(f"the range of `{name}` is {ends!r}, expected its least and greatest size")
    signatures: list[str | None] = [*names(signature)] or [None]
    programs = [(name, *variant) for name in signatures for variant in variants or [({}, [])]]
    if emit != "bundle" and max(len(programs), len(names(target))) > 1:
        raise _native.Error(f"emit={emit!r} writes one program, so give one signature, shape and target")
    build: dict[str, object] = {
        "portable": portable,
        "emit": emit,
        "embed_weights": embed_weights,
        "vhlo_version": vhlo_version,
        "targets": names(target) or (["cpu"] if emit == "bundle" else []),
        "ranges": {name: tuple(ends) for name, ends in ranges.items()},
        "plugin": plugin,
        "precision": precision,
        "keep_f32": names(keep_f32),
        "replicas": replicas,
        "partitions": partitions,
        "unchecked": unchecked,
    }
    _native.compile((path, names(tags), names(fetch), names(feed)), output, programs, build)
