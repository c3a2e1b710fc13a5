"""What `inspect`, `compare` and `bench` return. The fields are those of the commands' JSON."""

import html
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ._arrays import Port, port

Kind = TypeVar("Kind")


@dataclass(frozen=True, repr=False)
class _Printed:
    """It prints as the command's tables. A notebook shows its page, which has the plots."""

    text: str = field(compare=False)
    page: str | None = field(compare=False)

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        if self.page is None:
            return f"<pre>{html.escape(self.text)}</pre>"
        # A frame keeps the page's styles from the notebook's.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox srcdoc="{html.escape(self.page)}" style="{style}"></iframe>'


@dataclass(frozen=True)
class Unsupported:
    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class SignatureSummary:
    name: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    weights: dict[str, Port]
    weight_bytes: int
    ops: dict[str, int]
    unsupported: list[Unsupported]
    clusters: list[str]


@dataclass(frozen=True, repr=False)
class Summary(_Printed):
    signatures: dict[str, SignatureSummary]
    variables: dict[str, Port]


@dataclass(frozen=True)
class Part:
    """A node, a fused group of nodes, or a host op."""

    nodes: list[str]
    kind: str
    runs: int
    ms: float
    share: float
    gflops: float | None


@dataclass(frozen=True)
class Profile:
    parts: list[Part]
    total_ms: float


@dataclass(frozen=True)
class Timing:
    device: str
    batch: int | None
    iterations: int
    load_ms: float
    lower_ms: float
    compile_ms: float
    first_call_ms: float
    min_ms: float
    median_ms: float
    mean_ms: float
    p90_ms: float
    p99_ms: float
    calls_per_second: float
    examples_per_second: float
    peak_memory_bytes: int | None
    speedup: float
    profile: Profile | None


@dataclass(frozen=True, repr=False)
class Benchmark(_Printed):
    timings: list[Timing]


@dataclass(frozen=True)
class Worst:
    """The element with the largest error. Its values are text, as they are printed."""

    error: float | None
    index: list[int]
    actual: str
    expected: str


@dataclass(frozen=True)
class Difference:
    name: str
    type: str
    passed: bool
    mismatch: str | None
    rtol: float
    atol: float
    elements: int
    out_of_tolerance: int
    max_absolute: Worst | None
    max_relative: Worst | None
    top1_agreement: float | None
    cosine: float | None


@dataclass(frozen=True)
class Finding:
    """The first node whose value differs."""

    node: str
    op: str
    difference: Difference


@dataclass(frozen=True)
class DeviceComparison:
    device: str
    passed: bool
    outputs: dict[str, Difference]
    first_difference: Finding | None


@dataclass(frozen=True, repr=False)
class Comparison(_Printed):
    """It is true if all outputs agree, so `assert tf2hlo.compare(...)` works."""

    signature: str
    passed: bool
    baseline: str
    comparisons: list[DeviceComparison]
    timings: list[Timing]

    def __bool__(self) -> bool:
        return self.passed


def of_json(kind: type[Kind], value: Any) -> Kind:
    converted: Kind = _convert(kind, value)
    return converted


def _convert(kind: Any, value: Any) -> Any:
    inner = get_args(kind)
    if value is None or not (inner or is_dataclass(kind)):
        return value
    if kind is Port:
        return port(value)
    if isinstance(kind, UnionType):
        return _convert(inner[0], value)
    if get_origin(kind) is list:
        return [_convert(inner[0], item) for item in value]
    if get_origin(kind) is dict:
        return (
            value if isinstance(value, dict) else {item["name"]: _convert(inner[1], item) for item in value}
        )
    hints = get_type_hints(kind)
    return kind(**{it.name: _convert(hints[it.name], value.get(it.name)) for it in fields(kind)})
