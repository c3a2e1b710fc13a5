//! What a module of `tf.*` ops does to variables and tables.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_program::Port;
use tf2hlo_tensor::Shape;

use crate::ir::{Attr, Block, Element, Module, Operation, Value};
use crate::rules::OPS;

/// Whether removing the op could change anything but its results.
pub fn has_effects(op: Operation) -> bool {
    OPS.has_effects(op)
}

/// Whether the op gives the same results wherever it runs: it neither writes nor reads any state.
pub fn is_pure(op: Operation) -> bool {
    let reads = |op: Operation| {
        OPS.facts(op.name()).only_reads || op.operands().iter().any(|operand| operand.ty().is_ref())
    };
    !has_effects(op) && !op.walk().into_iter().any(reads)
}

/// Whether the op is a constant, a weight or a handle.
pub fn is_source(op: Operation) -> bool {
    let facts = OPS.facts(op.name());
    facts.constant || facts.handle
}

/// Whether the value is a tensor of data, and not a reference, a handle or a list.
pub fn is_data(value: Value) -> bool {
    value.ty().dtype().is_some() && !value.ty().is_ref()
}

/// The name of the variable or table that this op stands for.
pub fn name(op: Operation) -> Option<String> {
    OPS.resource_name(op)
}

pub fn name_of(handle: Value) -> Option<String> {
    name(handle.producer()?)
}

/// Whether the value is the handle of something that a call makes, such as a TensorArray.
pub fn is_unnamed(value: Value) -> bool {
    value.ty().element() == Some(&Element::Resource) && name_of(value).is_none()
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
    module.body.walk().into_iter().filter(|op| OPS.facts(op.name()).handle).flat_map(Operation::results)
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
        let escapes = |op: Operation| passes_on(op) || is_resource && !OPS.facts(op.name()).only_reads;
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
