"""Joined requests get the answers that they would get alone."""

import subprocess

import grpc
import numpy as np
import pytest
import tensorflow as tf
from running import BINARY, Server, arrays, request, until

RNG = np.random.default_rng(0)
# The long wait makes requests that are sent together meet.
PARAMETERS = "max_batch_size { value: 16 } batch_timeout_micros { value: 100000 } allowed_batch_sizes: 16"


def start(folder, model):
    (folder / "batching.txt").write_text(PARAMETERS)
    return Server(
        folder, model, "--model_name=m", "--enable_batching", "--batching_parameters_file=batching.txt"
    )


@pytest.fixture(scope="module")
def batched(models, tmp_path_factory):
    with start(tmp_path_factory.mktemp("batched"), models / "rows") as server:
        yield server


@pytest.fixture(scope="module")
def tensorflow(models):
    model = tf.saved_model.load(models / "rows/1")

    def call(signature, inputs):
        try:
            outputs = model.signatures[signature](**{name: tf.constant(it) for name, it in inputs.items()})
        except tf.errors.InvalidArgumentError:
            return None
        return {name: it.numpy() for name, it in outputs.items()}

    return call


def together(server, tensorflow, signature, calls):
    """Sends all at once, holds each to TensorFlow's answer or failure, and counts the batches that ran."""
    before = server.metric("tf2hlo_batch_rows_count")
    messages = [request("m", signature, **inputs) for inputs in calls]
    for inputs, future in list(zip(calls, map(server.stub.Predict.future, messages), strict=True)):
        if (expected := tensorflow(signature, inputs)) is None:
            assert future.code() == grpc.StatusCode.INVALID_ARGUMENT
            continue
        outputs = arrays(future.result())
        assert outputs.keys() == expected.keys()
        for name, output in outputs.items():
            np.testing.assert_allclose(output, expected[name], 1e-5, 1e-6, strict=True)
    return server.metric("tf2hlo_batch_rows_count") - before


def xs(*rows):
    return [{"x": RNG.standard_normal((count, 4), np.float32)} for count in rows]


def test_rows_go_back_to_their_requests_on_any_axis(batched, tensorflow):
    until(lambda: together(batched, tensorflow, "serving_default", xs(1, 3, 2, 1, 4)) == 1)
    together(batched, tensorflow, "serving_default", xs(0, 9, 9, 16, 40, 1))
    assert "requests to `serving_default` are batched, up to 16 rows" in batched.log
    assert "`allowed_batch_sizes` has no effect" in batched.log


def test_only_equal_lengths_are_joined(batched, tensorflow):
    calls = [{"ids": RNG.integers(4, size=(2, length), dtype=np.int32)} for length in [3, 5, 3, 5, 3]]
    until(lambda: together(batched, tensorflow, "lookup", calls) == 2)


@pytest.mark.parametrize(
    "signature, good, bad",
    [
        ("lookup", {"ids": [[1, 2]]}, {"ids": [[1, 9]]}),
        ("all_small", {"x": [[1.0] * 4]}, {"x": [[500.0] * 4]}),
    ],
)
def test_a_bad_request_fails_alone(batched, tensorflow, signature, good, bad):
    until(lambda: together(batched, tensorflow, signature, [good] * 6) == 1)
    assert tensorflow(signature, bad) is None
    together(batched, tensorflow, signature, [good, good, bad, good, bad, good])


@pytest.mark.parametrize(
    "signature, why",
    [
        ("centered", "mixes the rows"),
        ("counted", "depends on the number of rows"),
        ("some_positive", "checks the batch as a whole"),
    ],
)
def test_rows_that_affect_each_other_stay_apart(batched, tensorflow, signature, why):
    calls = [*xs(2, 3), {"x": -np.ones((1, 4), np.float32)}, {"x": np.ones((1, 4), np.float32)}]
    assert together(batched, tensorflow, signature, calls) == 0
    [line] = [line for line in batched.log.splitlines() if f"`{signature}` are not batched" in line]
    assert why in line


def test_a_bundle_carries_its_proof(models, tensorflow, tmp_path):
    flags = [
        "--signature",
        "serving_default",
        "--signature",
        "centered",
        "--shape",
        "x=batch,4",
        "--range",
        "batch=1..8",
    ]
    subprocess.run([BINARY, "compile", models / "rows/1", *flags, "-o", tmp_path / "m.hlopkg"], check=True)
    with start(tmp_path, "m.hlopkg") as server:
        until(lambda: together(server, tensorflow, "serving_default", xs(*[2] * 8)) == 2)
        assert together(server, tensorflow, "centered", xs(2, 3)) == 0
        assert "up to 8 rows" in server.log and "mixes the rows" in server.log
