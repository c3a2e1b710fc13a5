"""Compile each model of a zoo with only its first case's inputs, and lay the bundles out as a zoo.

Usage: python tests/zoo_bundles.py BINARY ZOO FOLDER

An axis whose size differs between a model's cases gets a range from the least to the most.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np


def shapes(inputs):
    if inputs.suffix == ".npz":
        with np.load(inputs) as arrays:
            return {name: array.shape for name, array in arrays.items()}
    lists = json.loads(inputs.read_bytes())["inputs"]
    return {name: np.array(value, object).shape for name, value in lists.items()}


def range_flags(cases):
    """Axes whose sizes are equal in every case share a name."""
    names, flags = {}, []
    for name in cases[0]:
        axes = list(zip(*(case[name] for case in cases), strict=True))
        if any(len(set(sizes)) > 1 for sizes in axes):
            spelled = [
                names.setdefault(sizes, f"size{len(names)}") if len(set(sizes)) > 1 else sizes[0]
                for sizes in axes
            ]
            flags.append(f"--shape={name}={''.join(f'{size},' for size in spelled)}")
    return flags + [f"--range={name}={min(sizes)}..{max(sizes)}" for sizes, name in names.items()]


def main():
    binary, zoo, folder = sys.argv[1:]
    for model in sorted(path.parent for path in Path(zoo).glob("*/model.json")):
        copy = shutil.copytree(model, Path(folder, model.name), ignore=shutil.ignore_patterns("model"))
        inputs = sorted(model.glob("case*/inputs.*"))
        signature = json.loads((model / "model.json").read_text())["signature"]
        command = [binary, "compile", model / "model", "--signature", signature, "--inputs", inputs[0]]
        subprocess.run([*command, *range_flags(list(map(shapes, inputs))), "-o", copy / "model"], check=True)


if __name__ == "__main__":
    main()
