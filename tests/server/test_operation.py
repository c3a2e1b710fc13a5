"""Flags, limits, overload, TLS and stopping."""

import gzip
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from running import BINARY, Code, arrays, floats, free_ports, refused, request, until
from tensorflow_serving.apis import prediction_service_pb2_grpc

COUNT = ":tensorflow:serving:request_count"


def steps_for(server, seconds):
    """A request that keeps the slow model busy for about so long."""
    server.predict("slow", n=[1])
    start = time.monotonic()
    server.predict("slow", n=[100_000])
    return request("slow", n=[int(100_000 * seconds / (time.monotonic() - start))])


def test_a_model_alone_is_served_on_loopback_under_its_name(serve, models):
    server = serve(models / "half_plus_two")
    assert server.predict("half_plus_two", x=floats(2))["y"] == 3
    assert f"gRPC on 127.0.0.1:{server.port}" in server.log and "this machine only" in server.log
    assert server.raw("GET", "/v2").getheader("Access-Control-Allow-Origin") is None


def test_servings_flags_in_their_spellings(serve, models, tmp_path):
    (tmp_path / "monitoring.txt").write_text('prometheus_config: { enable: true, path: "/own" }')
    server = serve(
        *[
            "--model_name=first",
            "--model_name",
            "m",
            f"--model_base_path={models}/half_plus_two",
            "--model_config_file=",
        ],
        *[
            "--enable_batching=false",
            "--enable_serialization_as_tensor_content",
            "--rest_api_enable_cors_support=true",
        ],
        *[
            "--tensorflow_intra_op_parallelism=4",
            "--flush_filesystem_caches",
            "--monitoring_config_file=monitoring.txt",
        ],
        *[
            "--saved_model_tags=serve",
            "--grpc_socket_path=socket",
            "--grpc_channel_arguments=grpc.max_connection_age_ms=50,a=b",
        ],
    )
    for _ in range(10):
        assert (
            server.stub.Predict(request("m", x=floats(2))).outputs["y"].tensor_content == floats(3).tobytes()
        )
        time.sleep(0.02)
    with grpc.insecure_channel(
        f"unix:{tmp_path}/socket", [("grpc.default_authority", "localhost")]
    ) as channel:
        assert (
            arrays(
                prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request("m", x=floats(2)))
            )["y"]
            == 3
        )
    for note in [
        "--tensorflow_intra_op_parallelism has no effect",
        "--flush_filesystem_caches has",
        '"a=b" has no',
    ]:
        assert note in server.log
    assert server.raw("OPTIONS", "/v1/models/m:predict").getheader("Access-Control-Allow-Origin") == "*"
    assert COUNT.encode() in server.raw("GET", "/own").body and server.raw("GET", "/metrics").status == 404


@pytest.mark.parametrize(
    "flags, text",
    [
        ("nowhere", "cannot read nowhere"),
        ("unsupported", "ReadFile"),
        ("--model_base_path=nowhere", "cannot read nowhere"),
        ("--model_base_path=gs://bucket/model", "copy or mount it"),
        ("--model_base_path=unsupported --max_num_load_retries=0", "ReadFile"),
        ("--model_config_file=rows/1/saved_model.pb", "cannot read rows/1/saved_model.pb"),
        ("rows --batching_parameters_file=any", "needs --enable_batching"),
        ("rows --use_alts_credentials", "ALTS is not supported"),
        ("rows --rest_api_port={taken}", "Address already in use"),
    ],
)
def test_a_start_that_cannot_work_says_why(models, flags, text):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = flags.format(taken=taken.getsockname()[1]).split()
        command = [BINARY, "serve", f"--port={free_ports(1)[0]}", "--rest_api_port=0", *flags]
        ended = subprocess.run(command, cwd=models, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and text in ended.stderr.partition("error: ")[2], ended.stderr


def test_requests_past_a_size_are_refused(serve, models):
    server = serve(models / "echo", "--max-request-bytes=100000", "--max-reply-bytes=50000")
    path, too_large = "/v1/models/echo:predict", "--max-request-bytes"
    for body, headers in [
        (b" " * 20_000_000, {}),
        (gzip.compress(b" " * 20_000_000), {"Content-Encoding": "gzip"}),
    ]:
        status, reply = server.post(path, body, headers)
        assert status == 413 and too_large in reply["error"]
    assert server.post(path, {"signature_name": "float64", "inputs": [0] * 20_000})[0] == 429
    refused(
        Code.RESOURCE_EXHAUSTED, too_large, server.predict, "echo", "total", x=np.ones(5_000_000, np.float32)
    )
    repeated = request("echo", "string", x=[b"a" * 1000])
    repeated.inputs["x"].tensor_shape.dim[0].size = 1 << 30
    refused(Code.RESOURCE_EXHAUSTED, too_large, server.stub.Predict, repeated)
    refused(Code.RESOURCE_EXHAUSTED, "--max-reply-bytes", server.predict, "echo", "range", n=20_000)
    assert server.predict("echo", "total", x=np.ones(20_000, np.float32))["y"] == 20_000


def test_bodies_that_wait_share_one_limit(serve, models):
    server = serve(models / "half_plus_two", "--max-pending-bytes=1000")
    path, body = "/v1/models/half_plus_two:predict", b'{"instances": [2]}'.ljust(600)
    stalled = server.connect()
    stalled.request("POST", path, body, {"Content-Length": "601"})
    until(lambda: "--max-pending-bytes" in server.post(path, body)[1].get("error", ""))
    stalled.close()
    until(lambda: server.post(path, body)[0] == 200)


def test_connections_past_the_limit_are_told_so(serve, models):
    server = serve(models / "half_plus_two", "--max-connections=2")
    held = [server.connect() for _ in range(2)]
    for connection in held:
        connection.request("GET", "/v2")
        connection.getresponse().read()
    status, reply = server.get("/v2")
    assert status == 503 and "--max-connections" in reply["error"]
    held.pop().close()
    until(lambda: server.get("/v2")[0] == 200)


def test_a_full_queue_sheds_load_only_for_its_model(serve, models):
    server = serve(
        "--threads=1", "--max-queued-requests=2", models={name: models / name for name in ["slow", "rows"]}
    )
    futures = [server.stub.Predict.future(message) for message in [steps_for(server, 1.5)] * 2]
    until(lambda: server.metric("tf2hlo_queued_requests") == 2)
    refused(Code.UNAVAILABLE, "overloaded", server.predict, "slow", n=[1])
    assert server.post("/v1/models/slow:predict", {"inputs": [1]})[0] == 503
    assert server.predict("rows", x=np.ones((1, 4), np.float32))["y"].shape == (1, 3)
    assert [future.code() for future in futures] == [Code.OK] * 2


def test_a_request_past_its_deadline_leaves_the_queue(serve, models):
    server = serve(models / "slow", "--threads=1", "--rest_api_timeout_in_ms=100")
    running = server.stub.Predict.future(steps_for(server, 1.5))
    until(lambda: server.metric("tf2hlo_queued_requests") == 1)
    endless = [2**31 - 1]
    assert server.post("/v1/models/slow:predict", {"inputs": endless})[0] == 504
    refused(Code.DEADLINE_EXCEEDED, "", server.stub.Predict, request("slow", n=endless), timeout=0.1)
    assert running.code() == Code.OK and server.stub.Predict(request("slow", n=[1]), timeout=30)
    assert server.metric("tf2hlo_queued_requests") == 0


def test_ever_new_shapes_use_up_the_time_for_compiles_and_stop_no_other_request(serve, models):
    server = serve(models / "noise", "--max-compile-seconds=1")
    with pytest.raises(grpc.RpcError, match="--max-compile-seconds") as caught:
        for size in range(2, 2000):
            server.predict("noise", x=np.ones(size, np.float32))
    assert caught.value.code() == Code.RESOURCE_EXHAUSTED
    assert server.predict("noise", x=np.ones(size - 1, np.float32))["y"].sum() == size - 1


def test_text_from_requests_is_in_no_metric_and_no_log(server):
    before = server.metric(COUNT, model_name="", status="NOT_FOUND")
    refused(Code.NOT_FOUND, "forged", server.predict, 'forged"} 1\nline' + "é" * 100_000)
    refused(Code.INVALID_ARGUMENT, "forged", server.predict, "rows", **{"forged\n": floats(1)})
    server.predict("rows", x=np.ones((1, 4), np.float32))
    assert server.metric(COUNT, model_name="", status="NOT_FOUND") == before + 1
    assert server.metric(
        ":tensorflow:serving:request_latency_count", model_name="rows", API="Predict", entrypoint="GRPC"
    )
    assert b"forged" not in server.raw("GET", "/metrics").body and "forged" not in server.log


def test_sigterm_lets_requests_finish(serve, models):
    server = serve(models / "slow")
    message, idle = steps_for(server, 1), server.connect()
    idle.connect()
    health = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert next(health) == b"\x08\x01"
    with ThreadPoolExecutor() as pool:
        over_rest = pool.submit(
            server.post, "/v1/models/slow:predict", {"inputs": list(message.inputs["n"].int_val)}
        )
        over_grpc = server.stub.Predict.future(message)
        until(lambda: server.metric("tf2hlo_queued_requests") == 2)
        server.process.send_signal(signal.SIGTERM)
        assert list(health) == [b"\x08\x02"]
        assert (over_rest.result()[0], over_grpc.code()) == (200, Code.OK)
    assert server.process.wait(20) == 0 and "unfinished" not in server.log


def test_a_call_that_never_ends_holds_up_no_other_and_not_the_exit(serve, models):
    listed = {name: models / name for name in ["slow", "rows"]}
    server = serve("--drain-seconds=1", "--threads=2", models=listed)
    future = server.stub.Predict.future(request("slow", n=[2**31 - 1]))
    until(lambda: server.metric("tf2hlo_queued_requests") == 1)
    for message in [request("slow", n=[9]), request("rows", x=np.ones((999, 4), np.float32))] * 5:
        assert server.stub.Predict(message, timeout=30).outputs["y"].float_val
    server.process.terminate()
    assert (server.process.wait(20), future.code(), "unfinished" in server.log) == (0, Code.UNAVAILABLE, True)


def test_tls_with_certificates_of_clients(serve, models, tmp_path):
    def certificate(name):
        command = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name}"
        )
        more = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        subprocess.run(f"{command} {more}".split(), cwd=tmp_path, check=True, capture_output=True)
        return [(tmp_path / f"{name}.{kind}").read_text() for kind in ["key", "pem"]]

    (key, own), client, stranger = map(certificate, ["server", "client", "stranger"])
    fields = {"server_key": key, "server_cert": own, "custom_ca": client[1], "client_verify": True}
    (tmp_path / "ssl.txt").write_text("\n".join(f"{name}: {json.dumps(it)}" for name, it in fields.items()))
    server = serve(models / "half_plus_two", "--ssl_config_file=ssl.txt")

    def predict(*identity):
        credentials = grpc.ssl_channel_credentials(*(text.encode() for text in [own, *identity]))
        with grpc.secure_channel(server.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(
                request("half_plus_two", x=floats(2))
            )

    assert arrays(predict(*client))["y"] == 3 and "REST without TLS" in server.log
    for attempt in [
        predict,
        lambda: predict(*stranger),
        lambda: server.predict("half_plus_two", x=floats(2)),
    ]:
        refused(Code.UNAVAILABLE, "", attempt)
