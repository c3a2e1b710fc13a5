//! Finding variables in the checkpoint through the graph of Python objects, as `tf.saved_model.load` does.
//!
//! When `tf.saved_model.save` is given a Keras 3 model, the restore op assigns to copies of the
//! variables, and not to those that the signatures read.

use prost::Message;
use rustc_hash::FxHashMap;

use super::body::Edge;
use super::checkpoint::Checkpoint;
use super::proto::{self, attr_value::Value};
use crate::error::{Result, invalid};

const OBJECTS: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";
const VALUE: &str = "VARIABLE_VALUE";

/// Each node that the graph passes to a function for an object that it captured, with that object's number.
pub fn captured(objects: &proto::ObjectGraph, graph: &proto::Graph) -> Vec<(String, i32)> {
    let mut captured = Vec::new();
    for node in &graph.node {
        let callee = match node.attr.get("f").and_then(|attr| attr.value.as_ref()) {
            Some(Value::Func(function)) => &function.name,
            _ => &node.op,
        };
        let Some(function) = objects.concrete_functions.get(callee) else { continue };
        // What a function captured follows its own arguments.
        let arguments = node.input.iter().map(|input| Edge::parse(input)).filter(|edge| !edge.is_control);
        let pairs = arguments.rev().zip(function.bound_inputs.iter().rev());
        captured.extend(pairs.map(|(edge, &object)| (edge.node.to_owned(), object)));
    }
    captured
}

/// The checkpoint's key for each object that is a variable. The checkpoint has a graph of objects
/// too, and an object in it is the one that the same names lead to from the root.
pub fn keys(objects: &proto::ObjectGraph, checkpoint: &mut Checkpoint) -> Result<FxHashMap<i32, String>> {
    let stored = checkpoint.read(OBJECTS, "")?;
    let stored = stored.strings().first().and_then(|bytes| proto::CheckpointObjects::decode(&bytes[..]).ok());
    let stored = stored.ok_or_else(|| invalid!("the checkpoint's graph of objects is damaged"))?;
    let pair = |own: i32, other: i32| objects.nodes.get(own as usize).zip(stored.nodes.get(other as usize));

    let (mut twins, mut pending) = (FxHashMap::from_iter([(0, 0)]), vec![(0, 0)]);
    while let Some((own, other)) = pending.pop() {
        let Some((own, other)) = pair(own, other) else { continue };
        let named: FxHashMap<_, _> = other.children.iter().map(|it| (&it.local_name, it.node_id)).collect();
        for child in &own.children {
            if let Some(&twin) = named.get(&child.local_name).filter(|_| !twins.contains_key(&child.node_id))
            {
                twins.insert(child.node_id, twin);
                pending.push((child.node_id, twin));
            }
        }
    }

    // An optimizer's slot is no object's child. It is known by its name and its variable.
    let mut slots = Vec::new();
    for (own, other) in twins.iter().filter_map(|(&own, &other)| pair(own, other)) {
        let named = other.slot_variables.iter();
        let named: FxHashMap<_, _> = named
            .map(|it| ((it.original_variable_node_id, &it.slot_name), it.slot_variable_node_id))
            .collect();
        slots.extend(own.slot_variables.iter().filter_map(|slot| {
            let twin = named.get(&(*twins.get(&slot.original_variable_node_id)?, &slot.slot_name))?;
            Some((slot.slot_variable_node_id, *twin))
        }));
    }
    let key = |(own, other): (i32, i32)| {
        let entry = stored.nodes.get(other as usize)?.attributes.iter().find(|entry| entry.name == VALUE)?;
        Some((own, entry.checkpoint_key.clone()))
    };
    Ok(twins.into_iter().chain(slots).filter_map(key).collect())
}
