//! `tf-forward-values`: a value that only passes through an op is used directly.
//!
//! That covers identities, casts to the same element type, what every branch of an If or Case yields alike, and what a loop hands
//! on unchanged. So constants and variables' handles are seen as such inside regions.

use itertools::Itertools;

use crate::error::Result;
use crate::ir::{Block, Element, Module, Operation, Value};
use crate::rules::OPS;

pub fn run(module: Module) -> Result<()> {
    for op in module.body.walk() {
        match op.name() {
            "tf.WhileRegion" => forward_loop(op),
            "tf.IfRegion" | "tf.CaseRegion" => forward_branches(op),
            "tf.Cast" if keeps_element(op) => forward_identity(op),
            name if OPS.facts(name).identity => forward_identity(op),
            _ => {}
        }
    }
    module.functions().into_iter().for_each(|function| function.update_type());
    Ok(())
}

/// Such a cast changes only what is known of the shape.
fn keeps_element(cast: Operation) -> bool {
    let elements =
        |values: Vec<Value>| values.iter().map(|v| v.ty().element().map(Element::plain)).collect_vec();
    elements(cast.operands()) == elements(cast.results())
}

/// The identity of a reference reads the variable at that point, so it stays.
fn forward_identity(op: Operation) {
    let operands = op.operands();
    let reads = op.name() != "tf.RefIdentity" && operands.iter().any(|value| value.ty().is_ref());
    if !reads && operands.len() == op.results().len() {
        op.replace_with(&operands);
    }
}

fn forward_branches(op: Operation) {
    let yielded = op.regions().into_iter().map(Block::yielded).collect_vec();
    for result in op.results() {
        if let Ok(Some(&same)) = yielded.iter().map(|values| values.get(result.index())).all_equal_value()
            && op.regions().iter().all(|&region| same.block() != region)
        {
            result.replace_with(same);
        }
    }
}

fn forward_loop(op: Operation) {
    let [condition, body] = op.regions()[..] else { return };
    let (tested, before) = (condition.arguments(), body.arguments());
    for (index, ((initial, result), after)) in
        op.operands().into_iter().zip(op.results()).zip(body.yielded()).enumerate()
    {
        if after == initial || before.get(index) == Some(&after) {
            [tested.get(index), before.get(index), Some(&result)]
                .into_iter()
                .flatten()
                .for_each(|value| value.replace_with(initial));
        }
    }
}
