//! Which ops run on the host, and where the work of a device must be cut.
//!
//! Some ops can only run on the host, and most only on a device. The rest, which move data or
//! compute indices, run wherever their last operand was made, since that adds no cluster.

use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::Port;
use tf2hlo_tensor::DType;

use super::refused::REFUSED;
use super::sizes::{self, Origins};
use crate::ir::{Attr, Block, Element, Operation, REPLICATE, Value};
use crate::resources;
use crate::rules::OPS;

const STRING: Attr = Attr::Type(Element::Data(DType::String));

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It holds or uses a tensor list that the host holds.
    List,
    Size,
    Strings,
    NoLowering,
}

impl Need {
    pub fn explain(self) -> &'static str {
        match self {
            Self::List => "uses a list that is on the host",
            Self::Size => "has a size that depends on data",
            Self::Strings => "works on strings",
            Self::NoLowering => "cannot run on a device",
        }
    }
}

pub enum Place {
    /// A constant, or a handle, of which each cluster gets a copy.
    Anywhere,
    Host(Option<Need>),
    /// With the operands that decide a shape, and that an earlier cluster must compute.
    Device {
        cuts: Vec<i64>,
    },
    /// It is compiled apart from all other ops.
    Alone,
}

/// The places of the ops of `main`, and of those in the host's control flow.
pub struct Placement<'c> {
    pub places: FxHashMap<Operation<'c>, Place>,
    origins: Origins<'c>,
    /// The variables that some signature writes.
    state: FxHashSet<String>,
    host_lists: FxHashSet<Value<'c>>,
}

impl<'c> Placement<'c> {
    /// `ports` are the arguments of `main`. Unless it `has_settings`, even the small ones count as data.
    pub fn of(main: Block<'c>, ports: &[&Port], state: &[Port], has_settings: bool) -> Self {
        let state = state.iter().map(|port| port.name.clone()).collect();
        let origins = Origins::of(main, ports, &state, has_settings);
        let mut placement =
            Self { places: Default::default(), origins, state, host_lists: Default::default() };
        loop {
            let known = placement.host_lists.len();
            placement.place(main, false);
            if placement.host_lists.len() == known {
                return placement;
            }
        }
    }

    /// Whether one program on one device can do it all.
    pub fn is_whole(&self) -> bool {
        let mut placed = self.places.values().filter(|place| !matches!(place, Place::Anywhere));
        placed.clone().all(|place| matches!(place, Place::Device { cuts } if cuts.is_empty()))
            || matches!((placed.next(), placed.next()), (Some(Place::Alone), None))
    }

    /// Whether the split only saves compiling for each value of the inputs.
    pub fn is_optional(&self) -> bool {
        !self
            .places
            .values()
            .any(|place| matches!(place, Place::Host(Some(Need::Strings | Need::NoLowering)) | Place::Alone))
    }

    pub fn uses_state(&self, op: Operation<'c>) -> bool {
        op.inputs().into_iter().filter_map(resources::name_of).any(|name| self.state.contains(&name))
    }

    /// Whether the op gives a constant, a handle, or the value of a variable that never changes.
    pub fn is_anywhere(&self, op: Operation<'c>) -> bool {
        let reads_weight = || {
            OPS.facts(op.name()).gives_variable
                && matches!(op.operands()[..], [handle] if resources::name_of(handle).is_some_and(|name| !self.state.contains(&name)))
        };
        resources::is_source(op) || reads_weight()
    }

    fn is_made(&self, value: Value<'c>) -> bool {
        !value.producer().is_some_and(|op| self.is_anywhere(op))
    }

    fn has_kernel(&self, op: Operation<'c>) -> bool {
        OPS.kernel(op).is_some() && !self.uses_state(op)
    }

    /// A device searches a mutable table only if nothing writes it.
    fn needs_host_table(&self, op: Operation<'c>) -> bool {
        let Some(table) = op.operands().first().and_then(|&handle| resources::mutable_table(handle)) else {
            return false;
        };
        OPS.facts(table.name()).host_table
            || resources::name(table).is_some_and(|name| resources::has_table(&self.state, &name))
    }

    fn need(&self, op: Operation<'c>) -> Option<Need> {
        if self.is_anywhere(op) {
            return None;
        }
        let mut values = op.operands().into_iter().chain(op.results());
        let is_string = |value: Value<'c>| match value.producer().filter(|_| !self.is_made(value)) {
            Some(source) => {
                ["key_dtype", "value_dtype"].into_iter().any(|role| source.attr(role) == Some(STRING))
            }
            None => value.ty().dtype() == Some(DType::String),
        };
        if self.needs_host_table(op) {
            Some(Need::NoLowering)
        } else if !OPS.is_supported(op) && self.has_kernel(op) {
            Some(if values.any(|value| value.ty().dtype() == Some(DType::String)) {
                Need::Strings
            } else {
                Need::NoLowering
            })
        } else if values.clone().any(is_string) || op.attr("element_dtype") == Some(STRING) {
            Some(Need::Strings)
        } else if op.attr(REFUSED).is_some() && OPS.facts(op.name()).control_flow
            || self.has_kernel(op) && sizes::depends_on_data(op, &self.origins)
        {
            Some(Need::Size)
        } else {
            values.any(|value| self.host_lists.contains(&value)).then_some(Need::List)
        }
    }

    /// Even stages are the host's, and odd ones a device's.
    fn place(&mut self, block: Block<'c>, is_nested: bool) {
        let mut ops = block.operations();
        let terminator = ops.pop();
        let mut stages: FxHashMap<Operation, usize> = FxHashMap::default();
        // Ops of a device that the host could run from the inputs alone.
        let mut early = FxHashSet::default();
        for &op in &ops {
            if self.is_anywhere(op) {
                self.places.insert(op, Place::Anywhere);
                continue;
            }
            let stage_of =
                |value: Value<'c>| match value.producer().and_then(|producer| stages.get(&producer)) {
                    None => (is_nested && self.is_made(value)).then_some(0),
                    found => found.copied(),
                };
            let on_device = |value: Value<'c>| stage_of(value).filter(|stage| stage % 2 == 1);
            let cuts: Vec<_> = sizes::deciding_shape(op, &self.origins)
                .into_iter()
                .filter(|&(_, value)| on_device(value).is_some())
                .collect();
            let after_cuts = cuts.iter().filter_map(|&(_, value)| on_device(value)).map(|stage| stage + 1);
            let last = op.inputs().into_iter().filter_map(stage_of).chain(after_cuts).max();

            let is_control = OPS.facts(op.name()).control_flow;
            let need = if is_control {
                let need = |op: Operation<'c>| self.need(op).or(op.attr(REFUSED).map(|_| Need::Size));
                op.walk().into_iter().filter_map(need).max()
            } else {
                self.need(op)
            };
            let is_only_returned =
                || op.results().into_iter().flat_map(Value::uses).all(|(user, _)| Some(user) == terminator);
            let is_free = self.has_kernel(op)
                && (!OPS.facts(op.name()).expands || !is_nested && is_only_returned())
                && op.operands().into_iter().chain(op.results()).all(|value| !is_list(value));
            let (place, stage) = if need.is_some() || is_free && last.is_some_and(|stage| stage % 2 == 0) {
                (Place::Host(need), last.unwrap_or(0).next_multiple_of(2))
            } else if op.name() == REPLICATE {
                (Place::Alone, last.unwrap_or(0) | 1)
            } else {
                let is_early = |value: &Value<'c>| {
                    on_device(*value).is_none() && stage_of(*value) <= Some(0)
                        || value.producer().is_some_and(|op| early.contains(&op))
                };
                if is_free && op.operands().iter().all(is_early) {
                    early.insert(op);
                }
                (
                    Place::Device { cuts: cuts.iter().map(|&(index, _)| index as i64).collect() },
                    last.unwrap_or(0) | 1,
                )
            };
            if let Place::Host(_) = place {
                self.hold_lists(op.inputs().into_iter().chain(op.results()));
                op.regions().into_iter().filter(|_| is_control).for_each(|region| self.place(region, true));
            }
            self.places.insert(op, place);
            stages.insert(op, stage);
        }
        if is_nested {
            self.hold_lists(
                block.arguments().into_iter().chain(terminator.into_iter().flat_map(Operation::operands)),
            );
        }

        // What the host needs of those, it computes itself.
        for op in ops.into_iter().rev().filter(|op| early.contains(op)) {
            let mut users = op.results().into_iter().flat_map(Value::uses);
            if users.any(|(user, _)| matches!(self.places.get(&user), Some(Place::Host(_)))) {
                self.places.insert(op, Place::Host(None));
            }
        }
    }

    fn hold_lists(&mut self, values: impl Iterator<Item = Value<'c>>) {
        self.host_lists.extend(values.filter(|&value| is_list(value)));
    }
}

/// Whether the value is a list or another variant, or the handle of a TensorArray or a stack.
pub fn is_list(value: Value) -> bool {
    value.ty().element() == Some(&Element::Variant) || resources::is_unnamed(value)
}
