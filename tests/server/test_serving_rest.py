"""Serving's REST API, through plain HTTP."""

import gzip
import json
import math

import numpy as np
import pytest
from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2

HALF = "/v1/models/half_plus_two:predict"
ECHO = "/v1/models/echo:predict"


def test_the_request_of_servings_tutorial(server):
    for path in [HALF, "/v1/models/half_plus_two/versions/1:predict", "/v1/models/estimator:predict"]:
        assert server.post(path, {"instances": [1.0, 2.0, 5.0]}) == (200, {"predictions": [2.5, 3.0, 4.5]})


def test_a_single_tensor_may_go_with_its_name_or_without(server):
    assert server.post(HALF, {"instances": [{"x": 1}]})[1] == {"predictions": [2.5]}
    for inputs in [[1], {"x": [1]}, {"x": [1], "passed over": None}]:
        assert server.post(HALF, {"inputs": inputs})[1] == {"outputs": [2.5]}


def test_several_tensors_by_row_and_by_column(server):
    rows = [{"words": "a", "numbers": [1, 2]}, {"numbers": [3, 4.5], "words": {"b64": "/w=="}}]
    assert server.post(ECHO, {"instances": rows})[1]["predictions"] == [
        {"text": "a!", "image_bytes": {"b64": "YQ=="}, "sums": 3},
        {"text": {"b64": "/yE="}, "image_bytes": {"b64": "/w=="}, "sums": 7.5},
    ]
    outputs = server.post(ECHO, {"inputs": {"words": ['é"\n'], "numbers": [[1, 2]]}})[1]["outputs"]
    assert outputs == {"text": ['é"\n!'], "image_bytes": [{"b64": "w6kiCg=="}], "sums": [3]}


def test_floats_are_short_and_bare(server):
    body = b'{"inputs": [NaN, -Infinity, Infinity, 0.1, 3, 1e-7, -0.0], "signature_name": "float32"}'
    assert server.raw("POST", ECHO, body).body == b'{"outputs":[NaN,-Infinity,Infinity,0.1,3.0,1e-7,-0.0]}\n'
    values = np.random.default_rng(0).integers(0, 0x7F000000, 2000, np.uint32).view(np.float32)
    outputs = server.post(ECHO, {"inputs": values.tolist(), "signature_name": "float32"})[1]["outputs"]
    assert np.array_equal(np.float32(outputs), values)


@pytest.mark.parametrize(
    "name, values",
    [
        ("bool", [True, False]),
        ("int8", [-128, 127]),
        ("int64", [-(2**63), 2**63 - 1]),
        ("uint64", [0, 2**64 - 1]),
        ("float16", [0.5, -math.inf]),
        ("bfloat16", [1.5, 256]),
        ("float64", [[], []]),
        ("float64", math.pi),
        ("string", [["NaN", ""]]),
    ],
)
def test_values_come_back_whole(server, name, values):
    assert server.post(ECHO, {"signature_name": name, "inputs": values}) == (200, {"outputs": values})


def test_bodies_as_clients_send_them(server):
    body, expected = b'{"instances": [2]}', (200, {"predictions": [3]})
    assert server.post(HALF, b"\xef\xbb\xbf" + body + b"\r\n") == expected
    assert server.post(HALF, gzip.compress(body), {"Content-Encoding": "gzip"}) == expected
    assert json.loads(server.raw("POST", HALF, iter([body[:5], body[5:]])).body) == expected[1]


@pytest.mark.parametrize(
    "body, text",
    [
        (b"", "JSON Parse error"),
        (b'{"instances": [1,\n x]}', "line 2"),
        (b'{"instances": [1]} {"instances": [2]}', "trailing"),
        (b"[1]", "not as expected"),
        (b'{"inputs": [1], "inputs": [2]}', "given twice"),
        (b'{"inputs": ' + b"[" * 100_000, "recursion limit"),
        (b'{"inputs": ' + b"[" * 100 + b"]" * 100 + b', "signature_name": "int8"}', "nested over 64"),
        (b'{"inputs": ["\xff"], "signature_name": "string"}', "unicode"),
        ({}, "Missing 'inputs' or 'instances' key"),
        ({"inputs": [], "instances": []}, "both"),
        ({"instances": []}, "No values"),
        ({"instances": [1], "signature_name": 5}, "must be a string"),
        ({"instances": [1], "signature_name": "nope"}, "not found"),
        ({"instances": [1]}, "has no name"),
        (
            {"instances": [{"words": "a", "numbers": [1, 2]}, {"words": "b"}]},
            "instance 1 lacks input `numbers`",
        ),
        ({"inputs": {"words": ["a"], "numbrs": [[1, 2]]}}, "no input `numbrs`"),
        ({"inputs": [[1], [2, 3]], "signature_name": "int8"}, "a list has 2 items"),
        ({"inputs": [[1], 2], "signature_name": "int8"}, "where others have a list"),
        ({"inputs": [[], [[]]], "signature_name": "int8"}, "where others have a value"),
        ({"inputs": [128], "signature_name": "int8"}, "128 is not of type i8"),
        ({"inputs": [1.5], "signature_name": "int32"}, "1.5 is not of type i32"),
        ({"inputs": ["1"], "signature_name": "float32"}, '"1" is not of type f32'),
        ({"inputs": [None], "signature_name": "string"}, "null is not of type string"),
        ({"inputs": {"b64": "!"}, "signature_name": "string"}, "not base64"),
        ({"instances": [1], "signature_name": "total"}, "send 'inputs'"),
    ],
    ids=lambda it: str(it)[:40],
)
def test_a_bad_body_is_a_400_that_names_the_cause(server, body, text):
    status, reply = server.post(ECHO, body)
    assert (status, text in reply["error"]) == (400, True), reply


def test_wrong_paths(server):
    assert server.post("/v1/models/nope:predict", {}) == (
        404,
        {"error": "Servable not found for request: Latest(nope)"},
    )
    for path in ["/v1/models/echo:other", "/v1/models/echo/versions/x:predict", "/v1/models/echo", "/v1"]:
        status, reply = server.post(path, {})
        assert (status, reply["error"].startswith("Malformed request: POST")) == (400, True)
    assert [
        server.get(path)[0] for path in ["/", "/v1/models/nope", "/v1/models/..%2F..%2Fetc/metadata"]
    ] == [404] * 3


def test_regress_and_classify(server):
    body = {
        "signature_name": "regress",
        "context": {"n": 10},
        "examples": [{"x": 2.0}, {"x": [4.0], "n": True}],
    }
    assert server.post("/v1/models/estimator:regress", body) == (200, {"results": [13, 5]})
    body = {"signature_name": "classify", "examples": [{"x": 2.0, "word": {"b64": "YQ=="}}]}
    assert server.post("/v1/models/estimator:classify", body)[1] == {"results": [[["a", 3], ["other", -3]]]}
    for example, text in [
        ({"x": [1, 2.5]}, "different types"),
        ({"x": None}, "feature `x`"),
        ({"x": 2}, "ParseExample"),
    ]:
        status, reply = server.post("/v1/models/estimator:classify", body | {"examples": [example]})
        assert (status, text in reply["error"]) == (400, True), reply


def test_status(server):
    version = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path in ["/v1/models/rows", "/v1/models/rows/versions/1"]:
        assert server.get(path) == (200, {"model_version_status": [version]})


@pytest.mark.parametrize("name", ["estimator", "half_plus_two"])
def test_metadata_is_what_protobuf_prints(server, models, name):
    saved = saved_model_pb2.SavedModel.FromString((models / name / "1/saved_model.pb").read_bytes())
    options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
    defs = {
        key: json_format.MessageToDict(it, **options)
        for key, it in saved.meta_graphs[0].signature_def.items()
    }
    assert server.get(f"/v1/models/{name}/metadata")[1] == {
        "model_spec": {"name": name, "signature_name": "", "version": "1"},
        "metadata": {"signature_def": {"signature_def": defs}},
    }
