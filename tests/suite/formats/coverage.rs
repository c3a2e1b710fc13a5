//! That the bundles of format 2 hold everything that the format can say.
//!
//! This reads the bytes itself, so that it keeps describing the format whatever becomes of the types
//! that decode it.

use std::collections::BTreeSet;
use std::fs;

use itertools::Itertools;
use serde_json::Value;

use crate::support::fixture;

fn bundles() -> Vec<Vec<u8>> {
    let paths = fixture("formats/2").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().unwrap() == "hlopkg").map(|path| fs::read(path).unwrap()).collect()
}

#[track_caller]
fn assert_has(found: &BTreeSet<String>, group: &str, members: &str) {
    let missing = members.split(' ').filter(|member| !found.contains(&format!("{group} {member}")));
    assert_eq!(missing.collect_vec(), [""; 0], "{group}, among {found:#?}");
}

/// What the 23 integers of a window's kernel ask for.
fn window(code: &[i64]) -> Vec<String> {
    let (number, [rows, columns]) = (|at: usize| f32::from_bits(code[at] as u32), [10, 15]);
    let flags = [
        ("winograd-2", code[0] == 1 && number(1) == 2.0),
        ("winograd-4", code[0] == 1 && number(1) == 4.0),
        ("own-fill", code[0] == 3 && number(1) != number(2)),
        ("linear-swish", code[5] == 3 && number(7) == 0.0),
        ("cubic-swish", code[5] == 3 && number(7) != 0.0),
        ("stride", code[rows + 2] > 1 && code[columns + 2] > 1),
        ("dilation", code[rows + 3] > 1 && code[columns + 3] > 1),
        ("padding", code[rows + 4] > 0 && code[columns + 4] > 0),
        ("parts", code[20] > 1),
        ("residual", code[21] != 0),
        ("gate", code[22] != 0),
    ];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| format!("flag {name}"));
    flags.chain([format!("method {}", code[0]), format!("activation {}", code[5])]).collect()
}

fn call(code: &[i64]) -> Vec<String> {
    let mut found = match code {
        [5, stages @ ..] => {
            let flags = stages.chunks(24).flat_map(window).map(|it| format!("chained {it}"));
            flags.chain([format!("chain {}", stages.iter().step_by(24).join("-"))]).collect()
        }
        [100] => Vec::new(),
        [101, centering, _] => vec![format!("centering {centering}")],
        [102, rest @ ..] => {
            let changes = rest[24..].iter().step_by(8).map(|change| format!("change {change}"));
            changes.chain([format!("interleaved {}", rest[5] > 1)]).collect()
        }
        [103, rest @ ..] => {
            let instruction = |it: &[i64]| {
                [format!("action {}", it[0]), format!("kept {}", it[2]), format!("place {}", it[3])]
            };
            rest.chunks(18).flat_map(instruction).collect()
        }
        _ => window(code),
    };
    found.push(format!("tag {}", code[0]));
    found
}

#[test]
fn the_bundles_make_every_kind_of_kernel_call() {
    let mut found = BTreeSet::new();
    for bundle in bundles() {
        for rest in String::from_utf8_lossy(&bundle).split("backend_config = {code = array<i64: ").skip(1) {
            let numbers = rest.split_once('>').unwrap().0.split(", ").map(|number| number.parse().unwrap());
            found.extend(call(&numbers.collect_vec()));
        }
    }
    assert_has(&found, "tag", "0 1 2 3 4 5 6 100 101 102 103");
    assert_has(&found, "activation", "0 1 2 3 4 5");
    assert_has(&found, "flag", "winograd-2 winograd-4 own-fill linear-swish cubic-swish");
    assert_has(&found, "flag", "stride dilation padding parts residual gate");
    assert_has(&found, "chain", "0-2 0-3 0-2-0");
    assert_has(&found, "chained flag", "residual gate");
    assert_has(&found, "centering", "0 1 2");
    assert_has(&found, "change", "0 1 2");
    assert_has(&found, "interleaved", "false true");
    assert_has(&found, "action", "0 1 2 3 4 5 6 7 8 9 10");
    assert_has(&found, "kept", "0 1");
    assert_has(&found, "place", "0 1");
}

/// Notes `PARENT KEY` for each field that holds something, and for each string in a list.
fn note_fields(parent: &str, value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => drop(found.insert(format!("{parent} {text}"))),
        Value::Array(items) => items.iter().for_each(|item| note_fields(parent, item, found)),
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(_, it)| !it.is_null() && **it != Value::Array(vec![]))
            {
                found.insert(format!("{parent} {key}"));
                // The keys of `attrs` are the names of attributes, and their kinds come one level down.
                note_fields(if parent == "attrs" { "attribute" } else { key }, value, found);
            }
        }
        _ => {}
    }
}

#[test]
fn the_bundles_hold_every_kind_of_step_operand_and_constant() {
    let mut found = BTreeSet::new();
    for bundle in bundles() {
        let manifest = u64::from_le_bytes(bundle[24..32].try_into().unwrap()) as usize;
        note_fields("manifest", &serde_json::from_slice(&bundle[manifest..]).unwrap(), &mut found);
    }
    assert_has(&found, "action", "op launch branch loop");
    assert_has(&found, "operands", "slot constant");
    assert_has(&found, "constants", "tensor table");
    assert_has(&found, "attribute", "bool int float bytes type shape list");
    assert_has(&found, "clusters", "weights resources state");
    assert_has(&found, "resources", "tensor table");
    assert_has(&found, "program", "checks rows mesh");
    assert_has(&found, "inputs", "fixed");
    assert_has(&found, "arguments", "input weight state seed");
    assert_has(&found, "results", "output state status");
}
