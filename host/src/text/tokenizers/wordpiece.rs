//! WordPiece with a lookup table: a word is cut, from the left, into the longest pieces that the table has.

use std::ops::Range;

use super::tokens::Tokens;
use crate::prelude::*;
use crate::text::encoding::{characters, utf8};

pub const KERNELS: Kernels = &[host("WordpieceTokenizeWithOffsets", tokenize).takes(anything).only_reads()];

/// The id of a piece that the table lacks.
const ABSENT: i64 = -1;

struct Options {
    /// Stands before each piece that does not begin a word.
    suffix_indicator: Vec<u8>,
    max_word_bytes: i64,
    max_piece_characters: usize,
    /// Without one, what is unknown stays as it is.
    unknown_token: Option<Vec<u8>>,
    splits_unknown_characters: bool,
}

fn tokenize(attrs: &Attrs) -> Result<Kernel> {
    let most = usize::try_from(attrs.get::<i64>("max_chars_per_token")?).ok().filter(|&most| most > 0);
    let options = Options {
        suffix_indicator: attrs.get("suffix_indicator")?,
        max_word_bytes: attrs.get("max_bytes_per_word")?,
        max_piece_characters: most.unwrap_or(usize::MAX),
        unknown_token: attrs.get::<bool>("use_unknown_token")?.then_some(attrs.get("unknown_token")?),
        splits_unknown_characters: attrs.get("split_unknown_characters")?,
    };
    let gives_lengths = match attrs.get::<String>("output_row_partition_type")?.as_str() {
        "row_lengths" => true,
        "row_splits" => false,
        other => {
            return Err(invalid!("the rows are given as `{other}`, expected `row_lengths` or `row_splits`"));
        }
    };
    // Through its kernel, any kind of table serves.
    let find = crate::lookup("LookupTableFindV2").ok_or_else(|| invalid!("tables have no kernel"))?(attrs)?;
    let absent = Value::from(Tensor::new(&[], &[ABSENT])?);
    kernel(move |inputs| {
        let mut query = [inputs.value(1)?.clone(), absent.clone(), absent.clone()];
        let mut is_known = |piece: Vec<u8>| {
            query[1] = Tensor::from_strings(&[], vec![piece])?.into();
            Ok(Inputs(&find(Inputs(&query))?).int(0)? != ABSENT)
        };
        let tokens = Tokens::of_rows(inputs.strings(0)?, [DType::String, DType::I64], |word, tokens| {
            let unknown = options.unknown_token.as_ref().unwrap_or(word);
            if word.len() as i64 > options.max_word_bytes {
                // Here TensorFlow Text gives the length of the token, and not of the word.
                return tokens.push(unknown, 0..unknown.len());
            }
            match options.cut(word, &mut is_known)? {
                Some(pieces) => pieces.into_iter().try_for_each(|(piece, span)| tokens.push(&piece, span)),
                None => tokens.push(unknown, 0..word.len()),
            }
        })?;
        let lengths = tokens.lengths();
        let lengths =
            Tensor::from_values(&[lengths.len() as i64], lengths.iter().map(|&count| count as i64))?;
        let [values, splits, starts, ends] = tokens.finish(DType::I64)?;
        Ok([values, if gives_lengths { lengths } else { splits }, starts, ends])
    })
}

type Piece = (Vec<u8>, Range<usize>);

impl Options {
    /// The pieces of a word, if the vocabulary covers it.
    fn cut(
        &self,
        word: &[u8],
        is_known: &mut impl FnMut(Vec<u8>) -> Result<bool>,
    ) -> Result<Option<Vec<Piece>>> {
        let ends = characters(word, utf8).scan(0, |end, (_, length)| {
            *end += length;
            Some(*end)
        });
        let (ends, mut pieces, mut start) = (ends.collect_vec(), Vec::new(), 0);
        let mut rest = &ends[..];
        while !rest.is_empty() {
            let indicator = if start == 0 { &[][..] } else { &self.suffix_indicator };
            let spell = |text: &[u8]| [indicator, text].concat();
            let mut count = rest.len().min(self.max_piece_characters);
            while count > 0 && !is_known(spell(&word[start..rest[count - 1]]))? {
                count -= 1;
            }
            if count == 0 && !self.splits_unknown_characters {
                return Ok(None);
            }
            let span = start..rest[count.max(1) - 1];
            let unknown = self.unknown_token.as_deref().filter(|_| count == 0);
            (start, rest) = (span.end, &rest[count.max(1)..]);
            pieces.push((spell(unknown.unwrap_or(&word[span.clone()])), span));
        }
        Ok(Some(pieces))
    }
}
