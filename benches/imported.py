"""The first result of small models, beside a TensorFlow that has been imported already."""

import json
import subprocess
import sys
from statistics import median

from workers import HERE, Setup

AFTER_IMPORT = """
import sys, time, peer, tensorflow
model, signature, inputs = sys.argv[1], sys.argv[2], peer.read(sys.argv[3])
start = time.perf_counter()
peer.tensorflow(model, signature, 0)[False](inputs)
print(time.perf_counter() - start)
"""


def measure(setup: Setup) -> dict[str, dict[str, float]]:
    results = {}
    for name in ["train_step", "dlrm", "tiny_mlp"]:
        folder = setup.zoo.resolve() / name
        model, inputs = folder / "model", folder / "case0/inputs.npz"
        signature = json.loads((folder / "model.json").read_text())["signature"]
        ours, theirs = [], []
        for _ in range(setup.rounds):
            with setup.tf2hlo(model, signature) as worker:
                ours.append(worker.first_result(inputs)["seconds"])
            command = [sys.executable, "-c", AFTER_IMPORT, str(model), signature, str(inputs)]
            theirs.append(float(subprocess.run(command, cwd=HERE, capture_output=True, check=True).stdout))
        results[name] = {"tensorflow": median(theirs), "tf2hlo": median(ours)}
    return results
