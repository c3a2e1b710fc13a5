"""Compile models and graphs for GPUs and TPUs that are not here, and print the share that compiles.

    python tests/compile_survey.py target/release/tf2hlo --zoo ZOO --cases conformance/*.zip --count 100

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
    for suite, case, meta in random.Random(seed).sample(cases, min(count, len(cases))):
        with zipfile.ZipFile(suite) as archive:
            graph, inputs = (
                archive.extract(f"{case}/{name}", scratch) for name in ("graph.pb", "inputs.npz")
            )
        yield f"{suite.stem}/{case}", [graph, "--inputs", inputs, "--fetch", *meta["fetches"]]


def compile_for(binary, arguments, target, output):
    """Whether it compiled, and what tf2hlo said. libtpu gets no network."""
    offline = ["unshare", "-n" if os.geteuid() == 0 else "-rn"] if target.startswith("tpu") else []
    command = [*offline, binary, "compile", *arguments, "--target", target, "-o", output]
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
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--targets", nargs="+", default=["cuda:h100", "tpu:v5e:1x1"])
    options = parser.parse_args()
    tried, compiled, lost = Counter(), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.hlopkg")
        groups = {
            "graphs": graphs(options.cases, options.count, options.seed, scratch),
            "models": models(options.zoo) if options.zoo else [],
        }
        for group, members in groups.items():
            for name, arguments in members:
                for target in options.targets:
                    ok, said = compile_for(options.binary, arguments, target, output)
                    verdict = "ok"
                    if not ok:
                        on_cpu, _ = compile_for(options.binary, arguments, "cpu", output)
                        verdict, lost = "failed" if on_cpu else "refused for cpu too", lost + on_cpu
                    tried[group, target] += 1
                    compiled[group, target] += ok
                    print(f"{name} {target} {verdict}: {said}", flush=True)
    for (group, target), count in tried.items():
        print(f"{target}: {compiled[group, target]} of {count} {group} compile")
    return 1 if lost or not tried else 0


if __name__ == "__main__":
    sys.exit(main())
