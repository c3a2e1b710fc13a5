#!/usr/bin/env python3
"""Time three models whose loops have sizes that depend on data, beside TensorFlow, and check every answer.

Each runtime starts afresh and is called once on each of 50 different inputs, so compiles count.
It needs TensorFlow, and prints Markdown. The exit status is 1 if a model is refused or an answer differs.
"""

import argparse
import json
import tempfile
from pathlib import Path

from report import table
from workers import HERE, Refused, Setup, agree

MODELS = ["beam_search", "greedy_decoder", "detector"]
FIRST_CALLS = 10
HEADER = (
    "model | calls | TensorFlow, ms | tf2hlo, ms | tf2hlo's time over TensorFlow's | compiles"
    " | answers that differ"
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", type=Path, metavar="DIR", help="keep the models and their inputs here, as a zoo")
    add("--only", nargs="+", choices=MODELS, default=MODELS, help="default: all")
    built = HERE.parent / "target" / "release"
    add("--built", type=Path, default=built, help="where `cargo build --example worker` has put examples/")
    return parser.parse_args()


def measure(setup: Setup, name: str) -> list[list[object]]:
    """A row for the first calls, and one for the rest. Each ends with its count of wrong answers."""
    folder = setup.prepared(name, name)
    meta = json.loads((folder / "model.json").read_text())
    model, requests = (folder / "model", meta["signature"]), sorted((folder / "requests").iterdir())
    rows: list[list[object]] = []
    with setup.peer(*model) as theirs, setup.tf2hlo(*model) as ours:
        # Neither is timed while the other is still starting.
        theirs.outputs(0)
        ours.outputs(0)
        for which, block in [("first", requests[:FIRST_CALLS]), ("other", requests[FIRST_CALLS:])]:
            before = ours.compiles
            their_ms, our_ms = sum(theirs.call(block)), sum(ours.call(block))
            pairs = zip(ours.outputs(len(block)), theirs.outputs(len(block)), strict=True)
            differing = sum(not agree(*pair, meta["rtol"], meta["atol"]) for pair in pairs)
            figures = [their_ms, our_ms, our_ms / their_ms, ours.compiles - before, differing]
            rows.append([name, f"{which} {len(block)}", *figures])
    return rows


def main() -> None:
    options = parse()
    if not (options.built / "examples" / "worker").exists():
        raise SystemExit(f"{options.built} has no examples/worker: cargo build --release --example worker")
    rows, failures = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.models or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        setup = Setup(options.built, zoo=folder, cache=folder, rounds=1, seconds=0)
        for name in options.only:
            try:
                rows += measure(setup, name)
            except Refused as why:
                failures.append(f"{name} failed: {why}")
    print(table("", HEADER, rows))
    failures += [f"{row[0]}: {row[-1]} of the {row[1]} answers differ" for row in rows if row[-1]]
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
