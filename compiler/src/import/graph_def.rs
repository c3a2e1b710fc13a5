//! A frozen GraphDef. Its one signature takes its placeholders and gives the chosen tensors.

use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::Shape;

use super::body::Edge;
use super::graph::{self, Cut, Feed};
use super::proto::{self, attr_value::Value};
use super::{Imported, Selection, Source, values};
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Context, Type};
use crate::registry;

const SIGNATURE: &str = "main";
/// Until this version, a placeholder of unknown shape was written as a scalar.
const SCALARS_ARE_SCALARS: i32 = 22;

pub struct GraphDef {
    graph: proto::Graph,
    fetches: Vec<String>,
    /// The tensors that were chosen as inputs.
    feeds: Vec<Port>,
}

impl GraphDef {
    pub fn open(path: &Path, selection: &Selection) -> Result<Self> {
        let Selection { fetches, feeds, .. } = selection;
        let graph: proto::Graph = proto::read(path, "tensorflow.Graph", "GraphDef")?;
        ensure!(!graph.node.is_empty(), "{} is not a valid GraphDef: it has no nodes", path.display());
        let fetches = if fetches.is_empty() {
            unused_outputs(&graph)
        } else {
            fetches.iter().unique().cloned().collect()
        };
        ensure!(
            !fetches.is_empty(),
            "{} has no obvious outputs\nhelp: name them with --fetch TENSOR",
            path.display()
        );
        Ok(Self { feeds: graph::inner_ports(&graph, &[], feeds)?, graph, fetches })
    }

    fn placeholders(&self) -> impl Iterator<Item = (&proto::Node, Port)> {
        let is_old =
            self.graph.versions.as_ref().is_none_or(|versions| versions.producer < SCALARS_ARE_SCALARS);
        self.graph.node.iter().filter(|node| node.is_placeholder()).filter_map(move |node| {
            let attr = |name| node.attr.get(name)?.value.as_ref();
            let Value::Type(dtype) = attr("dtype")? else { return None };
            let shape = match attr("shape") {
                Some(Value::Shape(shape)) if !(is_old && shape.dim.is_empty()) => values::shape(shape),
                _ => Shape::UNKNOWN,
            };
            Some((node, Port::new(&node.name, values::dtype(*dtype).ok()?, shape)))
        })
    }
}

fn unused_outputs(graph: &proto::Graph) -> Vec<String> {
    let used: FxHashSet<_> =
        graph.node.iter().flat_map(|node| &node.input).map(|input| Edge::parse(input).node).collect();
    let computes =
        |op: &str| registry::lookup(op).is_none_or(|op| !op.inputs.is_empty() && !op.outputs.is_empty());
    // A conditional has a pivot for each branch, whether or not the branch uses it.
    let switches: FxHashSet<_> =
        graph.node.iter().filter(|node| node.op == "Switch").map(|node| node.name.as_str()).collect();
    let is_pivot = |node: &&proto::Node| {
        node.input.iter().any(|input| switches.contains(Edge::parse(input).node)) && node.op == "Identity"
    };
    let sinks = graph.node.iter().filter(|node| !used.contains(node.name.as_str()) && computes(&node.op));
    sinks.filter(|node| !is_pivot(node)).map(|node| format!("{}:0", node.name)).collect()
}

impl Source for GraphDef {
    fn signature_names(&self) -> Vec<String> {
        vec![SIGNATURE.to_owned()]
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        signature: &str,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)> {
        let _span = tracing::info_span!("import", signature).entered();
        // Each input, with whether it is fed. A placeholder that was chosen keeps its name and shape.
        let is_same = |a: &Port, b: &Port| Edge::parse(&a.name) == Edge::parse(&b.name);
        let placeholders = self.placeholders().map(|(node, port)| {
            let is_chosen = self.feeds.iter().any(|feed| is_same(feed, &port));
            (port, is_chosen || node.op != "PlaceholderWithDefault" || given(&node.name))
        });
        let mut inputs = placeholders.collect_vec();
        for feed in &self.feeds {
            if !inputs.iter().any(|(port, _)| is_same(feed, port)) {
                inputs.push((feed.clone(), true));
            }
        }
        let fed = inputs.iter().filter(|(_, is_fed)| *is_fed);
        let feeds = fed.map(|(port, _)| (port.name.as_str(), Feed::Input(port))).collect();
        let fetches = self.fetches.iter().map(String::as_str).collect();
        let imported = graph::import(context, &self.graph, Cut { feeds, fetches, ..Cut::default() })?;
        let output = |(name, result): (&String, crate::ir::Value)| match (result.ty(), result.ty().dtype()) {
            (Type::Tensor(_, shape), Some(dtype)) => Ok(Port::new(name, dtype, shape.clone())),
            (ty, _) => {
                let op = result.producer().map(|op| op.shown_name()).unwrap_or_default();
                Err(unsupported!("`{name}`, from the op {op}, is a {ty}, which cannot be an output"))
            }
        };
        let results = imported.module.function(super::MAIN)?.body.yielded();
        let outputs = self.fetches.iter().zip(results).map(output).try_collect()?;
        Ok((Signature::new(signature, inputs.into_iter().map(|(port, _)| port).collect(), outputs), imported))
    }
}
