//! The signatures of TensorFlow's ops, from `data/ops.txt`. `scripts/make_op_table.py` writes that
//! file and describes its format.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use tf2hlo_tensor::Shape;

use crate::ir::{Attr, Operation, Value};
use crate::proto::element;

pub struct OpDef {
    /// The op has effects, or may give another result each time.
    pub stateful: bool,
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<Parameter>,
    pub defaults: Vec<(String, Attr)>,
}

/// One of an op's inputs or outputs, which may stand for several tensors.
pub struct Parameter {
    pub name: &'static str,
    /// The attribute that says how many tensors there are.
    pub count: Option<&'static str>,
    /// A `DataType` number, or the attribute that holds the type or the list of types.
    pub ty: &'static str,
    pub is_ref: bool,
    /// It stands for any number of tensors, of one type or of several.
    pub is_list: bool,
}

/// The op of this name, with or without `tf.` before it.
pub fn lookup(name: &str) -> Option<&'static OpDef> {
    type Entry = (&'static str, OnceLock<Option<OpDef>>);
    static TABLE: LazyLock<FxHashMap<&str, Entry>> = LazyLock::new(|| {
        let lines = include_str!("../data/ops.txt").lines().filter_map(|line| line.split_once('\t'));
        lines.map(|(name, rest)| (name, (rest, OnceLock::new()))).collect()
    });
    let (line, parsed) = TABLE.get(name.strip_prefix("tf.").unwrap_or(name))?;
    parsed.get_or_init(|| OpDef::parse(line)).as_ref()
}

/// The operands that have these names, with their positions. Spaces part the names.
pub fn operands<'c>(op: Operation<'c>, names: &str) -> Vec<(usize, Value<'c>)> {
    if names.is_empty() {
        return Vec::new();
    }
    let (definition, all) = (lookup(op.name()), op.operands());
    let positions = names.split(' ').filter_map(|name| definition?.positions(name, all.len()));
    positions.flatten().filter_map(|position| Some((position, *all.get(position)?))).collect()
}

/// Whether the operand at `position` has one of these names.
pub fn is_operand(op: Operation, position: usize, names: &str) -> bool {
    let Some(definition) = lookup(op.name()).filter(|_| !names.is_empty()) else { return false };
    let mut named = names.split(' ').filter_map(|name| definition.positions(name, op.operand_count()));
    named.any(|positions| positions.contains(&position))
}

impl OpDef {
    /// Where an input lies among `count` operands, if all the op's lists have one length.
    pub fn positions(&self, name: &str, count: usize) -> Option<Range<usize>> {
        let lists = self.inputs.iter().filter(|input| input.is_list).count();
        let length = count.saturating_sub(self.inputs.len() - lists) / lists.max(1);
        let width = |input: &Parameter| if input.is_list { length } else { 1 };
        let index = self.inputs.iter().position(|input| input.name == name)?;
        let start = self.inputs[..index].iter().map(width).sum();
        Some(start..start + width(&self.inputs[index]))
    }

    fn parse(line: &'static str) -> Option<Self> {
        let mut fields = line.split('\t');
        let stateful = !fields.next()?.is_empty();
        let mut parameters =
            || fields.next()?.split_whitespace().map(Parameter::parse).collect::<Option<_>>();
        let (inputs, outputs) = (parameters()?, parameters()?);
        let defaults: serde_json::Map<_, _> = serde_json::from_str(fields.next()?).ok()?;
        let defaults = defaults.into_iter().filter_map(|(name, value)| Some((name, attribute(&value)?)));
        Some(Self { stateful, inputs, outputs, defaults: defaults.collect() })
    }

    pub fn default(&self, name: &str) -> Option<&Attr> {
        self.defaults.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// Whether the operands and results say all that this attribute does, as with `T` and `N`.
    pub fn is_derived(&self, name: &str) -> bool {
        (self.inputs.iter().chain(&self.outputs))
            .any(|parameter| parameter.ty == name || parameter.count == Some(name))
    }

    /// Whether this is the length of one list of operands among several, which their total does not tell.
    pub fn is_one_of_several_counts(&self, name: &str) -> bool {
        let counts = || self.inputs.iter().filter_map(|input| input.count);
        counts().any(|count| count == name) && counts().any(|count| count != name)
    }
}

impl Parameter {
    fn parse(text: &'static str) -> Option<Self> {
        let (name, ty) = text.split_once(':')?;
        let is_list = ty.contains('*');
        let (count, ty) = ty.split_once('*').unwrap_or(("", ty));
        let count = Some(count).filter(|count| !count.is_empty());
        Some(Self { name, count, ty: ty.trim_start_matches('&'), is_ref: ty.starts_with('&'), is_list })
    }
}

fn attribute(value: &Json) -> Option<Attr> {
    Some(match value {
        Json::Bool(flag) => Attr::Bool(*flag),
        Json::Number(number) => number.as_i64().map(Attr::Int).or(number.as_f64().map(Attr::Float))?,
        Json::String(text) => Attr::string(text),
        Json::Array(items) => Attr::List(items.iter().map(attribute).collect::<Option<_>>()?),
        _ => match value.as_object()?.iter().next().map(|(kind, value)| (kind.as_str(), value))? {
            ("float", text) => Attr::Float(text.as_str()?.parse().ok()?),
            ("type", number) => Attr::Type(element(number.as_i64()? as i32)),
            (_, Json::Null) => Attr::Shape(Shape::UNKNOWN),
            (_, dims) => Attr::Shape(Shape::new(&serde_json::from_value::<Vec<_>>(dims.clone()).ok()?)),
        },
    })
}
