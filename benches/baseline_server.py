"""What tf2hlo's server is timed against: TensorFlow behind a minimal grpcio server.

Usage: baseline_server.py MODEL PORT
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2


def main(path: str, port: str) -> None:
    model = tf.saved_model.load(path)
    signature = model.signatures["serving_default"]

    def predict(request: Any, _: object) -> Any:
        outputs = signature(**{name: tf.constant(tf.make_ndarray(it)) for name, it in request.inputs.items()})
        return predict_pb2.PredictResponse(
            outputs={name: tf.make_tensor_proto(it.numpy()) for name, it in outputs.items()}
        )

    handler = grpc.unary_unary_rpc_method_handler(
        predict, predict_pb2.PredictRequest.FromString, predict_pb2.PredictResponse.SerializeToString
    )
    service = grpc.method_handlers_generic_handler(
        "tensorflow.serving.PredictionService", {"Predict": handler}
    )
    server = grpc.server(ThreadPoolExecutor(len(os.sched_getaffinity(0))), [service])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
