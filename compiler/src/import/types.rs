//! The element types of a node's inputs and outputs.
//!
//! They follow from the definition of its op. An op that TensorFlow lacks is defined in the op list
//! of the SavedModel that uses it.

use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::proto::{self, attr_value::Value};
use super::values;
use crate::error::{Result, invalid};
use crate::ir::{Attr, Element};
use crate::registry;

/// A node's results, each with the name of the output that it belongs to.
pub type Outputs<'p, T> = Vec<(&'p str, T)>;

#[derive(Clone, Copy)]
pub enum Side {
    Inputs,
    Outputs,
}

/// The functions and the ops that a model defines, by name.
pub struct Definitions<'p>(FxHashMap<&'p str, &'p proto::OpDef>);

/// One input or output of an op, which may stand for several tensors.
struct Group<'a> {
    name: &'a str,
    /// A `DataType` number, or else the attribute that holds the type or the list of types.
    ty: Result<i32, &'a str>,
    /// The attribute that says how many tensors there are.
    count: Option<&'a str>,
    is_ref: bool,
}

impl<'p> Definitions<'p> {
    pub fn new(graph: &'p proto::Graph, listed: &'p [proto::OpDef]) -> Self {
        let functions = graph.library.iter().flat_map(|library| &library.function);
        let foreign = listed.iter().filter(|op| registry::lookup(&op.name).is_none());
        let all = foreign.chain(functions.filter_map(|function| function.signature.as_ref()));
        Self(all.map(|definition| (definition.name.as_str(), definition)).collect())
    }

    pub fn get(&self, op: &str) -> Option<&'p proto::OpDef> {
        self.0.get(op).copied()
    }

    /// An op that nothing defines is taken to be.
    pub fn is_stateful(&self, op: &str) -> bool {
        self.get(op).map_or_else(|| registry::lookup(op).is_none_or(|op| op.stateful), |op| op.is_stateful)
    }

    /// The type of each tensor on one side of a node, if its op is defined.
    pub fn elements(
        &self,
        node: &proto::Node,
        side: Side,
        allowance: &mut Allowance,
    ) -> Result<Option<Outputs<'p, Element>>> {
        let given = |name: &str| node.attr.get(name).and_then(type_or_count);
        if let Some(definition) = self.get(&node.op) {
            let default = |name: &str| {
                type_or_count(definition.attr.iter().find(|attr| attr.name == name)?.default_value.as_ref()?)
            };
            let groups = side.choose(&definition.input_arg, &definition.output_arg).iter().map(Group::from);
            expand(groups, &|name| given(name).or_else(|| default(name)), allowance).map(Some)
        } else if let Some(definition) = registry::lookup(&node.op) {
            let groups = side.choose(&definition.inputs, &definition.outputs).iter().map(Group::from);
            expand(groups, &|name| given(name).or_else(|| definition.default(name).cloned()), allowance)
                .map(Some)
        } else {
            Ok(None)
        }
    }
}

impl Side {
    fn choose<T>(self, inputs: T, outputs: T) -> T {
        match self {
            Self::Inputs => inputs,
            Self::Outputs => outputs,
        }
    }
}

impl From<&registry::Parameter> for Group<'_> {
    fn from(parameter: &registry::Parameter) -> Self {
        let &registry::Parameter { name, ty, count, is_ref, .. } = parameter;
        Self { name, ty: ty.parse().map_err(|_| ty), count, is_ref }
    }
}

impl<'a> From<&'a proto::Parameter> for Group<'a> {
    fn from(parameter: &'a proto::Parameter) -> Self {
        let named = |attr: &'a String| Some(attr.as_str()).filter(|attr| !attr.is_empty());
        Self {
            name: &parameter.name,
            ty: named(&parameter.type_attr)
                .or(named(&parameter.type_list_attr))
                .map_or(Ok(parameter.r#type), Err),
            count: named(&parameter.number_attr),
            is_ref: parameter.is_ref,
        }
    }
}

fn type_or_count(attr: &proto::AttrValue) -> Option<Attr> {
    let ty = |&number: &i32| Attr::Type(values::element(number));
    match &attr.value {
        None => Some(Attr::List(Vec::new())),
        Some(Value::Type(number)) => Some(ty(number)),
        Some(Value::List(list)) => Some(Attr::List(list.r#type.iter().map(ty).collect())),
        Some(Value::I(count)) => Some(Attr::Int(*count)),
        Some(_) => None,
    }
}

fn expand<'a>(
    groups: impl ExactSizeIterator<Item = Group<'a>>,
    attr: &dyn Fn(&str) -> Option<Attr>,
    allowance: &mut Allowance,
) -> Result<Outputs<'a, Element>> {
    let lacks = |name: &str| invalid!("it lacks a valid attribute `{name}`");
    let mut all = Vec::new();
    allowance.outputs(groups.len())?;
    for Group { name, ty, count, is_ref } in groups {
        let types = match ty.map_err(|name| (name, attr(name))) {
            Ok(number) => vec![values::element(number)],
            Err((_, Some(Attr::Type(ty)))) => vec![ty],
            Err((_, Some(Attr::List(types)))) if count.is_none() => types
                .into_iter()
                .filter_map(|ty| if let Attr::Type(ty) = ty { Some(ty) } else { None })
                .collect(),
            Err((name, _)) => return Err(lacks(name)),
        };
        let repeats = match count.map(|name| (name, attr(name))) {
            None => 1,
            Some((_, Some(Attr::Int(count @ 0..)))) => count as usize,
            Some((name, _)) => return Err(lacks(name)),
        };
        let count = allowance.outputs(types.len() * repeats)?;
        let types = types.into_iter().map(|ty| if is_ref { values::reference(ty) } else { ty });
        all.extend(types.cycle().take(count).map(|ty| (name, ty)));
    }
    Ok(all)
}
