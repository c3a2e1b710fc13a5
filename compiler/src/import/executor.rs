//! Nodes with TensorFlow 1's control flow become a `tf_executor.graph`.
//!
//! Each ordinary node is an island. Every op ends its results with a control token, which the ops
//! that have a control edge from it take after their data. `NextIteration` is split into a source
//! and a sink, so that values are still defined before they are used.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::body::Edge;
use super::proto::{self, attr_value};
use super::values;
use crate::error::{Result, ensure, invalid};
use crate::ir::{Block, Context, Cursor, NewOp, Operation, Type, Value};
use crate::passes::executor::{FETCH, GRAPH, ISLAND, SINK, SOURCE, YIELD, control, token, types};

/// The dialect has one op for both the plain and the reference form.
fn kind(node: &proto::Node) -> &str {
    node.op.strip_prefix("Ref").unwrap_or(&node.op)
}

pub fn is_control_flow(node: &proto::Node) -> bool {
    matches!(kind(node), "Switch" | "_SwitchN" | "Merge" | "Enter" | "Exit" | "NextIteration" | "LoopCond")
}

pub fn is_back_edge(node: &proto::Node) -> bool {
    kind(node) == "NextIteration"
}

pub struct Graph<'c, 'p> {
    block: Block<'c>,
    /// The op of each node; for `NextIteration`, the source.
    ops: FxHashMap<&'p str, Operation<'c>>,
}

impl<'c, 'p> Graph<'c, 'p> {
    pub fn new(context: &'c Context) -> Self {
        Self { block: context.block(&[]), ops: FxHashMap::default() }
    }

    /// Makes the end of a back edge that its users see.
    pub fn source(&mut self, node: &'p proto::Node) -> Result<Value<'c>> {
        let Some(attr_value::Value::Type(number)) = node.attr.get("T").and_then(|attr| attr.value.as_ref())
        else {
            return Err(invalid!("it lacks a valid attribute `T`"));
        };
        let element = values::element(*number);
        let element = if node.op.starts_with("Ref") { values::reference(element) } else { element };
        let location = self.block.context().node_location(&node.name);
        let op = Cursor::End(self.block).make(
            location,
            SOURCE,
            &[],
            &[Type::unranked(element), token(), control()],
        );
        self.ops.insert(&node.name, op);
        Ok(op.results()[0])
    }

    /// Takes a block that holds the node's `tf` op, and returns what stands for that op's results.
    pub fn add(&mut self, node: &'p proto::Node, block: Block<'c>) -> Result<Vec<Value<'c>>> {
        let Some(inner) = block.first() else { return Ok(Vec::new()) };
        let (at, location) = (Cursor::End(self.block), inner.location());
        let edges = node.input.iter().map(|input| Edge::parse(input)).filter(|edge| edge.is_control);
        let controls = self.tokens(edges.map(|edge| edge.node));
        let (operands, results) =
            ([inner.operands(), controls.clone()].concat(), [inner.result_types(), vec![control()]].concat());
        if !is_control_flow(node) && node.op != "ControlTrigger" {
            Cursor::End(block).make(location, YIELD, &inner.results(), &[]);
            let new =
                NewOp { name: ISLAND, operands: &controls, attrs: &[], results: &results, regions: &[block] };
            let island = block.context().create(at, location, new);
            self.ops.insert(&node.name, island);
            return Ok(island.results());
        }

        let count = inner.operands().len();
        let fits = match kind(node) {
            "ControlTrigger" => count == 0,
            "Merge" => count > 0,
            "Switch" | "_SwitchN" => count == 2 && !inner.results().is_empty(),
            _ => count == 1,
        };
        ensure!(fits, "node `{}` has the wrong number of inputs or outputs for {}", node.name, node.op);
        if is_back_edge(node) {
            let token = self.ops[node.name.as_str()].results()[1];
            at.make(location, SINK, &[vec![token], operands].concat(), &[]);
        } else {
            let op = at.make(location, &format!("tf_executor.{}", kind(node)), &operands, &results);
            op.copy_attrs(inner, |_| true);
            self.ops.insert(&node.name, op);
        }
        inner.erase();
        Ok(self.ops[node.name.as_str()].results())
    }

    /// A node that is fed has no op, and nothing to wait for.
    fn tokens<'a>(&self, nodes: impl Iterator<Item = &'a str>) -> Vec<Value<'c>> {
        nodes.filter_map(|node| self.ops.get(node)?.results().pop()).unique().collect()
    }

    /// Adds the graph to `outer`, and returns its results.
    pub fn finish(self, outer: Block<'c>, fetched: &[Value<'c>], targets: &[&str]) -> Vec<Value<'c>> {
        let (context, location) = (outer.context(), outer.context().unknown_location());
        let controls = self.tokens(targets.iter().map(|target| Edge::parse(target).node));
        Cursor::End(self.block).make(location, FETCH, &[fetched, &controls].concat(), &[]);
        let new = NewOp { name: GRAPH, results: &types(fetched), regions: &[self.block], ..NewOp::default() };
        context.create(Cursor::End(outer), location, new).results()
    }
}
