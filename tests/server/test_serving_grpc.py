"""Serving's gRPC API, through its own client package."""

import grpc
import numpy as np
import pytest
import tensorflow as tf
from running import Code, arrays, floats, refused, request
from saved_models import TYPES
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    regression_pb2,
)


def with_examples(message, signature, *xs):
    if signature:
        message.model_spec.name, message.model_spec.signature_name = "estimator", signature
    for x in xs:
        message.input.example_list.examples.add().features.feature["x"].float_list.value.append(x)
    return message


def test_predict_answers_in_typed_lists_and_names_what_answered(server):
    reply = server.stub.Predict(request("half_plus_two", x=floats(1, 2, 5)))
    assert list(reply.outputs["y"].float_val) == [2.5, 3, 4.5] and not reply.outputs["y"].tensor_content
    spec = reply.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("half_plus_two", 1, "serving_default")
    assert server.predict("estimator", x=floats(2))["y"].tolist() == [3]


@pytest.mark.parametrize("name", [*TYPES, "complex64"])
def test_every_type_goes_both_ways(server, name):
    for shape in [(2, 3), (), (0, 2)]:
        x = (
            (np.arange(np.prod(shape)) - 2)
            .reshape(shape)
            .astype(np.int64)
            .astype(tf.as_dtype(name).as_numpy_dtype)
        )
        y = server.predict("echo", name, x=x)["y"]
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_strings_keep_their_bytes(server):
    strings = [[b"\xff\x00", b""], ["é".encode(), b"a"]]
    assert server.predict("echo", "string", x=strings)["y"].tolist() == strings


def test_a_short_list_repeats_its_last_value(server):
    message = request("echo", "float32")
    message.inputs["x"].CopyFrom(tf.make_tensor_proto([1.0, 7.0], shape=[4]))
    assert arrays(server.stub.Predict(message))["y"].tolist() == [1, 7, 7, 7]


def test_the_filter_chooses_outputs(server):
    message = request("echo", words=[b"a"], numbers=floats([1, 2]))
    message.output_filter.append("sums")
    assert {name: it.tolist() for name, it in arrays(server.stub.Predict(message)).items()} == {"sums": [3]}
    message.output_filter.append("sums")
    refused(Code.INVALID_ARGUMENT, "twice", server.stub.Predict, message)
    message.output_filter[1] = "nope"
    refused(Code.INVALID_ARGUMENT, "no output `nope`", server.stub.Predict, message)


def test_a_request_may_be_compressed(server):
    reply = server.stub.Predict(
        request("echo", "total", x=np.ones(50_000, np.float32)), compression=grpc.Compression.Gzip
    )
    assert arrays(reply)["y"] == 50_000


@pytest.mark.parametrize(
    "code, text, model, options",
    [
        (Code.NOT_FOUND, "Servable not found for request: Latest(nope)", "nope", {}),
        (Code.NOT_FOUND, "Specific(rows, 9)", "rows", {"version": 9}),
        (Code.INVALID_ARGUMENT, "Unrecognized servable version label: beta", "rows", {"label": "beta"}),
        (Code.FAILED_PRECONDITION, 'Serving signature key "nope" not found', "rows", {"signature": "nope"}),
        (Code.INVALID_ARGUMENT, "no ModelSpec", "", {}),
        (Code.INVALID_ARGUMENT, "input `x` is missing", "rows", {}),
        (Code.INVALID_ARGUMENT, "no input `z`", "rows", {"z": floats(1)}),
        (Code.INVALID_ARGUMENT, "holds f64, expected f32", "rows", {"x": np.ones((1, 4))}),
        (
            Code.INVALID_ARGUMENT,
            "has shape [1,5], expected [?,4]",
            "rows",
            {"x": np.ones((1, 5), np.float32)},
        ),
        (Code.INVALID_ARGUMENT, "Gather", "rows", {"signature": "lookup", "ids": [[4]]}),
    ],
)
def test_refusals_have_servings_codes(server, code, text, model, options):
    refused(code, text, server.predict, model, **options)


def test_variables_last_between_requests(server):
    before = server.predict("counter", "get")["output"]
    assert [server.predict("counter", "add", delta=2.0)["output"] - before for _ in range(2)] == [2, 4]


def test_regress_and_classify(server):
    reply = server.stub.Regress(with_examples(regression_pb2.RegressionRequest(), "regress", 2, 4))
    assert [it.value for it in reply.result.regressions] == [3, 4]
    assert (reply.model_spec.signature_name, reply.model_spec.version.value) == ("regress", 1)

    message = with_examples(classification_pb2.ClassificationRequest(), "classify")
    listed = message.input.example_list_with_context
    listed.context.features.feature["word"].bytes_list.value.append(b"shared")
    listed.context.features.feature["x"].float_list.value.append(0)
    listed.examples.add()
    listed.examples.add().features.feature["x"].float_list.value.append(2)
    rows = server.stub.Classify(message).result.classifications
    expected = [[("shared", 2), ("other", -2)], [("shared", 3), ("other", -3)]]
    assert [[(it.label, it.score) for it in row.classes] for row in rows] == expected


def test_a_signature_must_suit_the_method(server):
    message = with_examples(regression_pb2.RegressionRequest(), "classify", 1)
    refused(Code.INVALID_ARGUMENT, "cannot regress", server.stub.Regress, message)
    message = with_examples(regression_pb2.RegressionRequest(), "regress")
    refused(Code.INVALID_ARGUMENT, "Input is empty", server.stub.Regress, message)


def test_multi_inference(server):
    message = with_examples(inference_pb2.MultiInferenceRequest(), None, 2)
    for signature, method in [("regress", "regress"), ("scores", "classify")]:
        task = message.tasks.add(method_name=f"tensorflow/serving/{method}")
        task.model_spec.name, task.model_spec.signature_name = "estimator", signature
    first, second = server.stub.MultiInference(message).results
    assert first.regression_result.regressions[0].value == 3
    assert second.classification_result.classifications[0].classes[0].score == 3
    assert second.model_spec.signature_name == "scores"
    message.tasks[1].CopyFrom(message.tasks[0])
    refused(Code.INVALID_ARGUMENT, "Duplicate evaluation", server.stub.MultiInference, message)
    message.tasks[1].method_name = "other"
    refused(Code.UNIMPLEMENTED, "method_name", server.stub.MultiInference, message)


@pytest.mark.parametrize("name", ["estimator", "echo"])
def test_metadata_is_the_models_own(server, models, name):
    message = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": name})
    refused(Code.INVALID_ARGUMENT, "metadata_field", server.stub.GetModelMetadata, message)
    message.metadata_field.append("signature_def")
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert server.stub.GetModelMetadata(message).metadata["signature_def"].Unpack(signatures)
    saved = saved_model_pb2.SavedModel.FromString((models / name / "1/saved_model.pb").read_bytes())
    assert dict(signatures.signature_def) == dict(saved.meta_graphs[0].signature_def)


def test_status(server):
    def status(**spec):
        return server.admin.GetModelStatus(get_model_status_pb2.GetModelStatusRequest(model_spec=spec))

    [version] = status(name="rows").model_version_status
    assert (version.version, version.state, version.status.error_code) == (1, version.AVAILABLE, 0)
    refused(Code.NOT_FOUND, "Could not find any versions of model nope", status, name="nope")
    refused(
        Code.NOT_FOUND, "Could not find version 2 of model rows", status, name="rows", version={"value": 2}
    )


def test_reloading_is_off_by_default(server):
    reload = server.admin.HandleReloadConfigRequest
    refused(
        Code.PERMISSION_DENIED, "--allow-config-reload", reload, model_management_pb2.ReloadConfigRequest()
    )


def test_the_standard_health_service(server):
    check = server.channel.unary_unary("/grpc.health.v1.Health/Check")
    serving = b"\x08\x01"
    assert [check(b""), check(b"\x0a\x11PredictionService"), check(b"\x0a\x04rows")] == [serving] * 3
    refused(Code.NOT_FOUND, "no such", check, b"\x0a\x04nope")
    refused(Code.UNIMPLEMENTED, "", server.channel.unary_unary("/other.Service/Method"), b"")
