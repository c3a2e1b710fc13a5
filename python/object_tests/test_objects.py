"""Models that are Python objects or Keras files. Unlike the other tests, these need TensorFlow."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf2hlo

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)
SPEC = [tf.TensorSpec([None, 4], name="x")]


def only(outputs):
    [output] = outputs.values()
    return output


def agrees(model, expected):
    np.testing.assert_allclose(only(model(X)), expected, 1e-5, 1e-6)


@pytest.fixture(scope="module")
def dense():
    layers = [
        keras.layers.Dense(8, "relu"),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(2),
    ]
    return keras.Sequential([keras.Input((4,), name="x"), *layers])


class Scaler(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(3.0)
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)

    @tf.function(input_signature=SPEC)
    def __call__(self, x):
        return x * self.scale

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def ids(self, words):
        return {"ids": self.table.lookup(words)}

    @tf.function
    def untyped(self, x):
        return x + self.scale


def test_a_keras_model_loads_pickles_and_prints_nothing(dense, capsys):
    model = tf2hlo.load(dense)
    agrees(model, dense(X))
    agrees(pickle.loads(pickle.dumps(model)), dense(X))
    assert model.signatures["serving_default"].inputs["x"].shape == (None, 4) and not capsys.readouterr().out


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_keras_file(dense, tmp_path, name):
    dense.save(tmp_path / name)
    agrees(tf2hlo.load(tmp_path / name), dense(X))
    (tmp_path / name).write_bytes(b"cut")
    with pytest.raises(tf2hlo.Error, match="Keras cannot load"):
        tf2hlo.load(tmp_path / name)


def test_a_module_has_a_signature_for_each_typed_function(tmp_path):
    model = tf2hlo.load(Scaler())
    assert set(model.signatures) == {"serving_default", "ids"}
    agrees(model, 3 * X)
    assert model.signatures["ids"](["b", "z"])["ids"].tolist() == [2, -1]
    tf.saved_model.save(module := Scaler(), tmp_path, {"other": module.__call__})
    assert set(tf2hlo.load(tf.saved_model.load(tmp_path)).signatures) == {"other"}


def test_functions_take_their_variables_and_tables_along():
    module, offset = Scaler(), tf.Variable(1.0)
    free = tf.function(lambda x: x + offset)
    agrees(tf2hlo.load(free, input_signature=SPEC), X + 1)
    agrees(tf2hlo.load(free.get_concrete_function(*SPEC)), X + 1)
    agrees(tf2hlo.load(module.untyped, input_signature=SPEC), X + 3)
    agrees(tf2hlo.load(module, input_signature=[tf.TensorSpec([3, 4])]), 3 * X)
    assert tf2hlo.load(module.ids)(["a"])["ids"].tolist() == [1]
    for untyped in [free, tf.Module()]:
        with pytest.raises(tf2hlo.Error, match=r"input_signature=\[tf.TensorSpec"):
            tf2hlo.load(untyped)


def test_an_object_compiles_with_its_open_sizes(dense, tmp_path):
    with pytest.warns(match=r"ranges=\{'batch': \(1, 64\)\}"):
        tf2hlo.compile(dense, tmp_path / "model.hlopkg")
    agrees(tf2hlo.load(tmp_path / "model.hlopkg"), dense(X))
    tf2hlo.compile(dense, tmp_path / "model.hlopkg", ranges={"batch": (1, 2)})
    with pytest.raises(tf2hlo.Error, match="outside its range"):
        tf2hlo.load(tmp_path / "model.hlopkg")(X)


def test_an_object_is_compared_with_tensorflow(dense):
    result = tf2hlo.compare(dense, {"x": tf.constant(X)}, device=["cpu", "tensorflow"])
    assert result and result.baseline == "tensorflow" and "tf2hlo-" not in result._repr_html_()


class Keeper(tf.Module):
    """Keeps its input, which is large enough to be read in place, in each way that a model can."""

    SPEC = (tf.TensorSpec([2**15]),)

    def __init__(self):
        self.last = tf.Variable(tf.zeros(2**15))
        self.rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, tf.zeros(2**15))

    @tf.function(input_signature=SPEC)
    def assign(self, x):
        return {"y": self.last.assign(x)[0]}

    @tf.function(input_signature=SPEC)
    def insert(self, x):
        self.rows.insert(tf.constant([1], tf.int64), x[None])
        return {"y": tf.strings.as_string(self.last.assign(x)[0])}

    @tf.function(input_signature=[])
    def read(self):
        return {"last": self.last.value(), "row": self.rows.lookup(tf.constant([1], tf.int64))[0]}


@pytest.mark.parametrize(("signature", "kept"), [("assign", ["last"]), ("insert", ["last", "row"])])
def test_state_does_not_follow_an_input_that_is_changed_after_the_call(signature, kept):
    model, room = tf2hlo.load(Keeper()), np.ones(2**15 + 16, np.float32)
    x = room[-room.ctypes.data % 64 // 4 :][: 2**15]
    model.signatures[signature](x)
    x[:] = 7
    state = model.signatures["read"]()
    assert all((state[name] == 1).all() for name in kept)
