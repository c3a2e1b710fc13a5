"""The models of data_sizes.py, as recipes of prepare.py. Weights and requests are random, and seeded."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Arrays = dict[str, Any]

REQUESTS = 50
VOCABULARY, WIDTH, HEADS, LONGEST = 1000, 128, 4, 48
START, END = 1, 2


class Weights:
    """Makes each variable when a model first asks for it by name."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.module = tf.Module()
        self.module.named = {}

    def get(self, name: str, shape: list[int], scale: float) -> Any:
        if name not in self.module.named:
            with tf.init_scope():
                self.module.named[name] = tf.Variable(scale * self.rng.standard_normal(shape, np.float32))
        return self.module.named[name]

    def embed(self, name: str, ids: Any, rows: int = VOCABULARY) -> Any:
        return tf.gather(self.get(name, [rows, WIDTH], 1), ids)

    def dense(self, name: str, x: Any, width: int = WIDTH) -> Any:
        depth = x.shape[-1]
        return x @ self.get(name, [depth, width], depth**-0.5) + self.get(f"{name}_bias", [width], 0.1)

    def convolve(self, name: str, x: Any, channels: int, stride: int = 1) -> Any:
        depth = x.shape[-1]
        kernel = self.get(name, [3, 3, depth, channels], (2 / (9 * depth)) ** 0.5)
        return tf.nn.conv2d(x, kernel, stride, "SAME") + self.get(f"{name}_bias", [channels], 0.1)

    def logits(self, x: Any, step: Any) -> Any:
        """The end token grows likelier with each step, as it does in a trained model."""
        urge = 0.35 * tf.cast(step, tf.float32)
        return 3 * self.dense("logits", x, VOCABULARY) + urge * tf.one_hot(END, VOCABULARY)


def save(
    out: Path, weights: Weights, serve: Callable[[Any], Arrays], spec: Any, request: Callable[[Any], Any]
) -> None:
    """Writes the model, its requests, and TensorFlow's answers to the first two as the cases of a zoo."""
    function = tf.function(serve, [spec], autograph=False)
    function.get_concrete_function()
    tf.saved_model.save(weights.module, str(out / "model"), function)
    (out / "model.json").write_text(json.dumps({"signature": "serving_default", "rtol": 1e-3, "atol": 1e-3}))
    (out / "requests").mkdir()
    rng = np.random.default_rng(1)
    for index in range(REQUESTS):
        inputs = {spec.name: request(rng)}
        np.savez(out / "requests" / f"{index:02}.npz", **inputs)
        if index < 2:
            (case := out / f"case{index}").mkdir()
            np.savez(case / "inputs.npz", **inputs)
            np.savez(case / "expected.npz", **function(inputs[spec.name]))


def sentence(rng: Any) -> Any:
    return rng.integers(END + 1, VOCABULARY, (1, rng.integers(4, 25)), np.int32)


def normalize(x: Any) -> Any:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def beam_search(out: Path) -> None:
    """A GRU with attention over the source. Four beams grow by a token a step, until all have ended."""
    weights, beams = Weights(), 4

    def advance(memory: Any, state: Any, tokens: Any) -> Any:
        attention = tf.nn.softmax(tf.matmul(state, memory, transpose_b=True) * WIDTH**-0.5)
        x = tf.concat([weights.embed("target", tokens), attention @ memory], 1)
        keep, reset = tf.split(tf.sigmoid(weights.dense("gates", tf.concat([x, state], 1), 2 * WIDTH)), 2, 1)
        fresh = tf.tanh(weights.dense("candidate", tf.concat([x, reset * state], 1)))
        return keep * state + (1 - keep) * fresh

    def serve(source: Any) -> Arrays:
        memory = tf.tanh(weights.dense("encoder", weights.embed("source", source[0])))

        def go_on(step: Any, sequences: Any, scores: Any, state: Any, ended: Any) -> Any:
            return (step < LONGEST) & ~tf.reduce_all(ended)

        def extend(step: Any, sequences: Any, scores: Any, state: Any, ended: Any) -> tuple[Any, ...]:
            state = advance(memory, state, sequences[:, -1])
            chances = tf.nn.log_softmax(weights.logits(normalize(state), step))
            chances = tf.where(ended[:, None], tf.one_hot(END, VOCABULARY, 0.0, -1e9), chances)
            scores, best = tf.math.top_k(tf.reshape(scores[:, None] + chances, [-1]), beams)
            parents, tokens = best // VOCABULARY, best % VOCABULARY
            sequences = tf.concat([tf.gather(sequences, parents), tokens[:, None]], 1)
            return step + 1, sequences, scores, tf.gather(state, parents), tf.equal(tokens, END)

        state = tf.tile(tf.reduce_mean(memory, 0, keepdims=True), [beams, 1])
        scores = tf.one_hot(0, beams, 0.0, -1e9)
        first = (0, tf.fill([beams, 1], START), scores, state, tf.zeros([beams], tf.bool))
        shapes = tuple(map(tf.TensorShape, [[], [beams, None], [beams], [beams, WIDTH], [beams]]))
        _, sequences, scores, _, _ = tf.while_loop(go_on, extend, first, shapes)
        return {"sequences": sequences, "scores": scores}

    save(out, weights, serve, tf.TensorSpec([1, None], tf.int32, "source"), sentence)


def greedy_decoder(out: Path) -> None:
    """Two transformer layers with no cache, which read the whole prefix again for each token."""
    weights, depth = Weights(), WIDTH // HEADS

    def attend(name: str, x: Any) -> Any:
        length = tf.shape(x)[1]
        query, key, value = (
            tf.transpose(tf.reshape(weights.dense(name + part, x), [1, length, HEADS, depth]), [0, 2, 1, 3])
            for part in ["query", "key", "value"]
        )
        future = 1 - tf.linalg.band_part(tf.ones([length, length]), -1, 0)
        attention = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * depth**-0.5 - 1e9 * future)
        mixed = tf.reshape(tf.transpose(attention @ value, [0, 2, 1, 3]), [1, length, WIDTH])
        return weights.dense(name + "out", mixed)

    def extend(step: Any, prefix: Any) -> tuple[Any, Any]:
        positions = tf.range(tf.shape(prefix)[1])
        x = weights.embed("tokens", prefix) + weights.embed("positions", positions, 2 * LONGEST)
        for layer in ["first_", "second_"]:
            x += attend(layer, normalize(x))
            hidden = tf.nn.relu(weights.dense(layer + "up", normalize(x), 4 * WIDTH))
            x += weights.dense(layer + "down", hidden)
        token = tf.argmax(weights.logits(normalize(x[:, -1]), step), -1, tf.int32)
        return step + 1, tf.concat([prefix, token[:, None]], 1)

    def go_on(step: Any, prefix: Any) -> Any:
        return (step < LONGEST) & tf.not_equal(prefix[0, -1], END)

    def serve(prompt: Any) -> Arrays:
        shapes = (tf.TensorShape([]), tf.TensorShape([1, None]))
        return {"tokens": tf.while_loop(go_on, extend, (0, prompt), shapes)[1]}

    save(out, weights, serve, tf.TensorSpec([1, None], tf.int32, "prompt"), sentence)


def detector(out: Path) -> None:
    """Five convolutions give 768 boxes an image. Each of six classes is masked by score and suppressed."""
    weights, side, cells, anchors, classes, most = Weights(), 128, 16, 3, 6, 20
    rows, columns, sizes = np.meshgrid(range(cells), range(cells), [0.1, 0.2, 0.4], indexing="ij")
    centres = ((np.stack([rows, columns], -1).reshape(-1, 2) + 0.5) / cells).astype(np.float32)
    extents = sizes.reshape(-1, 1).astype(np.float32)

    def suppress(image: tuple[Any, Any]) -> tuple[Any, ...]:
        found = []
        for label in range(classes):
            likely = image[1][:, label] > 0.3
            boxes, scores = tf.boolean_mask(image[0], likely), tf.boolean_mask(image[1][:, label], likely)
            kept = tf.image.non_max_suppression(boxes, scores, most, 0.5)
            found.append((tf.gather(boxes, kept), tf.gather(scores, kept), tf.fill(tf.shape(kept), label)))
        boxes, scores, labels = (tf.concat(list(parts), 0) for parts in zip(*found, strict=True))
        count = tf.minimum(most, tf.size(scores))
        scores, best = tf.math.top_k(scores, count)
        rest = [[0, most - count]]
        boxes = tf.pad(tf.gather(boxes, best), [*rest, [0, 0]])
        return boxes, tf.pad(scores, rest), tf.pad(tf.gather(labels, best), rest), count

    def serve(images: Any) -> Arrays:
        x = tf.cast(images, tf.float32) / 127.5 - 1
        for layer, (channels, stride) in enumerate([(16, 2), (32, 2), (64, 2), (64, 1)]):
            x = tf.nn.relu(weights.convolve(f"layer{layer}", x, channels, stride))
        head = weights.convolve("head", x, anchors * (4 + classes))
        head = tf.reshape(head, [-1, cells * cells * anchors, 4 + classes])
        centre, half = centres + 0.1 * head[..., :2] * extents, tf.exp(0.2 * head[..., 2:4]) * extents / 2
        boxes, scores = tf.concat([centre - half, centre + half], -1), tf.sigmoid(head[..., 4:] - 1.6)
        types = (tf.float32, tf.float32, tf.int32, tf.int32)
        results = tf.map_fn(suppress, (boxes, scores), fn_output_signature=types)
        return dict(zip(["boxes", "scores", "classes", "count"], results, strict=True))

    def patches(rng: Any) -> Any:
        """One to four noisy grey images, each with a few coloured rectangles."""
        images = rng.integers(112, 144, (rng.integers(1, 5), side, side, 3), np.uint8)
        for image in images:
            for top, left, height, width in rng.integers(
                [0, 0, 8, 8], [96, 96, 48, 48], (rng.integers(6), 4)
            ):
                image[top : top + height, left : left + width] += rng.integers(256, size=3, dtype=np.uint8)
        return images

    save(out, weights, serve, tf.TensorSpec([None, side, side, 3], tf.uint8, "images"), patches)
