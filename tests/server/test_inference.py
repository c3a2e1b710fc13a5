"""The Open Inference Protocol, through Triton's clients."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from running import Code, floats, refused
from saved_models import TYPES
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


class Client:
    def __init__(self, server, way):
        self.way, self.module = way, tritonclient.grpc if way == "grpc" else tritonclient.http
        self.triton = self.module.InferenceServerClient(
            f"127.0.0.1:{server.port if way == 'grpc' else server.rest_port}"
        )
        self.as_json = {"as_json": True} if way == "grpc" else {}

    def infer(self, model, inputs, outputs, **options):
        form = {} if self.way == "grpc" else {"binary_data": self.way == "binary"}
        tensors = [
            self.module.InferInput(name, it.shape, np_to_triton_dtype(it.dtype))
            for name, it in inputs.items()
        ]
        for tensor, array in zip(tensors, inputs.values(), strict=True):
            tensor.set_data_from_numpy(array, **form)
        wanted = [self.module.InferRequestedOutput(name, **form) for name in outputs]
        return self.triton.infer(model, tensors, outputs=wanted or None, **options)


@pytest.fixture(params=["grpc", "binary", "json"])
def client(server, request):
    client = Client(server, request.param)
    yield client
    client.triton.close()


def test_health_and_descriptions(client):
    triton = client.triton
    assert triton.is_server_live() and triton.is_server_ready() and triton.is_model_ready("echo", "1")
    assert not triton.is_model_ready("nope") and not triton.is_model_ready("echo", "2")
    assert triton.get_server_metadata(**client.as_json)["name"] == "tf2hlo"
    model = triton.get_model_metadata("echo", **client.as_json)
    inputs = [(it["name"], it["datatype"], list(map(int, it["shape"]))) for it in model["inputs"]]
    assert (model["versions"], inputs) == (["1"], [("numbers", "FP32", [-1, 2]), ("words", "BYTES", [-1])])
    config = triton.get_model_config("echo", **client.as_json)
    assert [it["data_type"] for it in config.get("config", config)["input"]] == ["TYPE_FP32", "TYPE_STRING"]
    index = triton.get_model_repository_index(**client.as_json)
    assert ("echo", "READY") in [
        (it["name"], it["state"]) for it in (index["models"] if client.as_json else index)
    ]


def test_infer(client):
    inputs = {"words": np.array([b"a", "é".encode()], object), "numbers": floats([1, 2], [3, 4])}
    result = client.infer("echo", inputs, ["sums", "text"], request_id="7", model_version="1")
    texts = [it.encode() if isinstance(it, str) else it for it in result.as_numpy("text")]
    assert (result.as_numpy("sums").tolist(), texts, result.as_numpy("image_bytes")) == (
        [3, 7],
        [b"a!", "é!".encode()],
        None,
    )
    reply = result.get_response(**client.as_json)
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("7", "echo", "1")
    assert client.infer("echo", inputs, []).as_numpy("image_bytes").tolist() == inputs["words"].tolist()


def test_every_type(client):
    for name in set(TYPES) - {"bfloat16"}:
        x = (np.arange(6).reshape(2, 3) - 2).astype(name)
        y = client.infer("echo", {"x": x}, ["y"], parameters={"signature_name": name}).as_numpy("y")
        assert y.dtype == x.dtype and np.array_equal(x, y), name


def test_compressed_requests(client):
    option = "compression_algorithm" if client.way == "grpc" else "request_compression_algorithm"
    for algorithm in ["gzip", "deflate"]:
        result = client.infer(
            "half_plus_two", {"x": np.full(999, 2, np.float32)}, ["y"], **{option: algorithm}
        )
        assert result.as_numpy("y").tolist() == [3] * 999


def test_refusals(client):
    for model, inputs, outputs, text in [
        ("nope", {"x": floats(1)}, [], "not found"),
        ("half_plus_two", {"x": np.ones(1)}, [], "expected f32"),
        ("half_plus_two", {"x": floats(1)}, ["z"], "no output `z`"),
    ]:
        with pytest.raises(InferenceServerException, match=text):
            client.infer(model, inputs, outputs)


def test_typed_contents(server):
    infer = service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer
    message = service_pb2.ModelInferRequest(
        model_name="echo", parameters={"signature_name": {"string_param": "int8"}}
    )
    tensor = message.inputs.add(name="x", datatype="INT8", shape=[2], contents={"int_contents": [-1, 5]})
    assert list(infer(message).raw_output_contents) == [b"\xff\x05"]
    tensor.contents.int_contents[0] = 300
    refused(Code.INVALID_ARGUMENT, "does not fit", infer, message)
    tensor.shape[0] = 1 << 35
    refused(Code.RESOURCE_EXHAUSTED, "--max-request-bytes", infer, message)


def test_plain_json(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2, 1], "data": [[2], [4]]}
    output = {"name": "y", "datatype": "FP32", "shape": [2, 1], "data": [3, 4]}
    path = "/v2/models/half_plus_two/infer"
    expected = {"model_name": "half_plus_two", "model_version": "1", "outputs": [output]}
    assert server.post(path, {"inputs": [tensor], "outputs": None, "parameters": None}) == (200, expected)
    for change, code, text in [
        ({"shape": [1, 2]}, 400, "nested as [2, 1]"),
        ({"data": [1]}, 400, "has 2 elements, but there are 1"),
        ({"shape": [-1, 1]}, 400, "negative"),
        ({"datatype": "FLOAT"}, 400, "not a datatype"),
        ({"parameters": {"shared_memory_region": "a"}}, 501, "not supported"),
    ]:
        status, reply = server.post(path, {"inputs": [tensor | change]})
        assert (status, text in reply["error"]) == (code, True), reply
    assert server.post(path, {"inputs": [tensor]}, {"Inference-Header-Content-Length": "9999"})[0] == 400
