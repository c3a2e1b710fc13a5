"""Servers on loopback, and the load that is put on them."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from workers import HERE, Arrays, Refused, Setup, Worker

PREDICT = "/tensorflow.serving.PredictionService/Predict"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return int(taken.getsockname()[1])


def request(inputs: Arrays, model: str = "default") -> Any:
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    tensors = {name: tf.make_tensor_proto(it) for name, it in inputs.items()}
    return predict_pb2.PredictRequest(model_spec={"name": model}, inputs=tensors)


def read_reply(encoded: bytes) -> tuple[int, Arrays]:
    """The version that answered, and its outputs."""
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    reply = predict_pb2.PredictResponse.FromString(encoded)
    return reply.model_spec.version.value, {name: tf.make_ndarray(it) for name, it in reply.outputs.items()}


class Server(Worker):
    def __init__(self, setup: Setup, port: int, *command: object) -> None:
        super().__init__(*command)
        self.setup, self.port = setup, port

    @classmethod
    def ours(cls, setup: Setup, model: Path, *flags: str) -> Self:
        port = free_port()
        return cls(
            setup,
            port,
            setup.built / "tf2hlo",
            "serve",
            f"--model_base_path={model}",
            f"--port={port}",
            *flags,
        )

    @classmethod
    def baseline(cls, setup: Setup, model: Path) -> Self:
        port = free_port()
        return cls(setup, port, sys.executable, HERE / "baseline_server.py", model, port)

    def __enter__(self) -> Self:
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.05)
        self.log.seek(0)
        raise Refused(self.log.read()[-500:])

    def answers(self, requests: Iterable[bytes]) -> list[Arrays]:
        import grpc

        with grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.enable_http_proxy", 0)]) as channel:
            futures = list(map(channel.unary_unary(PREDICT).future, requests))
            return [read_reply(future.result())[1] for future in futures]

    def load(
        self, requests: Iterable[bytes], clients: int, seconds: float = 3600, count: int = 1 << 40
    ) -> dict[str, Any]:
        """What server/examples/load.rs reports."""
        with tempfile.NamedTemporaryFile() as frames:
            frames.writelines(b"\0" + len(it).to_bytes(4, "big") + it for it in requests)
            frames.flush()
            command = [
                self.setup.built / "examples" / "load",
                self.port,
                PREDICT,
                frames.name,
                clients,
                seconds,
                count,
            ]
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise Refused(done.stderr[-500:])
        return dict(json.loads(done.stdout))
