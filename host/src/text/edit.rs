//! Changing the case of strings, and cutting them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::column::map_strings;
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    ("StringLower", |attrs| change_case(attrs, <[u8]>::to_ascii_lowercase, str::to_lowercase)),
    ("StringStrip", |_| kernel(|inputs| map_strings(inputs, |text| Ok(strip(text).to_vec())))),
    ("StringUpper", |attrs| change_case(attrs, <[u8]>::to_ascii_uppercase, str::to_uppercase)),
];

/// C's `isspace`, which unlike Rust's includes the vertical tab.
pub fn is_space(byte: &u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ')
}

pub fn strip_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

pub fn strip(text: &[u8]) -> &[u8] {
    strip_start(&text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()])
}

fn change_case(attrs: &Attrs, ascii: fn(&[u8]) -> Vec<u8>, unicode: fn(&str) -> String) -> Result<Kernel> {
    /// TensorFlow's ICU knows Unicode 13, in which these two letters had no capitals yet.
    static KNOWN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{Age=13.0}--\u{19b}\u{264}]+").expect("the pattern is valid"));
    let encoding: String = attrs.get("encoding")?;
    ensure!(matches!(&*encoding, "" | "utf-8"), "the encoding is `{encoding}`, expected `utf-8` or none");
    kernel(move |inputs| {
        map_strings(inputs, |text| {
            if encoding.is_empty() {
                return Ok(ascii(text));
            }
            // ICU is handed a C string.
            let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
            if text.is_ascii() {
                return Ok(ascii(text));
            }
            let text = String::from_utf8_lossy(text);
            Ok(KNOWN.replace_all(&text, |run: &Captures| unicode(&run[0])).into_owned().into_bytes())
        })
    })
}
