"""Give jaxlib the VHLO of every recorded op, and run what jax.export makes.

Usage: python tests/vhlo.py BINARY

jaxlib reads them all, for the oldest version and a new one in turn. Every tenth is also run, by jaxlib and by
tf2hlo, and compared with TensorFlow. Graphs that need the host, or on which TensorFlow fails, are left out.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax.extend.backend import get_backend, get_compile_options
from jaxlib import xla_client
from jaxlib.mlir.dialects import stablehlo

BINARY = sys.argv[1]
VERSIONS = ["1.4.0", "1.13.0"]
RUN_EVERY = 10
# What turns off those of XLA's liberties that tf2hlo's own runtime turns off.
FLAGS = {"xla_cpu_enable_fast_min_max": False, "xla_allow_excess_precision": False}
FLAGS |= {"xla_disable_hlo_passes": "constant_folding"}


def emit(index, folder):
    meta = json.loads((folder / "case.json").read_text())
    needs_host = "string_inputs" in meta or "expected_strings" in meta or "short_last_slice" in str(folder)
    if meta["error"] or needs_host:
        return None
    command = [BINARY, "compile", folder / "graph.pb", "--inputs", folder / "inputs.npz", "--emit=vhlo"]
    command += [f"--vhlo-version={VERSIONS[index % 2]}", "--embed-weights", "-o", folder / "m.vhlo"]
    # Tuning for the CPU keeps XLA from dividing by a constant through its reciprocal.
    done = subprocess.run(
        [*command, "--target=cpu", "--fetch", *meta["fetches"]], capture_output=True, text=True
    )
    assert done.returncode in (0, 1) and "VHLO" not in done.stderr, (folder, done.stderr)
    return None if done.returncode else (folder, meta["tolerances"])


def names(code):
    """Of the arguments, and of the results."""
    with mlir.make_ir_context() as context:
        # Its ops are freed with it, so it needs a name.
        module = stablehlo.deserialize_portable_artifact(context, code)
        main = module.body.operations[0]
        sides = [
            main.attributes[side] if side in main.attributes else [] for side in ("arg_attrs", "res_attrs")
        ]
        return [[attrs["tf2hlo.name"].value for attrs in side] for side in sides]


def run_jaxlib(code, arguments):
    backend, options = get_backend("cpu"), get_compile_options(1, 1, env_options_overrides=FLAGS)
    executable = backend.compile_and_load(code, xla_client.DeviceList(tuple(backend.devices()[:1])), options)
    return map(np.asarray, executable.execute([jax.device_put(x) for x in arguments]))


def run_tf2hlo(model, inputs):
    subprocess.run([BINARY, "run", model, "--inputs", inputs, "-o", model.with_suffix(".npz")], check=True)
    return arrays(model.with_suffix(".npz"))


def arrays(path):
    with np.load(path) as file:
        return {name: x.view(jax.numpy.bfloat16) if x.dtype.kind == "V" else x for name, x in file.items()}


def compare(folder, outputs, tolerances):
    assert outputs.get("status", 0) == 0, folder
    for name, want in arrays(folder / "expected.npz").items():
        got, limit = outputs[name], tolerances[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (folder, name)
        close = (
            np.isclose(got.astype(complex), want.astype(complex), limit, limit, True)
            if limit
            else got == want
        )
        assert np.all(close), (folder, name)


def check_ops(scratch):
    for archive in (Path(__file__).parent / "fixtures/ops").glob("*.zip"):
        zipfile.ZipFile(archive).extractall(scratch)
    folders = sorted(scratch.glob("*/*/*"))
    with ThreadPoolExecutor(2) as pool:
        cases = list(filter(None, pool.map(emit, range(len(folders)), folders)))
    assert len(cases) > len(folders) / 2
    ran = 0
    for index, (folder, tolerances) in enumerate(cases):
        code, inputs = (folder / "m.vhlo").read_bytes(), arrays(folder / "inputs.npz")
        arguments, results = names(code)
        # The others take a seed or state too.
        if index % RUN_EVERY == 0 and set(arguments) == set(inputs):
            outputs = run_jaxlib(code, [inputs[name] for name in arguments])
            compare(folder, dict(zip(results, outputs, strict=True)), tolerances)
            compare(folder, run_tf2hlo(folder / "m.vhlo", folder / "inputs.npz"), tolerances)
            ran += 1
    print(f"jaxlib reads the VHLO of {len(cases)} graphs; it and tf2hlo give TensorFlow's answers for {ran}")


def check_export(scratch):
    def function(x, a):
        factor = jax.nn.softmax(a @ a.T)
        return jax.lax.scan(lambda state, row: (jax.numpy.tanh(state @ factor + row),) * 2, x[0], x)[1]

    rng, shape = np.random.default_rng(0), jax.export.symbolic_shape("rows, 4")
    types = [jax.ShapeDtypeStruct(dims, np.float32) for dims in (shape, (4, 4))]
    exported = jax.export.export(jax.jit(function))(*types)
    (scratch / "jax.mlirbc").write_bytes(exported.mlir_module_serialized)
    for rows in [1, 6]:
        x, a = rng.standard_normal((rows, 4), np.float32), rng.standard_normal((4, 4), np.float32)
        np.savez(scratch / "inputs.npz", arg0=x, arg1=a)
        outputs = run_tf2hlo(scratch / "jax.mlirbc", scratch / "inputs.npz")
        np.testing.assert_allclose(outputs["result0"], function(x, a), 1e-4, 1e-4, strict=True)
    print("tf2hlo gives JAX's answers for its export")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        check_export(Path(folder))
        check_ops(Path(folder, "ops"))
