//! Which inputs of a signature the graph can compute from the others.
//!
//! A signature of TensorFlow 1 may name any tensor as an input, and a session computes those that
//! it is not fed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::body::Edge;
use super::proto;
use crate::registry;
use crate::rules::OPS;

/// Those of the tensors `fed` whose nodes need nothing from outside but the rest of them.
pub fn among<'p>(graph: &proto::Graph, mut fed: FxHashSet<Edge<'p>>) -> FxHashSet<Edge<'p>> {
    let nodes: FxHashMap<_, _> = graph.node.iter().map(|node| (node.name.as_str(), node)).collect();
    let is_candidate = |tensor: &Edge| nodes.get(tensor.node).is_some_and(|node| !is_from_outside(node));
    if !fed.iter().any(is_candidate) {
        return FxHashSet::default();
    }
    let mut users = FxHashMap::<_, Vec<_>>::default();
    for node in &graph.node {
        for edge in node.input.iter().map(|input| Edge::parse(input)) {
            if !fed.contains(&edge.as_data()) {
                users.entry(edge.node).or_default().push(node.name.as_str());
            }
        }
    }
    let outside = graph.node.iter().filter(|node| is_from_outside(node));
    let (mut pending, mut blocked) =
        (Vec::from_iter(outside.map(|node| node.name.as_str())), FxHashSet::default());
    while let Some(node) = pending.pop() {
        if blocked.insert(node) {
            pending.extend(users.get(node).into_iter().flatten());
        }
    }
    fed.retain(|tensor| is_candidate(tensor) && !blocked.contains(tensor.node));
    fed
}

/// Whether the node is a placeholder without a default, or takes its value from a file, or from an
/// iterator, a queue or another resource that no rule knows.
fn is_from_outside(node: &proto::Node) -> bool {
    let name = format!("tf.{}", node.op);
    let facts = OPS.facts(&name);
    let is_stateful = registry::lookup(&name).is_some_and(|definition| definition.stateful);
    facts.placeholder && node.op != "PlaceholderWithDefault"
        || facts.touches_files
        || is_stateful && !OPS.has_row(&name)
}
