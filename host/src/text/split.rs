//! Splitting strings into tokens.

use super::column::{Column, scalar_string, sparse_layout};
use super::edit::{is_space, strip_start};
use crate::prelude::*;

pub const KERNELS: Kernels =
    &[host("StringSplit", split_at_bytes), host("StringSplitV2", split_at_separator)];

/// The sparse matrix of each row's tokens. `split` takes a row and the second input.
fn tokenize(inputs: Inputs, split: impl for<'a> Fn(&'a [u8], &[u8]) -> Vec<&'a [u8]>) -> Result<[Tensor; 3]> {
    let (input, separator) = (inputs.tensor(0)?, scalar_string(inputs, 1)?);
    ensure!(input.dims().len() == 1, "the input is {}, expected a vector", input.ty());
    let (mut values, mut lengths) = (Column::new(DType::String), Vec::new());
    for text in inputs.strings(0)? {
        let tokens = split(text, separator);
        lengths.push(tokens.len());
        tokens.into_iter().try_for_each(|token| values.push(token))?;
    }
    let [indices, shape] = sparse_layout(&lengths)?;
    Ok([indices, values.into_vector()?, shape])
}

fn split_at_bytes(attrs: &Attrs) -> Result<Kernel> {
    let skip_empty: bool = attrs.get("skip_empty")?;
    kernel(move |inputs| {
        tokenize(inputs, |text, delimiters| {
            if text.is_empty() || delimiters.is_empty() {
                return text.chunks(1).collect();
            }
            text.split(|byte| delimiters.contains(byte))
                .filter(|token| !skip_empty || !token.is_empty())
                .collect()
        })
    })
}

fn split_at_separator(attrs: &Attrs) -> Result<Kernel> {
    let limit = usize::try_from(attrs.get::<i64>("maxsplit")?).unwrap_or(usize::MAX);
    kernel(move |inputs| {
        tokenize(inputs, |text, separator| {
            if separator.is_empty() && limit > 0 {
                return words(text, limit);
            }
            let (mut tokens, mut start) = (Vec::new(), 0);
            for end in memchr::memmem::find_iter(text, separator).take(limit) {
                tokens.push(&text[start..end]);
                start = end + separator.len();
            }
            tokens.push(&text[start..]);
            tokens
        })
    })
}

/// After `limit` words the rest is one token, even if it is empty.
fn words(text: &[u8], limit: usize) -> Vec<&[u8]> {
    let (mut tokens, mut rest) = (Vec::new(), strip_start(text));
    while !rest.is_empty() && tokens.len() < limit {
        let (word, after) = rest.split_at(rest.iter().position(is_space).unwrap_or(rest.len()));
        tokens.push(word);
        rest = strip_start(after);
    }
    if tokens.len() == limit {
        tokens.push(rest);
    }
    tokens
}
