"""The kinds of model that TensorFlow Serving tests itself with, and some that make batching hard."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()
WEIGHTS = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)


def spec(name, *shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def save(path, functions, **variables):
    """Each signature is a function and the specs of its inputs."""
    module = tf.Module()
    for name, variable in variables.items():
        setattr(module, name, variable)
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(*specs)
        for name, (function, *specs) in functions.items()
    }
    tf.saved_model.save(module, str(path), signatures)


def half_plus(path, offset):
    """As Serving's tutorial has it, `x` is declared with one element."""
    half, plus = tf.Variable(0.5), tf.Variable(float(offset))
    save(path, {"serving_default": (lambda x: {"y": half * x + plus}, spec("x", 1))}, half=half, plus=plus)


def estimator(path):
    """A TensorFlow 1 graph with a signature for each method."""
    with tf.Graph().as_default(), v1.Session() as session:
        examples = v1.placeholder(tf.string, [None], "examples")
        features = {
            "x": tf.io.FixedLenFeature([1], tf.float32),
            "n": tf.io.FixedLenFeature([1], tf.int64, [0]),
        }
        parsed = tf.io.parse_example(
            examples, features | {"word": tf.io.FixedLenFeature([1], tf.string, [""])}
        )
        x = tf.identity(parsed["x"], "x")
        y = tf.identity(v1.Variable(0.5) * x + 2 + tf.cast(parsed["n"], tf.float32), "y")
        classes = tf.concat([parsed["word"], tf.fill(tf.shape(y), "other")], 1)
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": 0.5 * x + 2}),
            "regress": v1.saved_model.regression_signature_def(examples, y),
            "classify": v1.saved_model.classification_signature_def(examples, classes, tf.concat([y, -y], 1)),
            "scores": v1.saved_model.classification_signature_def(examples, None, y),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


def counter(path):
    count = tf.Variable(0.0)
    functions = {
        "get": (lambda: {"output": count.read_value()},),
        "add": (lambda delta: {"output": count.assign_add(delta)}, spec("delta")),
    }
    save(path, functions, count=count)


def echo(path):
    def same(x):
        return {"y": x}

    functions = {name: (same, tf.TensorSpec(None, name, "x")) for name in [*TYPES, "complex64", "string"]}
    functions["serving_default"] = (
        lambda words, numbers: {"text": words + "!", "image_bytes": words, "sums": tf.reduce_sum(numbers, 1)},
        spec("words", None, dtype=tf.string),
        spec("numbers", None, 2),
    )
    functions["total"] = (lambda x: {"y": tf.reduce_sum(x)}, spec("x", None))
    functions["range"] = (lambda n: {"y": tf.range(n)}, spec("n", dtype=tf.int32))
    save(path, functions)


def rows(path):
    weights, x = tf.Variable(WEIGHTS), spec("x", None, 4)

    def checked(condition):
        def call(x):
            with tf.control_dependencies([condition(x)]):
                return {"y": x + 1}

        return call

    functions = {
        "serving_default": (
            lambda x: {"y": tf.nn.relu(x @ weights), "across": tf.transpose(x), "fixed": weights + 0},
            x,
        ),
        "lookup": (lambda ids: {"y": tf.gather(weights, ids)}, spec("ids", None, None, dtype=tf.int32)),
        "all_small": (checked(lambda x: tf.debugging.assert_less(x, 100.0)), x),
        "some_positive": (
            checked(lambda x: tf.debugging.Assert(tf.reduce_any(x > 0), ["none is positive"])),
            x,
        ),
        "centered": (lambda x: {"y": x - tf.reduce_mean(x, 0)}, x),
        "counted": (lambda x: {"y": x * tf.cast(tf.shape(x)[0], tf.float32)}, x),
    }
    save(path, functions, weights=weights)


def slow(path):
    """It takes about n microseconds."""

    def call(n):
        def step(index, x):
            return index + 1, tf.sin(x)

        return {
            "y": tf.reduce_sum(
                tf.while_loop(
                    lambda index, _: index < n[0], step, (0, tf.ones([256]) * tf.cast(n[0], tf.float32))
                )[1]
            )[None]
        }

    save(path, {"serving_default": (call, spec("n", 1, dtype=tf.int32))})


def noise(path):
    """Its random op pins the size, so each size is compiled."""
    save(
        path, {"serving_default": (lambda x: {"y": x + 0 * tf.random.uniform(tf.shape(x))}, spec("x", None))}
    )


def unsupported(path):
    save(path, {"serving_default": (lambda x: {"y": tf.io.read_file(x)}, spec("x", dtype=tf.string))})


def save_all(folder):
    for make in [estimator, counter, echo, rows, slow, noise, unsupported]:
        make(folder / make.__name__ / "1")
    for name, offset in [("half_plus_two", 2), ("half_plus_three", 3)]:
        half_plus(folder / name / "1", offset)
