//! Changing the case of strings, and cutting them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use tf2hlo_tensor::axes::{broadcast_dims, product};
use tf2hlo_tensor::strided::View;

use super::column::{Column, bound, in_row, map_strings, measure_strings};
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("StringLength", length),
    host("StringLower", |attrs| change_case(attrs, <[u8]>::to_ascii_lowercase, str::to_lowercase)),
    host("StringStrip", |_| kernel(|inputs| map_strings(inputs, |text| Ok(strip(text).to_vec())))),
    host("StringUpper", |attrs| change_case(attrs, <[u8]>::to_ascii_uppercase, str::to_uppercase)),
    host("Substr", substr),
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

/// Whether a byte begins a new unit, for the attribute `unit`.
fn unit(attrs: &Attrs) -> Result<fn(u8) -> bool> {
    match attrs.get::<String>("unit")?.as_str() {
        "BYTE" => Ok(|_| true),
        "UTF8_CHAR" => Ok(|byte| byte & 0xc0 != 0x80),
        other => Err(invalid!("the unit is `{other}`, expected `BYTE` or `UTF8_CHAR`")),
    }
}

fn length(attrs: &Attrs) -> Result<Kernel> {
    let begins = unit(attrs)?;
    kernel(move |inputs| {
        measure_strings(inputs, |text| text.iter().filter(|&&byte| begins(byte)).count() as i32)
    })
}

fn substr(attrs: &Attrs) -> Result<Kernel> {
    let (begins, is_bytes) = (unit(attrs)?, attrs.get::<String>("unit")? == "BYTE");
    kernel(move |inputs| {
        let [texts, positions, lengths] = inputs.tensors()?;
        ensure!(
            positions.dims() == lengths.dims(),
            "`pos` is {} but `len` is {}",
            positions.ty(),
            lengths.ty()
        );
        let dims = broadcast_dims(texts.dims(), positions.dims())?;
        bound(product(&dims) * size_of::<Vec<u8>>())?;
        let places =
            |x: &Tensor| View::broadcast(x.dims(), dims.len()).positions(&dims).map(|at| at as usize);
        let pairs = places(texts).zip(places(positions));
        let (texts, positions, lengths) = (inputs.strings(0)?, inputs.ints(1)?, inputs.ints(2)?);
        let mut parts = Column::new(DType::String);
        for (row, (text, range)) in pairs.enumerate() {
            // A negative length means the rest in bytes, and nothing in characters.
            let length = usize::try_from(lengths[range]).unwrap_or(if is_bytes { usize::MAX } else { 0 });
            let position = positions[range];
            ensure!(is_bytes || position >= 0 || lengths[range] >= 0, "`pos` and `len` are both negative");
            let text = &texts[text];
            let starts = || (0..text.len()).filter(|&at| at == 0 || begins(text[at])).chain([text.len()]);
            let start = match usize::try_from(position) {
                Ok(forward) => starts().nth(forward),
                Err(_) => starts().nth_back(position.unsigned_abs() as usize),
            };
            let start =
                start.ok_or_else(|| in_row(row)(invalid!("position {position} is outside the string")))?;
            let end = starts().skip_while(|&at| at < start).nth(length).unwrap_or(text.len());
            parts.push(&text[start..end])?;
        }
        Ok([parts.finish(&dims)?])
    })
}
