"""Write compiler/data/ops.txt, the signatures of TensorFlow's ops, from its registry.

Usage: python scripts/make_op_table.py    (needs TensorFlow 2.21 and tensorflow-text)

Each line has five tab-separated fields:

    name    `stateful` or nothing    inputs    outputs    attribute defaults

An input or output is `name:TYPE`, `name:COUNT*TYPE` or `name:*LIST`. TYPE is a DataType number or
the name of an attribute, and `&` before it marks a reference. The defaults are a JSON object. An
op that takes a reference counts as stateful, since it may write through it.
"""

import json
import math
from pathlib import Path
from typing import Any

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

TABLE = Path(__file__).parent.parent / "compiler" / "data" / "ops.txt"


def port(argument: Any) -> str:
    if argument.type_list_attr:
        return f"{argument.name}:*{argument.type_list_attr}"
    count = f"{argument.number_attr}*" if argument.number_attr else ""
    reference = "&" if argument.is_ref else ""
    return f"{argument.name}:{count}{reference}{argument.type_attr or argument.type}"


def element(kind: str, value: Any) -> Any:
    if kind == "s":
        return value.decode()
    if kind == "f":
        return value if math.isfinite(value) else {"float": str(value)}
    if kind == "type":
        return {"type": value}
    if kind == "shape":
        return {"shape": None if value.unknown_rank else [dim.size for dim in value.dim]}
    return value if kind in ("i", "b") else None


def default(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind != "list":
        return element(kind, getattr(value, kind))
    return [element(field.name, item) for field, items in value.list.ListFields() for item in items]


def line(op: Any) -> str:
    stateful = op.is_stateful or any(argument.is_ref for argument in op.input_arg)
    defaults = {a.name: default(a.default_value) for a in op.attr if a.HasField("default_value")}
    defaults = {name: value for name, value in defaults.items() if value is not None}
    fields = [
        op.name,
        "stateful" if stateful else "",
        " ".join(map(port, op.input_arg)),
        " ".join(map(port, op.output_arg)),
        json.dumps(defaults, separators=(",", ":")),
    ]
    return "\t".join(fields) + "\n"


def main() -> None:
    import tensorflow.compiler.tf2xla.python.xla  # noqa: F401  (registers the Xla* ops)
    import tensorflow_text  # noqa: F401  (registers the ops of tokenizers)

    registry = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    ops = op_def_pb2.OpList.FromString(registry).op
    TABLE.write_text("".join(sorted(map(line, ops))))


if __name__ == "__main__":
    main()
