//! One rule per TensorFlow op, in files by family. Each file ends in its table, where an op's row holds
//! its rule and whatever else the compiler knows of it.

mod basic;
mod control;
mod image;
mod index;
mod linalg;
mod math;
mod nn;
mod quantize;
mod random;
mod reduce;
mod refused;
mod shape;
mod structure;
#[cfg(test)]
mod tests;
mod train;
mod variable;
mod xla;

use std::sync::LazyLock;

use tf2hlo_host::op_table::OpRow;

use crate::legalize::{OpTable, Rule};

pub type Rules = &'static [OpRow<Rule>];
/// A table with its title in the manual.
pub type Family = (&'static str, Rules);

/// What nearly every rule needs.
mod prelude {
    pub use itertools::Itertools;
    use tf2hlo_host::op_table::OpRow;
    pub use tf2hlo_host::op_table::{Domain, Variant};
    pub use tf2hlo_tensor::DType;

    pub use crate::builder::{Size, Sizes, Value};
    pub use crate::error::Result;
    pub(crate) use crate::error::{ensure, invalid, unsupported};
    use crate::legalize::Rule;
    pub use crate::legalize::{Item, Lowered, Op};
    pub use crate::rules::Rules;

    /// The row of an op that has a rule.
    pub const fn rule(name: &'static str, rule: Rule) -> OpRow<Rule> {
        OpRow::new(name, Some(rule))
    }

    pub const fn no_rule(name: &'static str) -> OpRow<Rule> {
        OpRow::new(name, None)
    }
}

const FAMILIES: &[&[Family]] = &[
    &[("Calls and control flow, rewritten by passes", structure::REWRITTEN)],
    &[("Datasets that a signature makes and reads, rewritten by a pass", structure::DATASETS)],
    &[("Constants, identities and assertions", basic::RULES), ("Variables", variable::RULES)],
    control::FAMILIES,
    math::FAMILIES,
    shape::FAMILIES,
    reduce::FAMILIES,
    index::FAMILIES,
    nn::FAMILIES,
    linalg::FAMILIES,
    image::FAMILIES,
    quantize::FAMILIES,
    random::FAMILIES,
    train::FAMILIES,
    xla::FAMILIES,
];

/// The rows of the rules and of the host's kernels, by name.
pub static OPS: LazyLock<OpTable> = LazyLock::new(|| OpTable::new(rows()));

fn families() -> impl Iterator<Item = Family> {
    FAMILIES.iter().copied().flatten().copied()
}

fn rows() -> impl Iterator<Item = &'static OpRow<Rule>> {
    families().flat_map(|(_, rows)| rows).chain(structure::UNLISTED).chain(refused::ROWS)
}

/// Whether a lower precision may change how an op of this name is computed.
pub fn has_precision(op: &str) -> bool {
    let facts = OPS.facts(op);
    facts.narrows || !facts.multiplies.is_empty()
}
