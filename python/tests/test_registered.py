"""Ops whose kernels are Python functions, and inner tensors as inputs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tf2hlo

FOREIGN = Path(__file__).resolve().parents[2] / "tests/fixtures/loading/foreign"


def around(tmp_path, op, dtype="DT_FLOAT"):
    """A graph in which `op` stands between `x` and `y`."""
    path = tmp_path / f"{op}.pbtxt"
    path.write_text(f"""
        node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: {dtype} }} }} }}
        node {{ name: 'own' op: '{op}' input: 'x' }}
        node {{ name: 'y' op: 'Identity' input: 'own' attr {{ key: 'T' value {{ type: {dtype} }} }} }}""")
    return path


def test_a_function_gets_arrays_and_attributes_in_a_model_and_its_bundle(tmp_path):
    with pytest.raises(tf2hlo.Error, match=r"(?s)TensorFlow Addons.*call `tf2hlo\.register_op`"):
        tf2hlo.load(FOREIGN / "model")([1, 2])

    def scale_and_count(x, *, factor, **others):
        assert others == {"T": np.float32, "labels": [b"a", b"b"], "shape": (None, 2)}
        return x * factor, np.int32([x.size])

    tf2hlo.register_op("Addons>ScaleAndCount", scale_and_count)
    tf2hlo.compile(FOREIGN / "model", tmp_path / "m.hlopkg", shapes={"x": [2]})
    for path in (FOREIGN / "model", tmp_path / "m.hlopkg"):
        outputs = tf2hlo.load(path)([-10, 40])
        assert {name: x.tolist() for name, x in outputs.items()} == {"y": [5, 10], "count": [3]}


def test_strings_pass_and_results_may_be_declared(tmp_path):
    def reverse(x):
        return np.array([text[::-1] for text in x], object), np.int64(len(x))

    tf2hlo.register_op("Reverse2", reverse, {"reversed": bytes, "count": np.int64})
    outputs = tf2hlo.load(around(tmp_path, "Reverse2", "DT_STRING"), fetch=["y", "own:1"])([b"\0ab", b""])
    assert (outputs["y"].tolist(), outputs["own:1"].tolist()) == ([b"ba\0", b""], 2)


def test_a_function_may_change_its_inputs_and_call_a_model_from_many_threads(tmp_path):
    def double(x):
        x *= 2
        return x

    tf2hlo.register_op("Double", double)
    inner = tf2hlo.load(around(tmp_path, "Double"))
    tf2hlo.register_op("Nested", lambda x: inner(x)["y:0"] + x)
    outer = tf2hlo.load(around(tmp_path, "Nested"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: outer([n])["y:0"].item(), range(200))) == list(range(0, 600, 3))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.astype(np.float64), r"f64\[1\] as result 0, expected f32"),
        (lambda x: (x, x), "gave 2 results, expected 1"),
        (lambda x: None, "gave 0 results, expected 1"),
        (lambda x: {}, "`result 0` should hold"),
        (lambda: 0, "raised TypeError"),
    ],
)
def test_wrong_results_fail_the_call(tmp_path, function, cause):
    tf2hlo.register_op("Wrong", function)
    with pytest.raises(tf2hlo.CheckError, match=rf"node `own` \(Wrong\) failed: .*{cause}"):
        tf2hlo.load(around(tmp_path, "Wrong"))([1])


def test_an_exception_is_the_cause_and_ctrl_c_stays_itself(tmp_path):
    pending = [KeyboardInterrupt(), ValueError("no luck")]

    def flaky(x):
        if pending:
            raise pending.pop()
        return x

    tf2hlo.register_op("Flaky", flaky)
    model = tf2hlo.load(around(tmp_path, "Flaky"))
    with pytest.raises(tf2hlo.CheckError, match="raised ValueError: no luck") as raised:
        model([1])
    assert isinstance(raised.value.__cause__, ValueError)
    with pytest.raises(KeyboardInterrupt):
        model([1])
    assert model([1])["y:0"].tolist() == [1]


def test_a_registration_that_makes_no_sense_is_refused():
    for arguments in [(None,), (print, [np.float32]), (print, {"y": "datetime64"}), (print, {"y": "real"})]:
        with pytest.raises(tf2hlo.Error):
            tf2hlo.register_op("Nonsense", *arguments)


def test_an_inner_tensor_can_be_fed(tmp_path):
    graph, bundle = around(tmp_path, "NeverRegistered"), tmp_path / "m.hlopkg"
    tf2hlo.compile(graph, bundle, feed="own:0", shapes={"own:0": [2]})
    for model in (tf2hlo.load(graph, feed="own:0"), tf2hlo.load(bundle)):
        assert model(**{"own:0": [1, 2]})["y:0"].tolist() == [1, 2]
