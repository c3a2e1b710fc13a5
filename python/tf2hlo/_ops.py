"""Ops of one's own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arrays import DTYPES, NAMES, Given, Returned, arrays, given, shape


def register_op(
    name: str, function: Callable[..., Any], results: Mapping[str, DTypeLike] | None = None
) -> None:
    """Makes `function` the kernel of the op `name`, for every model and bundle that is opened from now on.

    It is called as `function(*inputs, **attributes)`, with numpy arrays and a node's attributes, and returns
    an array, a tuple or list of arrays, or None. What it raises makes the call fail with a `CheckError`.
    It is not used for an op that tf2hlo can run itself.

    `results` has the dtype of each output by its name, in the order of the op's definition. It is needed
    only when the model does not tell them. A SavedModel always does.
    """
    if not callable(function):
        raise _native.Error(f"the function for `{name}` is {function!r}, which cannot be called")
    if not isinstance(results, Mapping | None):
        raise _native.Error(f"`results` is {results!r}, expected a dtype for the name of each output")

    def run(inputs: list[Returned], attributes: dict[str, tuple[str, Any]]) -> list[Given]:
        keywords = {key: _attribute(*value) for key, value in attributes.items()}
        returned = function(*arrays(inputs).values(), **keywords)
        values = returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        return given({f"result {index}": value for index, value in enumerate(values)}, {})

    _native.register_op(name, [(key, _dtype(key, value)) for key, value in (results or {}).items()], run)


def _dtype(output: str, dtype: DTypeLike) -> str:
    try:
        known = np.dtype(dtype)
        return "string" if known.kind in "SUT" else NAMES[known]
    except (KeyError, TypeError) as error:
        raise _native.Error(f"the result `{output}` has dtype {dtype!r}, which no tensor has") from error


def _attribute(kind: str, value: Any) -> object:
    match kind:
        case "type":
            return DTYPES[value]
        case "shape":
            return shape(value)
        case "list":
            return [_attribute(*item) for item in value]
    return value
