//! The unigram tokenizer that TensorFlow Text has for phones. It differs from SentencePiece in details.

use tf2hlo_tensor::memory;

use super::double_array::DoubleArray;
use super::flatbuffer::Table;
use super::sentencepiece::SPACE_MARK;
use super::tokens::{Tokens, entry, flag, join_rows, model_input, until_zero};
use crate::prelude::*;
use crate::text::column::Appender;

pub const KERNELS: Kernels = &[
    host("TFText>FastSentencepieceDetokenize", detokenize),
    host("TFText>FastSentencepieceTokenize", tokenize),
];

fn root(bytes: &[u8]) -> Result<Table<'_>> {
    let table = Table::root(bytes)?;
    ensure!(!table.flag(0)?, "it is of an unknown version");
    Ok(table)
}

struct Encoder {
    start_id: i32,
    end_id: i32,
    /// Negative if there is none.
    unknown_id: i32,
    unknown_score: f32,
    /// What is added to the number of a piece to give its id.
    first_id: i32,
    pieces: DoubleArray,
    scores: Vec<f32>,
    removes_extra_spaces: bool,
    adds_space: bool,
    marks_spaces: bool,
    /// Leads from what is replaced to a position in `replacements`.
    replaced: DoubleArray,
    replacements: Vec<u8>,
}

/// The last piece of the best way to cut the text up to some byte.
#[derive(Clone, Copy)]
struct Best {
    score: f32,
    id: i32,
    start: usize,
}

fn is_space(byte: &u8) -> bool {
    b" \t\r\n".contains(byte)
}

impl Encoder {
    fn read(bytes: &[u8]) -> Result<Self> {
        let table = root(bytes)?;
        let trie = |field| -> Result<_> {
            Ok(DoubleArray::new(table.table(field)?.map_or(Ok(&[][..]), |trie| trie.elements(0))?))
        };
        ensure!(table.table(6)?.is_some(), "it has no pieces");
        Ok(Self {
            start_id: table.word(1)? as i32,
            end_id: table.word(2)? as i32,
            unknown_id: table.scalar(3)?.map_or(-1, i32::from_le_bytes),
            unknown_score: f32::from_bits(table.word(4)?),
            first_id: table.word(5)? as i32,
            pieces: trie(6)?,
            scores: table.words(7)?.into_iter().map(f32::from_bits).collect(),
            removes_extra_spaces: table.flag(8)?,
            adds_space: table.flag(9)?,
            marks_spaces: table.flag(10)?,
            replaced: trie(11)?,
            replacements: table.bytes(12)?.to_vec(),
        })
    }

    fn normalize(&self, text: &[u8]) -> Result<Vec<u8>> {
        let text = [if self.adds_space && !text.is_empty() { &b" "[..] } else { &[] }, text].concat();
        let (mut rest, mut replaced, mut appender) = (&text[..], Vec::new(), Appender::default());
        while !rest.is_empty() {
            let (length, new) = match self.replaced.prefixes(rest).last() {
                Some((length, at)) if at < self.replacements.len() => {
                    (length, until_zero(&self.replacements[at..]))
                }
                _ => (1, &rest[..1]),
            };
            appender.append(&mut replaced, new)?;
            rest = &rest[length..];
        }
        let (mut out, mut rest) = (Vec::new(), &replaced[..]);
        while !rest.is_empty() {
            let spaces = if self.removes_extra_spaces {
                rest.iter().take_while(|byte| is_space(byte)).count()
            } else {
                0
            };
            if spaces == rest.len() {
                break;
            }
            let new = match spaces {
                _ if self.marks_spaces && is_space(&rest[0]) => SPACE_MARK,
                2.. => b" ",
                _ => &rest[..1],
            };
            appender.append(&mut out, new)?;
            rest = &rest[spaces.max(1)..];
        }
        Ok(out)
    }

    /// The ids of the pieces with the highest total score, last first.
    fn cut(&self, text: &[u8]) -> Result<Vec<i32>> {
        let mut best = memory::filled(None::<Best>, text.len() + 1)?;
        best[0] = Some(Best { score: 0.0, id: -1, start: 0 });
        for start in 0..text.len() {
            let Some(before) = best[start] else { continue };
            let mut offer = |length: usize, score: f32, id, from| {
                let (known, score) = (&mut best[start + length], before.score + score);
                if known.is_none_or(|known| known.score < score) {
                    *known = Some(Best { score, id, start: from });
                }
            };
            if self.unknown_id >= 0 {
                // A run of unknown bytes is one piece.
                let from = if before.id == self.unknown_id { before.start } else { start };
                offer(1, self.unknown_score, self.unknown_id, from);
            }
            for (length, number) in self.pieces.prefixes(&text[start..]) {
                if let Some(&score) = self.scores.get(number) {
                    offer(length, score, number as i32, start);
                }
            }
        }
        let (mut ids, mut end) = (Vec::new(), text.len());
        while let Some(Best { id, start, .. }) = best[end].filter(|_| end > 0) {
            ids.push(if id == self.unknown_id { id } else { id.wrapping_add(self.first_id) });
            end = start;
        }
        Ok(ids)
    }
}

/// It has the inputs of SentencePiece's op, but never samples.
fn tokenize(attrs: &Attrs) -> Result<Kernel> {
    let are_ints = [attrs.result_dtype(0)?, attrs.result_dtype(1)?] == [DType::I32; 2];
    ensure!(are_ints, "its ids and row splits must be int32");
    let encoder = model_input(0, Encoder::read);
    kernel(move |inputs| {
        let encoder = encoder(inputs)?;
        let (start, end) =
            (flag(inputs, 4)?.then_some(encoder.start_id), flag(inputs, 5)?.then_some(encoder.end_id));
        let is_reversed = flag(inputs, 6)?;
        let tokens = Tokens::of_rows(inputs.strings(1)?, [DType::I32; 2], |text, tokens| {
            let mut ids =
                end.into_iter().chain(encoder.cut(&encoder.normalize(text)?)?).chain(start).collect_vec();
            if !is_reversed {
                ids.reverse();
            }
            ids.into_iter().try_for_each(|id| tokens.push(&id.to_le_bytes(), 0..0))
        });
        Ok(tokens?.finish(DType::I32)?.into_iter().take(2))
    })
}

struct Decoder {
    first_id: i32,
    pieces: Vec<Vec<u8>>,
    removes_first_space: bool,
}

impl Decoder {
    fn read(bytes: &[u8]) -> Result<Self> {
        let table = root(bytes)?;
        Ok(Self {
            first_id: table.word(1)? as i32,
            pieces: table.strings(2)?,
            removes_first_space: table.flag(5)?,
        })
    }
}

fn detokenize(_: &Attrs) -> Result<Kernel> {
    let decoder = model_input(0, Decoder::read);
    kernel(move |inputs| {
        let (decoder, mut appender) = (decoder(inputs)?, Appender::default());
        join_rows(&inputs.tensor(1)?.values::<i32>()?, inputs, 2, |ids| {
            let mut text = Vec::new();
            for (index, &id) in ids.iter().enumerate() {
                let piece = until_zero(entry(&decoder.pieces, i64::from(id) - i64::from(decoder.first_id))?);
                let stripped = piece.strip_prefix(b" ").filter(|_| index == 0 && decoder.removes_first_space);
                appender.append(&mut text, stripped.unwrap_or(piece))?;
            }
            Ok(text)
        })
    })
}
