//! The ragged results of a tokenizer, and the inputs that several tokenizers take.

use std::ops::Range;
use std::sync::Arc;

use crate::prelude::*;
use crate::text::cache::Cache;
use crate::text::column::{Column, in_row, ragged_rows, row_splits};

/// Rows of tokens, each with the bytes of its text that it stands for.
pub struct Tokens {
    values: Column,
    starts: Column,
    ends: Column,
    lengths: Vec<usize>,
}

impl Tokens {
    /// Makes a row of each text with `tokenize`. The types are those of the tokens and of their offsets.
    pub fn of_rows<T>(
        rows: impl IntoIterator<Item = T>,
        [values, offsets]: [DType; 2],
        mut tokenize: impl FnMut(T, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let [values, starts, ends] = [values, offsets, offsets].map(Column::new);
        let mut tokens = Self { values, starts, ends, lengths: Vec::new() };
        for (row, text) in rows.into_iter().enumerate() {
            let before = tokens.values.len();
            tokenize(text, &mut tokens).map_err(in_row(row))?;
            tokens.lengths.push(tokens.values.len() - before);
        }
        Ok(tokens)
    }

    /// `value` is a string, or the bytes of a number.
    pub fn push(&mut self, value: &[u8], span: Range<usize>) -> Result<()> {
        self.starts.push_int(span.start as i64)?;
        self.ends.push_int(span.end as i64)?;
        self.values.push(value)
    }

    /// Adds a part of the text as it is, unless that is empty.
    pub fn push_part(&mut self, text: &[u8], span: Range<usize>) -> Result<()> {
        if span.is_empty() { Ok(()) } else { self.push(&text[span.clone()], span) }
    }

    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// The tokens, the row splits, the starts and the ends.
    pub fn finish(self, splits: DType) -> Result<[Tensor; 4]> {
        let splits = row_splits(splits, &self.lengths)?;
        Ok([self.values.into_vector()?, splits, self.starts.into_vector()?, self.ends.into_vector()?])
    }
}

pub fn string_vector(inputs: Inputs<'_>, index: usize) -> Result<&[Vec<u8>]> {
    inputs.ranked(index, 1).and_then(|_| inputs.strings(index))
}

pub fn flag(inputs: Inputs, index: usize) -> Result<bool> {
    inputs.ranked(index, 0)?;
    Ok(inputs.booleans(index)?[0] != 0)
}

/// Reads a model from the bytes of input `index`, once for as long as they stay the same.
pub fn model_input<T>(index: usize, read: fn(&[u8]) -> Result<T>) -> impl Fn(Inputs) -> Result<Arc<T>> {
    let cache = Cache::default();
    move |inputs| {
        let model = inputs.tensor(index)?;
        ensure!(model.dtype() == DType::U8, "input {index} is {}, expected a model's bytes", model.ty());
        cache.get(model, || read(model.bytes()).map_err(|error| invalid!("its model is damaged: {error}")))
    }
}

/// Makes a string of each row of `values`, whose row splits are at input `index`.
pub fn join_rows<T>(
    values: &[T],
    inputs: Inputs,
    index: usize,
    mut join: impl FnMut(&[T]) -> Result<Vec<u8>>,
) -> Result<[Tensor; 1]> {
    let mut texts = Column::new(DType::String);
    for (row, range) in ragged_rows(inputs, index, values.len())?.into_iter().enumerate() {
        texts.push(&join(&values[range]).map_err(in_row(row))?)?;
    }
    Ok([texts.into_vector()?])
}

/// The entry of a vocabulary that has this id.
pub fn entry<T>(vocabulary: &[T], id: i64) -> Result<&T> {
    let found = usize::try_from(id).ok().and_then(|id| vocabulary.get(id));
    found.ok_or_else(|| invalid!("the id {id} is not among the vocabulary's {}", vocabulary.len()))
}

/// The bytes before the first zero, which is where C takes a string to end.
pub fn until_zero(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
