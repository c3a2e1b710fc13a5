//! Splitting strings at a pattern, at white space, or into bytes.

use std::ops::Range;

use regex::bytes::Regex;
use regex_syntax::hir::HirKind;

use super::tokens::{Tokens, string_vector, until_zero};
use crate::prelude::*;
use crate::text::cache::Cache;
use crate::text::column::{ragged_rows, scalar_string};
use crate::text::encoding::{characters, utf8};
use crate::text::regex::{check_encoding, compile};

pub const KERNELS: Kernels = &[
    host("RegexSplitWithOffsets", at_pattern),
    host("TFText>ByteSplitByOffsets", at_offsets),
    host("TFText>ByteSplitWithOffsets", into_bytes),
    host("TFText>WhitespaceTokenizeWithOffsetsV2", at_white_space),
];

/// A pattern whose first group is the delimiter.
struct Delimiter {
    regex: Regex,
    /// The group is the whole pattern, which is faster to find.
    is_whole: bool,
}

impl Delimiter {
    fn new(pattern: &[u8]) -> Result<Self> {
        let regex = compile(pattern, false)?;
        let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(regex.as_str());
        Ok(Self { regex, is_whole: parsed.is_ok_and(|hir| matches!(hir.kind(), HirKind::Capture(_))) })
    }

    /// The first delimiter, and the end of the match that it is in.
    fn find(&self, text: &[u8]) -> Result<Option<(Range<usize>, usize)>> {
        if self.is_whole {
            return Ok(self.regex.find(text).map(|found| (found.range(), found.end())));
        }
        let Some(groups) = self.regex.captures(text).filter(|groups| groups.len() > 1) else {
            return Ok(None);
        };
        let both = groups.get(1).zip(groups.get(0));
        let (delimiter, all) = both.ok_or_else(|| invalid!("the pattern matches without its first group"))?;
        Ok(Some((delimiter.range(), all.end())))
    }
}

fn at_pattern(_: &Attrs) -> Result<Kernel> {
    let (delimiters, kept) = (Cache::default(), Cache::default());
    kernel(move |inputs| {
        let delimiter = delimiters.get(inputs.tensor(1)?, || Delimiter::new(scalar_string(inputs, 1)?))?;
        let kept_pattern = scalar_string(inputs, 2)?;
        let kept = kept.get(inputs.tensor(2)?, || compile(kept_pattern, true))?;
        let tokens = Tokens::of_rows(inputs.strings(0)?, [DType::String, DType::I64], |text, tokens| {
            let (text, mut at) = (until_zero(text), 0);
            check_encoding(text)?;
            // Each search sees only what is left, so `^` matches again after a delimiter.
            while let Some((found, end)) = delimiter.find(&text[at..])? {
                ensure!(end > 0, "the delimiter matches an empty string, on which TensorFlow never ends");
                let found = at + found.start..at + found.end;
                tokens.push_part(text, at..found.start)?;
                if !kept_pattern.is_empty() && kept.is_match(&text[found.clone()]) {
                    tokens.push(&text[found.clone()], found)?;
                }
                at += end;
            }
            tokens.push_part(text, at..text.len())
        })?;
        let [values, splits, starts, ends] = tokens.finish(DType::I64)?;
        Ok([values, starts, ends, splits])
    })
}

/// The second input has a bit for each code point, which is set for white space.
fn at_white_space(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let bits = scalar_string(inputs, 1)?;
        let is_space = |c: char| bits.get(c as usize / 8).is_some_and(|byte| byte >> (c as u32 % 8) & 1 == 1);
        let tokens =
            Tokens::of_rows(string_vector(inputs, 0)?, [DType::String, DType::I32], |text, tokens| {
                let (mut start, mut at) = (None, 0);
                for (character, length) in characters(text, utf8) {
                    if !character.is_some_and(is_space) {
                        start.get_or_insert(at);
                    } else if let Some(start) = start.take() {
                        // TensorFlow Text leaves all but the last byte of the space in the token.
                        tokens.push_part(text, start..at + length - 1)?;
                    }
                    at += length;
                }
                tokens.push_part(text, start.unwrap_or(at)..at)
            });
        tokens?.finish(DType::I64)
    })
}

fn into_bytes(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let tokens = Tokens::of_rows(string_vector(inputs, 0)?, [DType::U8, DType::I32], |text, tokens| {
            (0..text.len()).try_for_each(|at| tokens.push_part(text, at..at + 1))
        });
        tokens?.finish(DType::I64)
    })
}

fn at_offsets(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let (texts, starts, ends) = (string_vector(inputs, 0)?, inputs.int_vector(1)?, inputs.int_vector(2)?);
        ensure!(starts.len() == ends.len(), "it has {} starts and {} ends", starts.len(), ends.len());
        let rows = ragged_rows(inputs, 3, starts.len())?;
        ensure!(
            rows.len() >= texts.len(),
            "it has {} strings and {} rows of offsets",
            texts.len(),
            rows.len()
        );
        let tokens =
            Tokens::of_rows(texts.iter().zip(rows), [DType::String, DType::I32], |(text, row), tokens| {
                row.into_iter().try_for_each(|index| {
                    let (start, end) = (starts[index], ends[index]);
                    let span = start as usize..end as usize;
                    let part = text.get(span.clone());
                    tokens.push(
                        part.ok_or_else(|| invalid!("its {} bytes have no part {start}..{end}", text.len()))?,
                        span,
                    )
                })
            });
        Ok(tokens?.finish(DType::I64)?.into_iter().take(2))
    })
}
