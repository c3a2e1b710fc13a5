"""Compile the digit reader ahead of time, and run the bundle from Python.

Usage: python examples/predict.py [DEVICE]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tf2hlo

SEVEN = """
............
..########..
........##..
........#...
.......##...
.......#....
......##....
......#.....
.....##.....
.....#......
....##......
............
"""

picture = np.array([[pixel == "#" for pixel in row] for row in SEVEN.split()], np.float32)
device = sys.argv[1] if len(sys.argv) > 1 else "cpu"

with tempfile.TemporaryDirectory() as folder:
    model, bundle = Path(__file__).parent / "digits/model", Path(folder) / "digits.hlopkg"
    tf2hlo.compile(model, bundle, shapes={"picture": [1, 12, 12]}, target=device.partition(":")[0])
    outputs = tf2hlo.load(bundle, device=device).signatures["serving_default"](picture=picture[None])
    print(f"{outputs['digit'][0]} ({outputs['confidence'][0]:.1%})")
