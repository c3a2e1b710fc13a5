//! The `tf_executor` dialect, which is a TensorFlow graph as its executor sees it.
//!
//! `Switch` sends a value to one of its outputs and leaves the others dead. A node with a dead input
//! does not run, and its outputs are dead too, until a `Merge` picks the input that is alive. `Enter`,
//! `NextIteration` and `Exit` move values into, around and out of a loop's frame.
//!
//! These become regions in three steps: [`units`] finds the choices under which each node runs,
//! [`regions`] nests the nodes by those choices in the order that [`schedule`] gives, and [`scopes`]
//! carries a value to a region that cannot see it.

mod regions;
mod schedule;
mod scopes;
mod units;

use rustc_hash::FxHashSet;

use crate::error::{Error, Result, unsupported};
use crate::ir::{Block, Cursor, Module, NewOp, Operation, Type, Value};

pub const GRAPH: &str = "tf_executor.graph";
pub const FETCH: &str = "tf_executor.fetch";
pub const ISLAND: &str = "tf_executor.island";
pub const YIELD: &str = "tf_executor.yield";
pub const SWITCH: &str = "tf_executor.Switch";
pub const SWITCH_N: &str = "tf_executor._SwitchN";
pub const MERGE: &str = "tf_executor.Merge";
pub const ENTER: &str = "tf_executor.Enter";
pub const EXIT: &str = "tf_executor.Exit";
pub const SOURCE: &str = "tf_executor.NextIteration.Source";
pub const SINK: &str = "tf_executor.NextIteration.Sink";
pub const LOOP_COND: &str = "tf_executor.LoopCond";
pub const TRIGGER: &str = "tf_executor.ControlTrigger";

pub const CONTROL: &str = "!tf_executor.control";
/// The type that ties the two ends of a back edge together.
pub const TOKEN: &str = "!tf_executor.token";

pub fn control() -> Type {
    Type::Other(CONTROL.into())
}

pub fn token() -> Type {
    Type::Other(TOKEN.into())
}

pub fn is_control(value: &Value) -> bool {
    matches!(value.ty(), Type::Other(name) if name == CONTROL)
}

/// The values without the control tokens.
pub fn data(mut values: Vec<Value>) -> Vec<Value> {
    values.retain(|value| !is_control(value));
    values
}

pub fn types(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty().clone()).collect()
}

fn graphs(module: Module) -> impl Iterator<Item = Operation> {
    module.body.walk().into_iter().filter(|op| op.name() == GRAPH)
}

/// The first op of a graph that is not an island.
fn control_flow(graph: Operation) -> Option<Operation> {
    graph.regions()[0].operations().into_iter().find(|op| ![ISLAND, FETCH].contains(&op.name()))
}

/// The values of its graph that an op, or anything inside it, uses.
fn inputs(op: Operation) -> Vec<Value> {
    op.inputs().into_iter().filter(|value| value.block() == op.block()).collect()
}

fn unstructured(op: Operation, why: impl std::fmt::Display) -> Error {
    unsupported!("node `{}` cannot be made part of a branch or a loop: {why}", op.location())
}

/// `tf-executor-control-flow-to-regions`: a graph with TensorFlow 1's control flow becomes one island.
pub fn control_flow_to_regions(module: Module) -> Result<()> {
    for graph in graphs(module).filter(|&graph| control_flow(graph).is_some()) {
        let (context, location) = (module.context(), graph.location());
        let plan = units::find(graph.regions()[0])?;
        let (outer, body) = (context.block(&[]), context.block(&[]));
        let results = [graph.result_types(), vec![control()]].concat();
        let new = NewOp { name: ISLAND, results: &results, regions: &[body], ..NewOp::default() };
        let island = context.create(Cursor::End(outer), location, new);
        Cursor::End(outer).make(location, FETCH, &island.results(), &[]);
        let structured = graph.remake(&[], &graph.result_types(), &[outer]);

        let end = Cursor::End(body).make(location, YIELD, &data(graph.regions()[0].yielded()), &[]);
        regions::build(plan, Cursor::Before(end))?;
        graph.replace_with(&structured.results());
        scopes::repair(body)?;
    }
    Ok(())
}

/// `tf-executor-to-functional-conversion`: the ops of a graph's islands take its place, in order.
pub fn to_functional(module: Module) -> Result<()> {
    for graph in graphs(module) {
        if let Some(op) = control_flow(graph) {
            return Err(op.error(
                "is not an island, so it cannot be lifted out of its graph\n\
                 help: run tf-executor-control-flow-to-regions first",
            ));
        }
        let body = graph.regions()[0];
        for island in body.operations().into_iter().filter(|op| op.name() == ISLAND) {
            let yielded = island.regions()[0].splice(Cursor::Before(graph), &[]);
            island.results().into_iter().zip(yielded).for_each(|(old, new)| old.replace_with(new));
        }
        graph.replace_with(&body.yielded());
    }
    module.functions().into_iter().for_each(|function| function.update_type());
    Ok(())
}

/// Erases the ops of a graph that neither its fetch nor the `pending` ones depend on.
pub fn prune<'c>(graph: Block<'c>, mut pending: Vec<Operation<'c>>) {
    let mut needed = FxHashSet::default();
    pending.extend(graph.terminator());
    while let Some(op) = pending.pop() {
        if needed.insert(op) {
            pending.extend(inputs(op).into_iter().filter_map(Value::producer));
            pending.extend(sink_of(op));
        }
    }
    graph.operations().into_iter().filter(|op| !needed.contains(op)).for_each(Operation::erase);
}

fn sink_of(source: Operation) -> Option<Operation> {
    (source.name() == SOURCE).then(|| Some(source.results()[1].uses().pop()?.0))?
}
