"""Checking arguments, so that a mistake is told in Python's terms."""

import inspect
import operator
import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ._native import Error

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Test = Callable[[Any], bool]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and isinstance(os.fspath(value), str)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and not getattr(value, "shape", ())


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _list_of(test: Test) -> Test:
    return lambda value: (
        isinstance(value, Collection)
        and not isinstance(value, str | bytes | Mapping)
        and all(map(test, value))
    )


def _mapping_to(test: Test) -> Test:
    return lambda value: (
        isinstance(value, Mapping) and all(map(_is_text, value)) and all(map(test, value.values()))
    )


def _one_or_more(test: Test) -> Test:
    return lambda value: test(value) or _list_of(test)(value)


_is_shape = _list_of(lambda size: size is None or _is_text(size) or _is_integer(size))
_EXPECTED: dict[str, tuple[Test, str]] = {
    name: (test, text)
    for names, test, text in [
        ("output plugin", is_path, "a path"),
        ("precision emit vhlo_version", _is_text, "a str"),
        (
            "tags fetch feed keep_f32 signature target device",
            _one_or_more(_is_text),
            "a str or a list of them",
        ),
        ("seed replicas partitions steps iterations warm_up", _is_integer, "an int"),
        ("batch", _one_or_more(_is_integer), "an int or a list of them"),
        ("unchecked portable embed_weights locate profile", lambda it: isinstance(it, bool), "True or False"),
        (
            "rtol atol",
            lambda it: _is_number(it) or _mapping_to(_is_number)(it),
            "a number, or a dict of them by output",
        ),
        ("device_map", _mapping_to(_is_text), 'a dict such as {"GPU:0": "cuda:1"}'),
        ("shapes", _one_or_more(_mapping_to(_is_shape)), 'a dict such as {"image": [None, 224, 224, 3]}'),
        ("ranges", _mapping_to(_list_of(_is_integer)), 'a dict such as {"batch": (1, 64)}'),
        ("inputs expected", _one_or_more(_mapping_to(lambda _: True)), "a dict of arrays by name"),
        ("input_signature", lambda it: isinstance(it, list | tuple), "a list of tf.TensorSpec"),
    ]
    for name in names.split()
}


def wrong_type(name: str, value: object, expected: str) -> TypeError:
    return TypeError(f"`{name}` is {reprlib.repr(value)}, expected {expected}")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Checks each argument whose name has a rule above, unless it is None and that is its default."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*values: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for name, value in signature.bind(*values, **keywords).arguments.items():
            if name not in _EXPECTED or value is None and signature.parameters[name].default is None:
                continue
            test, expected = _EXPECTED[name]
            if not test(value):
                raise wrong_type(name, value, expected)
            if test is _is_integer and not 0 <= operator.index(value) < 2**64:
                raise Error(f"`{name}` is {value}, expected 0 to 2**64 - 1")
        return function(*values, **keywords)

    return call


def one(name: str, value: object) -> None:
    """For an argument of which other functions take a list."""
    if not isinstance(value, str | Mapping | None):
        raise wrong_type(name, value, "just one")
