"""A model for the workers of Ray Data and Spark."""

import inspect
import pickle
from collections.abc import Callable
from typing import Any, Unpack

from ._arrays import Array
from ._model import Model, Path, load
from ._native import Error
from ._scoring import ScoreOptions
from ._tables import AnyTable


class Predictor:
    """Scores batches with a model that it opens once, at the first of them.

    A loaded model travels with it. A path is opened on each worker, so all of them must see it.
    """

    def __init__(
        self, model: Model | Path, signature: str | None = None, **options: Unpack[ScoreOptions]
    ) -> None:
        for name in sorted(options.keys() - ScoreOptions.__annotations__.keys()):
            raise Error(
                f"there is no option `{name}`; expected one of: {', '.join(ScoreOptions.__annotations__)}"
            )
        self._source: Model | Path | bytes = model
        self._signature, self._options = signature, options

    def __getstate__(self) -> dict[str, object]:
        # Spark unpickles a function for every task, and uses only the first on each worker.
        source = pickle.dumps(self._source) if isinstance(self._source, Model) else self._source
        return {"_source": source, "_signature": self._signature, "_options": self._options}

    def _open(self) -> Model:
        source = self._source
        if isinstance(source, Model):
            return source
        model: Model = pickle.loads(source) if isinstance(source, bytes) else load(source)
        self._source = model
        return model

    def __call__(self, batch: AnyTable) -> AnyTable:
        """Scores a batch in any of Ray Data's formats."""
        model = self._open()
        target = model if self._signature is None else model.signatures[self._signature]
        return target.score(batch, **self._options)

    def for_spark(self, *columns: str) -> Callable[[], Callable[..., Any]]:
        """The `make_predict_fn` of Spark's `predict_batch_udf`, for a UDF of these columns in this order.

        Its `return_type` is a struct of the result's columns. If there is only one, it is that column's type.
        """

        def make() -> Callable[..., Any]:
            def predict(*arrays: Array) -> dict[str, Array] | Array:
                result = self(dict(zip(columns, arrays, strict=True)))
                return result if len(result) > 1 else next(iter(result.values()))

            # Spark counts the parameters, and joins the columns into one matrix if there is only one.
            parameters = [
                inspect.Parameter(f"_{at}", inspect.Parameter.POSITIONAL_ONLY) for at in range(len(columns))
            ]
            predict.__dict__["__signature__"] = inspect.Signature(parameters)
            return predict

        return make
