"""A random chain of steps whose results every correct compiler must agree on.

Random ops in a row soon reach a result that hangs on the last bit of a sum, or on the sign of a zero
that nothing specifies. So each step is also run eagerly as the chain grows, twice: as TensorFlow
computes it, and with the errors that tf2hlo is allowed. A step is kept only if the two stay close.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import tensorflow as tf
from draw import Draw
from tensorflow.python.eager.context import eager_mode

# Several times the error of one op, as a share of each element and of the tensor's scale.
ERROR = 5e-7
# A fifth of the tolerance of f32.
MAX_DRIFT = 2e-5
MAX_ELEMENTS = 1 << 19


class Rounding(Enum):
    """How a step's result may differ from TensorFlow's."""

    # It moves or selects elements.
    NONE = auto()
    # Elementwise arithmetic, which must be exact only where it feeds a step of the next kind.
    ARITHMETIC = auto()
    # It jumps, as a cast to an integer does, so its operands must be exact.
    JUMP = auto()
    # A sum or a maximum in any order. It is exact if no partial result rounds, but for the signs of zeros.
    ORDER = auto()
    # It may always differ in the last bits.
    APPROXIMATE = auto()


@dataclass
class Node:
    tensor: Any
    value: np.ndarray
    # The value with the errors that are allowed.
    disturbed: np.ndarray
    # Whether a step that jumps may take it.
    is_exact: bool
    is_used: bool = False

    @property
    def shape(self) -> list[int]:
        return list(self.value.shape)


def is_short(x: np.ndarray) -> bool:
    """Whether the elements have so few bits that their sums do not round."""
    finite = x[np.isfinite(x)]
    return bool(np.all(np.abs(finite) < 2**7) and np.all(finite * 2**12 % 1 == 0))


def evaluate(function: Callable[..., Any], operands: Sequence[np.ndarray]) -> np.ndarray:
    with eager_mode():
        return np.asarray(function(*map(tf.constant, operands)))


class Chain:
    def __init__(self, d: Draw) -> None:
        self.d = d
        self.nodes: list[Node] = []

    def input(self, shape: Sequence[int], has_specials: bool = False) -> Node:
        """Multiples of 1/4, so that the first few products are exact."""
        x = self.d.rng.integers(-8, 9, shape).astype("f4") / 4
        if has_specials:
            x.flat[self.d.rng.integers(x.size, size=3)] = self.d.rng.choice([np.nan, np.inf, -np.inf], 3)
        x[(x == 0) & (self.d.rng.random(shape) < 0.5)] = -0.0
        return Node(self.d.feed(x), x, x, is_exact=True)

    def add(self, name: str, rounding: Rounding, function: Callable[..., Any], *operands: Node) -> bool:
        """Add a step to the graph, unless its result is too large, too uncertain or too dull to check."""
        is_exact = all(x.is_exact for x in operands)
        if rounding == Rounding.JUMP and not is_exact:
            return False
        value = evaluate(function, [x.value for x in operands])
        finite = value[np.isfinite(value)]
        if not 1 < finite.size <= MAX_ELEMENTS or 2 * finite.size < value.size:
            return False
        scale = np.sqrt(np.mean(np.square(finite, dtype=float)))
        if not 0.02 < scale < 30 or np.ptp(finite) == 0:
            return False

        if rounding == Rounding.JUMP:
            given = [np.where(x.value == 0, np.copysign(0, x.disturbed), x.value) for x in operands]
        else:
            given = [x.disturbed for x in operands]
        disturbed = evaluate(function, given)
        is_undisturbed = all(np.array_equal(x.value, x.disturbed, equal_nan=True) for x in operands)
        never_rounds = is_undisturbed and all(map(is_short, [value, *(x.value for x in operands)]))
        if rounding in (Rounding.ORDER, Rounding.APPROXIMATE):
            is_exact = rounding == Rounding.ORDER and is_exact and never_rounds
            flips = (disturbed == 0) & (self.d.rng.random(value.shape) < 0.5)
            disturbed = np.where(flips, -disturbed, disturbed)
        with np.errstate(invalid="ignore"):
            if rounding == Rounding.ARITHMETIC and not never_rounds:
                disturbed = disturbed * (1 + ERROR * self.d.rng.uniform(-1, 1, value.shape)).astype("f4")
            elif rounding in (Rounding.ORDER, Rounding.APPROXIMATE) and not is_exact:
                noise = ERROR * self.d.rng.uniform(-1, 1, value.shape) * (np.abs(value) + scale)
                disturbed = disturbed + np.where(np.isfinite(noise), noise, 0).astype("f4")
        if not np.allclose(disturbed, value, MAX_DRIFT, MAX_DRIFT, equal_nan=True):
            return False

        with tf.name_scope(f"{len(self.nodes)}_{name}"):
            self.nodes.append(Node(function(*(x.tensor for x in operands)), value, disturbed, is_exact))
        for x in operands:
            x.is_used = True
        return True
