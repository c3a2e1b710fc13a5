"""Compile TensorFlow models to StableHLO and run them on PJRT devices, without TensorFlow.

>>> model = tf2hlo.load("saved_model")
>>> outputs = model.signatures["serving_default"](image=pixels)
"""

import os

from ._arrays import Port
from ._compile import compile
from ._model import InputShapes, Model, Signature, load, set_threads
from ._native import VERSION, CheckError, Error
from ._ops import register_op
from ._predictor import Predictor
from ._results import Benchmark, Comparison, Summary
from ._scoring import ScoreOptions
from ._tools import bench, compare, inspect

# XLA's plugins otherwise log notices that are meant for their own developers.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

__version__ = VERSION
__all__ = [
    "Benchmark",
    "CheckError",
    "Comparison",
    "Error",
    "InputShapes",
    "Model",
    "Port",
    "Predictor",
    "ScoreOptions",
    "Signature",
    "Summary",
    "bench",
    "compare",
    "compile",
    "inspect",
    "load",
    "register_op",
    "set_threads",
]
