"""inspect, compare and bench; arguments in Python's terms; arrays of other libraries."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tf2hlo

MODELS = Path(__file__).parents[2] / "tests/fixtures/models"
CNN, COUNTER = MODELS / "cnn/model", MODELS / "counter/model"
IMAGES = dict(np.load(MODELS / "cnn/inputs.npz"))


def function(folder, ty, result, body):
    (folder / "f.mlir").write_text(f"func.func @main(%x: {ty}) -> {result} {{ {body} }}")
    return folder / "f.mlir"


def test_inspect():
    summary = tf2hlo.inspect(COUNTER)
    signature = summary.signatures["serving_default"]
    assert (signature.inputs["amount"].shape, signature.ops["Assert"], signature.unsupported) == ((2,), 1, [])
    assert summary.variables["total"].dtype == np.float32
    assert "amount: f32[2]" in str(summary) and summary._repr_html_().startswith("<pre>")


def test_compare():
    result = tf2hlo.compare(CNN, IMAGES)
    assert result and result.baseline == "reference" and repr(result).startswith("cpu agrees with reference")
    assert "&lt;svg" in result._repr_html_()
    expected = {name: it + 1 for name, it in np.load(MODELS / "cnn/expected.npz").items()}
    result = tf2hlo.compare(CNN, IMAGES, expected=expected)
    [difference, *_] = result.comparisons[0].outputs.values()
    assert not result and difference.max_absolute.error == pytest.approx(1, abs=1e-4)
    assert tf2hlo.compare(CNN, IMAGES, expected=expected, atol=2)
    assert tf2hlo.compare(COUNTER, {"amount": [1, 2]}, steps=2)


def test_bench():
    with pytest.warns(match=r"no inputs=\.\.\., so these were drawn"):
        result = tf2hlo.bench(CNN, shapes={"image": [1, 9, 9, 3]}, iterations=2, profile=True)
    [timing] = result.timings
    assert (timing.device, timing.iterations) == ("cpu", 2) and timing.profile.parts[0].ms > 0
    assert "median ms" in str(result) and "&lt;svg" in result._repr_html_()
    assert [it.batch for it in tf2hlo.bench(CNN, IMAGES, batch=[1, 3], iterations=1).timings] == [1, 3]


def test_strings_reach_the_command_whole(tmp_path):
    ty = "tensor<1x!tf_type.string>"
    model = function(
        tmp_path,
        ty,
        "tensor<1xi32>",
        f'%y = "tf.StringLength"(%x) : ({ty}) -> tensor<1xi32> return %y : tensor<1xi32>',
    )
    assert tf2hlo.compare(model, {"arg0": [b"\xff\0\0"]}, expected={"result0": [3]})


@pytest.mark.parametrize(
    "call, kind, text",
    [
        (lambda: tf2hlo.inspect("nowhere"), "file", "nowhere"),
        (lambda: tf2hlo.inspect(COUNTER, signature="nope"), "input", "choose with signature=..."),
        (lambda: tf2hlo.bench(COUNTER, iterations=0), "input", "iterations="),
        (lambda: tf2hlo.bench(COUNTER, precision="f8"), "input", "precision="),
        (lambda: tf2hlo.load(COUNTER, tags="nope"), "invalid", "choose with tags=..."),
        (lambda: tf2hlo.load(COUNTER, fetch="x"), "invalid", "fetch=... is for a GraphDef"),
        (lambda: tf2hlo.load(COUNTER, replicas=-1), "input", "`replicas` is -1"),
        (lambda: tf2hlo.load(COUNTER, input_signature=[]), "input", "has its own"),
        (lambda: tf2hlo.compile(CNN, "unused"), "invalid", "pass shapes={'image': [1, "),
        (lambda: tf2hlo.compile(CNN, "unused", shapes={"image": [-1, 9, 9, 3]}), "input", "write None"),
    ],
)
def test_a_refusal_names_keywords_and_no_flag(call, kind, text):
    with pytest.raises(tf2hlo.Error) as caught:
        call()
    assert (caught.value.kind, text in str(caught.value), "--" in str(caught.value)) == (kind, True, False), (
        caught.value
    )


@pytest.mark.parametrize(
    "call, text",
    [
        (lambda: tf2hlo.load(3), "`path` is 3, expected a path, a Keras model"),
        (lambda: tf2hlo.load(COUNTER, ["cpu"]), "`device` is .* expected just one"),
        (lambda: tf2hlo.load(COUNTER, seed="1"), "`seed` is '1', expected an int"),
        (lambda: tf2hlo.load(COUNTER, device_map="GPU:0=cpu"), "`device_map` is"),
        (lambda: tf2hlo.load(COUNTER).set_state([1]), "`state` is"),
        (lambda: tf2hlo.compile(CNN, None), "`output` is None, expected a path"),
        (lambda: tf2hlo.compile(CNN, "unused", shapes=[1, 9, 9, 3]), "`shapes` is .* expected a dict"),
        (lambda: tf2hlo.compile(CNN, "unused", shapes={"image": "1x9x9x3"}), "`shapes` is"),
        (lambda: tf2hlo.compare(CNN, IMAGES["image"]), "(?s)`inputs` is .* expected a dict"),
        (lambda: tf2hlo.set_threads("2"), "`count` is '2'"),
    ],
)
def test_a_wrong_type_names_its_argument(call, text):
    with pytest.raises(TypeError, match=text):
        call()


def test_none_is_an_open_size(tmp_path):
    tf2hlo.compile(CNN, tmp_path / "m.hlopkg", shapes={"image": [None, 9, 9, 3]}, ranges={"batch": (1, 2)})
    [takes] = tf2hlo.load(tmp_path / "m.hlopkg").signatures["serving_default"].takes
    assert (takes.shapes, takes.ranges) == ({"image": ("batch", 9, 9, 3)}, {"batch": (1, 2)})


def test_only_objects_and_keras_files_import_tensorflow(tmp_path):
    (tmp_path / "m.keras").touch()
    script = f"import sys, tf2hlo; tf2hlo.load({str(COUNTER)!r})\n"
    script += "assert not {'keras', 'tensorflow'} & set(sys.modules)\n"
    script += f"sys.modules['keras'] = None; tf2hlo.load({str(tmp_path / 'm.keras')!r})"
    assert (
        "which needs Keras"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


class Exported:
    """An array that has only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Described:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


@pytest.mark.parametrize("wrap", [np.asarray, Exported, Described, memoryview])
def test_an_output_never_shares_memory_with_a_borrowed_input(tmp_path, wrap):
    model = tf2hlo.load(function(tmp_path, "tensor<?xf32>", "tensor<?xf32>", "return %x : tensor<?xf32>"))
    for x in [np.arange(100_000, dtype=np.float32), np.arange(200_000, dtype=np.float32)[::2]]:
        y, before = model(wrap(x))["result0"], x.copy()
        x[:] = 0
        assert np.array_equal(y, before)


def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def peak_from_now():
    Path("/proc/self/clear_refs").write_text("5")
    return peak()


def test_a_large_input_is_read_in_place(tmp_path):
    ty, axis = "tensor<?xf32>", '%a = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>'
    body = f'{axis} %y = "tf.Max"(%x, %a) : ({ty}, tensor<i32>) -> tensor<f32> return %y : tensor<f32>'
    model, room = tf2hlo.load(function(tmp_path, ty, "tensor<f32>", body)), np.ones(2**25 + 16, np.float32)
    x = room[-room.ctypes.data % 64 // 4 :][: 2**25]
    model(x)
    # The allocator keeps freed memory for a moment, which a copy could hide in.
    time.sleep(2)
    model(np.ones(9, np.float32))
    before = peak_from_now()
    x[7] = 2
    assert model(Exported(x))["result0"] == 2
    assert peak() - before < x.nbytes / 4
