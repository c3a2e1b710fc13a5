"""The benchmark's results as Markdown."""

from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean
from typing import Any

from growth import PJRT_LIMIT_SECONDS
from zoo import BATCHES

Results = dict[str, Any]

SERIES = {"nodes": "nodes", "weights": "MB of weights", "tokens": "LSTM steps", "nesting": "nested loops"}
TENSORFLOWS, RUNTIMES = ["tensorflow", "xla"], ["onnx", "openvino"]


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    return "-" if value is None else str(value)


def table(title: str, header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(map(cell, row))} |" for row in rows]
    head = [*([f"### {title}", ""] if title else []), f"| {header} |", "|" + "---|" * (header.count("|") + 1)]
    return "\n".join(head + lines) if lines else ""


def speed_up(ms: dict[str, float], peers: list[str], ours: str = "tf2hlo") -> float | None:
    """Over the better of those peers that ran."""
    return min((ms[peer] / ms[ours] for peer in peers if peer in ms), default=None)


def agreement(differs: list[str]) -> str:
    if differs:
        return f"These outputs differ from TensorFlow's: {'; '.join(differs)}."
    return "All outputs agree with TensorFlow's."


def models(results: Results) -> Iterator[str]:
    everything, limit = results["models"], results["limit"]
    differs = [f"{name}: {what}" for name, model in everything.items() for what in model["differs"]]
    yield agreement(differs)
    yield f"The multiply-add limit is {cell(limit / 1e9)} GFLOP/s."
    for batch in BATCHES:
        timed = {
            name: it["latency"][str(batch)] for name, it in everything.items() if str(batch) in it["latency"]
        }
        yield table(
            f"Warm calls at batch {batch}, in ms",
            "model | TensorFlow | with XLA | ONNX Runtime | OpenVINO | tf2hlo"
            " | speed-up over the better TensorFlow | over the better of the other two | share of the limit",
            (
                [
                    name,
                    *map(ms.get, [*TENSORFLOWS, *RUNTIMES, "tf2hlo"]),
                    speed_up(ms, TENSORFLOWS),
                    speed_up(ms, RUNTIMES),
                ]
                + [f"{batch * everything[name]['operations'] / ms['tf2hlo'] * 1e3 / limit:.0%}"]
                for name, ms in timed.items()
            ),
        )
        if converted := [ms for ms in timed.values() if "onnx" in ms]:
            means = [
                geometric_mean(speed_up(ms, peers) or 0 for ms in converted)
                for peers in (TENSORFLOWS, RUNTIMES)
            ]
            yield (
                f"Over the {len(converted)} models that ONNX Runtime ran, the geometric means of the two "
                f"speed-ups are {cell(means[0])} and {cell(means[1])}."
            )

    def start(model: Results, runtime: str) -> str | None:
        first = model["start"].get(runtime)
        return first and f"{cell(first['seconds'])} s, {first['megabytes']:,.0f} MB"

    yield table(
        "Time to the first result, and peak memory",
        "model | TensorFlow | ONNX Runtime | tf2hlo, bundle | tf2hlo, SavedModel | before PJRT, ms"
        " | PJRT compile, ms",
        (
            [name, *(start(model, runtime) for runtime in ["tensorflow", "onnx", "bundle", "tf2hlo"])]
            + [model["compile"]["before_ms"], model["compile"]["pjrt_ms"]]
            for name, model in everything.items()
        ),
    )


def imported(results: Results) -> Iterator[str]:
    rows = (
        [name, it["tensorflow"], it["tf2hlo"], speed_up(it, ["tensorflow"])]
        for name, it in results["imported"].items()
    )
    yield table("", "model | TensorFlow after its import, s | tf2hlo from the SavedModel, s | speed-up", rows)


def precision(results: Results) -> Iterator[str]:
    def row(name: str, ms: dict[str, float], sizes: dict[str, int]) -> list[object]:
        ratios = [ms[f"f32{level}"] / ms[low + level] for level in ["", ", AVX2"] for low in ["bf16", "int8"]]
        shares = [f"{sizes[low] / sizes['f32']:.0%}" for low in ["bf16", "int8"]]
        return [name, ms["f32"], *ratios, speed_up(ms, ["onnx"], "int8"), *shares]

    yield table(
        "",
        "model | f32, ms | speed-up of bf16 | of int8 | of bf16 with AVX2 alone | of int8 with AVX2 alone"
        " | of int8 over ONNX Runtime's | size of the bundle in bf16 | in int8",
        (row(name, it["ms"], it["bytes"]) for name, it in results["precision"]["models"].items()),
    )
    cosines = " and ".join(
        f"{cosine:.4f} in {low}" for low, cosine in results["precision"]["cosines"].items()
    )
    yield f"minilm's embeddings of real sentences keep a cosine with TensorFlow's of at least {cosines}."


def families(results: Results) -> Iterator[str]:
    differs = [name for name, it in results["families"].items() if not it["agrees"]]
    yield agreement(differs)
    rows = (
        [name, it["tensorflow"], it["tf2hlo"], speed_up(it, TENSORFLOWS)]
        for name, it in results["families"].items()
    )
    yield table("", "work | TensorFlow, ms | tf2hlo, ms | speed-up", rows)


def growth(results: Results) -> Iterator[str]:
    def row(unit: str, run: Results) -> list[object]:
        pjrt = run["pjrt_ms"] or f"over {1000 * PJRT_LIMIT_SECONDS:,}"
        return [f"{run['size']:,.0f} {unit}", run["before_ms"], run["megabytes"], pjrt]

    rows = (row(SERIES[kind], run) for kind, runs in results["growth"].items() for run in runs)
    yield table("", "size | before PJRT, ms | peak memory, MB | PJRT compile, ms", rows)


def stream(results: Results) -> Iterator[str]:
    blocks, latency = results["stream"]["blocks"], results["stream"]["latency"]
    header = " | ".join(["after this many requests", *(f"{block['served']:,}" for block in blocks)])
    columns = [("compiles", "compiles"), ("memory, MB", "megabytes")]
    yield table("", header, ([title, *(block[key] for block in blocks)] for title, key in columns))
    ours, theirs = latency["tf2hlo"], latency["tensorflow"]
    yield (
        f"The median request takes {cell(ours['median'])} ms, and {cell(theirs['median'])} ms in TensorFlow. "
        f"The 99th percentiles, with compiles,\nare {cell(ours['p99'])} and {cell(theirs['p99'])} ms. "
        f"Outputs that differ from TensorFlow's: {results['stream']['differing']}."
    )


def shapes(results: Results) -> Iterator[str]:
    it = results["shapes"]
    yield (
        f"Each of {it['shapes']} further exact shapes takes {cell(it['each'])} MB, which is "
        f"{it['each'] / it['weights']:.1%} of the weights.\nWith the cache on disk, a second process makes "
        f"{it['compiles']} compiles and has its first result after {cell(it['warm'])} s; without it, after "
        f"{cell(it['cold'])} s."
    )


def threads(results: Results) -> Iterator[str]:
    rows = ([name, it["ms"], it["busy"], f"{it['idle']:.4f}"] for name, it in results["threads"].items())
    yield table(
        "", "model, threads | call, ms | cores in use during calls | in the half second after them", rows
    )


def serving(results: Results) -> Iterator[str]:
    models = results["serving"]
    yield agreement([name for name, it in models.items() if it["differing"]])

    def row(name: str, it: Results, ours: str) -> list[object]:
        own, theirs, alone = it[ours], it["baseline"], it.get("in_process")
        times = [f"{cell(each['median'])}; {cell(each['p99'])}" for each in [theirs, own]]
        share = f"{own['rate'] / alone['rate']:.0%}" if alone else None
        return [name, it["clients"], theirs["rate"], own["rate"], own["rate"] / theirs["rate"], share, *times]

    rows = [row(name, it, "tf2hlo") for name, it in models.items()]
    yield table(
        "",
        "model | clients | baseline, requests a second | tf2hlo | speed-up"
        " | share of tf2hlo's rate in one process | baseline's median and 99th percentile, ms | tf2hlo's",
        [*rows, row("dense, with batching", models["dense"], "batching")],
    )
    gain = models["dense"]["batching"]["rate"] / models["dense"]["tf2hlo"]["rate"]
    yield f"Batching gives the dense model {cell(gain)} times the rate."


def soak(results: Results) -> Iterator[str]:
    it, kinds = results["soak"], ["right", "refused", "failed", "wrong"]
    yield table(
        "",
        "requests | good, and right | malformed, and refused | good, and failed | answered wrongly",
        ([name, *(f"{it[name.lower()].get(kind, 0):,}" for kind in kinds)] for name in ["gRPC", "REST"]),
    )
    swaps = [swap for swap in range(1, len(it["megabytes"]) + 1) if swap % 4 == 0 or swap < 3]
    header = " | ".join(map(str, ["after this many swaps", *swaps]))
    yield table("", header, [["memory, MB", *(it["megabytes"][swap - 1] for swap in swaps)]])


PARTS: dict[str, tuple[str, Callable[[Results], Iterable[str]]]] = {
    "models": ("Fixed shapes", models),
    "imported": ("Time to the first result, without TensorFlow's import", imported),
    "precision": ("Low precision", precision),
    "families": ("Families of ops and preprocessing layers", families),
    "stream": ("Requests with host ops", stream),
    "shapes": ("Extra shapes and restarts", shapes),
    "growth": ("How compile time scales", growth),
    "threads": ("Threads", threads),
    "serving": ("The server", serving),
    "soak": ("Server soak test", soak),
}


def markdown(results: Results) -> dict[str, str]:
    """The text of each part that was measured."""
    return {
        part: "\n\n".join(filter(None, [f"## {title}", results["machine"], *blocks(results)])) + "\n"
        for part, (title, blocks) in PARTS.items()
        if results.get(part)
    }
