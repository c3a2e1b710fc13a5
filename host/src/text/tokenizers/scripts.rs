//! Splitting rows of code points at white space, or where the script changes.

use super::tokens::Tokens;
use crate::prelude::*;
use crate::text::column::{Column, ragged_rows, row_splits};
use crate::text::properties::{character, script};

pub const KERNELS: Kernels = &[
    host("UnicodeScriptTokenizeWithOffsets", by_script),
    host("WhitespaceTokenizeWithOffsets", by_white_space),
];

fn is_space(code: i32) -> bool {
    character(code).is_some_and(char::is_whitespace)
}

fn by_white_space(attrs: &Attrs) -> Result<Kernel> {
    runs(attrs, false, is_space)
}

/// Most spaces are of the same script as digits and punctuation, so they do not part those.
fn by_script(attrs: &Attrs) -> Result<Kernel> {
    let keeps_spaces = attrs.get("keep_whitespace")?;
    runs(attrs, keeps_spaces, move |code| (script(code), keeps_spaces && is_space(code)))
}

/// Makes a token of each run of code points that have one class.
fn runs<T: PartialEq>(
    attrs: &Attrs,
    keeps_spaces: bool,
    class: impl Fn(i32) -> T + Send + Sync + 'static,
) -> Result<Kernel> {
    let splits = attrs.result_dtype(1)?;
    kernel(move |inputs| {
        let (codes, mut values) = (inputs.tensor(0)?.values::<i32>()?, Column::new(DType::I32));
        let rows = ragged_rows(inputs, 1, codes.len())?;
        let mut lengths = Vec::new();
        // The code points are gathered apart, so the tokens have only offsets.
        let tokens = Tokens::of_rows(rows, [DType::String, DType::I64], |row, tokens| {
            for (_, run) in &codes[row].iter().enumerate().chunk_by(|&(_, &code)| class(code)) {
                let (before, mut span) = (values.len(), None);
                for (at, &code) in run.filter(|&(_, &code)| keeps_spaces || !is_space(code)) {
                    values.push_int(code.into())?;
                    span.get_or_insert(at..at).end = at + 1;
                }
                if let Some(span) = span {
                    tokens.push(&[], span)?;
                    lengths.push(values.len() - before);
                }
            }
            Ok(())
        });
        let [_, outer, starts, ends] = tokens?.finish(splits)?;
        Ok([values.into_vector()?, row_splits(splits, &lengths)?, starts, ends, outer])
    })
}
