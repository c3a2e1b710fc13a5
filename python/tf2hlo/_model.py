"""A model on a device."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, Unpack

from numpy.typing import ArrayLike

from . import _native, _scoring, _tables
from ._arguments import checked, one, wrong_type
from ._arrays import Array, Given, Port, arrays, given, ports_of
from ._files import Files, unpacked
from ._objects import Source, Specs, is_saved, saved
from ._scoring import ScoreOptions
from ._tables import AnyTable, Table

Path = str | PathLike[str]
Precision = Literal["f32", "tf32", "bf16", "int8"]
_Selection = tuple[list[str], list[str], list[str]]
_Pickled = tuple[dict[str, bytes], _Selection, dict[str, object], dict[str, Array]]


def names(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


@dataclass(frozen=True)
class InputShapes:
    """Sizes of inputs that a bundle takes. `ranges` has the least and greatest value of each name."""

    shapes: dict[str, tuple[int | str, ...]]
    ranges: dict[str, tuple[int, int]]


def _input_shapes(described: dict[str, Any]) -> InputShapes:
    return InputShapes(
        {name: tuple(dims) for name, dims in described["shapes"].items()},
        {name: (ends["start"], ends["end"]) for name, ends in described["ranges"].items()},
    )


class Signature:
    """One way to call a model. Any number of threads may call it at once."""

    def __init__(self, loaded: _native.Loaded, name: str | None) -> None:
        described = json.loads(loaded.signature(name))
        self._loaded = loaded
        self.name: str = described["name"]
        self.inputs: dict[str, Port] = ports_of(described, "inputs")
        self.outputs: dict[str, Port] = ports_of(described, "outputs")
        takes = json.loads(loaded.input_shapes(self.name))
        self.takes: list[InputShapes] | None = None if takes is None else [_input_shapes(it) for it in takes]
        """What a bundle was compiled for. Any other model takes whatever its inputs allow."""

    def __call__(self, /, *values: ArrayLike | Table, **inputs: ArrayLike) -> dict[str, Array]:
        """Takes the inputs by keyword. Or it takes its only input, or a table of them all, without a name."""
        return arrays(self._loaded.run(self.name, self._given(values, inputs)))

    def warm_up(self, /, *values: ArrayLike | Table, **inputs: ArrayLike) -> None:
        """Compiles and runs all that a call with these inputs needs, without changing any variable."""
        self._loaded.warm_up(self.name, self._given(values, inputs))

    def score(self, table: AnyTable, /, **options: Unpack[ScoreOptions]) -> AnyTable:
        """Runs the rows of a dict of columns, a DataFrame or an Arrow table, and returns the same kind.

        It has a row for each of theirs, and a column for each output. `ScoreOptions` has the options.
        """
        scored: AnyTable = _scoring.score(self, self.inputs, self.outputs, table, **options)
        return scored

    def _given(self, values: Sequence[Any], inputs: dict[str, ArrayLike]) -> list[Given]:
        if values:
            required = [name for name, it in self.inputs.items() if not it.optional] or list(self.inputs)
            only = required[0] if len(required) == 1 and required[0] not in inputs else None
            if len(values) == 1 and _tables.has_inputs(
                values[0], None if only is None else self.inputs[only]
            ):
                inputs = _tables.inputs_of(values[0], self.inputs, inputs)
            elif len(values) == 1 and only is not None:
                inputs[only] = values[0]
            else:
                raise _native.Error(
                    f"signature `{self.name}` takes its inputs by keyword: {', '.join(self.inputs)}"
                )
        return given(inputs, self.inputs)

    def __repr__(self) -> str:
        return f"<Signature {self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"


class _Signatures(Mapping[str, Signature]):
    """A signature that cannot be read fails only when it is asked for."""

    def __init__(self, loaded: _native.Loaded) -> None:
        self._loaded = loaded
        self._known: dict[str | None, Signature] = {}

    def find(self, name: str | None) -> Signature:
        if name not in self._known:
            self._known[name] = Signature(self._loaded, name)
        return self._known[name]

    def __getitem__(self, name: str) -> Signature:
        if name not in self._known and name not in self._loaded.names:
            raise KeyError(f"there is no signature `{name}`; expected one of: {', '.join(self)}")
        return self.find(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded.names)

    def __len__(self) -> int:
        return len(self._loaded.names)


class Model:
    """What `load` returns. Its pickle holds its files, its options and its state."""

    def __init__(self, path: Path, selection: _Selection, options: dict[str, object]) -> None:
        self._loaded = _native.Loaded((path, *selection), options)
        self._signatures = _Signatures(self._loaded)
        self._files, self._selection, self._options = Files(self._loaded.files), selection, options

    def __getstate__(self) -> _Pickled:
        return self._files.read(), self._selection, self._options, self.state()

    def __setstate__(self, pickled: _Pickled) -> None:
        files, selection, options, state = pickled
        with unpacked(files) as path:
            Model.__init__(self, path, selection, options)
            self._files.hold()
        if state:
            self.set_state(state)

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._signatures

    def __call__(self, /, *values: ArrayLike | Table, **inputs: ArrayLike) -> dict[str, Array]:
        """Calls `serving_default`, or the only signature."""
        return self._signatures.find(None)(*values, **inputs)

    def warm_up(self, /, *values: ArrayLike | Table, **inputs: ArrayLike) -> None:
        """Warms up `serving_default`, or the only signature."""
        self._signatures.find(None).warm_up(*values, **inputs)

    def score(self, table: AnyTable, /, **options: Unpack[ScoreOptions]) -> AnyTable:
        """Scores a table with `serving_default`, or the only signature."""
        return self._signatures.find(None).score(table, **options)

    def state(self) -> dict[str, Array]:
        """The variables that calls have used or that were set. The rest have their saved values."""
        return arrays(self._loaded.state())

    def set_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Sets variables that signatures write. Nothing changes unless every array fits."""
        if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
            raise wrong_type("state", state, "a dict of arrays by name, as `state()` gives")
        self._loaded.set_state(given(state, {}))


@checked
def load(
    path: Source,
    device: str = "cpu",
    *,
    input_signature: Specs = None,
    tags: str | Sequence[str] = (),
    fetch: str | Sequence[str] = (),
    feed: str | Sequence[str] = (),
    device_map: Mapping[str, str] | None = None,
    plugin: Path | None = None,
    precision: Precision = "f32",
    keep_f32: str | Sequence[str] = (),
    seed: int | None = None,
    replicas: int = 0,
    partitions: int = 0,
    unchecked: bool = False,
) -> Model:
    """Opens a model on a device. It is compiled when it is first called.

    `path` names a SavedModel, a GraphDef, TF-dialect MLIR, a bundle or a Keras file. Or it is a Keras model,
    a `tf.Module`, a `tf.function` or a concrete function, whose variables are copied as they are now.
    `input_signature` says what such an object takes. The other options are those of `tf2hlo run`.
    """
    one("device", device)
    options: dict[str, object] = {
        "device": device,
        "device_map": list((device_map or {}).items()),
        "plugin": plugin,
        "precision": precision,
        "keep_f32": names(keep_f32),
        "seed": seed,
        "replicas": replicas,
        "partitions": partitions,
        "unchecked": unchecked,
    }
    with saved(path, input_signature) as readable:
        model = Model(readable, (names(tags), names(fetch), names(feed)), options)
        if not is_saved(path):
            model._files.hold()
    return model


def set_threads(count: int) -> None:
    """Bounds the threads that compute at once in this process. Call it before a model is loaded."""
    if not hasattr(count, "__index__"):
        raise wrong_type("count", count, "an int")
    _native.set_threads(max(min(count, 2**63 - 1), -(2**63)))
