"""Running the rows of a table, and finding those that fail."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from . import _tables
from ._arrays import Array, Port
from ._native import CheckError, Error
from ._tables import Misfit

ERROR_COLUMN = "error"
# The numbers of some rows, with their inputs or their outputs.
Part = tuple[Array, dict[str, Array]]


class ScoreOptions(TypedDict, total=False):
    """The keywords of `score`."""

    inputs: Mapping[str, str | Sequence[str]]
    """The column of an input, if it has another name, or several columns that are its features."""
    keep: str | Sequence[str]
    """Columns, such as ids, that the result has before the outputs."""
    errors: Literal["raise", "mark"]
    """With "mark", a bad row has no outputs, and the reason in a column `error`. A good row has "" there."""
    batch_size: int
    """The most rows of one call. By default all go together."""


def score(
    call: Callable[..., dict[str, Array]],
    takes: Mapping[str, Port],
    gives: Mapping[str, Port],
    table: Any,
    /,
    *,
    inputs: Mapping[str, str | Sequence[str]] | None = None,
    keep: str | Sequence[str] = (),
    errors: str = "raise",
    batch_size: int | None = None,
) -> Any:
    if errors not in ("raise", "mark"):
        raise Error(f'`errors` is {errors!r}, expected "raise" or "mark"')
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise Error(f"`batch_size` is {batch_size!r}, expected 1 or more")
    keep = [keep] if isinstance(keep, str) else list(keep)
    written = [*keep, *gives, *[ERROR_COLUMN] * (errors == "mark")]
    for name in sorted({name for name in written if written.count(name) > 1}):
        raise Error(f"the result would have two columns `{name}`")
    columns = _columns(table, takes, inputs or {})
    lengths = {name: len(rows) for name, rows in columns.items()}
    lengths |= {name: len(_tables.find(table, name)) for name in keep}
    if len(set(lengths.values())) > 1:
        raise Error(f"the columns differ in length: {lengths}")
    count = next(iter(lengths.values()))

    reasons = np.full(count, "", object)

    def reject(row: int, error: Error) -> None:
        if errors == "raise":
            raise Error(f"row {row}: {error}") from None
        reasons[row] = str(error)

    def run(rows: Array, values: dict[str, Array]) -> Iterator[Part]:
        try:
            outputs = call(**values)
        except CheckError as error:
            if errors == "raise":
                raise
            if len(rows) == 1:
                return reject(rows[0], error)
            for half in _split(rows, values, (len(rows) + 1) // 2):
                yield from run(*half)
        else:
            yield rows, outputs

    batches = (
        batch
        for part in _stacked(columns, takes, count, reject)
        for batch in _split(*part, batch_size or count)
    )
    parts = [part for batch in batches for part in run(*batch)]
    added = {name: (_gathered(name, port, parts, count), port) for name, port in gives.items()}
    result = _tables.joined(table, keep, added, reasons != "")
    return _tables.with_text(result, ERROR_COLUMN, reasons) if errors == "mark" else result


def _columns(
    table: Any, ports: Mapping[str, Port], sources: Mapping[str, str | Sequence[str]]
) -> dict[str, Array]:
    for name in sorted(sources.keys() - ports.keys()):
        raise Error(f"`inputs` has `{name}`, and the signature's inputs are: {', '.join(ports)}")
    known, columns = _tables.column_names(table), {}
    for name, port in ports.items():
        if port.optional and name not in sources and name not in known:
            continue
        if port.shape == ():
            raise Error(f"the input `{name}` is a single value, so it cannot be a column")
        source = sources.get(name, name)
        if isinstance(source, str):
            columns[name] = _tables.column(_tables.find(table, source))
            continue
        features = [_tables.column(_tables.find(table, feature)) for feature in source]
        if len({feature.shape for feature in features}) != 1:
            raise Error(f"the columns of `{name}` should be one or more of the same shape")
        # A common type could round large integers, or turn numbers into text.
        is_mixed = len({feature.dtype for feature in features}) > 1
        columns[name] = np.stack([it.astype(object) if is_mixed else it for it in features], axis=1)
    if not columns:
        raise Error("the table has no column for any input of the signature")
    return columns


def _stacked(
    columns: Mapping[str, Array], ports: Mapping[str, Port], count: int, reject: Callable[[int, Error], None]
) -> list[Part]:
    """The rows that fit the inputs, in one part for each combination of shapes."""

    def fitted(rows: slice) -> dict[str, Array]:
        return {name: _tables.fitted(name, values[rows], ports[name]) for name, values in columns.items()}

    try:
        return [(np.arange(count), fitted(slice(None)))] if count else []
    except Misfit:
        alike: dict[object, dict[int, dict[str, Array]]] = defaultdict(dict)
    for row in range(count):
        try:
            values = fitted(slice(row, row + 1))
            alike[tuple(value.shape for value in values.values())][row] = values
        except Misfit as error:
            reject(row, error)
    return [
        (
            np.array(list(rows)),
            {name: np.concatenate([row[name] for row in rows.values()]) for name in columns},
        )
        for rows in alike.values()
    ]


def _split(rows: Array, values: Mapping[str, Array], size: int) -> Iterator[Part]:
    for start in range(0, len(rows), size):
        yield rows[start : start + size], {name: it[start : start + size] for name, it in values.items()}


def _gathered(name: str, port: Port, parts: Sequence[Part], count: int) -> Array:
    """One output of all rows. Rows whose shapes differ or are unknown make an array of objects."""
    for rows, outputs in parts:
        if outputs[name].shape[:1] != (len(rows),):
            raise Error(
                f"the output `{name}` is no column: {len(rows)} rows give shape {list(outputs[name].shape)}"
            )
    shapes: set[Any] = {outputs[name].shape[1:] for _, outputs in parts}
    if not shapes and port.shape is not None and None not in port.shape[1:]:
        shapes = {port.shape[1:]}
    if len(shapes) != 1:
        cells = np.full(count, None, object)
        for rows, outputs in parts:
            cells[rows] = _tables.objects(list(outputs[name]))
        return cells
    blank = b"" if port.dtype == object else 0 if port.dtype.kind in "iub" else np.nan
    whole = np.full((count, *shapes.pop()), blank, port.dtype)
    for rows, outputs in parts:
        whole[rows] = outputs[name]
    return whole[:, 0] if port.shape is not None and port.shape[1:] == (1,) else whole
