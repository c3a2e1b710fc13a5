"""Scores Parquet files, CSV files or a folder of JPEGs with Ray Data, and writes Parquet.

    pip install "ray[data]" pillow tqdm
    python examples/score.py my_model rows.parquet scored --keep id

It uses this machine, or with --address a Ray cluster whose nodes all have tf2hlo and see the data.
"""

import argparse
import io
import os
from pathlib import Path
from typing import Any

# Ray otherwise sends usage statistics to its makers.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

import numpy as np
import pyarrow as pa
import pyarrow.csv
import ray
import tf2hlo
from PIL import Image

JPEG = ["jpg", "jpeg"]


def pixels(batch: pa.Table, name: str, height: int, width: int, channels: int) -> pa.Table:
    """Decodes and resizes, to values from 0 to 255. A damaged file becomes a null."""
    images = np.zeros((len(batch), height, width, channels), np.uint8)
    is_damaged = np.zeros(len(batch), bool)
    for row, contents in enumerate(batch["bytes"].to_pylist()):
        try:
            image = Image.open(io.BytesIO(contents)).convert("L" if channels == 1 else "RGB")
            images[row] = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
        except (OSError, Image.DecompressionBombError):
            is_damaged[row] = True
    lines = pa.FixedSizeListArray.from_arrays(
        pa.FixedSizeListArray.from_arrays(images.ravel(), channels), width
    )
    column = pa.FixedSizeListArray.from_arrays(lines, height, mask=pa.array(is_damaged))
    return pa.table({"path": batch["path"], name: column})


def read(data: Path, inputs: dict[str, tf2hlo.Port], keep: list[str]) -> tuple[Any, list[str]]:
    """The rows, and the columns that tell them apart."""
    kinds = {file.suffix[1:].lower() for file in (data.rglob("*") if data.is_dir() else [data])}
    if "parquet" in kinds:
        return ray.data.read_parquet(str(data)), keep
    if "csv" in kinds:
        # An id or a text such as "007" must not be read as a number.
        texts = [*(name for name, port in inputs.items() if port.dtype == object), *(set(keep) - set(inputs))]
        options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(texts, pa.string()))
        return ray.data.read_csv(str(data), convert_options=options), keep
    if kinds.isdisjoint(JPEG):
        raise SystemExit(f"{data} has no .parquet, .csv or .jpg file")
    (name, port), *others = inputs.items()
    sizes = (port.shape or ())[1:]
    if others or port.dtype != object and (len(sizes) != 3 or None in sizes or sizes[2] not in (1, 3)):
        raise SystemExit("the model needs one input: strings, or images of a fixed size with 1 or 3 channels")
    files = ray.data.read_binary_files(str(data), include_paths=True, file_extensions=JPEG)
    if port.dtype == object:
        return files.rename_columns({"bytes": name}), ["path"]
    return files.map_batches(pixels, fn_args=(name, *sizes), batch_format="pyarrow", batch_size=32), ["path"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a file, or a folder of files of one kind")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--signature", help="by default serving_default, or the only one")
    parser.add_argument(
        "--keep", nargs="+", default=[], metavar="COLUMN", help="columns to copy, such as ids"
    )
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--address", default="local", help="a Ray cluster's HOST:PORT")
    arguments = parser.parse_args()
    if arguments.output.exists():
        raise SystemExit(f"{arguments.output} exists already")

    model = tf2hlo.load(arguments.model)
    default = next(iter(model.signatures)) if len(model.signatures) == 1 else "serving_default"
    inputs = model.signatures[arguments.signature or default].inputs
    # Ray gives each worker one core.
    ray.init(arguments.address, runtime_env={"env_vars": {"TF2HLO_THREADS": "1"}})
    rows, keep = read(arguments.data.resolve(), inputs, arguments.keep)
    # One core is left for reading and writing.
    workers = max(1, int(ray.cluster_resources()["CPU"]) - 1)
    rows.map_batches(
        tf2hlo.Predictor,
        fn_constructor_args=(model, arguments.signature),
        fn_constructor_kwargs={"keep": keep, "errors": "mark"},
        batch_format="pyarrow",
        batch_size=arguments.batch_size,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
    ).write_parquet(str(arguments.output.resolve()))


if __name__ == "__main__":
    try:
        main()
    except (tf2hlo.Error, KeyError) as error:
        raise SystemExit(f"error: {error.args[0]}") from error
