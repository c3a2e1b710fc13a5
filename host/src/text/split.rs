//! Splitting strings into tokens.

use super::column::{Column, in_pieces, scalar_string, sparse_layout};
use super::edit::{is_space, strip_start};
use crate::prelude::*;

pub const KERNELS: Kernels =
    &[host("StringSplit", split_at_bytes), host("StringSplitV2", split_at_separator)];

/// The sparse matrix of each row's tokens. `split` takes a row and the second input, and adds the tokens.
fn tokenize(
    inputs: Inputs,
    split: impl Fn(&[u8], &[u8], &mut Column) -> Result<()> + Sync,
) -> Result<[Tensor; 3]> {
    let (input, separator) = (inputs.tensor(0)?, scalar_string(inputs, 1)?);
    ensure!(input.dims().len() == 1, "the input is {}, expected a vector", input.ty());
    let texts = inputs.strings(0)?;
    let piece = |rows: std::ops::Range<usize>| {
        let (mut values, mut lengths) = (Column::new(DType::String), Vec::new());
        for text in &texts[rows] {
            let before = values.len();
            split(text, separator, &mut values)?;
            lengths.push(values.len() - before);
        }
        Result::<_>::Ok((values, lengths))
    };
    let (mut values, mut lengths) = (Column::new(DType::String), Vec::new());
    for piece in in_pieces(texts.len(), 500, piece) {
        let (more, counts) = piece?;
        values.append(more)?;
        lengths.extend(counts);
    }
    let [indices, shape] = sparse_layout(&lengths)?;
    Ok([indices, values.into_vector()?, shape])
}

fn split_at_bytes(attrs: &Attrs) -> Result<Kernel> {
    let skip_empty: bool = attrs.get("skip_empty")?;
    kernel(move |inputs| {
        tokenize(inputs, |text, delimiters, tokens| {
            if text.is_empty() || delimiters.is_empty() {
                return text.chunks(1).try_for_each(|token| tokens.push(token));
            }
            text.split(|byte| delimiters.contains(byte))
                .filter(|token| !skip_empty || !token.is_empty())
                .try_for_each(|token| tokens.push(token))
        })
    })
}

fn split_at_separator(attrs: &Attrs) -> Result<Kernel> {
    let limit = usize::try_from(attrs.get::<i64>("maxsplit")?).unwrap_or(usize::MAX);
    kernel(move |inputs| {
        tokenize(inputs, |text, separator, tokens| {
            if separator.is_empty() && limit > 0 {
                return words(text, limit, tokens);
            }
            let mut start = 0;
            for end in memchr::memmem::find_iter(text, separator).take(limit) {
                tokens.push(&text[start..end])?;
                start = end + separator.len();
            }
            tokens.push(&text[start..])
        })
    })
}

/// After `limit` words the rest is one token, even if it is empty.
fn words(text: &[u8], limit: usize, tokens: &mut Column) -> Result<()> {
    let (mut count, mut rest) = (0, strip_start(text));
    while !rest.is_empty() && count < limit {
        let (word, after) = rest.split_at(rest.iter().position(is_space).unwrap_or(rest.len()));
        tokens.push(word)?;
        (count, rest) = (count + 1, strip_start(after));
    }
    if count == limit { tokens.push(rest) } else { Ok(()) }
}
