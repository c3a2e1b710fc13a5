"""Between numpy's arrays and what the native module takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import Error

Array = NDArray[Any]
Given = tuple[str, str, tuple[int, ...], Array | list[bytes]]
Returned = tuple[str, str, list[int], ArrayLike, list[bytes]]

DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "string": np.dtype(object),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"c{8 * size}": np.dtype(f"c{size}") for size in (8, 16)},
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(frozen=True)
class Port:
    """An input or output. A size that may vary is None, and so is a shape of unknown rank."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None
    optional: bool


def shape(dims: list[int] | None) -> tuple[int | None, ...] | None:
    return None if dims is None else tuple(None if size < 0 else size for size in dims)


def port(described: Mapping[str, Any]) -> Port:
    return Port(DTYPES[described["dtype"]], shape(described["shape"]), described["optional"])


def ports_of(signature: Mapping[str, Any], side: str) -> dict[str, Port]:
    """The `inputs` or the `outputs` in a signature's JSON."""
    return {it["name"]: port(it) for it in signature[side]}


def given(values: Mapping[str, ArrayLike], ports: Mapping[str, Port]) -> list[Given]:
    return [_given(name, value, ports.get(name)) for name, value in values.items()]


def _given(name: str, value: Any, port: Port | None) -> Given:
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            value = np.from_dlpack(value)
        array = np.asarray(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise Error(f"`{name}` is not an array on the host: {error}") from error
    is_literal = not hasattr(value, "dtype")
    if array.dtype.kind in "OSUT" or is_literal and port is not None and port.dtype == object:
        # numpy's fixed-width strings would drop the zero bytes that end a serialized message.
        items = np.asarray(value, dtype=object).ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise Error(f"`{name}` should hold only numbers, or only str and bytes")
        return (
            name,
            "string",
            array.shape,
            [item.encode() if isinstance(item, str) else item for item in items],
        )
    if is_literal and port is not None:
        array = typed_as(array, port.dtype)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if dtype not in NAMES:
        raise Error(f"`{name}` has dtype {dtype}, which no tensor has")
    return name, NAMES[dtype], array.shape, np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def typed_as(array: Array, dtype: np.dtype[Any]) -> Array:
    """Python's own numbers have no width, so they take the input's where that loses only digits."""
    if array.dtype == dtype or array.dtype.kind not in "iuf" or dtype.kind == "b":
        return array
    with np.errstate(all="ignore"):
        typed = array.astype(dtype)
    rounds = dtype.kind not in "iu" and np.array_equal(np.isfinite(typed), np.isfinite(array))
    return typed if rounds or np.array_equal(typed, array) else array


def arrays(returned: list[Returned]) -> dict[str, Array]:
    return {
        name: (
            np.array(strings, object) if dtype == "string" else np.asarray(data).view(DTYPES[dtype])
        ).reshape(dims)
        for name, dtype, dims, data, strings in returned
    }
