//! BERT's normalization, from a model that has a replacement for each character.

use super::double_array::{DoubleArray, ROOT};
use super::flatbuffer::Table;
use super::tokens::{model_input, string_vector};
use crate::prelude::*;
use crate::text::column::{Appender, Column, map_strings, row_splits};
use crate::text::encoding::{characters, utf8};

pub const KERNELS: Kernels = &[host("FastBertNormalize", normalize)];

/// An entry has this flag, below it a position in the pool, and in its last bits a length.
const IS_REPLACED: u32 = 1 << 30;
const LENGTH_BITS: u32 = 6;

struct Model {
    entries: DoubleArray,
    /// The trie cannot have a key that is zero.
    entry_for_zero: u32,
    pool: Vec<u8>,
}

impl Model {
    fn read(bytes: &[u8]) -> Result<Self> {
        let table = Table::root(bytes)?;
        let units = table.elements(1)?;
        ensure!(!units.is_empty(), "it has no characters");
        Ok(Self {
            entries: DoubleArray::new(units),
            entry_for_zero: table.word(2)?,
            pool: table.bytes(3)?.to_vec(),
        })
    }

    fn replacement(&self, character: &[u8]) -> Option<&[u8]> {
        let entry = match character {
            [0] => self.entry_for_zero,
            _ => self.entries.value(self.entries.walk(ROOT, character)?)?,
        };
        let (start, length) = ((entry % IS_REPLACED) >> LENGTH_BITS, entry % (1 << LENGTH_BITS));
        (entry & IS_REPLACED != 0)
            .then(|| self.pool.get(start as usize..(start + length) as usize).unwrap_or_default())
    }
}

/// With `get_offsets`, it also gives where each byte of a result comes from, and then the text's length.
fn normalize(attrs: &Attrs) -> Result<Kernel> {
    let (model, with_offsets) = (model_input(1, Model::read), attrs.get::<bool>("get_offsets")?);
    kernel(move |inputs| {
        let (model, mut appender) = (model(inputs)?, Appender::default());
        let mut lengths = Vec::with_capacity(string_vector(inputs, 0)?.len());
        let mut offsets = Column::new(DType::I64);
        let [texts] = map_strings(inputs, |text| {
            let (mut out, mut at, before) = (Vec::with_capacity(text.len()), 0, offsets.len());
            for (_, length) in characters(text, utf8) {
                let character = &text[at..at + length];
                let replacement = model.replacement(character);
                appender.append(&mut out, replacement.unwrap_or(character))?;
                match replacement {
                    _ if !with_offsets => {}
                    Some(bytes) => offsets.repeat(&(at as i64).to_le_bytes(), bytes.len())?,
                    None => (at..at + length).try_for_each(|offset| offsets.push_int(offset as i64))?,
                }
                at += length;
            }
            if with_offsets {
                offsets.push_int(text.len() as i64)?;
            }
            lengths.push(offsets.len() - before);
            Ok(out)
        })?;
        Ok([texts, offsets.into_vector()?, row_splits(DType::I64, &lengths)?])
    })
}
