//! What TensorFlow's loader falls back on when a graph of TensorFlow 1 names no restore op or no
//! init op, as a module of TensorFlow Hub or a graph of tf.Transform does: the graph's collections.

use itertools::Itertools;
use prost::Message;
use rustc_hash::FxHashSet;

use super::body::Edge;
use super::proto;
use super::restore::Entry;
use crate::error::{Result, invalid};

/// The node of each global variable, and where a `Saver` without arguments looks for its value.
pub fn saved_variables(meta: &proto::MetaGraph) -> Result<Vec<(String, Entry)>> {
    let place = |variable: proto::Variable| {
        let node = Edge::parse(&variable.variable_name).node.to_owned();
        let Some(part) = variable.save_slice_info_def else {
            return (node.clone(), Entry { key: node, ..Entry::default() });
        };
        let extents =
            part.var_offset.iter().zip(&part.var_shape).map(|(start, size)| format!("{start},{size}"));
        let slice = format!("{} {}", part.full_shape.iter().join(" "), extents.format(":"));
        (node, Entry { key: part.full_name, slice, dims: None })
    };
    Ok(variables(meta, "variables")?.into_iter().map(place).collect())
}

/// The nodes that initialize the local variables and the tables. A graph that was pruned may
/// still list nodes that it no longer has.
pub fn initializers(meta: &proto::MetaGraph, graph: &proto::Graph) -> Result<Vec<String>> {
    let locals = variables(meta, "local_variables")?.into_iter().map(|variable| variable.initializer_name);
    let tables = meta.collection_def.get("table_initializer").and_then(|listed| listed.node_list.as_ref());
    let nodes: FxHashSet<_> = graph.node.iter().map(|node| node.name.as_str()).collect();
    let all = locals.chain(tables.into_iter().flat_map(|list| list.value.iter().cloned()));
    Ok(all.filter(|target| nodes.contains(Edge::parse(target).node)).collect())
}

fn variables(meta: &proto::MetaGraph, collection: &str) -> Result<Vec<proto::Variable>> {
    let list = meta.collection_def.get(collection).and_then(|listed| listed.bytes_list.as_ref());
    let decode = |bytes: &bytes::Bytes| {
        proto::Variable::decode(bytes.clone())
            .map_err(|error| invalid!("the collection `{collection}` is not valid: {error}"))
    };
    list.into_iter().flat_map(|list| &list.value).map(decode).collect()
}
