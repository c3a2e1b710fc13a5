"""Between tables and arrays. pandas and pyarrow are used only when the caller has imported them."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, Port, typed_as
from ._native import Error


class _Frame(Protocol):
    @property
    def columns(self) -> Any: ...


Table = Mapping[str, Any] | _Frame
AnyTable = TypeVar("AnyTable", bound=Table)


class Misfit(Error):
    """Some row does not fit an input."""


def _is(value: object, module: str, *classes: str) -> bool:
    return isinstance(value, tuple(getattr(sys.modules.get(module), it, ()) for it in classes))


def _is_pandas(table: object) -> bool:
    return _is(table, "pandas", "DataFrame")


def _is_arrow(table: object) -> bool:
    return _is(table, "pyarrow", "Table", "RecordBatch")


def column_names(table: Any) -> list[str]:
    if not (isinstance(table, Mapping) or _is_pandas(table) or _is_arrow(table)):
        raise Error(
            f"expected a dict of columns, a DataFrame or an Arrow table, not a {type(table).__name__}"
        )
    return list(table.column_names if _is_arrow(table) else table.keys())


def find(table: Any, name: str) -> Any:
    known = column_names(table)
    if known.count(name) != 1:
        problem = "more than one column" if name in known else "no column"
        raise Error(f"the table has {problem} `{name}`; its columns are: {', '.join(map(str, known))}")
    values = table[name]
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise Error(f"`{name}` is a single value, expected a column")
    return values


def objects(cells: Sequence[Any]) -> Array:
    return np.fromiter(cells, object, len(cells))


def column(values: Any) -> Array:
    """An array with a row for each cell. Missing cells are None, and those of uneven shape are objects."""
    if _is(values, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_column(values)
    if _is(values, "pandas", "Series") and not isinstance(values.dtype, np.dtype) and values.hasnans:
        return np.asarray(values.astype(object).where(values.notna(), None))
    if isinstance(values, np.ma.MaskedArray):
        return objects(values.tolist())
    return objects(values) if isinstance(values, list | tuple) else np.asarray(values)


def _arrow_column(values: Any) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if values.null_count:
        cells = np.full(len(values), None, object)
        cells[np.asarray(values.is_valid())] = objects(list(_arrow_column(values.drop_null())))
        return cells
    if len(values):
        if isinstance(values, pa.FixedShapeTensorArray):
            return np.asarray(values.to_numpy_ndarray())
        if not pa.types.is_nested(values.type):
            return np.asarray(values.to_numpy(zero_copy_only=False))
        if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = pc.unique(pc.list_value_length(values)).to_pylist()
            if len(lengths) == 1:
                items = _arrow_column(values.flatten())
                return items.reshape(len(values), lengths[0], *items.shape[1:])
    return objects(values.to_pylist())


def fitted(name: str, rows: Array, port: Port) -> Array:
    """Rows as an input takes them. A table's widths are mostly defaults, so numbers take the input's type."""
    sizes = None if port.shape is None else port.shape[1:]
    if rows.shape == (0,):
        return np.empty((0, *(size or 0 for size in sizes or ())), port.dtype)
    is_text = port.dtype == object
    if rows.dtype == object or is_text:
        try:
            rows = np.array(rows.tolist(), object if is_text else None)
        except ValueError as error:
            raise Misfit(f"`{name}` has lists of different lengths") from error
    if is_text or rows.dtype.kind in "OSUTMm":
        for item in rows.flat:
            if item is None or is_text and isinstance(item, float) and np.isnan(item):
                raise Misfit(f"`{name}` is missing a value")
            if is_text and not isinstance(item, str | bytes):
                raise Misfit(f"`{name}` holds a value of type {type(item).__name__}, expected str or bytes")
        if not is_text:
            raise Misfit(f"`{name}` holds a value that is no number of type {port.dtype}")
    else:
        if rows.dtype.kind == "f" and port.dtype.kind in "iu" and (np.abs(rows) >= np.float64(2**53)).any():
            raise Misfit(f"`{name}` holds a float too large to tell which integer it stands for")
        is_flag = "b" in (rows.dtype.kind, port.dtype.kind) and np.isin(rows, (0, 1)).all()
        rows = rows.astype(port.dtype) if is_flag else typed_as(rows, port.dtype)
        if rows.dtype != port.dtype:
            raise Misfit(f"`{name}` holds a number that {port.dtype} cannot hold")
    if rows.ndim == 1 and sizes == (1,):
        rows = rows[:, None]
    if sizes is not None and not _fits(rows.shape[1:], sizes):
        raise Misfit(f"a row of `{name}` has shape {list(rows.shape[1:])}, expected {list(sizes)}")
    return rows


def _fits(shape: Sequence[int], sizes: Sequence[int | None]) -> bool:
    return len(shape) == len(sizes) and all(
        want in (None, size) for size, want in zip(shape, sizes, strict=True)
    )


def has_inputs(value: Any, only: Port | None) -> bool:
    """Whether an argument holds inputs by name. A frame that fits a signature's only input is that matrix."""
    if not (_is_pandas(value) or _is_arrow(value)):
        return isinstance(value, Mapping)
    if only is None or only.shape is not None and not _fits(value.shape, only.shape):
        return True
    return any(np.ndim(cell) > 0 for name in column_names(value) for cell in column(value[name][:1]))


def inputs_of(table: Any, ports: Mapping[str, Port], others: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """A frame may have more columns than there are inputs. A dict may not, like keywords."""
    known = column_names(table)
    for name in sorted(ports.keys() & others.keys() & set(known)):
        raise Error(f"`{name}` is given twice, in the table and by keyword")
    inputs = dict(table) if isinstance(table, Mapping) else {}
    for name, port in ports.items():
        if isinstance(table, Mapping):
            is_column = name in known and bool(port.shape) and not np.isscalar(table[name])
        else:
            is_column = name in known or not port.optional and name not in others
        if is_column:
            inputs[name] = fitted(name, column(find(table, name)), port)
    return {**inputs, **others}


def joined(
    table: Any, keep: Sequence[str], added: Mapping[str, tuple[Array, Port]], is_missing: Array
) -> Any:
    """A table of the same kind, with some of its columns and new ones, in which some rows are missing."""
    if _is_arrow(table):
        arrays = [table[name] for name in keep] + [_to_arrow(*it, is_missing) for it in added.values()]
        return type(table).from_arrays(arrays, [*keep, *added])
    if _is_pandas(table):
        frame = table[list(keep)].copy()
        for name, (rows, _) in added.items():
            frame[name] = _to_pandas(rows, is_missing)
        return frame
    return {name: table[name] for name in keep} | {name: rows for name, (rows, _) in added.items()}


def with_text(table: Any, name: str, texts: Array) -> Any:
    if _is_arrow(table):
        import pyarrow as pa

        return table.append_column(name, pa.array(texts, pa.string()))
    table[name] = texts
    return table


def _to_pandas(rows: Array, is_missing: Array) -> Any:
    import pandas as pd

    if rows.ndim == 1 and (rows.dtype.kind in "fc" or not is_missing.any()):
        return rows
    cells = [None if missing else row for row, missing in zip(rows, is_missing, strict=True)]
    return pd.array(cells) if rows.ndim == 1 and rows.dtype.kind in "iub" else objects(cells)


def _to_arrow(rows: Array, port: Port, is_missing: Array) -> Any:
    """Axes become plain lists, so that every batch has one schema whatever its sizes."""
    import pyarrow as pa

    if port.dtype.kind == "c":
        raise Error("Arrow has no complex numbers; score a dict or a DataFrame instead")
    dtype = np.dtype("f4") if port.dtype.name == "bfloat16" else port.dtype
    item = pa.binary() if dtype.kind == "O" else pa.from_numpy_dtype(dtype)
    if rows.dtype != port.dtype or dtype.kind == "O" and not all(isinstance(row, bytes) for row in rows.flat):
        cells = [None if row is None else np.asarray(row, dtype).tolist() for row in rows]
        rank = len(port.shape) - 1 if port.shape else max(map(np.ndim, rows), default=0)
        for _ in range(rank):
            item = pa.list_(item)
        return pa.array(cells, item)
    array = pa.array(
        rows.astype(dtype, copy=False).ravel(), item, mask=is_missing if rows.ndim == 1 else None
    )
    for axis in reversed(range(1, rows.ndim)):
        offsets = np.arange(np.prod(rows.shape[:axis]) + 1) * rows.shape[axis]
        mask = pa.array(is_missing) if axis == 1 else None
        array = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array, mask=mask)
    return array
