"""Scoring on Ray and Spark. Run it as .ci/checks/wheel does, where there is only loopback."""

import fcntl
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tf2hlo
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "python/tests/rows.mlir"
assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these tests inside `unshare -n`"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def table(count):
    """One row in 97 has a `kind` that the model fails on."""
    ids = np.arange(count)
    kinds = np.where(ids % 97 == 5, 7, ids % 3)
    return pa.table({"id": ids, "age": ids / 8, "kind": kinds, "name": [f"{id:03}" for id in ids]})


def cells(scored):
    """A message names the file that the model was read from, which on a worker is a copy."""
    reasons = [re.sub(r"`[^`]*/rows.mlir", "`rows.mlir", reason) for reason in scored["error"].to_pylist()]
    return scored.to_pydict() | {"error": reasons}


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    for _ in range(2):
        nodes.add_node(num_cpus=2, object_store_memory=200 << 20, include_dashboard=False)
    nodes.wait_for_nodes()
    yield nodes
    nodes.shutdown()


def test_two_nodes_give_the_answers_of_one_process_though_a_worker_is_killed(cluster, tmp_path):
    import ray

    class Mortal(tf2hlo.Predictor):
        def __call__(self, batch):
            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            if batch["id"][0].as_py() >= 2000 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    rows, model = table(8000), tf2hlo.load(MODEL)
    with ray.init(cluster.address):
        # Each worker takes a whole node.
        scored = ray.data.from_arrow(
            [rows[start : start + 250] for start in range(0, 8000, 250)]
        ).map_batches(
            Mortal,
            fn_constructor_args=(model,),
            fn_constructor_kwargs={"keep": "id", "errors": "mark"},
            batch_format="pyarrow",
            batch_size=250,
            num_cpus=2,
            compute=ray.data.ActorPoolStrategy(size=2),
        )
        scored = pa.concat_tables(scored.iter_batches(batch_format="pyarrow"))
    assert cells(scored.sort_by("id")) == cells(model.score(rows, keep="id", errors="mark"))
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2


def example(model, data, *flags):
    output = data.parent / "scored"
    subprocess.run(
        [sys.executable, ROOT / "examples/score.py", model, data, output, *flags], check=True, timeout=300
    )
    return pq.read_table(output)


def test_the_example_scores_parquet_on_this_machine(tmp_path):
    pq.write_table(table(300), tmp_path / "rows.parquet")
    scored = example(MODEL, tmp_path / "rows.parquet", "--keep", "id")
    assert cells(scored.sort_by("id")) == cells(
        tf2hlo.load(MODEL).score(table(300), keep="id", errors="mark")
    )


def test_the_example_scores_csv_as_a_spreadsheet_saves_it(cluster, tmp_path):
    (tmp_path / "rows.csv").write_bytes("\ufeffid,age,kind,name\r\n007,1.5,2,0042\r\n008,,1,Zoë\r\n".encode())
    scored = example(MODEL, tmp_path / "rows.csv", "--keep", "id", "--address", cluster.address)
    assert scored.sort_by("id").to_pylist() == [
        {"id": "007", "twice": 3, "pair": [5, 6], "length": 4, "error": ""},
        {"id": "008", "twice": None, "pair": None, "length": None, "error": "`age` is missing a value"},
    ]


def test_the_example_scores_jpegs(cluster, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)).save(
        photos / "a.JPG", "JPEG"
    )
    (photos / "b.jpg").write_text("damaged")
    model = ROOT / "tests/fixtures/models/cnn/model"
    good, bad = example(model, photos, "--address", cluster.address).sort_by("path").to_pylist()
    expected = tf2hlo.load(model)(np.asarray(Image.open(photos / "a.JPG"), np.float32)[None])["logits"][0]
    np.testing.assert_allclose(good["logits"], expected, rtol=1e-5)
    assert (bad["logits"], bad["error"]) == (None, "`image` is missing a value")


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_gives_the_answers_of_one_process():
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import SparkSession, types

    rows, model, columns = table(200), tf2hlo.load(MODEL), ("age", "kind", "name")
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        result = types.DataType.fromDDL("twice float, pair array<int>, length int, error string")
        predictor = tf2hlo.Predictor(model, errors="mark")
        predict = predict_batch_udf(predictor.for_spark(*columns), return_type=result, batch_size=64)
        scored = spark.createDataFrame(rows).select(predict(*columns).alias("it")).select("it.*").toArrow()
    expected = model.score(rows, errors="mark")
    assert cells(scored)["error"] == cells(expected)["error"]
    is_good = pa.array(reason == "" for reason in expected["error"].to_pylist())
    assert scored.filter(is_good).to_pydict() == expected.filter(is_good).to_pydict()
