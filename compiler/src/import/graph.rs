//! A graph and the functions that it reaches become a module.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::Port;
use tf2hlo_tensor::Tensors;

use super::allowance::Allowance;
use super::body::{Body, Edge};
use super::types::Definitions;
use super::{Imported, MAIN, proto, values};
use crate::error::{Result, invalid};
use crate::ir::{Attr, Context, Cursor, Element, Location, Module, NewOp, Type, Value, WEIGHT};

/// The most bytes of a constant that are kept in the IR.
const INLINE_BYTES: usize = 1024;

/// What replaces a tensor of the graph.
pub enum Feed<'p> {
    Input(&'p Port),
    Constant(Attr),
}

/// The part of a graph to import: what computes `fetches` and runs `targets`, given `feeds`.
#[derive(Default)]
pub struct Cut<'p> {
    pub feeds: Vec<(&'p str, Feed<'p>)>,
    pub fetches: Vec<&'p str>,
    pub targets: Vec<&'p str>,
    /// The definitions that the model has of its ops.
    pub ops: &'p [proto::OpDef],
}

pub struct Importer<'c, 'p> {
    pub context: &'c Context,
    pub library: FxHashMap<&'p str, (&'p proto::OpDef, &'p proto::Function)>,
    /// Whether the library names a function as the gradient of another.
    pub has_own_gradients: bool,
    pub definitions: Definitions<'p>,
    /// The functions that imported nodes refer to.
    reached: IndexSet<String>,
    pub constants: Tensors,
    pub allowance: Allowance,
}

pub fn import<'c>(context: &'c Context, graph: &proto::Graph, cut: Cut) -> Result<Imported<'c>> {
    let functions = graph.library.iter().flat_map(|library| &library.function);
    let library = functions.filter_map(|f| f.signature.as_ref().map(|s| (s.name.as_str(), (s, f)))).collect();
    let mut importer = Importer {
        context,
        library,
        has_own_gradients: graph.library.iter().any(|library| !library.gradient.is_empty()),
        definitions: Definitions::new(graph, cut.ops),
        reached: IndexSet::new(),
        constants: Tensors::new(),
        allowance: Allowance::default(),
    };
    let (module, block) = (Module::new(context), context.block(&[]));

    let (mut body, mut inputs) = (Body::new(&graph.node, block)?, Vec::new());
    for (tensor, feed) in cut.feeds {
        let value = match feed {
            Feed::Input(port) => {
                inputs.push(port.name.clone());
                block.add_argument(&Type::Tensor(Element::Data(port.dtype), port.shape.clone()))
            }
            Feed::Constant(value) => {
                constant(&mut importer.constants, Cursor::End(block), context.node_location(tensor), value)?
            }
        };
        body.feed(Edge::parse(tensor), value);
    }
    let results = body.import(&mut importer, &cut.fetches, &cut.targets)?;
    module.add_function(MAIN, block, &results);

    let mut next = 0;
    while let Some(name) = importer.reached.get_index(next).cloned() {
        importer.function(module, &name).map_err(|error| error.within(format!("function `{name}`")))?;
        next += 1;
    }
    Ok(Imported { module, inputs, constants: importer.constants })
}

/// An input for each of these tensors of the graph, named by the same text.
pub fn inner_ports<'p>(
    graph: &'p proto::Graph,
    ops: &'p [proto::OpDef],
    tensors: &'p [String],
) -> Result<Vec<Port>> {
    if tensors.is_empty() {
        return Ok(Vec::new());
    }
    let (context, definitions) = (Context::new(), Definitions::new(graph, ops));
    let body = Body::new(&graph.node, context.block(&[]))?;
    let port = |tensor: &'p String| {
        let dtype = body.dtype(&definitions, Edge::parse(tensor));
        let dtype = dtype.map_err(|error| error.within(format!("`{tensor}` cannot be fed")))?;
        Ok(Port::new(tensor, dtype, tf2hlo_tensor::Shape::UNKNOWN))
    };
    tensors.iter().map(port).collect()
}

fn symbol(function: &str) -> String {
    if function == MAIN { format!("{function}.function") } else { function.to_owned() }
}

impl<'c> Importer<'c, '_> {
    /// The symbol of a function of the library, which is then imported too.
    pub fn refer(&mut self, function: &str) -> String {
        if self.library.contains_key(function) {
            self.reached.insert(function.to_owned());
        }
        symbol(function)
    }

    pub fn attribute(&mut self, value: &proto::AttrValue) -> Result<Attr> {
        let mut allowance = std::mem::take(&mut self.allowance);
        let attr = values::attribute(value, &mut allowance, &mut |function| self.refer(function));
        self.allowance = allowance;
        attr
    }

    /// As in TensorFlow, a function runs its stateful nodes whether or not it returns them.
    fn function(&mut self, module: Module<'c>, name: &str) -> Result<()> {
        let (signature, function) = self.library[name];
        let block = self.context.block(&[]);
        let mut body = Body::new(&function.node_def, block)?;
        for parameter in &signature.input_arg {
            body.feed(
                Edge::parse(&parameter.name),
                block.add_argument(&Type::unranked(values::element(parameter.r#type))),
            );
        }
        let returned = |parameter: &proto::Parameter| {
            function
                .ret
                .get(&parameter.name)
                .map(String::as_str)
                .ok_or_else(|| invalid!("it does not return `{}`", parameter.name))
        };
        let fetches: Vec<_> = signature.output_arg.iter().map(returned).try_collect()?;
        for (fetch, parameter) in fetches.iter().zip(&signature.output_arg) {
            body.declare(Edge::parse(fetch), values::element(parameter.r#type));
        }
        let stateful = function.node_def.iter().filter(|node| self.definitions.is_stateful(&node.op));
        let stateful = stateful.map(|node| &node.name);
        let targets = function.control_ret.values().chain(stateful).map(String::as_str).collect_vec();
        let results = body.import(self, &fetches, &targets)?;
        module.add_function(&symbol(name), block, &results).set_private();
        Ok(())
    }
}

/// Makes a `tf.Const`, or a weight if the value is large.
pub fn constant<'c>(
    constants: &mut Tensors,
    at: Cursor<'c>,
    location: Location<'c>,
    value: Attr,
) -> Result<Value<'c>> {
    let (ty, name, attr) = match value {
        Attr::Dense(tensor) if tensor.bytes().len() > INLINE_BYTES => {
            let mut name = location.node().unwrap_or_else(|| location.to_string());
            if constants.contains_key(&name) {
                name = format!("{name}#{}", constants.len());
            }
            let ty = Type::from(tensor.ty());
            constants.insert(name.clone(), tensor);
            (ty, WEIGHT, ("name", Attr::string(&name)))
        }
        Attr::Dense(ref tensor) => (tensor.ty().into(), "tf.Const", ("value", value)),
        Attr::Splat(ref scalar, ref dims) => (
            Type::Tensor(Element::Data(scalar.dtype()), tf2hlo_tensor::Shape::new(dims)),
            "tf.Const",
            ("value", value),
        ),
        Attr::Type(ref element) => (Type::unranked(element.clone()), "tf.Const", ("value", value)),
        _ => return Err(invalid!("its value is not a tensor")),
    };
    let new = NewOp { name, attrs: &[attr], results: &[ty], ..NewOp::default() };
    Ok(at.block().context().create(at, location, new).results()[0])
}
