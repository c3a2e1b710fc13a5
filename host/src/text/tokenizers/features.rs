//! Features of tokens: their n-grams, and the bits of their characters.

use tf2hlo_tensor::TensorType;

use super::tokens::string_vector;
use crate::prelude::*;
use crate::text::column::{Column, bound, ragged_rows, row_splits};
use crate::text::encoding::{characters, utf8};

pub const KERNELS: Kernels =
    &[host("TFText>NgramsStringJoin", ngrams), host("TFText>Utf8Binarize", binarize)];

/// Joins each window of the last axis. The inputs after the first are its row splits, if it is ragged.
fn ngrams(attrs: &Attrs) -> Result<Kernel> {
    let (width, separator) = (attrs.get::<usize>("width")?, attrs.get::<Vec<u8>>("string_separator")?);
    ensure!(width > 0, "the width must be positive");
    ensure!(attrs.get::<i64>("axis")? == -1, "the axis must be -1");
    let ragged_rank = attrs.result_count().saturating_sub(1);
    kernel(move |inputs| {
        let (tokens, mut joined) = (inputs.strings(0)?, Column::new(DType::String));
        let mut join = |row: &[Vec<u8>]| {
            row.windows(width).try_for_each(|window| joined.join(window.iter(), &separator))?;
            Ok(row.windows(width).len())
        };
        if ragged_rank == 0 {
            let mut dims = inputs.tensor(0)?.dims().to_vec();
            let length =
                dims.pop().ok_or_else(|| invalid!("the input is a scalar, and has no last axis"))? as usize;
            tokens.chunks(length.max(1)).try_for_each(|row| join(row).map(drop))?;
            dims.push(length.saturating_sub(width - 1) as i64);
            return Ok(vec![joined.finish(&dims)?]);
        }
        let rows = ragged_rows(inputs, ragged_rank, string_vector(inputs, 0)?.len())?;
        let lengths = rows.into_iter().map(|row| join(&tokens[row])).collect::<Result<Vec<_>>>()?;
        let mut results = vec![joined.into_vector()?];
        results.extend(inputs.range(1..ragged_rank)?.into_iter().cloned());
        results.push(row_splits(DType::I64, &lengths)?);
        Ok(results)
    })
}

/// The bits of a token's first code points as floats, lowest first, and zeros after its end.
fn binarize(attrs: &Attrs) -> Result<Kernel> {
    let (length, bits) = (attrs.get::<usize>("word_length")?, attrs.get::<usize>("bits_per_char")?);
    let replacement = attrs.get::<i64>("replacement_char")? as i32;
    let width = length.saturating_mul(bits);
    kernel(move |inputs| {
        let tokens = string_vector(inputs, 0)?;
        bound(width.saturating_mul(size_of::<f32>()).saturating_mul(tokens.len().max(1)))?;
        let ty = TensorType::new(DType::F32, [tokens.len() as i64, width as i64]);
        let floats = Tensor::build(ty, |bytes| -> Result<()> {
            bytes.fill(0);
            for (token, row) in tokens.iter().zip(bytes.as_chunks_mut().0.chunks_mut(width.max(1))) {
                for ((character, _), floats) in characters(token, utf8).zip(row.chunks_mut(bits)) {
                    let code = character.map_or(replacement, |c| c as i32);
                    for (bit, float) in floats.iter_mut().enumerate() {
                        *float = ((code >> bit.min(31) & 1) as f32).to_le_bytes();
                    }
                }
            }
            Ok(())
        });
        Ok([floats?])
    })
}
