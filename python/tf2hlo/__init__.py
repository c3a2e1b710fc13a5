"""Compile TensorFlow models to StableHLO and run them on PJRT devices, without TensorFlow.

>>> model = tf2hlo.load("saved_model")
>>> outputs = model.signatures["serving_default"](image=pixels)
"""

import os

from ._arrays import Port
from ._compile import compile
from ._model import InputShapes, Model, Signature, load
from ._native import VERSION, CheckError, Error, set_threads
from ._ops import register_op
from ._predictor import Predictor
from ._scoring import ScoreOptions

# XLA's plugins otherwise log notices that are meant for their own developers.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

__version__ = VERSION
__all__ = [
    "CheckError",
    "Error",
    "InputShapes",
    "Model",
    "Port",
    "Predictor",
    "ScoreOptions",
    "Signature",
    "compile",
    "load",
    "register_op",
    "set_threads",
]
