#!/usr/bin/env python3
"""Time tf2hlo beside TensorFlow, TensorFlow with XLA, ONNX Runtime and OpenVINO, and check every output.

It installs the peers into its cache, and prints Markdown. docs/performance.md has the method.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARTS = [
    "models",
    "imported",
    "precision",
    "families",
    "stream",
    "shapes",
    "growth",
    "threads",
    "serving",
    "soak",
]
# One would bring a package that reports its use, and the other a second TensorFlow.
WITHOUT_DEPENDENCIES = ["openvino==2026.5.1", "tensorflow-serving-api==2.21.0"]


def parse() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tf2hlo", "bench")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("zoo", type=Path, help="a folder of NAME/{model/,model.json,case0/{inputs.npz,expected.npz}}")
    add("--models", nargs="+", metavar="NAME", help="default: all of the zoo")
    add("--parts", nargs="*", choices=PARTS, default=PARTS, help="default: all")
    add("--workloads", default="", metavar="REGEX", help="those of the part `families` (default: all)")
    add("--batches", nargs="*", type=int, choices=[1, 8], default=[1, 8], help="default: both")
    add("--rounds", type=int, default=3, help="the turns of each runtime (default: 3)")
    add("--seconds", type=float, default=0.3, help="the least length of a turn (default: 0.3)")
    add("--cache", type=Path, default=cache, help="for the peers, converted models and results.json")
    add("--keep", action="store_true", help="keep the last run's results of what is not measured now")
    add("--built", type=Path, help="a folder with tf2hlo and examples/ (default: build them)")
    add(
        "--page",
        type=Path,
        help="a Markdown file with markers for each part's results; speed.svg goes beside it",
    )
    return parser.parse_args()


def main() -> None:
    options = parse()
    environment = options.cache.resolve() / "venv"
    if Path(sys.prefix) != environment:
        python = environment / "bin" / "python"
        if not python.exists():
            venv.create(environment, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "requirements.txt"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", *WITHOUT_DEPENDENCIES], check=True)
        os.execv(python, [python, *sys.argv])
    if not options.built:
        build = ["cargo", "build", "--release", "--locked", "--bin", "tf2hlo", "--example", "worker"]
        build += ["--example", "load"]
        subprocess.run(build, cwd=HERE.parent, check=True)
        options.built = HERE.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "release"

    import measure

    measure.main(options)


if __name__ == "__main__":
    main()
