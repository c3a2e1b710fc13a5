//! The nodes of a graph or function become the ops of one block.
//!
//! The order of the ops honours control edges, and is otherwise that of the file. Later stages
//! keep the order of stateful ops, so the edges themselves are not needed again. The exception is
//! TensorFlow 1's control flow, where they also say whether a node runs.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::{DType, Tensor};

use super::allowance::Allowance;
use super::executor::{self, Graph};
use super::graph::{Importer, constant};
use super::proto;
use super::types::{Definitions, Outputs, Side};
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::ir::{Attr, Block, Cursor, Element, NewOp, Type, Value};
use crate::registry;

/// `node`, `node:2` or `^node` in a graph; `node:output:2` in a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge<'p> {
    pub node: &'p str,
    output: Option<&'p str>,
    pub index: usize,
    pub is_control: bool,
}

impl<'p> Edge<'p> {
    pub fn parse(text: &'p str) -> Self {
        let (is_control, text) = (text.starts_with('^'), text.trim_start_matches('^'));
        let indexed = text.rsplit_once(':').and_then(|(rest, index)| Some((rest, index.parse().ok()?)));
        let (text, index) = indexed.unwrap_or((text, 0));
        let (node, output) = text.split_once(':').map_or((text, None), |(node, output)| (node, Some(output)));
        Self { node, output, index, is_control }
    }

    /// For a control edge, the first output of its node.
    pub fn as_data(self) -> Self {
        Self { is_control: false, ..self }
    }
}

pub struct Body<'c, 'p> {
    block: Block<'c>,
    nodes: &'p [proto::Node],
    by_name: FxHashMap<&'p str, usize>,
    fed: FxHashMap<Edge<'p>, Value<'c>>,
    made: FxHashMap<Edge<'p>, Value<'c>>,
    /// How many results of each output of each node are used.
    used: OnceCell<FxHashMap<&'p str, BTreeMap<&'p str, usize>>>,
    /// The types of a function's results.
    declared: FxHashMap<Edge<'p>, Element>,
    /// The type that the users of each tensor take it to have.
    expected: OnceCell<FxHashMap<Edge<'p>, Element>>,
}

impl<'c, 'p> Body<'c, 'p> {
    pub fn new(nodes: &'p [proto::Node], block: Block<'c>) -> Result<Self> {
        let mut by_name = FxHashMap::default();
        for (index, node) in nodes.iter().enumerate() {
            ensure!(
                by_name.insert(node.name.as_str(), index).is_none(),
                "two nodes are named `{}`",
                node.name
            );
        }
        Ok(Self {
            block,
            nodes,
            by_name,
            fed: FxHashMap::default(),
            made: FxHashMap::default(),
            used: OnceCell::new(),
            declared: FxHashMap::default(),
            expected: OnceCell::new(),
        })
    }

    pub fn feed(&mut self, tensor: Edge<'p>, value: Value<'c>) {
        self.fed.insert(tensor, value);
    }

    pub fn declare(&mut self, tensor: Edge<'p>, element: Element) {
        self.declared.insert(tensor, element);
    }

    /// The element type of a tensor of a graph, without importing anything.
    pub fn dtype(&self, definitions: &Definitions<'p>, tensor: Edge<'p>) -> Result<DType> {
        ensure!(!tensor.is_control && tensor.output.is_none(), "expected NODE or NODE:INDEX");
        let index =
            self.by_name.get(tensor.node).ok_or_else(|| invalid!("there is no node `{}`", tensor.node))?;
        let node = &self.nodes[*index];
        let element = match definitions.elements(node, Side::Outputs, &mut Allowance::default())? {
            Some(outputs) => outputs.into_iter().nth(tensor.index).map(|(_, element)| element),
            None => Some(self.expected(definitions, tensor)),
        };
        match element.ok_or_else(|| invalid!("node `{}` has no output {}", node.name, tensor.index))? {
            Element::Data(dtype) | Element::Ref(dtype) | Element::Quantized(dtype) => Ok(dtype),
            other if other == Element::unknown() => Err(unsupported!("nothing in the graph tells its type")),
            other => Err(unsupported!("it is a {other}, which cannot be an input")),
        }
    }

    /// Imports what the fetches and targets need, and returns the fetches.
    pub fn import(
        &mut self,
        importer: &mut Importer<'c, 'p>,
        fetches: &[&'p str],
        targets: &[&'p str],
    ) -> Result<Vec<Value<'c>>> {
        let roots = fetches.iter().chain(targets).map(|root| self.source(Edge::parse(root)));
        let needed = self.reachable(roots.flatten_ok().try_collect()?)?;
        let nodes = self.order(&needed)?.into_iter().map(|index| &self.nodes[index]).collect_vec();
        let within =
            |node: &'p proto::Node| move |error: Error| error.within(format!("node `{}`", node.name));
        let mut graph =
            nodes.iter().any(|node| executor::is_control_flow(node)).then(|| Graph::new(importer.context));
        if let Some(graph) = &mut graph {
            for &node in nodes.iter().filter(|node| executor::is_back_edge(node)) {
                self.record(&node.name, vec![("output", graph.source(node).map_err(within(node))?)]);
            }
        }
        for node in nodes {
            let block = if graph.is_some() { importer.context.block(&[]) } else { self.block };
            let mut outputs = self.node(importer, node, block, fetches).map_err(within(node))?;
            if let Some(graph) = &mut graph {
                outputs.iter_mut().zip(graph.add(node, block)?).for_each(|((_, old), new)| *old = new);
            }
            self.record(&node.name, outputs);
        }
        let fetched: Vec<_> = fetches.iter().map(|fetch| self.value(Edge::parse(fetch))).try_collect()?;
        Ok(match graph {
            Some(graph) => graph.finish(self.block, &fetched, targets),
            None => fetched,
        })
    }

    /// The node that an edge comes from, unless it is fed.
    fn source(&self, edge: Edge) -> Result<Option<usize>> {
        let index = self.by_name.get(edge.node).copied();
        let is_placeholder = index.is_none_or(|index| self.nodes[index].is_placeholder());
        if self.fed.contains_key(&Edge { is_control: edge.is_control && !is_placeholder, ..edge }) {
            return Ok(None);
        }
        index.map(Some).ok_or_else(|| invalid!("there is no node `{}`", edge.node))
    }

    fn sources(&self, index: usize) -> Result<Vec<usize>> {
        let node = &self.nodes[index];
        let sources: Result<_> =
            node.input.iter().map(|input| self.source(Edge::parse(input))).flatten_ok().collect();
        sources.map_err(|error| error.within(format!("an input of node `{}`", node.name)))
    }

    /// The nodes that the roots depend on, in the file's order.
    fn reachable(&self, mut stack: Vec<usize>) -> Result<Vec<usize>> {
        let mut seen = vec![false; self.nodes.len()];
        while let Some(index) = stack.pop() {
            if !std::mem::replace(&mut seen[index], true) {
                stack.extend(self.sources(index)?);
            }
        }
        Ok(seen.into_iter().positions(|seen| seen).collect())
    }

    /// The same nodes, each after its sources, but for a loop's back edges.
    fn order(&self, needed: &[usize]) -> Result<Vec<usize>> {
        let (mut entered, mut done) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        let (mut order, mut stack) =
            (Vec::new(), needed.iter().rev().map(|&index| (index, false)).collect_vec());
        while let Some((index, leaving)) = stack.pop() {
            if leaving {
                done[index] = true;
                order.push(index);
            } else if !done[index] {
                ensure!(
                    !entered[index],
                    "node `{}` depends on itself through a cycle",
                    self.nodes[index].name
                );
                entered[index] = true;
                stack.push((index, true));
                let sources = self.sources(index)?.into_iter();
                let sources = sources.filter(|&source| !executor::is_back_edge(&self.nodes[source]));
                stack.extend(sources.sorted().rev().map(|source| (source, false)));
            }
        }
        Ok(order)
    }

    /// A graph counts all the results of a node, and a function those of each output.
    fn record(&mut self, node: &'p str, outputs: Outputs<'p, Value<'c>>) {
        let edge = |output, index| Edge { node, output, index, is_control: false };
        self.made.extend(outputs.iter().enumerate().map(|(index, &(_, value))| (edge(None, index), value)));
        for output in outputs.chunk_by(|a, b| a.0 == b.0) {
            self.made.extend(
                output.iter().enumerate().map(|(index, &(name, value))| (edge(Some(name), index), value)),
            );
        }
    }

    fn value(&self, edge: Edge<'p>) -> Result<Value<'c>> {
        let value = self.fed.get(&edge).or(self.made.get(&edge));
        value.copied().ok_or_else(|| invalid!("node `{}` has no output {}", edge.node, edge.index))
    }

    /// Adds the node's op to `block`.
    fn node(
        &self,
        importer: &mut Importer<'c, 'p>,
        node: &'p proto::Node,
        block: Block<'c>,
        fetches: &[&'p str],
    ) -> Result<Outputs<'p, Value<'c>>> {
        let (at, location) = (Cursor::End(block), importer.context.node_location(&node.name));
        let mut attrs = Vec::new();
        for (name, value) in &node.attr {
            if !matches!(name.as_str(), "" | "_output_shapes" | "_class" | "device") {
                let value = importer.attribute(value);
                attrs.push((
                    name.as_str(),
                    value.map_err(|error| error.within(format!("attribute `{name}`")))?,
                ));
            }
        }
        if node.op == "Const" {
            let value =
                attrs.into_iter().find(|(name, _)| *name == "value").map_or(Attr::Unit, |(_, value)| value);
            return Ok(vec![("output", constant(&mut importer.constants, at, location, value)?)]);
        }
        if node.op == "SymbolicGradient" && importer.has_own_gradients {
            return Err(unsupported!(
                "SymbolicGradient is not supported where functions have gradients of their own"
            ));
        }
        if node.op == "SentencepieceOp" {
            // Nothing changes this resource, so the bytes of its model can stand for its handle.
            let model = match attrs.iter().find(|(name, _)| *name == "model") {
                Some((_, Attr::Str(model))) if !model.is_empty() => {
                    Tensor::new(&[model.len() as i64], model)?
                }
                _ => return Err(invalid!("it has no SentencePiece model")),
            };
            return Ok(vec![(
                "handle",
                constant(&mut importer.constants, at, location, Attr::Dense(model))?,
            )]);
        }

        let mut name = format!("tf.{}", node.op);
        let outputs = match importer.definitions.elements(node, Side::Outputs, &mut importer.allowance)? {
            Some(outputs) => outputs,
            None => match &tf2hlo_host::registered_results(&node.op)[..] {
                [] => self.outputs_in_use(importer, node, fetches)?,
                results => self.registered_outputs(node, fetches, results),
            },
        };
        if importer.library.contains_key(node.op.as_str()) {
            (name, attrs) = ("tf.LegacyCall".to_owned(), vec![("f", Attr::Symbol(importer.refer(&node.op)))]);
        } else if let Some(definition) = registry::lookup(&node.op) {
            attrs.retain(|(name, _)| {
                !definition.is_derived(name) || definition.is_one_of_several_counts(name)
            });
        } else if let Some(definition) = importer.definitions.get(&node.op) {
            // A model may be saved without the attributes that are at their defaults.
            for attr in definition.attr.iter().filter(|attr| !node.attr.contains_key(&attr.name)) {
                let default = attr.default_value.as_ref().filter(|_| !attr.name.is_empty());
                let default = default.map(|value| importer.attribute(value)).transpose()?;
                attrs.extend(default.map(|value| (attr.name.as_str(), value)));
            }
            if !definition.is_stateful {
                attrs.push(("is_stateless", Attr::Bool(true)));
            }
            attrs = attrs.into_iter().unique_by(|(name, _)| *name).collect();
        }
        if !node.device.is_empty() {
            attrs.push(("device", Attr::string(&node.device)));
        }
        let edges = node.input.iter().map(|input| Edge::parse(input)).filter(|edge| !edge.is_control);
        let operands: Vec<_> = edges.map(|edge| self.value(edge)).try_collect()?;
        let (names, results): (Vec<_>, Vec<_>) =
            outputs.into_iter().map(|(name, ty)| (name, Type::unranked(ty))).unzip();
        let new = NewOp { name: &name, operands: &operands, attrs: &attrs, results: &results, regions: &[] };
        let op = importer.context.create(at, location, new);
        Ok(names.into_iter().zip(op.results()).collect())
    }

    /// How many results of each of the node's outputs are used. In a graph, outputs have no names.
    fn used(&self, node: &proto::Node, fetches: &[&'p str]) -> Option<&BTreeMap<&'p str, usize>> {
        let used = self.used.get_or_init(|| {
            let (mut used, nodes) = (FxHashMap::<_, BTreeMap<_, usize>>::default(), self.nodes);
            let inputs = nodes.iter().flat_map(|node| &node.input).map(String::as_str);
            for edge in inputs.chain(fetches.iter().copied()).map(Edge::parse).filter(|edge| !edge.is_control)
            {
                let count =
                    used.entry(edge.node).or_default().entry(edge.output.unwrap_or_default()).or_default();
                *count = edge.index.saturating_add(1).max(*count);
            }
            used
        });
        used.get(node.name.as_str())
    }

    /// The outputs that a user gave an op on registering it. Only those that are used need their names.
    fn registered_outputs(
        &self,
        node: &proto::Node,
        fetches: &[&'p str],
        results: &[(String, DType)],
    ) -> Outputs<'p, Element> {
        let used = self.used(node, fetches);
        let borrowed = |name: &str| used?.get_key_value(name).map(|(&name, _)| name);
        results
            .iter()
            .map(|(name, dtype)| (borrowed(name).unwrap_or_default(), Element::Data(*dtype)))
            .collect()
    }

    /// An op that nothing defines is taken to have the outputs that the graph uses. If they have
    /// several names, their order is not known, so they get no types and the op cannot run.
    fn outputs_in_use(
        &self,
        importer: &mut Importer<'c, 'p>,
        node: &'p proto::Node,
        fetches: &[&'p str],
    ) -> Result<Outputs<'p, Element>> {
        let Some(used) = self.used(node, fetches) else { return Ok(Vec::new()) };
        let mut outputs = Vec::new();
        for (&name, &count) in used {
            let output = Some(name).filter(|name| !name.is_empty());
            for index in 0..importer.allowance.outputs(count)? {
                let tensor = Edge { node: &node.name, output, index, is_control: false };
                let expected = (used.len() == 1).then(|| self.expected(&importer.definitions, tensor));
                outputs.push((name, expected.unwrap_or_else(Element::unknown)));
            }
        }
        Ok(outputs)
    }

    fn expected(&self, definitions: &Definitions<'p>, tensor: Edge<'p>) -> Element {
        let expected = self.expected.get_or_init(|| {
            let (mut expected, mut allowance) = (self.declared.clone(), Allowance::default());
            for node in self.nodes {
                // A node that is not valid is refused when it is imported.
                let types = definitions.elements(node, Side::Inputs, &mut allowance).ok().flatten();
                let edges = node.input.iter().map(|input| Edge::parse(input));
                expected.extend(edges.zip(types.into_iter().flatten().map(|(_, element)| element)));
            }
            expected
        });
        expected.get(&tensor).cloned().unwrap_or_else(Element::unknown)
    }
}
