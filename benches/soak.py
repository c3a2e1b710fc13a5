"""A million requests, 1% of them malformed, while versions with different answers replace each other."""

import base64
import http.client
import json
import shutil
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import peer
from servers import Server, free_port, read_reply, request
from workers import Arrays, Setup, agree

REQUESTS, SWAPS, CLIENTS = 1_000_000, 20, 16
WIDTH, TOLERANCE = 64, (1e-4, 1e-5)


def malformed(good: Arrays) -> list[bytes]:
    whole, huge, short = request(good).SerializeToString(), request(good), request(good)
    huge.inputs["x"].tensor_shape.dim[0].size = 1 << 30
    short.inputs["x"].tensor_content = b"abc"
    wrong = [{"x": good["x"].astype(np.float64)}, {"x": good["x"][:, 1:]}, {"z": good["x"]}, {}]
    messages = [huge, short, request(good, "nope"), *map(request, wrong)]
    return [whole[:-9], b"\xff" * 40, b"", *(it.SerializeToString() for it in messages)]


def over_rest(
    port: int, calls: list[Arrays], expected: list[list[Arrays]], stop: threading.Event
) -> Counter[str]:
    connection, counts = http.client.HTTPConnection("127.0.0.1", port), Counter[str]()
    while not stop.wait(0.001):
        index, is_bad = counts.total() % len(calls), counts.total() % 100 == 99
        body = json.dumps({"instances": calls[index]["x"].tolist()})
        connection.request("POST", "/v1/models/default:predict", body[:-7] if is_bad else body)
        reply = connection.getresponse()
        outputs = {"y": np.array(json.loads(reply.read()).get("predictions", []))}
        if is_bad:
            counts["refused" if reply.status == 400 else "wrong"] += 1
        elif reply.status != 200:
            counts["failed"] += 1
        else:
            counts["right" if any(agree(outputs, it[index], *TOLERANCE) for it in expected) else "wrong"] += 1
    return counts


def measure(setup: Setup) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    models = [setup.prepared(f"small_dense{seed}", "dense", WIDTH, seed) for seed in range(2)]
    calls = [{"x": rng.standard_normal((rng.integers(1, 5), WIDTH), np.float32)} for _ in range(990)]
    expected = [
        list(map(peer.tensorflow(str(model), "serving_default", 0)[False], calls)) for model in models
    ]
    requests = [request(inputs).SerializeToString() for inputs in calls] + malformed(calls[0])
    counts, megabytes, versions, stop, port = Counter[str](), [], set(), threading.Event(), free_port()

    def send(server: Server, count: int) -> None:
        for it in server.load(requests, CLIENTS, count=count)["outcomes"]:
            if it["request"] >= len(calls):
                counts["wrong" if it["status"] == "0" else "refused"] += it["count"]
            elif it["status"] != "0":
                counts["failed"] += it["count"]
            else:
                version, outputs = read_reply(base64.b64decode(it["reply"]))
                is_right = agree(outputs, expected[version % 2][it["request"]], *TOLERANCE)
                counts["right" if is_right else "wrong"] += it["count"]
                versions.add(version)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        shutil.copytree(models[0], Path(folder, "0"))
        with Server.ours(setup, Path(folder), "--enable_batching", f"--rest_api_port={port}") as server:
            rest = pool.submit(over_rest, port, calls, expected, stop)
            try:
                send(server, REQUESTS // SWAPS)
                for version in range(1, SWAPS + 1):
                    shutil.copytree(models[version % 2], Path(folder, str(version)))
                    while version not in versions:
                        send(server, REQUESTS // SWAPS)
                    megabytes.append(server.megabytes("VmRSS"))
            finally:
                stop.set()
            return {"grpc": counts, "rest": rest.result(), "megabytes": megabytes}
