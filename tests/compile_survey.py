"""Compile models and graphs for GPUs and TPUs that are not here, and print the share that compiles.

    python tests/compile_survey.py target/release/tf2hlo --zoo ZOO --cases conformance/*.zip

A zoo has MODEL/model, MODEL/model.json and MODEL/case0/inputs.npz. A zip of cases has CASE/graph.pb,
CASE/inputs.npz and CASE/case.json. Nothing is run.
The status is 1 if something fails that compiles for `cpu`.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def models(zoo):
    for inputs in sorted(zoo.glob("*/case0/inputs.npz")):
        folder = inputs.parents[1]
        signature = json.loads((folder / "model.json").read_text())["signature"]
        yield folder.name, [folder / "model", "--signature", signature, "--inputs", inputs]


def graphs(suites, count, seed, scratch):
    """A seeded sample of the cases that expect no error."""
    cases = []
    for suite in sorted(suites):
        with zipfile.ZipFile(suite) as archive:
            metas = {
                name: json.loads(archive.read(name))
                for name in archive.namelist()
                if name.endswith("/case.json")
            }
        cases += [
            (suite, name.split("/")[0], meta) for name, meta in sorted(metas.items()) if "error" not in meta
        ]
    for suite, case, meta in random.Random(seed).sample(cases, min(count or len(cases), len(cases))):
        with zipfile.ZipFile(suite) as archive:
            graph, inputs = (
                archive.extract(f"{case}/{name}", Path(scratch, suite.stem))
                for name in ("graph.pb", "inputs.npz")
            )
        yield f"{suite.stem}/{case}", [graph, "--inputs", inputs, "--fetch", *meta["fetches"]]


def compile_for(binary, arguments, target):
    """Whether it compiled, and what tf2hlo said. libtpu gets no network."""
    offline = ["unshare", "-n" if os.geteuid() == 0 else "-rn"] if target.startswith("tpu") else []
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *offline,
            binary,
            "compile",
            *arguments,
            "--target",
            target,
            "-o",
            Path(scratch, "m.hlopkg"),
        ]
        done = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "TPU_SKIP_MDS_QUERY": "1"}
        )
    if done.returncode == 0:
        return True, " ".join(done.stdout.split())[-120:]
    return False, f"status {done.returncode}: " + " ".join(done.stderr.split())[-500:]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary")
    parser.add_argument("--zoo", type=Path)
    parser.add_argument("--cases", type=Path, nargs="+", default=[], metavar="ZIP")
    parser.add_argument("--count", type=int, help="the size of a sample of the graphs (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--targets", nargs="+", default=["cuda:h100", "tpu:v5e:1x1"])
    options = parser.parse_args()
    tried, compiled, lost = Counter(), Counter(), 0

    def judge(job):
        _, _, arguments, target = job
        ok, said = compile_for(options.binary, arguments, target)
        on_cpu = not ok and compile_for(options.binary, arguments, "cpu")[0]
        return "ok" if ok else "failed" if on_cpu else "refused for cpu too", said

    # libtpu serves one process at a time.
    workers = 1 if any(target.startswith("tpu") for target in options.targets) else os.cpu_count()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
        groups = {
            "graphs": graphs(options.cases, options.count, options.seed, scratch),
            "models": models(options.zoo) if options.zoo else [],
        }
        jobs = [
            (group, *member, target)
            for group, members in groups.items()
            for member in members
            for target in options.targets
        ]
        for (group, name, _, target), (verdict, said) in zip(jobs, pool.map(judge, jobs), strict=True):
            tried[group, target] += 1
            compiled[group, target] += verdict == "ok"
            lost += verdict == "failed"
            print(f"{name} {target} {verdict}: {said}", flush=True)
    for (group, target), count in tried.items():
        print(f"{target}: {compiled[group, target]} of {count} {group} compile")
    return 1 if lost or not tried else 0


if __name__ == "__main__":
    sys.exit(main())
