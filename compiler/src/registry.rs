//! The signatures of TensorFlow's ops, from `data/ops.txt`. `scripts/make_op_table.py` writes that
//! file and describes its format.

use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use tf2hlo_tensor::Shape;

use crate::import::element;
use crate::ir::Attr;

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

impl OpDef {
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
}

impl Parameter {
    fn parse(text: &'static str) -> Option<Self> {
        let (name, ty) = text.split_once(':')?;
        let (count, ty) = ty.split_once('*').unwrap_or(("", ty));
        let count = Some(count).filter(|count| !count.is_empty());
        Some(Self { name, count, ty: ty.trim_start_matches('&'), is_ref: ty.starts_with('&') })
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
