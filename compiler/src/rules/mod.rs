//! One rule per TensorFlow op, in files by family. Each file ends in its table.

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
mod shape;
mod train;
mod variable;
mod xla;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::legalize::{Lowered, Op};

pub type Rule = fn(&Op) -> Lowered;
pub type Rules = &'static [(&'static str, Rule)];
/// A table with its title in the manual.
pub type Family = (&'static str, Rules);

/// What nearly every rule needs.
mod prelude {
    pub use itertools::Itertools;
    pub use tf2hlo_tensor::DType;

    pub use super::Rules;
    pub use crate::builder::Value;
    pub use crate::error::Result;
    pub(crate) use crate::error::{ensure, invalid, unsupported};
    pub use crate::legalize::{Item, Lowered, Op};
}

const FAMILIES: &[&[Family]] = &[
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

pub fn families() -> impl Iterator<Item = Family> {
    FAMILIES.iter().copied().flatten().copied()
}

/// The rule for the op of this full name when it is applied to a tensor list, if that differs.
pub fn lookup_on_lists(name: &str) -> Option<Rule> {
    control::ON_LISTS.iter().find(|(known, _)| name.strip_prefix("tf.") == Some(known)).map(|&(_, rule)| rule)
}

pub fn lookup(name: &str) -> Option<Rule> {
    static TABLE: LazyLock<FxHashMap<&str, Rule>> =
        LazyLock::new(|| families().flat_map(|(_, rules)| rules.iter().copied()).collect());
    TABLE.get(name).copied()
}
