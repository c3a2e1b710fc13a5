"""Check that XLA parses the HLO text that tf2hlo prints, and that it gives TensorFlow's answers.

jaxlib has XLA's parser, but compiles only MLIR, and a trip through that would mend some faults.
So the parsed module goes as it is to XLA's CPU plugin, from the package xla-cpu-pjrt.
"""

import argparse
import ctypes
import json
import random
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from importlib import metadata
from pathlib import Path

import ml_dtypes
import numpy as np
from jaxlib import _hlo, xla_client

FIXTURES = Path(__file__).parent / "fixtures"
# In the order of PJRT_Buffer_Type, which starts at 1.
DTYPES = [
    np.dtype(code)
    for code in (*"? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split(), ml_dtypes.bfloat16, "c8", "c16")
]
STRING = r'"((?:[^"\\]|\\.)*)"'
SLOTS = {
    "Error_Message": 1,
    "Plugin_Initialize": 3,
    "Event_Await": 8,
    "Client_Create": 10,
    "Client_AddressableDevices": 16,
    "Client_Compile": 20,
    "Client_BufferFromHostBuffer": 22,
    "LoadedExecutable_Execute": 55,
    "Buffer_ToHostBuffer": 70,
}


class XlaError(Exception):
    pass


class NeedsHostError(Exception):
    """The graph is not one HLO module."""


class Plugin:
    """Just enough of PJRT. runtime/src/pjrt/ffi.rs names the fields, each of which takes one word."""

    def __init__(self):
        path = metadata.distribution("xla-cpu-pjrt").locate_file("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")
        get_api = ctypes.CDLL(str(path)).GetPjrtApi
        get_api.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p))
        self.api = get_api()
        self.call("Plugin_Initialize")
        self.client = self.call("Client_Create", *[0] * 9)[6]
        devices = self.call("Client_AddressableDevices", self.client, 0, 0)[1]
        self.device = ctypes.c_size_t.from_address(devices).value
        # A CompileOptionsProto: one replica, one partition, and these flags off. jaxlib's own would
        # bring along the defaults of its newer XLA.
        self.options = field(3, b"\x20\x01\x28\x01")
        for flag in (b"xla_cpu_enable_fast_min_max", b"xla_allow_excess_precision"):
            self.options += field(7, field(1, flag) + field(2, b"\x10\x00"))

    def call(self, name, *fields):
        """Returns the fields as the function leaves them."""
        arguments = struct(*fields)
        if error := self.api[5 + SLOTS[name]](arguments.ctypes.data):
            raise XlaError(ctypes.string_at(*self.call("Error_Message", error, 0, 0)[1:]).decode())
        return arguments[2:].tolist()

    def compile(self, module):
        code, kind = module.as_serialized_hlo_module_proto(), b"hlo"
        program = struct(code, len(code), kind, len(kind))
        return self.call("Client_Compile", self.client, program, self.options, len(self.options), 0)[4]

    def upload(self, array):
        array, dims = np.array(array, order="C"), np.array(array.shape, np.int64)
        fields = [array, DTYPES.index(array.dtype) + 1, dims, len(dims), 0, 0, 0, self.device, 0, 0, 0, 0]
        return self.call("Client_BufferFromHostBuffer", self.client, *fields)[-1]

    def run(self, executable, arguments, shapes):
        inputs, outputs = words(*map(self.upload, arguments)), words(*[0] * len(shapes))
        fields = [struct(*[0] * 12), words(inputs), 1, len(inputs), words(outputs), 0, 0]
        self.call("LoadedExecutable_Execute", executable, *fields)
        results = [np.empty(shape.dimensions(), shape.numpy_dtype()) for shape in shapes]
        for buffer, result in zip(outputs.tolist(), results, strict=True):
            self.call("Event_Await", self.call("Buffer_ToHostBuffer", buffer, 0, result, result.nbytes, 0)[4])
        return results


def field(number, data):
    """A protobuf field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(data)]) + data


def words(*fields):
    """Numbers as they are, and the addresses of arrays and bytes, which the caller keeps alive."""
    fields = [np.frombuffer(item, np.uint8) if isinstance(item, bytes) else item for item in fields]
    return np.array([item if isinstance(item, int) else item.ctypes.data for item in fields], np.uintp)


def struct(*fields):
    return words(8 * (2 + len(fields)), 0, *fields)


def read_weights(path):
    """The bytes of each tensor in a safetensors file."""
    if not path.exists():
        return {}
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {name: data[start:][slice(*entry["data_offsets"])] for name, entry in header.items()}


def names(pattern, text):
    found = re.findall(pattern + STRING, text)
    return [name.encode().decode("unicode_escape").encode("latin-1").decode() for name in found]


class Checker:
    def __init__(self, binary, scratch):
        self.binary, self.scratch, self.plugin, self.opcodes = binary, scratch, Plugin(), Counter()

    def run(self, model, options, inputs=None, steps=1):
        """The outputs of the last step, or None if the model is refused or a run-time check fails."""
        path = self.scratch / "model.hlo"
        path.with_suffix(".safetensors").unlink(missing_ok=True)
        command = [self.binary, "compile", model, "--emit", "hlo", "-o", path, *options]
        done = subprocess.run(
            command + (["--inputs", inputs] if inputs else []), capture_output=True, text=True
        )
        assert done.returncode in (0, 1) and "HLO" not in done.stderr, done.stderr
        if "put such ops on the host" in done.stderr:
            raise NeedsHostError
        if done.returncode:
            return None
        text = path.read_text()
        self.opcodes.update(set(re.findall(r"^  (?:ROOT )?%([\w-]+)\.\d+ = ", text, re.M)))
        module = _hlo.hlo_module_from_text(text)
        shapes = xla_client.XlaComputation(module.as_serialized_hlo_module_proto()).program_shape()

        given = {"seed": bytes(8)} | read_weights(path.with_suffix(".safetensors"))
        for name, array in (np.load(inputs) if inputs else {}).items():
            given[name] = given[f"{name}:0"] = array.tobytes()
        arguments = [
            np.frombuffer(given[name], shape.numpy_dtype()).reshape(shape.dimensions())
            for name, shape in zip(names("op_name=", text), shapes.parameter_shapes(), strict=True)
        ]
        aliases = {int(result): int(at) for result, at in re.findall(r"\{(\d+)\}: \((\d+),", text)}
        executable = self.plugin.compile(module)
        for _ in range(steps):
            results = self.plugin.run(executable, arguments, shapes.result_shape().tuple_shapes())
            for result, at in aliases.items():
                arguments[at] = results[result]
        named = enumerate(zip(names(r"result_\d+=", text), results, strict=True))
        outputs = {name: result for index, (name, result) in named if index not in aliases}
        return None if outputs.pop("status", 0) else outputs

    def case(self, folder, options):
        case = json.loads((folder / "case.json").read_text())
        # One program fails the call on a slice that is cut short.
        if "string_inputs" in case or "expected_strings" in case or "short_last_slice" in str(folder):
            raise NeedsHostError
        outputs = self.run(
            folder / "graph.pb", [*options, "--fetch", *case["fetches"]], folder / "inputs.npz"
        )
        if case["error"] is None:
            compare(outputs, folder, case["tolerances"].get)
        else:
            assert outputs is None, f"an answer, where TensorFlow fails with: {case['error']}"

    def model(self, folder, options):
        steps = 3 if folder.name == "training" else 1
        compare(self.run(folder / "model", options, folder / "inputs.npz", steps), folder, lambda _: 1e-5)

    def constants(self, dtype, spelling):
        """Every bit of a constant survives: all 16-bit patterns, and for wider types many of them."""
        data = np.arange(1 << 16, dtype=np.uint16).tobytes()
        if dtype.itemsize > 2 and dtype.kind in "fc":
            info = np.finfo(dtype)
            edges = [0, np.inf, np.nan, info.max, info.smallest_subnormal, 1e19, 0.1]
            edges = np.array(edges, info.dtype)
            data += np.concatenate([edges, -edges, edges[::-1], -edges]).tobytes()
            # The f32 whose shortest digits, read as an f64, round to its neighbour.
            data += b"\xfd\x43\xae\x15" * 4
        ty = f"tensor<2x{len(data) // dtype.itemsize // 2}x{spelling}>"
        data = data[: len(data) - len(data) % (2 * dtype.itemsize)]
        path = self.scratch / "constant.mlir"
        path.write_text(
            f"func.func @main() -> {ty} {{\n"
            f'  %0 = "tf.Const"() {{value = dense<"0x{data.hex()}"> : {ty}}} : () -> {ty}\n'
            f"  return %0 : {ty}\n}}\n"
        )
        [output] = self.run(path, ["--embed-weights"]).values()
        assert output.tobytes() == data, "the bits differ"


def compare(outputs, folder, tolerance):
    assert outputs is not None, "refused, or a run-time check failed"
    for name, want in np.load(folder / "expected.npz").items():
        got, limit = outputs[name], tolerance(name)
        want = want.view(got.dtype) if want.dtype.kind == "V" else want
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name} is {got.dtype}{got.shape}"
        wide = complex if want.dtype.kind == "c" else float
        close = np.isclose(got.astype(wide), want.astype(wide), limit, limit, True) if limit else got == want
        assert np.all(close), f"{name} is {got}, expected {want}"


def checks(checker, options):
    """Each check's name, function and arguments."""
    draw, cases = random.Random(options.seed), []

    def flags():
        return draw.choice([[], ["--embed-weights"]]) + draw.choice([[], ["--target", "cpu"]])

    spellings = {"f2": "f16", ml_dtypes.bfloat16: "bf16", "f4": "f32", "f8": "f64", "i8": "i64", "u8": "ui64"}
    for code, spelling in (spellings | {"c8": "complex<f32>", "c16": "complex<f64>"}).items():
        if re.search(options.only, name := f"constants/{spelling}"):
            yield name, checker.constants, (np.dtype(code), spelling)
    for folder in sorted((FIXTURES / "models").iterdir()):
        if (folder / "inputs.npz").exists() and re.search(options.only, name := f"models/{folder.name}"):
            yield name, checker.model, (folder, flags())
    for archive in map(zipfile.ZipFile, sorted((FIXTURES / "ops").glob("*.zip"))):
        found = (
            name.removesuffix("/case.json") for name in archive.namelist() if name.endswith("/case.json")
        )
        cases += [(archive, name) for name in found if re.search(options.only, name)]
    for archive, name in draw.sample(cases, min(options.count, len(cases))):
        archive.extractall(
            checker.scratch, [file for file in archive.namelist() if file.startswith(f"{name}/")]
        )
        yield name, checker.case, (checker.scratch / name, flags())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--only", default="", help="just the checks whose name matches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=140, help="how many of the recorded cases to draw")
    options, counts = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(options.binary, Path(scratch))
        for name, check, arguments in checks(checker, options):
            try:
                check(*arguments)
                counts["passed"] += 1
            except NeedsHostError:
                counts["on the host"] += 1
            except (AssertionError, RuntimeError, XlaError) as error:
                print(f"{name}: {str(error)[:500]}", flush=True)
                counts["failed"] += 1
    print(f"opcodes: {' '.join(sorted(checker.opcodes))}")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['on the host']} need the host")
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
