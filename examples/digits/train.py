"""Train the example model, a small network that reads one digit from a 12x12 picture.

Usage: python examples/digits/train.py    (needs TensorFlow 2.21)

Its training pictures are drawn here: strokes, slanted, stretched and speckled at random.
"""

import shutil
from itertools import pairwise
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

SIZE = 12
# Each digit is a line through points `xy`, on a grid 5 wide and 9 high.
STROKES = [
    "10 30 42 46 38 18 06 02 10",
    "12 20 28",
    "01 10 30 41 43 08 48",
    "00 30 41 43 24 45 47 38 08",
    "38 30 05 45",
    "40 00 04 34 45 47 38 08",
    "30 10 03 07 18 38 47 45 34 04",
    "00 40 18",
    "14 02 10 30 42 34 14 06 18 38 46 34",
    "44 14 03 01 10 30 41 45 38 18",
]


def picture(digit: int, rng: np.random.Generator) -> np.ndarray:
    points = np.array([[int(x) - 2, int(y) - 4] for x, y in map(tuple, STROKES[digit].split())], float)
    stretch = [[rng.uniform(1, 1.8), rng.normal(0, 0.08)], [rng.normal(0, 0.15), rng.uniform(0.9, 1.2)]]
    points = (points + rng.normal(0, 0.25, points.shape)) @ stretch + rng.normal(5.5, 0.6, 2)
    line = np.concatenate([np.linspace(start, end, 20) for start, end in pairwise(points)])
    pixels = np.stack(np.meshgrid(np.arange(SIZE), np.arange(SIZE)), -1)
    distance = np.linalg.norm(pixels[:, :, None] - line, axis=-1).min(-1)
    ink = (distance < rng.uniform(0.55, 1.0)) ^ (rng.random((SIZE, SIZE)) < 0.015)
    return np.asarray(ink, np.float32)


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, 10_000)
    pictures = np.stack([picture(label, rng) for label in labels])
    network = keras.Sequential(
        [
            keras.Input((SIZE, SIZE)),
            keras.layers.Reshape((SIZE, SIZE, 1)),
            keras.layers.Conv2D(12, 3, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Conv2D(24, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    network.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    network.fit(pictures, labels, batch_size=64, epochs=6, validation_split=0.1, verbose=2)

    def read(picture: Any) -> dict[str, Any]:
        scores = network(picture)
        return {"digit": tf.argmax(scores, 1, tf.int32), "confidence": tf.reduce_max(scores, 1)}

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serving_default", read, [tf.TensorSpec([None, SIZE, SIZE], name="picture")])
    folder = Path(__file__).parent / "model"
    shutil.rmtree(folder, ignore_errors=True)
    archive.write_out(str(folder), verbose=False)


if __name__ == "__main__":
    main()
