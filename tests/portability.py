"""Check that IREE, which shares no code with tf2hlo, compiles and runs the StableHLO that it emits.

Usage: python tests/portability.py BINARY [FOLDER...]

Each folder holds model/, inputs.npz and expected.npz. By default they are some of the fixtures.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from iree import compiler, runtime

MODELS = Path(__file__).parent / "fixtures" / "models"


def check(binary, folder):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.mlir")
        command = [binary, "compile", folder / "model", "--inputs", folder / "inputs.npz"]
        subprocess.run([*command, "--emit", "stablehlo", "--embed-weights", "-o", path], check=True)
        text = path.read_text()
    options = ["--iree-llvmcpu-target-cpu=generic"]
    code = compiler.compile_str(
        text, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=options
    )
    header = next(line for line in text.splitlines() if "func.func @main" in line)
    arguments, results = (re.findall(r'tf2hlo.name = "([^"]*)"', side) for side in header.split("->"))
    inputs = np.load(folder / "inputs.npz")
    outputs = runtime.load_vm_flatbuffer(code, driver="local-sync").main(
        *(inputs[name] for name in arguments)
    )
    outputs = dict(zip(results, outputs if len(results) > 1 else [outputs], strict=True))
    for name, want in np.load(folder / "expected.npz").items():
        np.testing.assert_allclose(outputs[name].to_host(), want, rtol=1e-4, atol=3e-4)
    print(f"{folder.name}: IREE gives TensorFlow's answer")


if __name__ == "__main__":
    for folder in map(Path, sys.argv[2:] or [MODELS / "cnn", MODELS / "legacy", MODELS / "recurrent"]):
        check(sys.argv[1], folder)
