"""Check that other tools compile and run the StableHLO that tf2hlo emits.

Usage: python tests/portability.py BINARY [FOLDER [SHAPE...]]

IREE, which shares no code with tf2hlo, runs the text for fixed sizes. jaxlib runs the text for open sizes, at
several of them. A folder holds model/, inputs.npz and expected.npz, and each SHAPE is as for `--shape`.
Without a folder, some of the fixtures are checked.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from iree import compiler, runtime
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax.extend.backend import get_backend, get_compile_options
from jaxlib import xla_client

FIXTURES = Path(__file__).parent / "fixtures"
OPEN_SHAPES = {
    "cnn": ["image=batch,9,9,3"],
    "legacy": ["x=batch,70"],
    "lookup": ["ids=count"],
    "recurrent": ["x=batch,length,3"],
}
# For each call, the values of the first name and the second.
SIZES = [(1, 1), (3, 7), (5, 2)]

Tensors = dict[str, Any]


def emit(binary: str, model: Path, *flags: str | Path) -> str:
    command = [binary, "compile", model, *flags, "--emit", "stablehlo", "--embed-weights", "-o", "-"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def header(text: str) -> tuple[str, str]:
    """The arguments of `main`, and its results."""
    arguments, results = next(line for line in text.splitlines() if "func.func @main" in line).split("->", 1)
    return arguments, results


def names(side: str) -> list[str]:
    return re.findall(r'tf2hlo.name = "([^"]*)"', side)


def run_iree(text: str, inputs: Tensors) -> Tensors:
    options = ["--iree-llvmcpu-target-cpu=generic"]
    code = compiler.compile_str(
        text, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=options
    )
    arguments, results = map(names, header(text))
    outputs = runtime.load_vm_flatbuffer(code, driver="local-sync").main(*(inputs[it] for it in arguments))
    outputs = outputs if len(results) > 1 else [outputs]
    return {name: output.to_host() for name, output in zip(results, outputs, strict=True)}


def run_jaxlib(text: str, inputs: Tensors) -> Tensors:
    """As JAX runs its own exports: a new `main` with the inputs' sizes calls the old one."""
    arguments, results = map(names, header(text))
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text.replace("func.func @main", "func.func private @open", 1))
        old = module.body.operations[0].type
        types = [
            ir.RankedTensorType.get(inputs[name].shape, ty.element_type)
            for name, ty in zip(arguments, old.inputs, strict=True)
        ]
        with ir.InsertionPoint(module.body):
            main = mlir.func_dialect.FuncOp("main", (types, old.results))
        with ir.InsertionPoint(main.add_entry_block()):
            given = [mlir.hlo.convert(ty, x) for ty, x in zip(old.inputs, main.arguments, strict=True)]
            mlir.func_dialect.ReturnOp(mlir.func_dialect.CallOp(old.results, "open", given).results)
        code = mlir.module_to_bytecode(mlir.refine_polymorphic_shapes(module))
    backend = get_backend("cpu")
    devices = xla_client.DeviceList(tuple(backend.devices()[:1]))
    executable = backend.compile_and_load(code, devices, get_compile_options(1, 1))
    outputs = executable.execute([jax.device_put(inputs[name]) for name in arguments])
    return dict(zip(results, map(np.asarray, outputs), strict=True))


def assert_close(outputs: Tensors, expected: Tensors) -> None:
    assert outputs.get("status", 0) == 0, outputs["status"]
    for name, want in expected.items():
        np.testing.assert_allclose(outputs[name], want, rtol=1e-4, atol=3e-4, err_msg=name, strict=True)


def check_fixed(binary: str, folder: Path) -> None:
    text = emit(binary, folder / "model", "--inputs", folder / "inputs.npz")
    assert_close(run_iree(text, np.load(folder / "inputs.npz")), np.load(folder / "expected.npz"))
    print(f"{folder.name}: IREE gives TensorFlow's answer")


def run_exactly(binary: str, model: Path, inputs: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as scratch:
        given, found = Path(scratch, "in.npz"), Path(scratch, "out.npz")
        np.savez(given, **inputs)
        subprocess.run([binary, "run", model, "--inputs", given, "-o", found], check=True)
        return dict(np.load(found))


def check_open(binary: str, folder: Path, shapes: Sequence[str]) -> None:
    """The inputs are the recorded ones' elements, repeated or cut to fit."""
    text, recorded = emit(binary, folder / "model", "--shape", *shapes), dict(np.load(folder / "inputs.npz"))
    assert_close(run_jaxlib(text, recorded), np.load(folder / "expected.npz"))
    sizes = {name: shape.split(",") for name, shape in (shape.split("=") for shape in shapes)}
    named = list(dict.fromkeys(size for shape in sizes.values() for size in shape if not size.isdigit()))
    for values in SIZES:
        inputs = recorded | {
            name: np.resize(
                recorded[name], [int(n) if n.isdigit() else values[named.index(n)] for n in shape]
            )
            for name, shape in sizes.items()
        }
        assert_close(run_jaxlib(text, inputs), run_exactly(binary, folder / "model", inputs))
    print(f"{folder.name}: jaxlib gives TensorFlow's answer, and tf2hlo's at {len(SIZES)} other sizes")


def check_dynamic_ops(binary: str) -> None:
    """A model with each of the dynamic ops, which takes only some sizes."""
    model, rng = FIXTURES / "open_sizes.mlir", np.random.default_rng(0)
    text = emit(
        binary, model, "--shape", "x=batch,length", "ids=batch", "apart=batch", "--range", "length=2..8"
    )
    for op in ["reshape", "broadcast_in_dim", "iota", "pad", "gather"]:
        assert f"stablehlo.dynamic_{op}" in text, op
    assert "stablehlo.real_dynamic_slice" in text and "chlo." not in text

    def inputs(batch: int, length: int, highest: int) -> Tensors:
        ids = np.full(batch, highest, np.int32) - np.arange(batch, dtype=np.int32) % (highest + 1)
        return {"x": rng.standard_normal((batch, length), np.float32), "ids": ids, "apart": ids}

    for batch, length in [(1, 2), (3, 7), (6, 8)]:
        given = inputs(batch, length, batch - 1)
        assert_close(run_jaxlib(text, given), run_exactly(binary, model, given))
    checks = re.findall(r'"([^"]*)"', header(text)[1].split("tf2hlo.checks = ")[1])
    for given, message in [(inputs(2, 9, 1), "`length` must be in 2..8"), (inputs(2, 4, 2), "an index")]:
        status = run_jaxlib(text, given)["status"]
        assert status > 0 and message in checks[status - 1], (status, checks)
    # No op joins `apart` to another input, so only the check can tell that its size differs.
    status = run_jaxlib(text, inputs(3, 4, 0) | {"apart": np.zeros(2, np.int32)})["status"]
    assert status > 0 and "must have the size `batch`" in checks[status - 1], (status, checks)
    print(f"{model.name}: jaxlib gives tf2hlo's answers, and a status for other sizes")


def main(binary: str, folder: str | None = None, *shapes: str) -> None:
    jax.config.update("jax_enable_x64", True)
    if folder and shapes:
        check_open(binary, Path(folder), shapes)
    elif folder:
        check_fixed(binary, Path(folder))
    else:
        for name in ["cnn", "legacy", "recurrent"]:
            check_fixed(binary, FIXTURES / "models" / name)
        for name, open_shapes in OPEN_SHAPES.items():
            check_open(binary, FIXTURES / "models" / name, open_shapes)
        check_dynamic_ops(binary)


if __name__ == "__main__":
    main(*sys.argv[1:])
