"""The parts of against_peers.py in order, inside the environment that it installs."""

import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import families
import growth
import imported
import limit
import plot
import precision
import report
import serving
import shapes
import soak
import stream
import threads
import zoo
from workers import Refused, Setup


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = info.partition("model name")[2].partition("\n")[0].strip("\t :")
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else "no AVX2"
    vectors += " with bf16 and VNNI" if "avx512_bf16" in info else ""
    return f"Measured on {len(os.sched_getaffinity(0))} cores ({name}, {vectors})."


def main(options: Namespace) -> None:
    setup = Setup(options.built, options.zoo, options.cache, options.rounds, options.seconds)
    saved = options.cache / "results.json"
    results = json.loads(saved.read_text()) if options.keep else {"models": {}, "failures": {}}
    results["machine"] = machine()

    def record(into: dict[str, Any], name: str, measure: Callable[[], Any]) -> None:
        print(f"measuring {name}", file=sys.stderr)
        into.pop(name, None)
        results["failures"].pop(name, None)
        try:
            into[name] = measure()
        except Refused as why:
            results["failures"][name] = str(why)
        saved.write_text(json.dumps(results, indent=1))

    if "models" in options.parts:
        results["limit"] = limit.measure()
        others = sorted({path.parent.name for path in options.zoo.glob("*/model.json")} - {*zoo.CONVERTED})
        for name in options.models or zoo.CONVERTED + others:
            record(results["models"], name, partial(zoo.Model(setup, name).measure, options.batches))
    # From `serving` on, the parts import TensorFlow into this process, so they come last.
    for module in [imported, precision, stream, shapes, growth, threads, serving, soak]:
        if module.__name__ in options.parts:
            record(results, module.__name__, partial(module.measure, setup))
    for name in families.names(options.workloads) if "families" in options.parts else []:
        record(results.setdefault("families", {}), name, partial(families.measure_one, setup, name))

    for part, text in report.markdown(results).items():
        print(text)
        if options.page:
            marked = rf"<!-- {part} -->\n.*<!-- end of {part} -->"
            before, after = re.split(marked, options.page.read_text(), flags=re.DOTALL)
            options.page.write_text(f"{before}<!-- {part} -->\n{text}<!-- end of {part} -->{after}")
    if options.page and results["models"]:
        plot.write(results, options.page.with_name("speed.svg"))
    if results["failures"]:
        raise SystemExit("\n".join(f"{name} failed: {why}" for name, why in results["failures"].items()))
