"""A server in a process of its own, and the clients that talk to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import time

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

BINARY = os.environ["TF2HLO"]
Code = grpc.StatusCode


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return result


def model_list(**models):
    """The text of a --model_config_file. A model is its path, or that and more text."""
    entries = ((name, *(it if isinstance(it, tuple) else (it, ""))) for name, it in models.items())
    lines = (
        f"config {{ name: '{name}' base_path: '{path}' model_platform: 'tensorflow' {more} }}"
        for name, path, more in entries
    )
    return "model_config_list {\n" + "\n".join(lines) + "\n}\n"


def request(model, signature="", version=None, label=None, **inputs):
    message = predict_pb2.PredictRequest()
    message.model_spec.name, message.model_spec.signature_name = model, signature
    if version is not None:
        message.model_spec.version.value = version
    if label:
        message.model_spec.version_label = label
    for name, value in inputs.items():
        message.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    return message


def arrays(reply):
    return {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}


def refused(code, text, call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    assert (caught.value.code(), text in caught.value.details()) == (code, True), caught.value.details()


def floats(*values):
    return np.array(values, np.float32)


class Server:
    def __init__(self, folder, *flags, models=None):
        self.port, self.rest_port = free_ports(2)
        self.log_file, self.config = folder / f"{self.port}.log", folder / "models.config"
        if models is not None:
            self.config.write_text(model_list(**models))
            flags += (f"--model_config_file={self.config}",)
        command = [
            BINARY,
            "serve",
            f"--port={self.port}",
            f"--rest_api_port={self.rest_port}",
            *map(str, flags),
        ]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                command, stderr=log, cwd=folder, env=os.environ | {"TF2HLO_CACHE": "off"}
            )
        self.address = f"127.0.0.1:{self.port}"
        unlimited = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(self.address, unlimited)
        self.stub = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.admin = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def __enter__(self):
        until(lambda: "listening for" in self.log or self.process.poll() is not None, 300)
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.terminate()
        assert self.process.wait(60) == 0 and "panicked" not in self.log, self.log

    @property
    def log(self):
        return self.log_file.read_text()

    def predict(self, *arguments, **options):
        return arrays(self.stub.Predict(request(*arguments, **options)))

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=120)

    def raw(self, method, path, body=None, headers=None):
        connection = self.connect()
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        reply.body = reply.read()
        connection.close()
        return reply

    def get(self, path):
        reply = self.raw("GET", path)
        return reply.status, json.loads(reply.body)

    def post(self, path, body, headers=None):
        reply = self.raw(
            "POST", path, body if isinstance(body, bytes) else json.dumps(body).encode(), headers
        )
        return reply.status, json.loads(reply.body)

    def states(self, model):
        versions = self.get(f"/v1/models/{model}")[1].get("model_version_status", [])
        return {int(it["version"]): it["state"] for it in versions}

    def metric(self, name, **labels):
        """The sum of the series with these labels."""
        page = self.raw("GET", "/monitoring/prometheus/metrics").body.decode()
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", page, re.MULTILINE)
        return sum(
            float(value) for own, value in series if all(f'{key}="{it}"' in own for key, it in labels.items())
        )
