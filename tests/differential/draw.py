"""What a generator draws a random graph from."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

T = TypeVar("T")
# For some inputs, the name of each axis whose size is open.
Axes = dict[str, list[str | None]]

HALVES = [tf.float16, tf.bfloat16]
WIDE_FLOATS = [tf.float32, tf.float64]
FLOATS = [tf.float32, *WIDE_FLOATS, *HALVES]
COMPLEX = [tf.complex64, tf.complex128]
INDICES = [tf.int32, tf.int64]
SIGNED = [tf.int8, tf.int16, *INDICES]
UNSIGNED = [tf.uint8, tf.uint16, tf.uint32, tf.uint64]
INTEGERS = SIGNED + UNSIGNED
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEX
ALL = [*NUMBERS, tf.bool]
WORDS = [b"", b"a", b"b", b"ab", b"A b", b"12", "\u00e9t\u00e9".encode(), b"\xff\x00"]


def as_array(value: Any) -> np.ndarray:
    """Strings become objects of type `bytes`, since NumPy's own string types drop trailing zeros."""
    if np.asarray(value).dtype.kind not in "OSU":
        return np.asarray(value)
    array = np.array(value, object)
    items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    return np.array(items, object).reshape(array.shape)


class Draw:
    """A seeded source of shapes, attributes and inputs, for one graph."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.rng = np.random.default_rng(seed)
        self.feeds: dict[str, np.ndarray] = {}
        self.axes: Axes = {}
        self.sizes: dict[str, int] = {}

    def choice(self, options: Sequence[T]) -> T:
        return options[self.rng.integers(len(options))]

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def between(self, low: int, high: int) -> int:
        """A number from `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def size(self, most: int = 5, empty: bool = True) -> int:
        return 0 if empty and self.chance(0.04) else self.between(1, most)

    def shape(self, least_rank: int = 0, most_rank: int = 4, empty: bool = True) -> list[int]:
        return [self.size(empty=empty) for _ in range(self.between(least_rank, most_rank))]

    def axis(self, rank: int) -> int:
        return self.between(-rank, rank - 1)

    def array(
        self, shape: Sequence[int], dtype: Any, low: float = -4, high: float = 4, special: bool = True
    ) -> np.ndarray:
        """Values from `low` to `high`. With `special`, sometimes NaN, infinities, zeros or limits too."""
        if dtype == tf.string:
            return np.array(np.array(WORDS, object)[self.rng.integers(len(WORDS), size=shape)], object)
        if dtype == tf.bool:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.is_complex:
            real, imag = self.rng.uniform(low, high, (2, *shape))
            return np.asarray(real + 1j * imag, dtype.as_numpy_dtype)
        if dtype.is_integer:
            values = self.rng.integers(max(int(low), dtype.min), min(int(high), dtype.max) + 1, shape)
            extremes = [dtype.min, dtype.max, 0]
        else:
            values = self.rng.uniform(low, high, shape)
            extremes = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        result = np.array(values, dtype.as_numpy_dtype)
        if special and self.chance(0.3):
            where = np.asarray(self.rng.random(shape) < 0.2)
            result[where] = self.rng.choice(np.array(extremes, result.dtype), int(where.sum()))
        return result

    def feed(self, array: Any) -> Any:
        """A placeholder that is fed this array."""
        name, array = f"input{len(self.feeds)}", as_array(array)
        self.feeds[name] = array
        return tf.compat.v1.placeholder(tf.as_dtype(array.dtype), array.shape, name)

    def input(
        self, shape: Sequence[int], dtype: Any, low: float = -4, high: float = 4, special: bool = True
    ) -> Any:
        """A placeholder with random values, or sometimes a constant, which the compiler evaluates."""
        array = self.array(shape, dtype, low, high, special)
        return (
            tf.constant(array, dtype if dtype == tf.string else None)
            if self.chance(0.1)
            else self.feed(array)
        )

    def open_input(
        self, shape: Sequence[int | str], dtype: Any, low: float = -4, high: float = 4, most: int = 7
    ) -> Any:
        """A placeholder in which some sizes are unknown. Equal names are fed equal sizes, up to `most`."""
        sizes = [self.sizes.setdefault(n, self.between(2, most)) if isinstance(n, str) else n for n in shape]
        name = f"input{len(self.feeds)}"
        self.feeds[name] = self.array(sizes, dtype, low, high, special=False)
        self.axes[name] = [size if isinstance(size, str) else None for size in shape]
        return tf.compat.v1.placeholder(dtype, [None if isinstance(n, str) else n for n in shape], name)


Generator = Callable[[Draw], Any]
GENERATORS: dict[str, Generator] = {}


def generator(build: Generator, name: str = "") -> Generator:
    """Register a function that builds a graph and returns the tensors to compare."""
    GENERATORS[f"{build.__module__.rpartition('.')[2]}/{name or build.__name__}"] = build
    return build
