//! Which values suit each input, judging by the ops that it reaches.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_host::op_table;
use tf2hlo_tensor::{DType, Tensor, TensorType};

use crate::error::Result;
use crate::ir::{Attr, Context, MAIN, Operation, Type, Value};
use crate::legalize::Contents;
use crate::model::Model;
use crate::rules::OPS;
use crate::{registry, resources};

/// What an input is used as.
#[derive(Clone)]
pub enum Domain {
    /// An index below this.
    Index(i64),
    /// A key of a table that has these.
    Keys(Tensor),
    /// The text of a number.
    Numeral,
    /// A serialized `tf.Example` with these features.
    Example(Vec<Feature>),
}

#[derive(Clone)]
pub struct Feature {
    pub key: Vec<u8>,
    pub dtype: DType,
    /// How many values fill it.
    pub count: usize,
}

impl Model {
    /// The domain of each of these inputs that has one.
    pub fn domains(&self, signature: &str, inputs: &[(String, TensorType)]) -> Result<Vec<(String, Domain)>> {
        let (context, signature) = (Context::new(), self.signature(Some(signature))?);
        let ty = |name: &str| inputs.iter().find(|(known, _)| known == name).map(|(_, ty)| ty);
        let prepared = self.prepared(signature, &|name| ty(name).is_some())?;
        let imported = prepared.module.load(&context)?;
        let arguments =
            imported.inputs.iter().zip(imported.module.function(MAIN)?.body.arguments()).collect_vec();
        for (name, argument) in &arguments {
            ty(name).inspect(|&ty| argument.set_type(&ty.into()));
        }
        let takes_keys =
            |op: Operation| OPS.facts(op.name()).domains.iter().any(|it| it.1 == op_table::Domain::Key);
        let has_tables = imported.module.body.walk().into_iter().any(takes_keys);
        let contents =
            if has_tables { prepared.resources(&self.initial)?.clone() } else { FxHashMap::default() };
        let domain = |(name, argument): (&String, Value)| {
            let found =
                reached(argument).into_iter().filter_map(|(op, position)| demand(op, position, &contents));
            let narrowest =
                found.min_by_key(|domain| if let Domain::Index(bound) = domain { *bound } else { i64::MAX });
            Some((name.clone(), narrowest?))
        };
        Ok(arguments.into_iter().filter_map(domain).collect())
    }
}

/// Each use of the input's elements, wherever they have been moved.
fn reached(input: Value<'_>) -> Vec<(Operation<'_>, usize)> {
    let (mut uses, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![input]);
    while let Some(value) = pending.pop() {
        if !seen.insert(value) {
            continue;
        }
        for (op, position) in value.uses() {
            let facts = OPS.facts(op.name());
            let passes_on = |names| registry::is_operand(op, position, names);
            match op.name() {
                "tf.WhileRegion" => {
                    let carriers =
                        op.regions().into_iter().map(|region| region.arguments()).chain([op.results()]);
                    pending.extend(carriers.filter_map(|values| values.get(position).copied()));
                }
                "tf.Yield" => {
                    pending.extend(op.parent().and_then(|owner| owner.results().get(position).copied()))
                }
                _ if passes_on(facts.moves) || passes_on(facts.keeps_values) => pending.extend(op.results()),
                _ => uses.push((op, position)),
            }
        }
    }
    uses
}

/// What an op needs of one operand. Where a bound is not known before lowering, only zero is safe.
fn demand(op: Operation, position: usize, contents: &FxHashMap<String, Contents>) -> Option<Domain> {
    use op_table::Domain::*;
    let mut domains = OPS.facts(op.name()).domains.iter();
    let &(_, domain) = domains.find(|(name, _)| registry::is_operand(op, position, name))?;
    let first = *op.operands().first()?;
    let least = |name| match registry::operands(op, name).first()?.1.producer()?.attr("value")? {
        Attr::Dense(values) | Attr::Splat(values, _) => values.scalars().map(|x| x.to_i128() as i64).min(),
        _ => None,
    };
    let attribute = |name| {
        let value = op.attr(name).or_else(|| registry::lookup(op.name())?.default(name).cloned())?;
        Some(value.as_scalar()?.to_i128() as i64)
    };
    let bound = match domain {
        Numeral => return Some(Domain::Numeral),
        Example => return Some(Domain::Example(features(op).unwrap_or_default())),
        Key => {
            let Contents::Table(table) = contents.get(&resources::name_of(first)?)? else { return None };
            return Some(Domain::Keys(table.keys.clone()));
        }
        IndexInto(axis) => size(first, axis),
        IndexIntoAxis(name) => least(name).or_else(|| attribute(name)).and_then(|axis| size(first, axis)),
        IndexVectors => dims(first).and_then(|dims| dims.into_iter().min()),
        IndexBelow(name) => least(name),
        Index => None,
    };
    Some(Domain::Index(bound.unwrap_or(1).max(1)))
}

/// What a parser reads. Its keys are sparse, then dense, then ragged. Its results are the indices,
/// values and shapes of the sparse features, and then the values of the others.
fn features(op: Operation) -> Option<Vec<Feature>> {
    let (Attr::List(shapes), operands, results) = (op.attr("dense_shapes")?, op.operands(), op.results())
    else {
        return None;
    };
    let strings = |attr: Attr| match attr {
        Attr::Dense(keys) => keys.strings().to_vec(),
        Attr::List(keys) => {
            keys.iter().filter_map(|key| key.as_str().map(|key| key.as_bytes().to_vec())).collect()
        }
        _ => Vec::new(),
    };
    let lists: Vec<Attr> = match op.attr("sparse_keys") {
        Some(sparse) => vec![sparse, op.attr("dense_keys")?],
        _ => {
            let keys = operands.get(2..operands.len().checked_sub(shapes.len())?)?;
            keys.iter().map(|key| key.producer()?.attr("value")).collect::<Option<_>>()?
        }
    };
    let lists = lists.into_iter().map(strings).collect_vec();
    let has_operand_per_key = registry::lookup(op.name())?.is_derived("Nsparse");
    let sparse = match has_operand_per_key {
        true => lists.len().checked_sub(shapes.len())?,
        false => lists.first()?.len(),
    };
    let feature = |(index, key): (usize, Vec<u8>)| {
        let values = results.get(index + if index < sparse { sparse } else { 2 * sparse })?;
        let count = match index.checked_sub(sparse).and_then(|dense| shapes.get(dense)) {
            Some(Attr::Shape(shape)) => shape
                .dims()?
                .iter()
                .fold(1_usize, |count, size| count.saturating_mul(size.unsigned_abs() as usize)),
            _ => 1,
        };
        Some(Feature { key, dtype: values.ty().dtype()?, count })
    };
    lists.into_iter().flatten().enumerate().map(feature).collect()
}

/// The sizes of a constant, a variable or an input.
fn dims(value: Value) -> Option<Vec<i64>> {
    let is_read = |op: &Operation| OPS.facts(op.name()).gives_variable || op.name() == "tf.Cast";
    let stored =
        std::iter::successors(Some(value), |value| value.producer().filter(is_read)?.operands().pop())
            .last()?;
    match (resources::declared(stored), stored.ty()) {
        (Some(variable), _) => variable.shape.dims().map(<[i64]>::to_vec),
        (None, Type::Tensor(_, shape)) => shape.dims().map(<[i64]>::to_vec),
        _ => None,
    }
}

fn size(value: Value, axis: i64) -> Option<i64> {
    let bias = value
        .producer()
        .filter(|op| op.name() == "tf.BiasAdd" && axis == -1)
        .and_then(|op| op.operands().pop());
    let dims = dims(bias.unwrap_or(value))?;
    dims.get(usize::try_from(if axis < 0 { axis + dims.len() as i64 } else { axis }).ok()?).copied()
}
