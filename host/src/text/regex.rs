//! Matching and replacing with RE2's meaning.

use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};
use tf2hlo_tensor::TensorType;

use super::cache::Cache;
use super::column::{Appender, in_row, map_strings, scalar_string};
use super::re2;
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("RegexFullMatch", full_match),
    host("RegexReplace", replace),
    host("StaticRegexFullMatch", static_full_match),
    host("StaticRegexReplace", static_replace),
];

fn static_replace(attrs: &Attrs) -> Result<Kernel> {
    let regex = compile(&attrs.get::<Vec<u8>>("pattern")?, false)?;
    let rewrite = Rewrite::new(&attrs.get::<Vec<u8>>("rewrite")?, attrs.get("replace_global")?)?;
    kernel(move |inputs| rewrite.apply(&regex, inputs))
}

fn replace(attrs: &Attrs) -> Result<Kernel> {
    let (compile, global) = (compile_input(false), attrs.get("replace_global")?);
    kernel(move |inputs| Rewrite::new(scalar_string(inputs, 2)?, global)?.apply(&*compile(inputs)?, inputs))
}

fn static_full_match(attrs: &Attrs) -> Result<Kernel> {
    let regex = compile(&attrs.get::<Vec<u8>>("pattern")?, true)?;
    kernel(move |inputs| matches(&regex, inputs))
}

fn full_match(_: &Attrs) -> Result<Kernel> {
    let compile = compile_input(true);
    kernel(move |inputs| matches(&*compile(inputs)?, inputs))
}

/// With `whole`, it matches only a whole text.
pub fn compile(pattern: &[u8], whole: bool) -> Result<Regex> {
    let translated = || {
        let pattern = re2::translate(str::from_utf8(pattern).map_err(|_| invalid!("it is not UTF-8"))?)?;
        // The last line of a syntax error gives the reason. Those above it quote the translation.
        let build = |pattern: &str| {
            let built = RegexBuilder::new(pattern).size_limit(1 << 26).build();
            built.map_err(|error| {
                invalid!("{}", error.to_string().rsplit("error: ").next().unwrap_or_default())
            })
        };
        let regex = build(&pattern)?;
        if whole { build(&format!(r"\A(?:{pattern})\z")) } else { Ok(regex) }
    };
    translated()
        .map_err(|error| invalid!("cannot use the pattern `{}`: {error}", String::from_utf8_lossy(pattern)))
}

/// Compiles the second input, which seldom changes between calls.
fn compile_input(whole: bool) -> impl Fn(Inputs) -> Result<Arc<Regex>> {
    let regex = Cache::default();
    move |inputs| regex.get(inputs.tensor(1)?, || compile(scalar_string(inputs, 1)?, whole))
}

/// No character matches invalid UTF-8 in either engine, except that some of RE2's classes match
/// surrogates, overlong forms and codes past U+10FFFF.
pub fn check_encoding(text: &[u8]) -> Result<()> {
    let is_disputed = |bytes: &[u8]| {
        matches!(
            bytes,
            [0xe0, 0x80..0xa0, 0x80..0xc0]
                | [0xed, 0xa0..0xc0, 0x80..0xc0]
                | [0xf0, 0x80..0x90, 0x80..0xc0]
                | [0xf4, 0x90..0xc0, 0x80..0xc0]
        )
    };
    ensure!(
        text.is_ascii() || !text.windows(3).any(is_disputed),
        "the text is not UTF-8: it encodes a surrogate, an overlong form or a code past U+10FFFF"
    );
    Ok(())
}

fn matches(regex: &Regex, inputs: Inputs) -> Result<[Tensor; 1]> {
    let texts = inputs.strings(0)?;
    texts.iter().enumerate().try_for_each(|(row, text)| check_encoding(text).map_err(in_row(row)))?;
    let ty = TensorType::new(DType::Bool, inputs.tensor(0)?.dims());
    Ok([Tensor::from_scalars(ty, texts.iter().map(|text| regex.is_match(text)))?])
}

struct Rewrite {
    pieces: Vec<Piece>,
    last_group: usize,
    global: bool,
}

enum Piece {
    Byte(u8),
    Group(usize),
}

impl Rewrite {
    fn new(rewrite: &[u8], global: bool) -> Result<Self> {
        let (mut pieces, mut last_group, mut bytes) = (Vec::new(), 0, rewrite.iter());
        while let Some(&byte) = bytes.next() {
            pieces.push(match (byte == b'\\').then(|| bytes.next()) {
                None | Some(Some(b'\\')) => Piece::Byte(byte),
                Some(Some(digit @ b'0'..=b'9')) => {
                    last_group = last_group.max((digit - b'0').into());
                    Piece::Group((digit - b'0').into())
                }
                _ => return Err(invalid!("in a rewrite, a digit or a backslash must follow a backslash")),
            });
        }
        Ok(Self { pieces, last_group, global })
    }

    fn apply(&self, regex: &Regex, inputs: Inputs) -> Result<[Tensor; 1]> {
        let mut groups = regex.capture_locations();
        map_strings(inputs, |text| {
            check_encoding(text)?;
            let mut appender = Appender::default();
            let (mut out, mut at, mut last_end) = (Vec::with_capacity(text.len()), 0, None);
            // RE2 replaces nothing if the rewrite names a group that the pattern lacks.
            while self.last_group < groups.len() && (self.global || last_end.is_none()) {
                let found = match self.last_group {
                    0 => regex.find_at(text, at),
                    _ => regex.captures_read_at(&mut groups, text, at),
                };
                let Some(found) = found else { break };
                if found.is_empty() && Some(found.start()) == last_end {
                    // An empty match may not touch the match before, so one character is passed over.
                    let Some(next) = text[at..text.len().min(at + 4)].utf8_chunks().next() else { break };
                    let width = next.valid().chars().next().map_or(1, char::len_utf8);
                    out.extend(&text[at..at + width]);
                    at += width;
                    continue;
                }
                out.extend(&text[at..found.start()]);
                for piece in &self.pieces {
                    match *piece {
                        Piece::Byte(byte) => appender.append(&mut out, &[byte])?,
                        Piece::Group(0) => appender.append(&mut out, found.as_bytes())?,
                        Piece::Group(group) => {
                            let captured = groups.get(group).map_or(&[][..], |(from, to)| &text[from..to]);
                            appender.append(&mut out, captured)?
                        }
                    }
                }
                (at, last_end) = (found.end(), Some(found.end()));
            }
            out.extend(&text[at..]);
            Ok(out)
        })
    }
}
