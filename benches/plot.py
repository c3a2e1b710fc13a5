"""The README's plot: each runtime's speed on the zoo at batch 1, as a multiple of TensorFlow's."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from report import TENSORFLOWS, Results, speed_up

RUNTIMES = {
    "onnx": ("ONNX Runtime", "#777777", "s"),
    "openvino": ("OpenVINO", "#e69f00", "^"),
    "tf2hlo": ("tf2hlo", "#0072b2", "o"),
}


def write(results: Results, path: Path) -> None:
    timed = {name: it["latency"]["1"] for name, it in results["models"].items() if "1" in it["latency"]}
    figure = Figure(figsize=(7.5, 1.4 + 0.25 * len(timed)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=1, label="TensorFlow, the better of with and without XLA")
    for runtime, (label, color, marker) in RUNTIMES.items():
        points = {
            row: speed_up(ms, TENSORFLOWS, runtime) or 0
            for row, ms in enumerate(timed.values())
            if runtime in ms
        }
        axes.scatter([*points.values()], [*points], label=label, color=color, marker=marker, zorder=2)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(timed)), timed)
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    axes.set_xlabel("speed at batch 1, over TensorFlow's (further right is faster)")
    axes.set_title(results["machine"], fontsize="medium")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tf2hlo"}):
        figure.savefig(path, metadata={"Date": None})
