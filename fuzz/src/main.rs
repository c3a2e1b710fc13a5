//! Fuzzes the parser that `TF2HLO_FUZZ` names. `fuzz/run` sets it.

#![no_main]

mod parsers;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use parsers::Parsers;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

static FILE: LazyLock<String> = LazyLock::new(|| std::env::var("TF2HLO_FUZZ").expect("TF2HLO_FUZZ is set"));
static PARSERS: LazyLock<Parsers> =
    LazyLock::new(|| Parsers::new(&Path::new(HERE).join("../tests/fixtures")));

libfuzzer_sys::fuzz_target!(
    init: for (index, seed) in PARSERS.seeds(&FILE).iter().enumerate() {
        fs::write(format!("{HERE}/corpus/{}/seed{index}", *FILE), seed).unwrap();
    },
    |bytes: &[u8]| drop(PARSERS.feed(&FILE, bytes))
);
