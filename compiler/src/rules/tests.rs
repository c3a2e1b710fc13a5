//! The rows against TensorFlow's registry, and against the manual.

use rustc_hash::FxHashSet;
use tf2hlo_host::op_table::{Facts, OpRow};

use super::prelude::*;
use super::{families, rows, structure};
use crate::left_out::{self, REASONS};
use crate::registry::{self, OpDef};

fn host_rows() -> impl Iterator<Item = &'static OpRow<tf2hlo_host::Prepare>> {
    tf2hlo_host::families().flat_map(|(_, rows)| rows)
}

/// Every operand that the facts name.
fn named_operands(facts: &Facts) -> Vec<&'static str> {
    let bounds = facts.domains.iter().filter_map(|&(_, domain)| match domain {
        Domain::IndexBelow(name) => Some(name),
        _ => None,
    });
    let sizes = [facts.sized_by, facts.size_relative_to, facts.sized_by_elements];
    let elements = [facts.ignores_elements, facts.moves, facts.keeps_values, facts.multiplies];
    let lists = sizes.into_iter().chain(elements).chain(facts.domains.iter().map(|&(name, _)| name));
    lists.chain(bounds).flat_map(str::split_whitespace).collect()
}

/// Whether an operand's positions follow from the number of operands.
fn can_be_found(definition: &OpDef, index: usize) -> bool {
    let lists = || definition.inputs.iter().filter(|input| input.is_list);
    !definition.inputs[..=index].iter().any(|input| input.is_list)
        || lists().map(|list| list.count.unwrap_or(list.ty)).all_equal()
}

/// Says how a row contradicts `data/ops.txt`, if it does.
fn check<F>(row: &OpRow<F>) -> Result<()> {
    const STRING: &str = "7";
    let (facts, definition) = (&row.facts, registry::lookup(row.name));
    ensure!(definition.is_none() == facts.unregistered, "it is wrong about being in the registry");
    let Some(definition) = definition else {
        ensure!(named_operands(facts).is_empty(), "its operands have no names");
        return Ok(());
    };
    let input = |name: &str| definition.inputs.iter().find_position(|input| input.name == name);
    for name in named_operands(facts) {
        let (index, _) = input(name).ok_or_else(|| invalid!("it has no operand `{name}`"))?;
        ensure!(can_be_found(definition, index), "`{name}` lies among lists of unequal lengths");
    }
    let mut attributes = vec![facts.padded_if];
    for &(name, domain) in facts.domains {
        let is_string = input(name).is_some_and(|(_, input)| input.ty == STRING);
        let is_text = matches!(domain, Domain::Numeral | Domain::Example);
        ensure!(domain == Domain::Key || is_string == is_text, "`{name}` has the wrong type for its domain");
        match domain {
            Domain::IndexIntoAxis(axis) if input(axis).is_none() => attributes.push(axis),
            _ => {}
        }
    }
    for name in attributes.into_iter().filter(|name| !name.is_empty()) {
        ensure!(definition.default(name).is_some(), "it has no attribute `{name}`");
    }
    let has_state = facts.only_reads || facts.handle || facts.random || facts.fills_table;
    ensure!(definition.stateful || !has_state, "it is not stateful");
    // A dense table is told its reserved keys.
    let is_source = (definition.inputs.is_empty() || facts.host_table) && definition.outputs.len() == 1;
    ensure!(is_source || !(facts.handle || facts.constant), "it has operands, or not one result");
    let gives_as_many = definition.inputs.len() == definition.outputs.len();
    ensure!(gives_as_many || !facts.identity, "its results are not its operands");
    Ok(())
}

#[test]
fn no_row_contradicts_the_registry() {
    let checked =
        rows().map(|row| (row.name, check(row))).chain(host_rows().map(|row| (row.name, check(row))));
    let faults = checked.filter_map(|(name, outcome)| Some(format!("{name}: {}", outcome.err()?)));
    assert_eq!(faults.collect_vec(), [""; 0]);
}

#[test]
fn a_contradiction_is_found() {
    let wrong = [
        (no_rule("Reshapes"), "registry"),
        (no_rule("Reshape").unregistered(), "registry"),
        (no_rule("Reshape").sized_by("shape size"), "no operand `size`"),
        (no_rule("ParseExample").moves("dense_keys"), "unequal lengths"),
        (no_rule("NonMaxSuppressionV3").padded_if("pad_to_max_output_size"), "no attribute"),
        (no_rule("Gather").domains(&[("indices", Domain::Numeral)]), "wrong type"),
        (no_rule("Gather").domains(&[("indices", Domain::IndexIntoAxis("axis"))]), "no attribute `axis`"),
        (no_rule("StatelessRandomUniform").random(), "not stateful"),
        (no_rule("ReadVariableOp").handle(), "has operands"),
        (no_rule("AddV2").identity(), "not its operands"),
    ];
    for (row, expected) in wrong {
        let found = check(&row).unwrap_err().to_string();
        assert!(found.contains(expected), "{}: {found}", row.name);
    }
}

#[test]
fn nothing_is_said_of_an_op_twice() {
    assert_eq!(rows().map(|row| row.name).duplicates().collect_vec(), [""; 0]);
    assert_eq!(host_rows().map(|row| row.name).duplicates().collect_vec(), [""; 0]);
    let with_facts = host_rows().filter(|row| format!("{:?}", row.facts) != format!("{:?}", Facts::NONE));
    let hidden = with_facts.map(|row| row.name).filter(|&name| rows().any(|row| row.name == name));
    assert_eq!(hidden.collect_vec(), [""; 0], "these facts belong in the row of the op's rule");
}

/// TensorFlow's ops that no rule, pass or kernel takes.
fn unsupported_ops() -> Vec<&'static str> {
    let rows = families().flat_map(|(_, rows)| rows).chain(structure::UNLISTED).map(|row| row.name);
    let supported: FxHashSet<_> = rows.chain(host_rows().map(|row| row.name)).collect();
    // The importer reads RefSwitch as Switch, and so on.
    let is_supported = |name: &str| supported.contains(name.strip_prefix("Ref").unwrap_or(name));
    let names = include_str!("../../data/ops.txt").lines().filter_map(|line| line.split('\t').next());
    names.filter(|name| !is_supported(name)).collect()
}

/// The table of the ops that are left out. A pattern that several ops match stands for them.
fn left_out_table() -> String {
    /// A longer list is only counted.
    const MOST_SHOWN: usize = 100;
    let ops = unsupported_ops().into_iter().map(|name| match left_out::reason(name) {
        Some((reason, pattern)) => (Some(reason.why), (pattern, name)),
        None => (None, (name, name)),
    });
    let by_reason = ops.into_group_map();
    let row = |why: Option<&str>| {
        let ops = by_reason.get(&why)?;
        let entry = |(pattern, names): (&str, Vec<&str>)| match names[..] {
            [name] => format!("`{name}`"),
            _ => format!("`{pattern}`"),
        };
        let entries = ops.iter().copied().into_group_map().into_iter().map(entry).sorted().collect_vec();
        let list = match why {
            Some(_) if entries.len() > MOST_SHOWN => "those in `compiler/data/no_cpu_kernel.txt`".to_owned(),
            _ => entries.join(", "),
        };
        Some(format!("| {} | {} | {list} |\n", why.unwrap_or("is not written yet"), ops.len()))
    };
    let reasons = [None].into_iter().chain(REASONS.iter().map(|reason| Some(reason.why)));
    format!("| the op | count | ops |\n|---|---|---|\n{}", reasons.filter_map(row).join(""))
}

#[test]
fn an_op_gets_the_first_reason_that_matches() {
    let why = |name| left_out::reason(name).map(|(reason, _)| reason.why);
    assert_eq!(why("tf.TFRecordDatasetV2"), Some("reads or writes files"));
    assert_eq!(why("ShuffleDatasetV3"), Some("belongs to an input pipeline"));
    assert_eq!(why("CudnnRNN"), Some("has no CPU kernel in TensorFlow"));
    assert_eq!(why("SobolSample"), None);
    assert_eq!(why("Addons>SomeDataset"), None, "TensorFlow does not define it");
}

/// `UPDATE_DOCS=1` rewrites the page.
#[test]
fn the_list_of_ops_is_current() {
    let rows = families().map(|(title, rows)| (title, rows.iter().map(|row| row.name).collect_vec()));
    let kernels =
        tf2hlo_host::families().flat_map(|(title, kernels)| kernels.iter().map(move |row| (title, row.name)));
    let mut on_host = indexmap::IndexMap::<_, Vec<_>>::new();
    kernels.for_each(|(title, name)| on_host.entry(title).or_default().push(name));
    let table = |rows: Vec<(&str, Vec<&str>)>| {
        let row = |(title, names): (_, Vec<_>)| {
            format!("| {title} | {} |\n", names.iter().sorted().map(|name| format!("`{name}`")).join(", "))
        };
        format!("| family | ops |\n|---|---|\n{}", rows.into_iter().map(row).join(""))
    };
    let page = format!(
        "# Supported ops\n\n\
             To find out whether tf2hlo supports all the ops of a model, run `tf2hlo inspect MODEL`. It lists each node that is\n\
             not supported, with the reason. To look up one op, search this page. Some ops have [limits](limits.md).\n\n\
             This page is generated from the rule tables by `UPDATE_DOCS=1 scripts/test list_of_ops`.\n\n\
             ## On a device\n\n{} ops are [lowered](glossary.md) to StableHLO. A few more are rewritten to those first.\n\n{}\n\
             ## On the host\n\nThese can run as [host ops](clusters.md), in Rust on the CPU.\n\n{}\n\
             ## Left out\n\ntf2hlo refuses these ops. `*` is a wildcard, which does not match the ops that are named above\n\
             or in an earlier row.\n\n{}",
        families().flat_map(|(_, rows)| rows).filter(|row| row.code.is_some()).count(),
        table(rows.collect()),
        table(on_host.into_iter().collect()),
        left_out_table()
    );
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/ops.md is out of date; see its header");
}
