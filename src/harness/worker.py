"""Run a model in TensorFlow for `tf2hlo compare` and `tf2hlo bench`.

A message in either direction is a line of JSON, followed by the bytes of the tensors that it lists.
A request either loads a model with its inputs, or calls the model that was loaded last.
"""

import importlib.util
import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

# Whatever else prints must not mix with the replies.
REPLIES = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from google.protobuf import text_format  # noqa: E402
from tensorflow.core.framework import variable_pb2  # noqa: E402
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2  # noqa: E402
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph  # noqa: E402
from tensorflow.python.framework import op_def_registry  # noqa: E402
from tensorflow.python.util._pywrap_util_port import IsMklEnabled  # noqa: E402

v1 = tf.compat.v1
DTYPES = {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
DTYPES |= {f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}
DTYPES |= {f"f{bits}": f"float{bits}" for bits in (16, 32, 64)}
DTYPES |= {"bf16": "bfloat16", "c64": "complex64", "c128": "complex128", "bool": "bool", "string": "object"}
INIT = "__saved_model_init_op"
LOOPS = ["While", "StatelessWhile"]
INT32 = tf.int32.as_datatype_enum


def receive(header: dict[str, Any]) -> Any:
    pieces = [sys.stdin.buffer.read(length) for length in header["lengths"]]
    if header["ty"]["dtype"] == "string":
        return np.array(pieces, object).reshape(header["ty"]["dims"])
    dtype = tf.as_dtype(DTYPES[header["ty"]["dtype"]]).as_numpy_dtype
    return np.frombuffer(pieces[0], dtype).reshape(header["ty"]["dims"]).copy()


def reply(fields: dict[str, Any], tensors: dict[str, Any]) -> None:
    headers, payload = [], []
    for name, value in tensors.items():
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        # A quantized type is a record of one integer.
        stored = array.dtype[0] if array.dtype.names else array.dtype
        dtype = next(ours for ours, theirs in DTYPES.items() if theirs == stored.name)
        pieces = list(array.flat) if dtype == "string" else [array.tobytes()]
        ty = {"dtype": dtype, "dims": array.shape}
        headers.append({"name": name, "ty": ty, "lengths": [len(piece) for piece in pieces]})
        payload += pieces
    REPLIES.writelines([json.dumps({**fields, "tensors": headers}).encode(), b"\n", *payload])
    REPLIES.flush()


def parse(path: Path, message: Any) -> Any:
    if path.suffix in (".pbtxt", ".txtpb", ".textproto"):
        return text_format.Parse(path.read_bytes(), message)
    message.ParseFromString(path.read_bytes())
    return message


def model_file(path: Path) -> Path:
    """A folder of numbered versions stands for the newest."""
    if path.is_file():
        return path
    versions = sorted(filter(lambda it: it.name.isdigit(), path.iterdir()), key=lambda it: -int(it.name))
    files = (it / f"saved_model.{kind}" for it in [path, *versions] for kind in ("pb", "pbtxt"))
    return next(file for file in files if file.exists())


class Scope:
    """The nodes of the graph, or of a function that only one call uses."""

    def __init__(self, library: Any, nodes: Any, function: Any = None) -> None:
        self.library, self.listed, self.function = library, nodes, function
        self.nodes = {node.name: node for node in nodes}
        self.callees: dict[str, Scope] = {}

    def copy_of(self, name: str) -> Any:
        """A new function like the library's of this name, which other calls do not share."""
        copy = self.library.function.add()
        copy.CopyFrom(next(it for it in self.library.function if it.signature.name == name))
        copy.signature.name = f"{name}_probed_{len(self.library.function)}"
        return copy

    def callee(self, node: Any) -> "Scope | None":
        if node.name not in self.callees:
            is_direct = not node.op.endswith("PartitionedCall")
            name = node.op if is_direct else node.attr["f"].func.name
            if all(it.signature.name != name for it in self.library.function):
                return None
            copy = self.copy_of(name)
            if is_direct:
                node.op = copy.signature.name
            else:
                node.attr["f"].func.name = copy.signature.name
            node.attr.pop("_output_shapes", None)
            self.callees[node.name] = Scope(self.library, copy.node_def, copy)
        return self.callees[node.name]

    def expose(self, path: list[str], op: str, output: int) -> tuple[str, int] | None:
        """The name in this scope of a tensor, and its type. Functions on the way gain a result."""
        node = self.nodes.get(path[0])
        if node is None or len(path) == 1:
            ops = LOOPS if op in LOOPS else [op]
            return self.result(node, output) if node is not None and node.op in ops else None
        callee = self.callee(node)
        if callee is None or (found := callee.expose(path[1:], op, output)) is None:
            return None
        index = len(callee.function.signature.output_arg)
        result = callee.function.signature.output_arg.add(name=f"probed_{index}", type=found[1])
        callee.function.ret[result.name] = found[0]
        if not node.op.endswith("PartitionedCall"):
            return self.name(node, index, result.name, 0), found[1]
        node.attr["Tout"].list.type.append(found[1])
        return self.name(node, index, "output", index), found[1]

    def add(self, name: str, op: str, inputs: list[str], **types: int) -> Any:
        node = self.nodes[name] = self.listed.add(name=name, op=op, input=inputs)
        for key, dtype in types.items():
            node.attr[key].type = dtype
        return node

    def constant(self, name: str, value: int) -> str:
        node = self.add(name, "Const", [], dtype=INT32)
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, tf.int32))
        return self.name(node, 0, "output", 0)

    def stop(self, path: list[str], iterations: int, name: str) -> None:
        """End a loop early, and count its iterations in a last result.

        If the loop gets a new `name`, a call of its body follows it under the old one.
        """
        node = self.nodes.get(path[0])
        if node is not None and len(path) > 1 and (callee := self.callee(node)):
            return callee.stop(path[1:], iterations, name)
        if node is None or node.op not in LOOPS:
            raise ValueError(f"`{path[0]}` is no While node; TensorFlow 1's loops cannot be stopped")
        types, count = list(node.attr["T"].list.type), len(node.attr["T"].list.type)
        if name != node.name:
            node.name, self.nodes[name] = name, node
            results = [self.name(node, index, "output", index) for index in range(count)]
            call = self.add(path[0], "StatefulPartitionedCall", results)
            call.attr["f"].CopyFrom(node.attr["body"])
            for key in ("Tin", "Tout"):
                call.attr[key].list.type.extend(types)

        condition, body = (self.copy_of(node.attr[role].func.name) for role in ("cond", "body"))
        for role, function in (("cond", condition), ("body", body)):
            node.attr[role].func.name = function.signature.name
            function.signature.input_arg.add(name="probed_count", type=INT32)
            function.attr.pop("_input_shapes", None)
        scope, flag = (
            Scope(self.library, condition.node_def, condition),
            condition.signature.output_arg[0].name,
        )
        scope.add(
            "probed/less", "Less", ["probed_count", scope.constant("probed/limit", iterations)], T=INT32
        )
        scope.add("probed/both", "LogicalAnd", [condition.ret[flag], "probed/less:z:0"])
        condition.ret[flag] = "probed/both:z:0"
        scope = Scope(self.library, body.node_def, body)
        scope.add("probed/next", "AddV2", ["probed_count", scope.constant("probed/one", 1)], T=INT32)
        body.ret[body.signature.output_arg.add(name="probed_next", type=INT32).name] = "probed/next:z:0"

        node.input.insert(count, self.constant(f"{name}/probed_start", 0))
        node.attr["T"].list.type.append(INT32)
        node.ClearField("experimental_type")
        for key in ("output_shapes", "_output_shapes"):
            if key in node.attr and node.attr[key].list.shape:
                node.attr[key].list.shape.add()

    def name(self, node: Any, index: int, group: str, member: int) -> str:
        return f"{node.name}:{index}" if self.function is None else f"{node.name}:{group}:{member}"

    def result(self, node: Any, index: int) -> tuple[str, int]:
        definition = v1.get_default_graph().op_def_for_type(node.op)
        attrs = {attr.name: attr.default_value for attr in definition.attr} | dict(node.attr)
        results = []
        for group in definition.output_arg:
            if group.type_list_attr:
                types = list(attrs[group.type_list_attr].list.type)
            else:
                count = attrs[group.number_attr].i if group.number_attr else 1
                types = [group.type or attrs[group.type_attr].type] * count
            results += [(self.name(node, index, group.name, i), dtype) for i, dtype in enumerate(types)]
        return results[index]


def variables(meta: Any, collection: str) -> list[Any]:
    listed = meta.collection_def[collection].bytes_list.value
    return [variable_pb2.VariableDef.FromString(it) for it in listed]


def restore(session: Any, meta: Any, folder: Path) -> None:
    prefix = folder / "variables/variables"
    if not prefix.with_suffix(".index").exists():
        return
    if meta.saver_def.restore_op_name:
        session.run(
            meta.saver_def.restore_op_name, {meta.saver_def.filename_tensor_name: os.fsencode(prefix)}
        )
    elif listed := variables(meta, "variables"):
        v1.train.Saver([v1.Variable.from_proto(it) for it in listed]).restore(session, str(prefix))


def restore_objects(session: Any, meta: Any, folder: Path) -> None:
    """The restore op that is saved with a Keras 3 model misses the variables that functions capture."""
    captured: dict[str, int] = {}
    objects = meta.object_graph_def
    for node in meta.graph_def.node:
        if "f" in node.attr and (function := objects.concrete_functions.get(node.attr["f"].func.name)):
            inputs = [name for name in node.input if not name.startswith("^")]
            captured |= dict(zip(reversed(inputs), reversed(function.bound_inputs), strict=False))
    handles = {
        number: session.graph.get_tensor_by_name(f"{name}:0")
        for name, number in captured.items()
        if objects.nodes[number].HasField("variable")
    }
    is_set = session.run({key: tf.raw_ops.VarIsInitializedOp(resource=it) for key, it in handles.items()})
    if missing := {number: handle for number, handle in handles.items() if not is_set[number]}:
        checkpoint = tf.train.load_checkpoint(str(folder / "variables/variables"))
        stored = TrackableObjectGraph.FromString(checkpoint.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH"))
        for number, handle in missing.items():
            for entry in stored.nodes[number].attributes[:1]:
                value = checkpoint.get_tensor(entry.checkpoint_key)
                fed = v1.placeholder(objects.nodes[number].variable.dtype)
                session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=fed), {fed: value})


def initialize(session: Any, meta: Any, folder: Path) -> None:
    with session.graph.as_default():
        restore(session, meta, folder)
        restore_objects(session, meta, folder)
    listed = meta.collection_def["saved_model_assets"].any_list.value
    assets = meta.asset_file_def or [meta_graph_pb2.AssetFileDef.FromString(it.value) for it in listed]
    feeds = {it.tensor_info.name: os.fsencode(folder / "assets" / it.filename) for it in assets}
    targets = [it.name for it in meta.signature_def[INIT].outputs.values()]
    for collection in ("saved_model_main_op", "legacy_init_op"):
        targets += meta.collection_def[collection].node_list.value
    defaults = [it.initializer_name for it in variables(meta, "local_variables")]
    defaults += meta.collection_def["table_initializer"].node_list.value
    nodes = {node.name for node in meta.graph_def.node}
    session.run(targets[:1] or [name for name in defaults if name.partition(":")[0] in nodes], feeds)


def without_grappler(graph: Any, config: Any) -> None:
    """A call carries settings of its own for the function, which the session's do not override."""
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    for node in itertools.chain(graph.node, *(function.node_def for function in graph.library.function)):
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            node.attr.pop("config", None)
            node.attr["config_proto"].s = config.SerializeToString()


def tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def register_text_ops(graph: Any) -> None:
    """TensorFlow knows the ops of its text package only once that is imported, which takes seconds."""
    functions = graph.library.function
    ops = {node.op for nodes in [graph.node, *(it.node_def for it in functions)] for node in nodes}
    ops -= {it.signature.name for it in functions}
    if not all(map(op_def_registry.get, ops)) and importlib.util.find_spec("tensorflow_text"):
        importlib.import_module("tensorflow_text")


def load(request: dict[str, Any], inputs: dict[str, Any]) -> tuple[Any, dict[str, str], dict[str, Any]]:
    """A session, with its fetches and feeds."""
    file = model_file(Path(request["path"]))
    if file.stem == "saved_model":
        graphs = parse(file, saved_model_pb2.SavedModel()).meta_graphs
        tags = set(request["tags"] or ["serve"])
        tagged = (it for wanted in (tags, set()) for it in graphs if set(it.meta_info_def.tags) == wanted)
        meta = next(tagged, graphs[0])
        signature = meta.signature_def[request["signature"]]
        defaults = getattr(signature, "defaults", {})
        inputs = {name: tf.make_ndarray(value) for name, value in defaults.items()} | inputs
        placeholders = {name: tensor(name) for name in inputs}
        placeholders |= {name: info.name for name, info in signature.inputs.items()}
        fetches = {name: info.name for name, info in signature.outputs.items()}
    else:
        meta = meta_graph_pb2.MetaGraphDef()
        parse(file, meta.graph_def)
        placeholders = {name: tensor(name) for name in inputs}
        fetches = {name: tensor(name) for name in request["outputs"]}

    register_text_ops(meta.graph_def)
    config = v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    with tf.Graph().as_default():
        if request["inner"] is not None:
            fetches, scope = {}, Scope(meta.graph_def.library, meta.graph_def.node)
            for stop in request["stops"]:
                scope.stop(*stop)
            for name, path, op, output in request["inner"]:
                if op == "input":
                    fetches[name] = placeholders[path[0]]
                elif found := scope.expose(path, op, output):
                    fetches[name] = found[0]
        if request["plain"]:
            without_grappler(meta.graph_def, config)
        tf.graph_util.import_graph_def(meta.graph_def, name="")
        session = v1.Session(config=config)
    initialize(session, meta, file.parent)
    return session, fetches, {placeholders[name]: value for name, value in inputs.items()}


def main() -> None:
    for line in sys.stdin.buffer:
        request, times, outputs = json.loads(line), [], {}
        inputs = {header["name"]: receive(header) for header in request["tensors"]}
        try:
            for _ in range(request.get("calls", 1)):
                start = time.perf_counter()
                if "calls" not in request:
                    session, fetches, feeds = load(request, inputs)
                else:
                    outputs = session.run(fetches, feeds)
                times.append(time.perf_counter() - start)
            if "calls" not in request:
                build = {
                    "version": tf.__version__,
                    "grappler": not request["plain"],
                    "onednn": IsMklEnabled(),
                }
            reply({"seconds": times, "build": build}, outputs if request.get("keep") else {})
        except tf.errors.OpError as error:
            # The message starts with the Python stack at which the node was made.
            reply({"error": error.message.strip().rpartition("\nNode: ")[2]}, {})
        except Exception as error:
            reply({"error": f"{type(error).__name__}: {error}"}, {})


if __name__ == "__main__":
    main()
