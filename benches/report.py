"""The benchmark's results as Markdown, with a verdict on each target that was measured."""

from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean
from typing import Any

from growth import PJRT_LIMIT_SECONDS
from zoo import BATCHES, CONVERTED

Results = dict[str, Any]
# What is asked, what was measured, and whether that is enough.
Verdict = tuple[str, str, bool]

# Growth counts as linear if the cost of one unit rises by at most this factor.
LINEAR = 1.2
SERIES = {"nodes": "nodes", "weights": "MB of weights", "tokens": "LSTM steps", "nesting": "nested loops"}


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    return "-" if value is None else str(value)


def table(title: str, header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(map(cell, row))} |" for row in rows]
    head = [*([f"### {title}", ""] if title else []), f"| {header} |", "|" + "---|" * (header.count("|") + 1)]
    return "\n".join(head + lines) if lines else ""


def over_tensorflow(ms: dict[str, float]) -> float:
    return min(ms["tensorflow"], ms.get("xla", ms["tensorflow"])) / ms["tf2hlo"]


def over_onnx(ms: dict[str, float]) -> float | None:
    return ms["onnx"] / ms["tf2hlo"] if "onnx" in ms else None


def at_batch(models: Results, batch: int) -> Results:
    return {name: it["latency"][str(batch)] for name, it in models.items() if str(batch) in it["latency"]}


def model_tables(models: Results) -> Iterator[str]:
    for batch in BATCHES:
        yield table(
            f"Warm calls at batch {batch}, in ms",
            "model | TensorFlow | with XLA | ONNX Runtime | tf2hlo | speed-up over the better TensorFlow"
            " | over ONNX Runtime",
            (
                [
                    name,
                    *map(ms.get, ["tensorflow", "xla", "onnx", "tf2hlo"]),
                    over_tensorflow(ms),
                    over_onnx(ms),
                ]
                for name, ms in at_batch(models, batch).items()
            ),
        )

    def start(model: Results, runtime: str) -> str | None:
        first = model["start"].get(runtime)
        return first and f"{cell(first['seconds'])} s, {first['megabytes']:,.0f} MB"

    yield table(
        "The first result, and peak memory until then",
        "model | TensorFlow | ONNX Runtime | tf2hlo, bundle | tf2hlo, SavedModel | before PJRT, ms"
        " | PJRT compile, ms",
        (
            [name, *(start(model, runtime) for runtime in ["tensorflow", "onnx", "bundle", "tf2hlo"])]
            + [model["compile"]["before_ms"], model["compile"]["pjrt_ms"]]
            for name, model in models.items()
        ),
    )


def worst(target: str, ratios: dict[str, float], least: float) -> Iterator[Verdict]:
    if ratios:
        missed = [name for name in sorted(ratios, key=ratios.__getitem__) if ratios[name] < least]
        shown = missed or [min(ratios, key=ratios.__getitem__)]
        measured = ", ".join(f"{cell(ratios[name])} ({name})" for name in shown)
        yield f"{target}: at least {least:.3g}", measured, not missed


def model_verdicts(models: Results) -> Iterator[Verdict]:
    differs = [f"{name}: {what}" for name, model in models.items() for what in model["differs"]]
    ours = [line for line in differs if "tf2hlo" in line or "bundle" in line]
    yield "Outputs match TensorFlow's", "; ".join(differs) + " differ" if differs else "all do", not ours

    calls = {f"{name}, batch {n}": ms for n in BATCHES for name, ms in at_batch(models, n).items()}
    ratios = {name: over_tensorflow(ms) for name, ms in calls.items()}
    yield from worst("Each model's speed-up over the better TensorFlow", ratios, 1 / 1.05)

    for batch in BATCHES:
        converted = [ms for ms in at_batch(models, batch).values() if "onnx" in ms]
        for peer, ratio, least in [
            ("the better TensorFlow", over_tensorflow, 1.4),
            ("ONNX Runtime", over_onnx, 1),
        ]:
            if converted:
                mean = geometric_mean(ratio(ms) or 0 for ms in converted)
                target = f"Mean speed-up over {peer} at batch {batch}: at least {least}"
                yield target, f"{cell(mean)} ({len(converted)} of {len(CONVERTED)} models)", mean >= least

    for target, peer, source, field, least in [
        ("Time to the first result, ONNX Runtime's over a bundle's", "onnx", "bundle", "seconds", 1),
        ("Time to the first result, TensorFlow's over a bundle's", "tensorflow", "bundle", "seconds", 20),
        ("Peak memory, TensorFlow's over a bundle's", "tensorflow", "bundle", "megabytes", 2),
        ("Time to the first result, TensorFlow's over a SavedModel's", "tensorflow", "tf2hlo", "seconds", 3),
    ]:
        starts = {name: model["start"] for name, model in models.items() if peer in model["start"]}
        ratios = {name: start[peer][field] / start[source][field] for name, start in starts.items()}
        yield from worst(f"{target}", ratios, least)

    if ms := calls.get("tiny_mlp, batch 1"):
        yield from worst("Speed-up of a tiny call", {"tiny_mlp": over_tensorflow(ms)}, 10)


def growth_table(growth: Results) -> str:
    def row(unit: str, run: Results) -> list[object]:
        pjrt = run["pjrt_ms"] or f"over {1000 * PJRT_LIMIT_SECONDS:,}"
        return [f"{run['size']:,.0f} {unit}", run["before_ms"], run["megabytes"], pjrt]

    rows = (row(SERIES[kind], run) for kind, runs in growth.items() for run in runs)
    return table("", "size | before PJRT, ms | peak memory, MB | PJRT compile, ms", rows)


def growth_verdicts(growth: Results) -> Iterator[Verdict]:
    for kind in ["nodes", "weights"]:
        small, large = growth[kind]
        size, time, memory = (large[field] / small[field] for field in ["size", "before_ms", "megabytes"])
        most = LINEAR * size
        target = f"Growth of time and of memory with {size:.0f} times the {kind}: at most {most:.3g}"
        yield target, f"{cell(time)} and {cell(memory)}", max(time, memory) <= most


def stream_table(stream: Results) -> str:
    blocks = stream["blocks"]
    header = " | ".join(["after this many requests", *(f"{block['served']:,}" for block in blocks)])
    rows = [
        ["compiles", *(block["compiles"] for block in blocks)],
        ["memory, MB", *(block["megabytes"] for block in blocks)],
    ]
    ours, theirs = (stream["latency"][name] for name in ["tf2hlo", "tensorflow"])
    return (
        f"{table('', header, rows)}\n\n"
        f"The median request takes {cell(ours['median'])} ms, and {cell(theirs['median'])} ms in TensorFlow. "
        f"The 99th percentiles, with compiles,\nare {cell(ours['p99'])} and {cell(theirs['p99'])} ms."
    )


def stream_verdicts(stream: Results) -> Iterator[Verdict]:
    blocks, latency = stream["blocks"], stream["latency"]
    half, last = blocks[len(blocks) // 2 - 1], blocks[-1]
    compiles, grown = last["compiles"] - half["compiles"], last["megabytes"] / half["megabytes"] - 1
    yield "Outputs match TensorFlow's", f"{stream['differing']} differ", not stream["differing"]
    target = "In the second half, no compile and under 5% more memory"
    yield target, f"{compiles} compiles, {grown:+.1%}", compiles == 0 and grown < 0.05
    ratio = latency["tensorflow"]["median"] / latency["tf2hlo"]["median"]
    yield "Speed-up of the median, above 1", cell(ratio), ratio > 1


def shapes_verdicts(shapes: Results) -> Iterator[Verdict]:
    share = shapes["each"] / shapes["weights"]
    measured = f"{share:.1%} ({cell(shapes['each'])} MB, over {shapes['shapes']} shapes)"
    yield "Memory for each further exact shape: at most 5% of the weights", measured, share <= 0.05
    warm, cold = cell(shapes["warm"]), cell(shapes["cold"])
    measured = f"{shapes['compiles']}; {warm} s to the first result, and {cold} s without the cache"
    yield "Compiles in a second process with the cache on disk: none", measured, not shapes["compiles"]


def markdown(results: Results) -> dict[str, str]:
    """The text of each part that was measured."""
    parts: list[
        tuple[str, str, Callable[[Results], Iterable[Verdict]], Callable[[Results], Iterable[str]]]
    ] = [
        ("models", "Fixed shapes", model_verdicts, model_tables),
        ("stream", "Requests with host ops", stream_verdicts, lambda stream: [stream_table(stream)]),
        ("shapes", "Further shapes and second starts of minilm", shapes_verdicts, lambda _: []),
        ("growth", "Growth of compiling", growth_verdicts, lambda growth: [growth_table(growth)]),
    ]
    texts = {}
    for part, title, verdicts, tables in parts:
        if found := results.get(part):
            rows = (
                [target, figure, "met" if met else "**missed**"] for target, figure, met in verdicts(found)
            )
            blocks = [
                f"## {title}",
                results["machine"],
                table("", "target | measured | verdict", rows),
                *tables(found),
            ]
            texts[part] = "\n\n".join(filter(None, blocks)) + "\n"
    return texts
