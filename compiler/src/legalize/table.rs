//! Looking an op up in the rows of the rules and of the host's kernels.

use rustc_hash::FxHashMap;
use tf2hlo_host::Prepare;
use tf2hlo_host::op_table::{Facts, OpRow, Types};
use tf2hlo_tensor::DType;

use super::{Lowered, Op, packages};
use crate::error::{Error, unsupported};
use crate::ir::{Attr, Block, Element, Operation, Value};
use crate::registry;

/// The `shared_name` that asks for a resource of its own.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

pub type Rule = fn(&Op) -> Lowered;

#[derive(Clone, Copy, Default)]
struct Rows {
    device: Option<&'static OpRow<Rule>>,
    host: Option<&'static OpRow<Prepare>>,
}

/// All that is known of each op. Its methods take an op's full name, such as `tf.Abs`.
pub struct OpTable(FxHashMap<String, Rows>);

impl OpTable {
    pub fn new(rules: impl Iterator<Item = &'static OpRow<Rule>>) -> Self {
        let full = |name: &str| if name.contains('.') { name.to_owned() } else { format!("tf.{name}") };
        let mut table = FxHashMap::<String, Rows>::default();
        for row in rules {
            table.entry(full(row.name)).or_default().device = Some(row);
        }
        for row in tf2hlo_host::families().flat_map(|(_, rows)| rows) {
            table.entry(full(row.name)).or_default().host = Some(row);
        }
        Self(table)
    }

    fn rows(&self, name: &str) -> Rows {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn has_row(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The kernel that the user registered, unless the op has a rule or a kernel of ours.
    fn registered(&self, name: &str) -> Option<Prepare> {
        let Rows { device, host } = self.rows(name);
        let is_ours =
            device.is_some_and(|row| row.code.is_some()) || host.is_some_and(|row| row.code.is_some());
        tf2hlo_host::registered_kernel(name.strip_prefix("tf.").filter(|_| !is_ours)?)
    }

    pub fn facts(&self, name: &str) -> &'static Facts {
        let Rows { device, host } = self.rows(name);
        device.map(|row| &row.facts).or(host.map(|row| &row.facts)).unwrap_or(&Facts::NONE)
    }

    pub(super) fn rule(&self, name: &str, is_on_list: bool) -> Option<Rule> {
        let row = self.rows(name).device?;
        row.on_lists.filter(|_| is_on_list).or(row.code)
    }

    /// Whether the op has a rule, or is a terminator and needs none.
    pub fn is_supported(&self, op: Operation) -> bool {
        op.next().is_none() || self.rule(op.name(), false).is_some()
    }

    /// What prepares the op's host kernel, if it has one that takes its element types.
    pub fn kernel(&self, op: Operation) -> Option<Prepare> {
        if let Some(prepare) = self.registered(op.name()) {
            return dtypes([op.operands(), op.results()].concat())
                .iter()
                .all(Option::is_some)
                .then_some(prepare);
        }
        let row = self.rows(op.name()).host?;
        let (operands, results) = (&dtypes(op.operands()), &dtypes(op.results()));
        row.code.filter(|_| (row.takes)(Types { operands, results }))
    }

    /// Why an op that has no rule is refused.
    pub fn no_lowering(&self, op: Operation) -> Error {
        let facts = self.facts(op.name());
        let (name, is_registered) = (op.shown_name(), self.registered(op.name()).is_some());
        let is_untyped = |value: &Value| value.ty().element() == Some(&Element::unknown());
        if self.kernel(op).is_some() {
            unsupported!("it runs only on the host")
        } else if is_registered && op.results().iter().any(is_untyped) {
            unsupported!("the model does not tell the types of its results, so register it with them")
        } else if is_registered && op.operands().iter().any(is_untyped) {
            unsupported!("the model does not tell the types of its inputs")
        } else if is_registered {
            unsupported!("it takes or gives a resource or a variant, and a registered op has only tensors")
        } else if facts.calls_python {
            unsupported!("it calls Python, so it has no lowering")
        } else if facts.touches_files {
            unsupported!("it reads or writes files, so it has no lowering")
        } else if self.rows(op.name()).host.is_some() {
            unsupported!("it has no lowering, and its host kernel does not take these element types")
        } else if let Some((reason, _)) = crate::left_out::reason(op.name()) {
            unsupported!("it {}, so it has no lowering", reason.why)
        } else if let package @ Some(_) = packages::of(&name) {
            Error::UnknownOp { package }
        } else if op.name().starts_with("tf.")
            && registry::lookup(&name).is_none()
            && !self.has_row(op.name())
        {
            Error::UnknownOp { package: None }
        } else {
            unsupported!("it has no lowering")
        }
    }

    /// Whether removing the op could change anything but its results. An unknown op could, unless
    /// it is marked `is_stateless`.
    pub fn has_effects(&self, op: Operation) -> bool {
        let (name, facts) = (op.name(), self.facts(op.name()));
        if facts.effects_of_regions {
            return op.regions().into_iter().flat_map(Block::operations).any(|op| self.has_effects(op));
        }
        let is_stateless = || match registry::lookup(name) {
            Some(definition) => name.starts_with("tf.") && !definition.stateful && !facts.calls_functions,
            None => name == "arith.constant" || op.attr("is_stateless") == Some(Attr::Bool(true)),
        };
        !(facts.constant || facts.handle || facts.only_reads || is_stateless())
    }

    /// The name of the variable or table that this op stands for.
    pub fn resource_name(&self, op: Operation) -> Option<String> {
        self.facts(op.name()).handle.then(|| {
            let text = |attr| op.text_attr(attr).filter(|text| !text.is_empty() && text != ANONYMOUS);
            let name =
                text("shared_name").or(op.location().node()).unwrap_or_else(|| op.location().to_string());
            text("container").map_or(name.clone(), |container| format!("{container}/{name}"))
        })
    }
}

/// The element type of each value. A list or a handle has none.
pub fn dtypes(values: Vec<Value>) -> Vec<Option<DType>> {
    values.iter().map(|value| value.ty().dtype()).collect()
}
