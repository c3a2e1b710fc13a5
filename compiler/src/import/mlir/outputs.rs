//! Outputs for a function that does not return them, as `convert_graph_def` prints one, and inputs
//! in the place of its inner tensors.
//!
//! A value may lie in an island or among TensorFlow 1's control flow. So each gets an op that marks
//! it, and is found by its mark once the graph has become plain ops.

use itertools::Itertools;

use crate::error::{Result, ensure, invalid, unsupported};
use crate::import::body::Edge;
use crate::ir::{Attr, Cursor, Function, Module, NewOp, Operation, Value};
use crate::passes::executor::{self, GRAPH, ISLAND, YIELD};

const MARK: &str = "tf2hlo.fetch";
const HOW_TO_PRINT: &str = "help: print the graph with convert_graph_def(graph, pass_pipeline=\"\", show_debug_info=True), or use the GraphDef itself";

/// Makes the function return the tensors `fetches`, or else the values that nothing uses. Returns
/// their names, where they have any.
pub fn choose<'c>(
    module: Module<'c>,
    function: Function<'c>,
    fetches: &[String],
    feeds: &[String],
) -> Result<Vec<Option<String>>> {
    let nodes = nodes(function);
    let chosen: Vec<_> = match fetches {
        [] => nodes.iter().flat_map(|&op| unused(op)).collect(),
        _ => fetches
            .iter()
            .map(|fetch| Ok((Some(fetch.clone()), find(&nodes, fetch, "fetched")?)))
            .collect::<Result<_>>()?,
    };
    let marks = chosen.iter().enumerate().filter_map(|(index, (_, value))| mark(*value, index)).collect_vec();
    feed(function, feeds)?;
    for graph in function.body.operations().into_iter().filter(|op| op.name() == GRAPH) {
        let body = graph.regions()[0];
        let holder = |&mark: &Operation<'c>| {
            std::iter::successors(Some(mark), |op| op.parent()).find(|op| op.block() == body)
        };
        executor::prune(body, marks.iter().filter_map(holder).collect());
    }
    executor::control_flow_to_regions(module)?;
    executor::to_functional(module)?;

    let mut values = vec![None; chosen.len()];
    for op in function.body.walk().into_iter().filter(|op| op.name() == MARK) {
        if let (Some(Attr::Int(index)), true) = (op.attr("index"), op.block() == function.body)
            && let Some(value) = values.get_mut(index as usize)
        {
            *value = op.operands().pop();
        }
        op.erase();
    }
    if let Some((fetch, _)) = fetches.iter().zip(&values).find(|(_, value)| value.is_none()) {
        return Err(unsupported!(
            "`{fetch}` cannot be fetched: it is inside a branch or a loop, so it may be dead"
        ));
    }
    let (names, values): (Vec<_>, Vec<_>) =
        chosen.into_iter().zip(values).filter_map(|((name, _), value)| Some((name, value?))).unzip();
    ensure!(
        !values.is_empty(),
        "function `{}` returns nothing, and computes no value that it leaves unused\n{HOW_TO_PRINT}",
        function.name()
    );
    function.body.terminator().into_iter().for_each(|end| end.set_operands(&values));
    Ok(names)
}

/// Gives the function a further argument for each of these tensors, which takes that tensor's place.
pub fn feed(function: Function, feeds: &[String]) -> Result<()> {
    let nodes = nodes(function);
    for feed in feeds {
        let value = find(&nodes, feed, "fed")?;
        let around = std::iter::successors(value.block().parent(), |op| op.parent());
        if !around.take_while(|&op| op != function.op).all(|op| [GRAPH, ISLAND].contains(&op.name())) {
            return Err(unsupported!("`{feed}` cannot be fed: it is inside a branch or a loop"));
        }
        let argument = function.body.add_argument(value.ty());
        // Then nothing needs the island that computed it.
        for (end, index) in value.uses().into_iter().filter(|(user, _)| user.name() == YIELD) {
            end.parent().into_iter().for_each(|island| island.results()[index].replace_with(argument));
        }
        value.replace_with(argument);
    }
    Ok(())
}

fn nodes(function: Function<'_>) -> Vec<Operation<'_>> {
    let is_node =
        |op: &Operation| ![GRAPH, ISLAND].contains(&op.name()) && !executor::data(op.results()).is_empty();
    function.body.walk().into_iter().filter(is_node).collect()
}

/// The results of an op that computes something, if nothing uses any of them.
fn unused(op: Operation) -> Vec<(Option<String>, Value)> {
    fn is_used(value: Value) -> bool {
        value.uses().into_iter().any(|(user, index)| match user.parent() {
            Some(island) if user.name() == YIELD => is_used(island.results()[index]),
            _ => true,
        })
    }
    let (node, results) = (op.location().node(), op.results());
    if op.operands().is_empty() || results.iter().any(|&value| is_used(value)) {
        return Vec::new();
    }
    let tensors = results.into_iter().filter(|value| value.ty().dtype().is_some());
    tensors.map(|value| (node.as_ref().map(|node| format!("{node}:{}", value.index())), value)).collect()
}

/// A pass may have made several ops of one node, and the last one has the node's value.
fn find<'c>(nodes: &[Operation<'c>], tensor: &str, purpose: &str) -> Result<Value<'c>> {
    let edge = Edge::parse(tensor);
    ensure!(
        nodes.iter().any(|op| op.location().node().is_some()),
        "`{tensor}` cannot be {purpose}, since the text has no names of nodes\n{HOW_TO_PRINT}"
    );
    let op = nodes.iter().rfind(|op| op.location().node().as_deref() == Some(edge.node));
    let op = op.ok_or_else(|| {
        invalid!("there is no node `{}`; TensorFlow's passes may have removed it\n{HOW_TO_PRINT}", edge.node)
    })?;
    let value = executor::data(op.results()).get(edge.index).copied();
    value.ok_or_else(|| invalid!("node `{}` has no output {}", edge.node, edge.index))
}

fn mark<'c>(value: Value<'c>, index: usize) -> Option<Operation<'c>> {
    let producer = value.producer()?;
    let (context, location, mut at) = (producer.context(), producer.location(), Cursor::after(producer));
    if producer.parent()?.name() == GRAPH {
        let body = context.block(&[]);
        let new =
            NewOp { name: ISLAND, results: &[executor::control()], regions: &[body], ..NewOp::default() };
        context.create(at, location, new);
        at = Cursor::Before(Cursor::End(body).make(location, YIELD, &[], &[]));
    }
    let mark = at.make(location, MARK, &[value], &[]);
    mark.set_attr("index", &Attr::Int(index as i64));
    Some(mark)
}
