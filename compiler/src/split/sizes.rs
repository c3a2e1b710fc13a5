//! Which sizes depend on data.

use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::Port;

use super::refused::REFUSED;
use crate::ir::{Attr, Block, Operation, Value};
use crate::rules::OPS;
use crate::{registry, resources};

/// An input of at most this many elements is taken for a setting, such as a size.
pub const MAX_SETTING: i64 = 8;

/// What the elements of a value depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// Constants, weights and shapes, which are known whenever a cluster is compiled.
    Fixed,
    /// Also small inputs, which a program may be specialized on.
    Setting,
    Data,
}

pub struct Origins<'c>(FxHashMap<Value<'c>, Origin>);

impl<'c> Origins<'c> {
    pub fn of(main: Block<'c>, ports: &[&Port], state: &FxHashSet<String>, has_settings: bool) -> Self {
        let origin = |port: &&Port| {
            let count =
                port.shape.static_dims().map(|dims| dims.iter().fold(1, |a: i64, &b| a.saturating_mul(b)));
            let is_small = count.is_some_and(|count| count <= MAX_SETTING);
            if has_settings && (is_small || port.shape.dims().is_none() && port.dtype.is_integer()) {
                Origin::Setting
            } else {
                Origin::Data
            }
        };
        let mut origins = Self(main.arguments().into_iter().zip(ports.iter().map(origin)).collect());
        origins.follow(main, state);
        origins
    }

    pub fn get(&self, value: Value<'c>) -> Origin {
        self.0.get(&value).copied().unwrap_or(Origin::Fixed)
    }

    fn follow(&mut self, block: Block<'c>, state: &FxHashSet<String>) {
        for op in block.operations() {
            let facts = OPS.facts(op.name());
            let ignored: FxHashSet<_> =
                registry::operands(op, facts.ignores_elements).into_iter().map(|it| it.1).collect();
            let used = op.inputs().into_iter().filter(|&value| !ignored.contains(&value));
            let is_random = op.walk().into_iter().any(|op| OPS.facts(op.name()).random);
            let origin = if is_random || resources::name(op).is_some_and(|name| state.contains(&name)) {
                Origin::Data
            } else {
                used.map(|value| self.get(value)).max().unwrap_or(Origin::Fixed)
            };
            for region in op.regions() {
                // What a loop carries is new in each iteration.
                let carried = if facts.control_flow { Origin::Data } else { origin };
                self.0.extend(region.arguments().into_iter().map(|argument| (argument, carried)));
                self.follow(region, state);
            }
            self.0.extend(op.results().into_iter().map(|result| (result, origin)));
        }
    }
}

/// Whether elements that are not fixed may change the size of a result.
pub fn depends_on_data<'c>(op: Operation<'c>, origins: &Origins<'c>) -> bool {
    let facts = OPS.facts(op.name());
    let is_padded = !facts.padded_if.is_empty() && op.attr(facts.padded_if) == Some(Attr::Bool(true));
    let deciding = registry::operands(op, if is_padded { "" } else { facts.sized_by_elements });
    op.attr(REFUSED).is_some() || deciding.into_iter().any(|(_, value)| origins.get(value) > Origin::Fixed)
}

/// The operands that spell out the shape of a result and depend on data, with their positions.
pub fn deciding_shape<'c>(op: Operation<'c>, origins: &Origins<'c>) -> Vec<(usize, Value<'c>)> {
    let facts = OPS.facts(op.name());
    if op.attr(REFUSED).is_some() {
        // Its row does not say which operand a device needs to know.
        let operands = op.operands().into_iter().enumerate();
        return operands.filter(|&(_, value)| origins.get(value) == Origin::Data).collect();
    }
    let of_data = |names| {
        let mut operands = registry::operands(op, names);
        operands.retain(|&(_, value)| origins.get(value) == Origin::Data);
        operands
    };
    if of_data(facts.size_relative_to).is_empty() { of_data(facts.sized_by) } else { Vec::new() }
}
