"""The installed module, on the models of tests/fixtures."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tf2hlo

MODELS = Path(__file__).resolve().parents[2] / "tests/fixtures/models"


def arrays(model, name):
    return dict(np.load(MODELS / model / f"{name}.npz"))


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        assert actual[name].dtype == want.dtype
        np.testing.assert_allclose(actual[name], want, rtol=1e-5, atol=1e-5)


def identity(tmp_path, element):
    path = tmp_path / "identity.mlir"
    ty = f"tensor<?x{element}>"
    path.write_text(f"func.func @main(%x: {ty}) -> {ty} {{\n  func.return %x : {ty}\n}}\n")
    return tf2hlo.load(path)


def test_a_model_and_its_bundle_give_tensorflows_answers(tmp_path):
    inputs, bundle = arrays("cnn", "inputs"), tmp_path / "cnn.hlopkg"
    tf2hlo.compile(MODELS / "cnn/model", bundle, shapes={name: x.shape for name, x in inputs.items()})
    for path in (MODELS / "cnn/model", bundle):
        assert_close(tf2hlo.load(path).signatures["serving_default"](**inputs), arrays("cnn", "expected"))


def test_each_stage_is_written_and_stablehlo_loads_again(tmp_path):
    inputs, model = arrays("cnn", "inputs"), MODELS / "cnn/model"
    for stage, sign in [("tf", b"tf.Conv2D"), ("chlo", b"stablehlo."), ("hlo", b"HloModule")]:
        tf2hlo.compile(model, tmp_path / "stage.txt", inputs=inputs, emit=stage)
        assert sign in (tmp_path / "stage.txt").read_bytes()
    for stage, name in [("stablehlo", "m.mlir"), ("vhlo", "m.vhlo")]:
        tf2hlo.compile(model, tmp_path / name, shapes={"image": ["batch", 9, 9, 3]}, emit=stage)
        assert_close(tf2hlo.load(tmp_path / name)(**inputs), arrays("cnn", "expected"))
    with pytest.raises(tf2hlo.Error, match="`emit` is 'onnx'"):
        tf2hlo.compile(model, tmp_path / "m.onnx", emit="onnx")


def test_layout_and_byte_order_do_not_matter():
    [x] = arrays("cnn", "inputs").values()
    model = tf2hlo.load(MODELS / "cnn/model")
    for same in (np.asfortranarray(x), x.astype(">f4"), x[::-1].copy()[::-1], x.tolist()):
        assert_close(model(same), arrays("cnn", "expected"))
    with pytest.warns(UserWarning, match="from f64 to f32"):
        assert_close(model(x.astype(np.float64)), arrays("cnn", "expected"))


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("i1", np.array([True, False])),
        ("ui16", np.uint16([1, 65535])),
        ("bf16", np.array([1.5, -2], ml_dtypes.bfloat16)),
        ("complex<f64>", np.array([1 + 2j])),
        ("f32", np.float32([])),
        ("!tf_type.string", np.array([b"a\0", "é".encode()], object)),
    ],
)
def test_arrays_come_back_as_they_went(tmp_path, element, values):
    [result] = identity(tmp_path, element)(values).values()
    assert (result.dtype, result.tolist(), result.flags.writeable) == (values.dtype, values.tolist(), True)


def test_literals_keep_their_values_or_are_refused(tmp_path):
    assert identity(tmp_path, "!tf_type.string")([b"a\0", "é"])["result0"].tolist() == [b"a\0", "é".encode()]
    model = identity(tmp_path, "i32")
    for values, cause in (
        ([2**40], "i32"),
        ([1.5], "i32"),
        ([[1], [1, 2]], "not an array"),
        ([None], "only numbers"),
    ):
        with pytest.raises(tf2hlo.Error, match=cause):
            model(values)


def test_strings_and_sizes_that_depend_on_data():
    signature = tf2hlo.load(MODELS / "clusters/model").signatures["examples"]
    assert signature.inputs == {"serialized": tf2hlo.Port(np.dtype(object), (None,), False)}
    inputs, expected = (
        json.loads((MODELS / f"clusters/examples-0.{kind}.json").read_text())["inputs"]
        for kind in ("inputs", "expected")
    )
    outputs = signature(**inputs)
    assert [label.decode() for label in outputs["label"]] == expected["label"]
    np.testing.assert_allclose(outputs["logits"], expected["logits"], rtol=1e-5, atol=1e-5)


def test_state_is_kept_and_a_failed_check_leaves_it():
    model = tf2hlo.load(MODELS / "counter/model")
    assert model(amount=[1, 2])["total"].tolist() == [12, 24]
    with pytest.raises(tf2hlo.CheckError, match="the total is too large"):
        model(amount=[1, 600])
    other = tf2hlo.load(MODELS / "counter/model")
    other.set_state(model.state())
    assert other.signatures["read"]()["total"].tolist() == [12, 24]


def test_errors_name_their_cause(tmp_path):
    model = tf2hlo.load(MODELS / "counter/model")
    with pytest.raises(KeyError, match="read"):
        model.signatures["nothing"]
    for call, cause in (
        (lambda: model(), "`amount` is missing"),
        (lambda: model(amount=[1]), "shape"),
        (lambda: tf2hlo.load(tmp_path / "absent"), "absent"),
        (lambda: tf2hlo.load(MODELS / "counter/model", device="quantum"), "quantum"),
        (lambda: tf2hlo.compile(MODELS / "counter/model", tmp_path / "x.hlopkg", target="abacus"), "abacus"),
    ):
        with pytest.raises(tf2hlo.Error, match=cause):
            call()
    assert not list(tmp_path.iterdir())


def test_threads_share_a_model():
    model, inputs = tf2hlo.load(MODELS / "cnn/model"), arrays("cnn", "inputs")
    with ThreadPoolExecutor(8) as pool:
        for outputs in pool.map(lambda _: model(**inputs), range(64)):
            assert_close(outputs, arrays("cnn", "expected"))


def test_a_call_lets_other_threads_run():
    model, inputs, ticks, done = (
        tf2hlo.load(MODELS / "cnn/model"),
        arrays("cnn", "inputs"),
        [],
        threading.Event(),
    )

    def tick():
        while not done.is_set():
            ticks.append(None)
            time.sleep(0.001)

    # Now only code that gives up the lock itself lets another thread in.
    interval, thread = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)
    thread.start()
    before = len(ticks)
    model(**inputs)
    during = len(ticks) - before
    done.set()
    sys.setswitchinterval(interval)
    assert during > 0


def test_the_command_is_installed():
    command = Path(sys.executable).with_name("tf2hlo")
    model, inputs = MODELS / "counter/model", MODELS / "counter/inputs.npz"
    ended = subprocess.run([command, "run", model, "--inputs", inputs], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "total: f32[2] 12.0 24.0\n", "")
    assert subprocess.run([command, "run", "absent"], capture_output=True).returncode == 1


def test_warming_up_changes_no_variable():
    model = tf2hlo.load(MODELS / "counter/model")
    model.warm_up(amount=[1, 2])
    model.signatures["serving_default"].warm_up([1, 2])
    assert model(amount=[1, 2])["total"].tolist() == [12, 24]


def test_errors_have_kinds():
    model = tf2hlo.load(MODELS / "counter/model")
    for kind, fail in [
        ("check", lambda: model(amount=[1, 600])),
        ("input", lambda: model(amount=[1])),
        ("input", lambda: model([1, 2], [3, 4])),
        ("file", lambda: tf2hlo.load(MODELS / "nothing")),
        ("device", lambda: tf2hlo.load(MODELS / "counter/model", "quantum")),
    ]:
        with pytest.raises(tf2hlo.Error) as raised:
            fail()
        assert raised.value.kind == kind


def test_a_bundle_takes_its_ranges(tmp_path):
    shapes, output = {"i*": ["batch", 9, 9, 3]}, tmp_path / "cnn.hlopkg"
    tf2hlo.compile(MODELS / "cnn/model", output, shapes=shapes, ranges={"batch": (1, 3)})
    signature = tf2hlo.load(output).signatures["serving_default"]
    assert signature.takes == [tf2hlo.InputShapes({"image": ("batch", 9, 9, 3)}, {"batch": (1, 3)})]
    for rows in [[1], [0, 1], [1, 1, 0]]:
        outputs = signature(arrays("cnn", "inputs")["image"][rows])
        assert_close(outputs, {name: x[rows] for name, x in arrays("cnn", "expected").items()})
    with pytest.raises(tf2hlo.Error, match=r"range of 1\.\.3"):
        signature(np.zeros((4, 9, 9, 3), np.float32))
    with pytest.raises(tf2hlo.Error, match=r"ranges=\{'batch'"):
        tf2hlo.compile(MODELS / "cnn/model", output, shapes=shapes)


def test_changing_a_result_changes_nothing_else():
    model = tf2hlo.load(MODELS / "counter/model")
    model(amount=[1, 2])["total"][:] = 0
    for value in model.state().values():
        value[...] = 0
    assert model.signatures["read"]()["total"].tolist() == [12, 24]
