"""Compiling a model ahead of time."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from . import _native
from ._arrays import Given, given
from ._model import Path, Precision, names

Shapes = Mapping[str, Sequence[int | str]]
Inputs = Mapping[str, ArrayLike]


def compile(
    path: Path,
    output: Path,
    *,
    shapes: Shapes | Sequence[Shapes] = (),
    inputs: Inputs | Sequence[Inputs] = (),
    ranges: Mapping[str, tuple[int, int]] | None = None,
    signature: str | Sequence[str] = (),
    target: str | Sequence[str] = "cpu",
    tags: str | Sequence[str] = (),
    fetch: str | Sequence[str] = (),
    feed: str | Sequence[str] = (),
    plugin: Path | None = None,
    precision: Precision = "f32",
    replicas: int = 0,
    partitions: int = 0,
    unchecked: bool = False,
) -> None:
    """Writes a bundle, whole or not at all. The options are those of `tf2hlo compile`.

    Each mapping of `shapes`, and each of example `inputs`, adds a program to every signature and target.
    A size may be a name, whose least and greatest value are in `ranges`.
    """
    variants: list[tuple[dict[str, list[int | str]], list[Given]]] = []
    for sizes in [shapes] if isinstance(shapes, Mapping) else shapes:
        variants.append(({name: list(dims) for name, dims in sizes.items()}, []))
    for example in [inputs] if isinstance(inputs, Mapping) else inputs:
        variants.append(({}, given(example, {})))
    ranges = dict(ranges or {})
    named = {
        size for sizes, _ in variants for dims in sizes.values() for size in dims if isinstance(size, str)
    }
    for name in sorted(named ^ ranges.keys()):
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
    build: dict[str, object] = {
        "targets": names(target) or ["cpu"],
        "ranges": {name: tuple(ends) for name, ends in ranges.items()},
        "plugin": plugin,
        "precision": precision,
        "replicas": replicas,
        "partitions": partitions,
        "unchecked": unchecked,
    }
    _native.compile((path, names(tags), names(fetch), names(feed)), output, programs, build)
