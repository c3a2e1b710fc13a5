//! What a module of `tf.*` ops does to variables and tables.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_program::Port;
use tf2hlo_tensor::Shape;

use crate::ir::{Attr, Block, Element, Module, Operation, Value};
use crate::registry;

/// The ops that name a variable or a table.
const HANDLES: [&str; 5] =
    ["tf.VarHandleOp", "tf.VariableV2", "tf.Variable", "tf.HashTableV2", "tf.HashTable"];
/// The `shared_name` that asks for a resource of its own.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// Stateful ops that change nothing.
const READERS: [&str; 16] = [
    "tf.ReadVariableOp",
    "tf.ReadVariableXlaSplitND",
    "tf.ResourceGather",
    "tf.ResourceGatherNd",
    "tf.VariableShape",
    "tf.VarIsInitializedOp",
    "tf.IsVariableInitialized",
    "tf.DisableCopyOnRead",
    "tf.LookupTableFind",
    "tf.LookupTableFindV2",
    "tf.LookupTableSize",
    "tf.LookupTableSizeV2",
    "tf.LookupTableExportV2",
    "tf.TensorArrayReadV3",
    "tf.TensorArraySizeV3",
    "tf.RestoreV2",
];

/// Ops whose effects are only those of their regions.
const CONTAINERS: [&str; 8] = [
    "tf.IfRegion",
    "tf.CaseRegion",
    "tf.WhileRegion",
    "tf.Yield",
    "tf_device.cluster",
    "tf_device.launch",
    "tf_device.return",
    crate::import::WEIGHT,
];

/// Whether removing the op could change anything but its results. An unknown op could, unless it
/// is marked `is_stateless`.
pub fn has_effects(op: Operation) -> bool {
    let name = op.name();
    if CONTAINERS.contains(&name) {
        return op.regions().into_iter().flat_map(Block::operations).any(has_effects);
    }
    let known_pure = match registry::lookup(name) {
        Some(definition) => name.starts_with("tf.") && !definition.stateful,
        None => name == "arith.constant" || op.attr("is_stateless") == Some(Attr::Bool(true)),
    };
    // A call is as pure as its callee, which shows once it is inlined.
    let calls = || {
        matches!(
            name,
            "tf.PartitionedCall"
                | "tf.StatelessIf"
                | "tf.StatelessCase"
                | "tf.StatelessWhile"
                | "tf.MlirPassthroughOp"
        )
    };
    !(known_pure && !calls() || HANDLES.contains(&name) || READERS.contains(&name))
}

/// Whether the op gives the same results wherever it runs: it neither writes nor reads any state.
pub fn is_pure(op: Operation) -> bool {
    let reads = |op: Operation| {
        READERS.contains(&op.name()) || op.operands().iter().any(|operand| operand.ty().is_ref())
    };
    !has_effects(op) && !op.walk().into_iter().any(reads)
}

/// Whether the op is a constant, a weight or a handle.
pub fn is_source(op: Operation) -> bool {
    matches!(op.name(), "tf.Const" | crate::import::WEIGHT) || HANDLES.contains(&op.name())
}

/// Whether the value is a tensor of data, and not a reference, a handle or a list.
pub fn is_data(value: Value) -> bool {
    value.ty().dtype().is_some() && !value.ty().is_ref()
}

/// The name of the variable or table that this op stands for.
pub fn name(op: Operation) -> Option<String> {
    HANDLES.contains(&op.name()).then(|| {
        let text = |attr| op.text_attr(attr).filter(|text| !text.is_empty() && text != ANONYMOUS);
        let name = text("shared_name").or(op.location().node()).unwrap_or_else(|| op.location().to_string());
        text("container").map_or(name.clone(), |container| format!("{container}/{name}"))
    })
}

pub fn name_of(handle: Value) -> Option<String> {
    name(handle.producer()?)
}

/// A variable as its handle declares it.
pub fn declared(handle: Value) -> Option<Port> {
    let op = handle.producer()?;
    let dtype = match op.attr("dtype") {
        Some(Attr::Type(element)) => element.dtype(),
        _ => handle.ty().dtype(),
    };
    let shape = match op.attr("shape") {
        // The first `Variable` op wrote an unknown shape as a scalar's.
        Some(Attr::Shape(shape)) if op.name() != "tf.Variable" => shape,
        _ => Shape::UNKNOWN,
    };
    Some(Port::new(name(op)?, dtype?, shape))
}

fn handles<'c>(module: Module<'c>) -> impl Iterator<Item = Value<'c>> {
    module.body.walk().into_iter().filter(|op| HANDLES.contains(&op.name())).flat_map(Operation::results)
}

/// The variables and tables that the module refers to.
pub fn used(module: Module) -> Vec<String> {
    handles(module).filter_map(name_of).unique().collect()
}

/// The variables that the module may write. One that goes where we cannot follow it counts.
pub fn written(module: Module) -> IndexMap<String, Port> {
    let may_write = |handle: &Value| {
        let passes_on = |op: Operation| {
            op.results().iter().any(|r| matches!(r.ty().element(), Some(Element::Resource | Element::Ref(_))))
        };
        let is_resource = handle.ty().element() == Some(&Element::Resource);
        let escapes = |op: Operation| passes_on(op) || is_resource && !READERS.contains(&op.name());
        handle
            .uses()
            .into_iter()
            .any(|(user, _)| escapes(user) || user.name() != "func.return" && has_effects(user))
    };
    handles(module).filter(may_write).filter_map(declared).map(|port| (port.name.clone(), port)).collect()
}

/// Removes from an init function whatever does not lead to one of the resources `needed`.
pub fn keep_only(body: Block, needed: &[String]) {
    let mut needed: FxHashSet<_> = needed.iter().cloned().collect();
    for op in body.operations().into_iter().rev().skip(1) {
        let inside = op.regions().into_iter().flat_map(Block::walk).chain([op]);
        let touched = inside.flat_map(Operation::operands).filter_map(name_of).collect_vec();
        if op.is_used() || has_effects(op) && touched.iter().any(|name| needed.contains(name)) {
            needed.extend(touched);
        } else {
            op.erase();
        }
    }
}
