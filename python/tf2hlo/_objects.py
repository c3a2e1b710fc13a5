"""Models that are Python objects or Keras files. TensorFlow saves them, and only they make it be imported."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ._arguments import is_path, wrong_type
from ._native import Error

# A path, a Keras model, a tf.Module, a tf.function or a concrete function.
Source = Any
Specs = Sequence[Any] | None
_KERAS_FILES = (".keras", ".h5", ".hdf5")


def is_saved(source: Source) -> bool:
    """Whether tf2hlo reads it without TensorFlow."""
    return is_path(source) and not (
        os.fspath(source).lower().endswith(_KERAS_FILES) and os.path.isfile(source)
    )


@contextmanager
def saved(source: Source, specs: Specs = None) -> Iterator[str]:
    """A path that tf2hlo can read, for as long as the block lasts."""
    if is_saved(source):
        if specs is not None:
            raise Error("`input_signature` is for a Python object or a Keras file; a saved model has its own")
        yield os.fspath(source)
        return
    with TemporaryDirectory(prefix="tf2hlo-") as folder:
        model, path = _read_keras(source) if is_path(source) else source, str(Path(folder, "model"))
        # Keras prints and warns about its own ways, which are not the caller's choice.
        with redirect_stdout(StringIO()), warnings.catch_warnings(action="ignore"):
            _save(model, path, specs)
        yield path


def _read_keras(path: Source) -> Any:
    try:
        import keras
    except ImportError as error:
        raise Error(f"{path} is a Keras file, which needs Keras and TensorFlow: {error}") from error
    try:
        return keras.saving.load_model(path, compile=False)
    except Exception as error:
        raise Error(
            f"Keras cannot load {path}: {error}\nhelp: load it yourself, and pass the model"
        ) from error


def _save(model: Any, path: str, specs: Specs) -> None:
    # Whoever has such an object has imported its package.
    keras, tf = sys.modules.get("keras"), sys.modules.get("tensorflow")
    is_keras = keras is not None and hasattr(keras, "Model") and isinstance(model, keras.Model)
    if not is_keras and (
        tf is None or not (_is_function(tf, model) or isinstance(model, tf.__internal__.tracking.Trackable))
    ):
        raise wrong_type(
            "path", model, "a path, a Keras model, a tf.Module, a tf.function or a concrete function"
        )
    try:
        if is_keras and specs is None:
            model.export(path)
        elif is_keras:
            model.export(path, input_signature=list(specs or ()))
        else:
            _save_functions(tf, model, path, specs)
    except Error:
        raise
    except Exception as error:
        raise Error(f"TensorFlow cannot save the model: {error}") from error


def _is_function(tf: Any, model: Any) -> bool:
    return isinstance(
        model, tf.types.experimental.PolymorphicFunction | tf.types.experimental.ConcreteFunction
    )


def _concrete(tf: Any, function: Any, specs: Specs) -> Any:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return function
    if specs is None and function.input_signature is None:
        raise Error(
            "the function does not say what it takes\nhelp: pass input_signature=[tf.TensorSpec(...), ...]"
        )
    return function.get_concrete_function(*specs or ())


def _save_functions(tf: Any, model: Any, path: str, specs: Specs) -> None:
    if _is_function(tf, model):
        # TensorFlow saves only the variables that something holds.
        function, holder = _concrete(tf, model, specs), tf.Module()
        holder.captured, holder.owner = list(function.variables), _owner(tf, model)
        signatures = {"serving_default": function}
    elif specs is not None:
        holder = model
        signatures = {
            "serving_default": tf.function(lambda *inputs: model(*inputs)).get_concrete_function(*specs)
        }
    else:
        holder, signatures = model, dict(getattr(model, "signatures", {})) or _methods(tf, model)
    tf.saved_model.save(holder, path, signatures)


def _owner(tf: Any, function: Any) -> Any:
    """The module that a function is a method of, which holds its tables and assets."""
    bound_to = getattr(getattr(function, "__wrapped__", None), "__self__", None)
    # A decorated method is bound to a weak reference to its module.
    owner = bound_to if isinstance(bound_to, tf.Module) else getattr(bound_to, "target", None)
    return owner if isinstance(owner, tf.Module) else None


def _methods(tf: Any, module: Any) -> dict[str, Any]:
    """Each tf.function that says what it takes. `__call__`, or else the only one, is `serving_default`."""
    names = [
        name
        for name in dir(module)
        if _is_function(tf, vars(module).get(name, getattr(type(module), name, None)))
    ]
    functions = {name: getattr(module, name) for name in names}
    typed = {
        name: _concrete(tf, it, None)
        for name, it in functions.items()
        if getattr(it, "input_signature", ()) is not None
    }
    if not typed:
        raise Error(
            "the module has no tf.function with an input signature\n"
            "help: pass input_signature=[tf.TensorSpec(...), ...]"
        )
    return {
        "serving_default" if name == "__call__" or len(typed) == 1 else name: it for name, it in typed.items()
    }
