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

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// The ops that the importer or a pass turns into others.
    const REWRITTEN: &str = "Case Enter Exit If LoopCond Merge MlirPassthroughOp NextIteration PartitionedCall \
        StatefulPartitionedCall StatelessCase StatelessIf StatelessWhile Switch TPUReplicateMetadata \
        TPUReplicatedInput TPUReplicatedOutput While XlaIf XlaWhile";

    fn names() -> impl Iterator<Item = &'static str> {
        families().flat_map(|(_, rules)| rules.iter().map(|&(name, _)| name))
    }

    #[test]
    fn each_rule_is_for_one_real_op() {
        assert_eq!(names().duplicates().collect_vec(), [""; 0]);
        let unknown =
            names().filter(|name| !name.ends_with("Region") && crate::registry::lookup(name).is_none());
        assert_eq!(unknown.collect_vec(), [""; 0]);
    }

    /// `UPDATE_DOCS=1` rewrites the page.
    #[test]
    fn the_list_of_ops_is_current() {
        let rows =
            families().map(|(title, rules)| (title, rules.iter().map(|&(name, _)| name).collect_vec()));
        let rows = [("Calls and control flow, rewritten by passes", REWRITTEN.split_whitespace().collect())]
            .into_iter()
            .chain(rows);
        let kernels = tf2hlo_host::families()
            .flat_map(|(title, kernels)| kernels.iter().map(move |&(name, _)| (title, name)));
        let mut on_host = indexmap::IndexMap::<_, Vec<_>>::new();
        kernels.for_each(|(title, name)| on_host.entry(title).or_default().push(name));
        let table = |rows: Vec<(&str, Vec<&str>)>| {
            let row = |(title, names): (_, Vec<_>)| {
                format!(
                    "| {title} | {} |\n",
                    names.iter().sorted().map(|name| format!("`{name}`")).join(", ")
                )
            };
            format!("| family | ops |\n|---|---|\n{}", rows.into_iter().map(row).join(""))
        };
        let page = format!(
            "# Supported ops\n\n\
             {} ops have a lowering rule. `tf2hlo inspect MODEL` lists the nodes of a model that have none, and\n\
             [limits.md](limits.md) has the limits of these and the ops that are left out.\n\n\
             This page is generated from the rule tables by `UPDATE_DOCS=1 scripts/test list_of_ops`.\n\n\
             ## On a device\n\n{}\n## On the host\n\n[clusters.md](clusters.md) says when these kernels are used.\n\n{}",
            names().count(),
            table(rows.collect()),
            table(on_host.into_iter().collect())
        );
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "docs/ops.md is out of date; see its header");
    }
}
