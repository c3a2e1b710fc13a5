//! The tensors inside a signature, and what each is computed from.
//!
//! Calls are entered. A branch or a loop is one node, since what is inside has no single value,
//! but a [`Stop`] can unroll one iteration of a loop.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::DType;

use super::stop::{self, Stop};
use crate::error::Result;
use crate::import::Imported;
use crate::ir::{Block, Context, Cursor, Element, MAIN, Module, Operation, Value};
use crate::model::Model;
use crate::passes::{self, inline};
use crate::resources;
use crate::rules::OPS;

/// One result of a node, or a node that has none.
#[derive(Clone)]
pub struct Inner {
    /// The nodes of the calls that lead to the node, and then the node.
    pub path: Vec<String>,
    pub op: String,
    pub output: usize,
    /// None for a handle, a list, or whatever else cannot be an output.
    pub dtype: Option<DType>,
    pub operands: Vec<usize>,
    /// The nodes that last wrote the variables that this one uses.
    pub writers: Vec<usize>,
    /// The variable that this one reads.
    pub variable: Option<String>,
    /// Whether it depends on an input.
    pub varies: bool,
    /// Whether it is a constant, or a value of a variable that no input has changed.
    pub is_weight: bool,
    /// Whether it is a result of a loop that has not been stopped.
    pub is_loop: bool,
}

/// Each tensor comes after those that it depends on.
#[derive(Clone)]
pub struct Graph {
    pub tensors: Vec<Inner>,
    /// The tensor of each of the signature's outputs.
    pub outputs: Vec<usize>,
    pub stops: Vec<Stop>,
    /// The results of the last of the stopped loops, and then its count of iterations.
    pub carried: Vec<usize>,
}

/// Where a tensor is in the IR.
pub struct Place<'c> {
    pub op: Option<Operation<'c>>,
    pub value: Option<Value<'c>>,
}

impl Inner {
    pub fn has_precision(&self) -> bool {
        crate::rules::has_precision(&format!("tf.{}", self.op))
    }

    /// What [`Self::op`] is for one of the signature's inputs.
    pub const INPUT: &str = "input";

    pub fn name(&self) -> String {
        self.path.join("/")
    }

    pub fn sources(&self) -> impl Iterator<Item = usize> + '_ {
        self.operands.iter().chain(&self.writers).copied()
    }
}

impl Graph {
    /// The `roots` and all that they depend on, in order, without going past a tensor that `stops`.
    pub fn ancestors(&self, roots: &[usize], stops: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut seen, mut pending) = (vec![false; self.tensors.len()], roots.to_vec());
        while let Some(tensor) = pending.pop() {
            if !std::mem::replace(&mut seen[tensor], true) && !stops(tensor) {
                pending.extend(self.tensors[tensor].sources());
            }
        }
        seen.into_iter().positions(|seen| seen).collect()
    }
}

impl Model {
    /// The graph of a signature whose calls give these inputs.
    pub fn graph(&self, signature: &str, given: &[String], stops: &[Stop]) -> Result<Graph> {
        let (context, signature) = (Context::new(), self.signature(Some(signature))?);
        let (_, imported) =
            self.source.import(&context, &signature.name, &|name| given.iter().any(|it| it == name))?;
        Ok(list(&imported, stops)?.0)
    }
}

/// Inlines the calls of `main`, and numbers its tensors.
pub fn list<'c>(imported: &Imported<'c>, stops: &[Stop]) -> Result<(Graph, Vec<Place<'c>>)> {
    passes::executor::control_flow_to_regions(imported.module)?;
    passes::executor::to_functional(imported.module)?;
    let main = imported.module.function(MAIN)?.body;
    let (mut tensors, mut places) = (Vec::<Inner>::new(), Vec::new());
    let (mut numbers, mut last_writers) = (FxHashMap::default(), FxHashMap::default());
    let blank = |path, op: &str| Inner {
        path,
        op: op.to_owned(),
        output: 0,
        dtype: None,
        operands: Vec::new(),
        writers: Vec::new(),
        variable: None,
        varies: false,
        is_weight: false,
        is_loop: false,
    };
    for (name, argument) in imported.inputs.iter().zip(main.arguments()) {
        numbers.insert(argument, tensors.len());
        tensors.push(Inner {
            dtype: data_type(argument),
            varies: true,
            ..blank(vec![name.clone()], Inner::INPUT)
        });
        places.push(Place { op: None, value: Some(argument) });
    }
    let mut carried = Vec::new();
    for (path, op) in inline_calls(imported.module, stops)? {
        let (direct, results, facts) = (op.operands(), op.results(), OPS.facts(op.name()));
        if facts.identity && direct.len() == results.len() && !direct.iter().any(|x| x.ty().is_ref()) {
            if stops.last().is_some_and(|stop| stop.path == path) {
                carried = direct.iter().filter_map(|value| numbers.get(value).copied()).collect();
            }
            op.replace_with(&direct);
            continue;
        }
        let captured = op.regions().into_iter().flat_map(Block::captured);
        let used = direct.iter().copied().chain(captured).filter_map(|value| numbers.get(&value).copied());
        let mut node = blank(path, &op.shown_name());
        node.operands = used.collect();
        node.writers = node.operands.iter().filter_map(|handle| last_writers.get(handle).copied()).collect();
        node.variable = direct.first().copied().and_then(resources::name_of);
        node.varies = node.operands.iter().chain(&node.writers).any(|&source| tensors[source].varies);
        node.is_weight = (facts.constant || facts.gives_variable) && !node.varies;
        node.is_loop = stop::is_loop(op) && !stops.iter().any(|stop| stop.loop_path() == node.path);
        if resources::has_effects(op) {
            let handles = node.operands.iter().filter(|&&operand| tensors[operand].dtype.is_none());
            last_writers.extend(handles.map(|&handle| (handle, tensors.len())));
        }
        for (output, value) in results.into_iter().map(Some).pad_using(1, |_| None).enumerate() {
            numbers.extend(value.map(|value| (value, tensors.len())));
            tensors.push(Inner { output, dtype: value.and_then(data_type), ..node.clone() });
            places.push(Place { op: Some(op), value });
        }
    }
    imported.module.function(MAIN)?.update_type();
    let outputs = main.yielded().iter().filter_map(|value| numbers.get(value).copied()).collect();
    Ok((Graph { tensors, outputs, stops: stops.to_vec(), carried }, places))
}

fn data_type(value: Value) -> Option<DType> {
    match value.ty().element()? {
        Element::Data(dtype) | Element::Quantized(dtype) => Some(*dtype),
        _ => None,
    }
}

/// Returns the ops of `main` in order, each with its path. The model's own import has shown that
/// its calls fit their callees, do not recurse, and are not too many.
fn inline_calls<'c>(module: Module<'c>, stops: &[Stop]) -> Result<Vec<(Vec<String>, Operation<'c>)>> {
    let functions: FxHashMap<_, _> = module.functions().into_iter().map(|f| (f.name(), f)).collect();
    let named = |caller: &[String], op: Operation<'c>| {
        ([caller, &[op.location().node().unwrap_or_else(|| op.location().to_string())]].concat(), op)
    };
    let inside = |caller: &[String], body: Block<'c>| {
        body.operations().into_iter().rev().skip(1).map(|op| named(caller, op)).collect_vec()
    };
    let (mut done, mut pending) = (Vec::new(), inside(&[], module.function(MAIN)?.body));
    while let Some((path, op)) = pending.pop() {
        if let Some(stop) = stops.iter().find(|stop| stop.path == path && stop::is_loop(op)) {
            let has_regions = !op.regions().is_empty();
            let stop::Stopped { earlier, unrolled, end } = stop::apply(module, op, stop)?;
            done.extend(earlier.map(|op| (stop.loop_path(), op)));
            pending.push((path.clone(), end));
            // The call of a body stands for the loop itself.
            let is_body = |op| !has_regions && inline::callee(op).is_some();
            let place = |op| if is_body(op) { (path.clone(), op) } else { named(&path, op) };
            pending.extend(unrolled.into_iter().rev().map(place));
            continue;
        }
        let Some(callee) = inline::callee(op).and_then(|name| functions.get(&name)) else {
            done.push((path, op));
            continue;
        };
        let copy = callee.op.copy_to(Cursor::Before(op));
        inline::inherit_device(op, copy.regions()[0]);
        pending.extend(inside(&path, copy.regions()[0]));
        let results = copy.regions()[0].splice(Cursor::Before(op), &op.operands());
        copy.erase();
        op.replace_with(&results);
    }
    Ok(done)
}
