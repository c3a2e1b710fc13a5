"""New, broken and labelled versions, and changes to the list of models."""

import shutil
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from running import BINARY, Code, arrays, floats, model_list, refused, request, until
from tensorflow_serving.apis import model_management_pb2, prediction_log_pb2

FOLDER = ["--model_name=m", "--model_base_path=m"]


def offset(server, **choice):
    return server.predict("m", x=floats(0), **choice)["y"].item()


def failure(server, version):
    status = server.get(f"/v1/models/m/versions/{version}")[1].get("model_version_status", [{}])[0]
    return (
        status.get("state") == "END"
        and status["status"]["error_code"] != "OK"
        and status["status"]["error_message"]
    )


@contextmanager
def traffic(server, **choice):
    """Gives the set of (version, answer) that requests meet meanwhile. None may fail."""
    seen, errors, stop = set(), [], threading.Event()

    def send():
        while not stop.is_set():
            try:
                reply = server.stub.Predict(request("m", x=floats(0, 0), **choice))
                seen.add((reply.model_spec.version.value, arrays(reply)["y"][0].item()))
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=send) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        until(lambda: seen or errors)
        yield seen
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not errors


def test_a_new_version_takes_over_warm_and_a_rollback_goes_back(serve, publish):
    publish("half_plus_two", 1)
    server = serve(*FOLDER)
    with traffic(server) as seen:
        newer = publish("half_plus_three", "0002")
        until(lambda: server.states("m") == {2: "AVAILABLE", 1: "END"} and (2, 3) in seen)
        shutil.rmtree(newer)
        until(lambda: server.states("m") == {2: "END", 1: "AVAILABLE"})
    assert seen == {(1, 2), (2, 3)} and offset(server) == 2
    assert (
        server.metric("tf2hlo_version_available", version=1) == 1 == server.metric("tf2hlo_version_available")
    )


def test_the_next_version_has_the_programs_of_the_last(serve, publish):
    publish("noise", 1)
    server = serve(*FOLDER)
    server.predict("m", x=np.ones(7, np.float32))
    publish("noise", 2)
    until(lambda: server.states("m").get(2) == "AVAILABLE")
    compiled = server.metric("tf2hlo_compile_seconds_total")
    server.predict("m", x=np.ones(7, np.float32))
    assert server.metric("tf2hlo_compile_seconds_total") == compiled


def test_a_half_copied_version_waits_for_its_files(serve, publish, models, tmp_path):
    publish("half_plus_two", 1)
    server, whole, copy = serve(*FOLDER), models / "half_plus_three/1", tmp_path / "m/2"
    data = "variables/variables.data-00000-of-00001"
    with traffic(server) as seen:
        (copy / "variables").mkdir(parents=True)
        for name, size in [
            ("saved_model.pb", 100),
            ("saved_model.pb", None),
            ("variables/variables.index", None),
            (data, 3),
        ]:
            failed = server.metric("tf2hlo_failed_loads_total")
            (copy / name).write_bytes((whole / name).read_bytes()[:size])
            until(
                lambda failed=failed: (
                    server.metric("tf2hlo_failed_loads_total") > failed and failure(server, 2)
                )
            )
            assert server.states("m")[1] == "AVAILABLE" and seen == {(1, 2)}, name
        shutil.copy(whole / data, copy / data)
        until(lambda: (2, 3) in seen)


def test_a_broken_version_is_tried_again_so_many_times(serve, publish):
    publish("half_plus_two", 1)
    publish("unsupported", 2)
    server = serve(*FOLDER, "--max_num_load_retries=2", "--load_retry_interval_micros=0")
    assert "ReadFile" in failure(server, 2) and offset(server) == 2
    until(lambda: server.metric("tf2hlo_failed_loads_total") == 3)


def test_the_server_waits_for_a_first_version(serve, publish):
    server = serve(*FOLDER)
    assert (server.get("/v2/health/live")[0], server.get("/v2/health/ready")[0]) == (200, 503)
    assert "has no version to load" in server.log
    publish("half_plus_two", 5)
    until(lambda: server.get("/v2/health/ready")[0] == 200)
    assert offset(server) == 2


def test_a_version_may_be_a_bundle_and_be_overwritten(serve, models, tmp_path):
    def compiled(name):
        subprocess.run([BINARY, "compile", models / name / "1", "-o", tmp_path / "new.hlopkg"], check=True)
        return (tmp_path / "new.hlopkg").read_bytes()

    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "m/1/model.hlopkg").write_bytes(compiled("half_plus_two"))
    server = serve(*FOLDER)
    signature = server.get("/v1/models/m/metadata")[1]["metadata"]["signature_def"]["signature_def"][
        "serving_default"
    ]
    assert offset(server) == 2 and signature["inputs"]["x"]["dtype"] == "DT_FLOAT"
    refused(Code.INVALID_ARGUMENT, "not compiled for", server.predict, "m", x=floats(1, 2))
    (tmp_path / "m/1/model.hlopkg").write_bytes(b"")
    until(lambda: server.metric("tf2hlo_failed_loads_total"))
    assert offset(server) == 2
    (tmp_path / "m/2.hlopkg").write_bytes(compiled("half_plus_three"))
    until(lambda: offset(server) == 3)


def test_policies_and_labels_follow_the_file(serve, publish):
    for version, name in enumerate(["half_plus_two", "half_plus_three", "half_plus_two"], 1):
        publish(name, version)

    def config(policy, stable):
        return {
            "m": (
                "m",
                f"model_version_policy {{ {policy} }} version_labels {{ key: 'stable' value: {stable} }}",
            )
        }

    def available():
        return {version for version, state in server.states("m").items() if state == "AVAILABLE"}

    server = serve("--model_config_file_poll_wait_seconds=1", models=config("specific { versions: 1 }", 1))
    assert available() == {1} and server.post("/v1/models/m/labels/stable:predict", {"inputs": [0]})[1] == {
        "outputs": [2]
    }
    with traffic(server, label="stable") as seen:
        server.config.write_text(model_list(**config("latest { num_versions: 2 }", 2)))
        until(lambda: available() == {2, 3} and (2, 3) in seen)
        for text, complaint in [("", "no `model_config_list`"), ("model_config_list {\n nope", "line 2")]:
            server.config.write_text(text)
            until(lambda complaint=complaint: complaint in server.log)
        server.config.write_text(model_list(**config("all {}", 9)))
        until(lambda: "version 9" in server.log)
        assert available() == {2, 3}
        server.config.write_text("\ufeff" + model_list(**config("all {}", 2)).replace("\n", "\r\n"))
        until(lambda: available() == {1, 2, 3})
    assert seen == {(1, 2), (2, 3)} and (offset(server), offset(server, version=2)) == (2, 3)


def test_reloading_over_grpc(serve, publish, models):
    publish("half_plus_two", 1)
    server = serve(*FOLDER, "--allow-config-reload")

    def reload(**listed):
        message = model_management_pb2.ReloadConfigRequest()
        text_format.Parse(model_list(**listed), message.config)
        return server.admin.HandleReloadConfigRequest(message)

    refused(Code.NOT_FOUND, "cannot read nowhere", reload, other="nowhere")
    refused(Code.INVALID_ARGUMENT, "control character", reload, **{"a\\nb": "m"})
    assert offset(server) == 2
    assert reload(other=models / "half_plus_three").status.error_code == 0
    assert server.predict("other", x=floats(0))["y"] == 3
    refused(Code.NOT_FOUND, "Latest(m)", offset, server)
    refused(
        Code.UNIMPLEMENTED, "ReadFile", reload, other=models / "half_plus_three", bad=models / "unsupported"
    )
    assert server.get("/v2/health/ready")[0] == 200


def test_recorded_requests_warm_a_version_or_break_it(serve, publish):
    def record(version, *requests):
        (version / "assets.extra").mkdir()
        with tf.io.TFRecordWriter(str(file := version / "assets.extra/tf_serving_warmup_requests")) as writer:
            for each in requests:
                writer.write(
                    prediction_log_pb2.PredictionLog(predict_log={"request": each}).SerializeToString()
                )
        return file

    good = request("any", x=np.ones(7, np.float32))
    record(publish("noise", 1), good)
    record(publish("noise", 2), good, request("any", z=floats(1)))
    cut = record(publish("noise", 3), good)
    cut.write_bytes(cut.read_bytes()[:-1])
    server = serve(*FOLDER, "--max-compile-seconds=0")
    assert "request 1 of" in failure(server, 2) and "cut short" in failure(server, 3)
    assert server.predict("m", x=np.ones(7, np.float32))["y"].sum() == 7
    refused(Code.RESOURCE_EXHAUSTED, "--max-compile-seconds", server.predict, "m", x=np.ones(8, np.float32))
    assert serve(*FOLDER, "--enable_model_warmup=false").states("m") == {3: "AVAILABLE"}
