"""Launch GPU programs through the real CUDA plugin, on a stand-in for the driver.

Usage: python tests/cuda_standin.py BINARY RUN    where RUN is what `cuda_standin/make` wrote

The stand-in's kernels do nothing, so this checks calls and not answers.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MODELS = Path(__file__).resolve().parent / "fixtures/models"
INTEGER_CONVOLUTION = """!T = tensor<2x2x2x2xi32>
func.func @main(%x: !T) -> !T {
  %y = "tf.Conv2D"(%x, %x) {strides = [1, 1, 1, 1], padding = "SAME"} : (!T, !T) -> !T
  return %y : !T
}"""
BINARY, RUN = map(os.path.abspath, sys.argv[1:])


def compile_for_h100(model, *flags):
    subprocess.run([BINARY, "compile", model, *flags, "--target=cuda:h100", "-o", "m.hlopkg"], check=True)


def run(model, inputs, *flags, status=0, **mock):
    """Gives the GPUs that it touched, and all that it said."""
    environment = os.environ | {"MOCK_LOG": "1", "TF2HLO_CACHE": "off"} | mock
    command = [RUN, BINARY, "run", model, "--inputs", inputs, *(flags or ["--device=cuda"])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-2000:]
    assert status or "launch" in done.stderr and "does not fit" not in done.stderr, done.stderr[-2000:]
    return set(re.findall(r"\[mock\].* on (?:GPU )?(\d+)", done.stderr)), done.stderr


def main():
    for name in ["cnn", "counter", "legacy", "lookup", "recurrent", "training"]:
        inputs = MODELS / name / "inputs.npz"
        compile_for_h100(MODELS / name / "model", "--inputs", inputs)
        _, said = run("m.hlopkg", inputs)
        assert name != "cnn" or "TF2HLO_TUNE=1" in said

    cnn, images = MODELS / "cnn/model", MODELS / "cnn/inputs.npz"
    compile_for_h100(cnn, "--shape=image=n,9,9,3", "--range=n=2..3")
    assert run("m.hlopkg", images, "--device=cuda:1", MOCK_N="2", MOCK_MAJOR0="8")[0] == {"1"}
    assert "cannot open GPU 0" in run("m.hlopkg", images, status=1, MOCK_N="2", MOCK_BUSY="0")[1]

    compile_for_h100(cnn, "--inputs", images, "--replicas=2")
    assert run("m.hlopkg", images, "--device=cuda:1", MOCK_N="3")[0] == {"1", "2"}

    Path("integers.mlir").write_text(INTEGER_CONVOLUTION)
    np.save("x.npy", np.ones([2] * 4, np.int32))
    run("integers.mlir", "x.npy")
    print("every launch went through")


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    main()
