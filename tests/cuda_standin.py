"""Launch GPU programs through the real CUDA plugin, on a stand-in for the driver.

Usage: python tests/cuda_standin.py BINARY RUN [ZOO]    where RUN is what `cuda_standin/make` wrote

The stand-in's kernels do nothing, so this checks calls and not answers.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parent / "fixtures"
MODELS = FIXTURES / "models"
INTEGER_CONVOLUTION = """!T = tensor<2x2x2x2xi32>
func.func @main(%x: !T) -> !T {
  %y = "tf.Conv2D"(%x, %x) {strides = [1, 1, 1, 1], padding = "SAME"} : (!T, !T) -> !T
  return %y : !T
}"""
# It stands before the stand-in, and fails every launch after the first few.
FAILING_DRIVER = """#include <stdlib.h>
static int launch(void) { static int count; return ++count > atoi(getenv("GOOD_LAUNCHES")) ? 719 : 0; }
int cuLaunchKernel() { return launch(); }
int cuLaunchKernelEx() { return launch(); }
int cuGraphLaunch() { return launch(); }
"""
# The stand-in lacks the conditional nodes of CUDA graphs, which XLA uses for branches.
NO_GRAPHS = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer="}
BINARY, RUN, *ZOOS = map(os.path.abspath, sys.argv[1:])


def compile_for_h100(model, *flags, **variables):
    command = [BINARY, "compile", model, *flags, "--target=cuda:h100", "-o", "m.hlopkg"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, (model, done.stderr)


def start(model, inputs, *flags, before=(), **mock):
    environment = os.environ | {"MOCK_LOG": "1", "TF2HLO_CACHE": "off"} | mock
    device = [] if any("--device" in str(flag) for flag in flags) else ["--device=cuda"]
    command = [RUN, *before, BINARY, "run", model, "--inputs", inputs, "--error-kind", *flags, *device]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def run(*arguments, status=0, **options):
    """Gives the GPUs that it touched, and all that it said."""
    done = start(*arguments, **options)
    assert done.returncode == status, (arguments, done.stderr[-2000:])
    assert status or "launch" in done.stderr and "does not fit" not in done.stderr, done.stderr[-2000:]
    return set(re.findall(r"\[mock\].* on (?:GPU )?(\d+)", done.stderr)), done.stderr


def launches(model, inputs, signature=(), fetches=()):
    """Whether anything ran on the GPU. The host may refuse what the idle kernels leave it."""
    compile_for_h100(model, "--inputs", inputs, *signature, *fetches, **NO_GRAPHS)
    # A loop that asks the GPU whether to go on may never end here.
    if b"stablehlo.while" in Path("m.hlopkg").read_bytes():
        return False
    done = start("m.hlopkg", inputs, *signature, **NO_GRAPHS)
    kind = done.stderr.splitlines()[-1:]
    assert done.returncode == 0 or done.returncode == 1 and kind != ["Device"], (model, done.stderr[-2000:])
    return "launch" in done.stderr


def models():
    for inputs in sorted(MODELS.glob("*/inputs.npz")):
        compile_for_h100(inputs.with_name("model"), "--inputs", inputs)
        _, said = run("m.hlopkg", inputs)
        assert inputs.parent.name != "cnn" or "TF2HLO_TUNE=1" in said
    # Most signatures of `loops` have the host repeat a cluster until the GPU says to stop.
    calls = [*sorted(MODELS.glob("clusters/*-0.inputs.json")), MODELS / "loops/tiled-0.inputs.json"]
    launched = [launches(it.with_name("model"), it, ["--signature", it.name.split("-")[0]]) for it in calls]
    assert sum(launched) > len(launched) / 2, launched
    for inputs in (inputs for zoo in ZOOS for inputs in sorted(Path(zoo).glob("*/case0/inputs.npz"))):
        signature = ["--signature", json.loads((inputs.parents[1] / "model.json").read_text())["signature"]]
        compile_for_h100(inputs.parents[1] / "model", "--inputs", inputs, *signature)
        run("m.hlopkg", inputs, *signature)
        print(f"launched {inputs.parents[1].name}")


def op_families():
    """The first and the last graph of each family, among those without strings."""
    launched = []
    for archive in sorted((FIXTURES / "ops").glob("*.zip")):
        with zipfile.ZipFile(archive) as cases:
            cases.extractall()
        cases = [
            (it.parent, json.loads(it.read_text())) for it in sorted(Path(archive.stem).glob("*/*/case.json"))
        ]
        cases = [
            it for it in cases if not any(map(it[1].get, ["error", "string_inputs", "expected_strings"]))
        ]
        for folder, case in cases[:1] + cases[1:][-1:]:
            launched.append(
                launches(folder / "graph.pb", folder / "inputs.npz", fetches=["--fetch", *case["fetches"]])
            )
    assert sum(launched) > len(launched) / 2, launched


def several_gpus():
    cnn, images = MODELS / "cnn/model", MODELS / "cnn/inputs.npz"
    compile_for_h100(cnn, "--shape=image=n,9,9,3", "--range=n=2..3")
    assert run("m.hlopkg", images, "--device=cuda:1", MOCK_N="2", MOCK_MAJOR0="8")[0] == {"1"}
    assert "cannot open GPU 0" in run("m.hlopkg", images, status=1, MOCK_N="2", MOCK_BUSY="0")[1]

    compile_for_h100(cnn, "--inputs", images, "--replicas=2")
    assert run("m.hlopkg", images, "--device=cuda:1", MOCK_N="3")[0] == {"1", "2"}


def integer_convolution():
    Path("integers.mlir").write_text(INTEGER_CONVOLUTION)
    np.save("x.npy", np.ones([2] * 4, np.int32))
    run("integers.mlir", "x.npy")


def failure_in_a_call():
    standin, training = Path(RUN).parent, MODELS / "training"
    shutil.copy(standin / "libcuda.so.1", "libstandin.so")
    Path("failing.c").write_text(FAILING_DRIVER)
    link = ["-L.", "-Wl,--no-as-needed", "-lstandin"]
    subprocess.run(["gcc", "-shared", "-fPIC", "failing.c", "-o", "libcuda.so.1", *link], check=True)
    compile_for_h100(training / "model", "--inputs", training / "inputs.npz")
    call = ["m.hlopkg", training / "inputs.npz", "--steps=3", "--save-state=state.npz", "-o", "out.npz"]
    count = len(re.findall(r"\[mock\] (?:graph )?launch", run(*call)[1]))
    Path("out.npz").unlink()
    Path("state.npz").write_text("as it was")
    driver = ["env", f"LD_LIBRARY_PATH={Path.cwd()}:{standin}"]
    _, said = run(*call, status=1, before=driver, GOOD_LAUNCHES=str(count // 2))
    assert said.splitlines()[-1] == "Device", said[-2000:]
    assert Path("state.npz").read_text() == "as it was" and not Path("out.npz").exists()


def main():
    for check in [models, op_families, several_gpus, integer_convolution, failure_in_a_call]:
        check()
    print("every launch went through")


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    main()
