//! WordPiece in linear time (Song and others, "Fast WordPiece Tokenization").
//!
//! The text is followed through a trie of the vocabulary. Where the next byte has no edge, the node says
//! which pieces are now certain, and links to the node that stands for the bytes after them.

use std::ops::Range;

use tf2hlo_tensor::memory::Budget;

use super::double_array::{DoubleArray, ROOT};
use super::flatbuffer::Table;
use super::tokens::{Tokens, entry, join_rows, model_input, string_vector};
use crate::prelude::*;
use crate::text::column::{Appender, Column};
use crate::text::encoding::utf8;
use crate::text::properties::is_punctuation;

pub const KERNELS: Kernels =
    &[host("FastWordpieceTokenizeWithOffsets", tokenize), host("TFText>FastWordpieceDetokenize", detokenize)];

const NO_LINK: u32 = u32::MAX;
/// A packed piece has this flag, below it the id, and in its last byte the length less one.
const IS_SUFFIX: u32 = 1 << 30;

/// The number in the upper three bytes, and the length that the last one holds.
fn unpack(packed: u32) -> (u32, usize) {
    (packed >> 8, (packed & 0xff) as usize + 1)
}

struct Model {
    trie: DoubleArray,
    /// For each node, its link and the packed place of its pieces in `certain_pieces`.
    failures: Vec<(u32, u32)>,
    certain_pieces: Vec<u32>,
    /// The node after the suffix indicator, where a piece within a word begins.
    suffix_root: u32,
    /// Where punctuation links to. Nothing follows it.
    punctuation_end: u32,
    max_word_bytes: i64,
    suffix_indicator: Vec<u8>,
    /// The pieces of a word that is just the suffix indicator.
    indicator_pieces: Vec<u32>,
    unknown_token: Vec<u8>,
    unknown_id: u32,
    /// It takes whole texts and finds their words.
    splits_words: bool,
    /// Each piece without its indicator, and whether it is a suffix, if the model can detokenize.
    vocabulary: Option<Vec<(Vec<u8>, bool)>>,
}

impl Model {
    fn read(bytes: &[u8]) -> Result<Self> {
        let table = Table::root(bytes)?;
        let failures = table.elements(1)?.iter().map(|&both| u64::from_le_bytes(both));
        let vocabulary = table.strings(12)?.into_iter().zip(table.bytes(13)?.iter().map(|&flag| flag != 0));
        ensure!(failures.len() > 0, "it has no vocabulary");
        Ok(Self {
            trie: DoubleArray::new(table.elements(0)?),
            failures: failures.map(|both| (both as u32, (both >> 32) as u32)).collect(),
            certain_pieces: table.words(2)?,
            suffix_root: table.word(3)?,
            max_word_bytes: (table.word(4)? as i32).into(),
            suffix_indicator: table.bytes(5)?.to_vec(),
            unknown_token: table.bytes(6)?.to_vec(),
            unknown_id: table.word(7)?,
            indicator_pieces: table.words(8)?,
            punctuation_end: table.word(9)?,
            splits_words: table.flag(10)?,
            vocabulary: table.flag(11)?.then(|| vocabulary.collect()),
        })
    }
}

/// Punctuation, ASCII's symbols and Chinese characters are words of their own.
fn stands_alone(character: Option<char>) -> bool {
    character.is_some_and(|c| match u32::from(c) {
        0..0x80 => c.is_ascii_punctuation(),
        0x3400..0x4dc0 | 0x4e00..0xa000 | 0xf900..0xfb00 => true,
        0x20000..0x2a6e0 | 0x2a700..0x2ceb0 | 0x2f800..0x2fa20 => true,
        _ => is_punctuation(c),
    })
}

fn is_space(character: Option<char>) -> bool {
    character.is_some_and(char::is_whitespace)
}

fn damaged() -> crate::Error {
    invalid!("its model is damaged: the trie does not fit its pieces")
}

struct Piece {
    id: u32,
    span: Range<usize>,
    is_within_word: bool,
}

/// The walk along one text.
struct Walk<'a> {
    model: &'a Model,
    text: &'a [u8],
    pieces: Vec<Piece>,
    budget: Budget,
    /// How many of the pieces belong to earlier words.
    settled: usize,
    /// The part of the current word that pieces cover.
    covered: Range<usize>,
    node: u32,
}

impl Walk<'_> {
    fn begin_word(&mut self, at: usize) {
        (self.covered, self.node) = (at..at, ROOT);
    }

    fn push(&mut self, piece: Piece) -> Result<()> {
        self.budget.grow(&mut self.pieces, 1)?;
        self.pieces.push(piece);
        Ok(())
    }

    fn add(&mut self, packed: u32) -> Result<()> {
        let ((id, mut length), is_within_word) = (unpack(packed % IS_SUFFIX), !self.covered.is_empty());
        // A word may itself begin with the indicator.
        if packed & IS_SUFFIX != 0 && !is_within_word {
            length += self.model.suffix_indicator.len();
        }
        let span = self.covered.end..self.covered.end + length;
        self.text.get(span.clone()).ok_or_else(damaged)?;
        self.covered.end = span.end;
        self.push(Piece { id, span, is_within_word })
    }

    /// Makes the current word, which goes up to `end`, one unknown token.
    fn give_up(&mut self, end: usize) -> Result<()> {
        self.pieces.truncate(self.settled);
        self.settled += 1;
        self.push(Piece { id: self.model.unknown_id, span: self.covered.start..end, is_within_word: false })
    }

    /// Adds the pieces that are certain and follows the node's link, if it has one.
    fn follow_link(&mut self) -> Result<bool> {
        let model = self.model;
        let &(link, place) = model.failures.get(self.node as usize).ok_or_else(damaged)?;
        if let Some(piece) = model.trie.value(self.node) {
            self.add(piece)?;
        } else if link == NO_LINK {
            return Ok(false);
        } else {
            let (start, count) = unpack(place);
            let pieces =
                model.certain_pieces.get(start as usize..start as usize + count).ok_or_else(damaged)?;
            pieces.iter().try_for_each(|&piece| self.add(piece))?;
        }
        self.node = link;
        Ok(true)
    }

    /// Goes on by these bytes, if the vocabulary allows it.
    fn advance(&mut self, bytes: &[u8]) -> Result<bool> {
        loop {
            if let Some(node) = self.model.trie.walk(self.node, bytes) {
                self.node = node;
                return Ok(true);
            }
            if !self.follow_link()? {
                return Ok(false);
            }
        }
    }

    /// Adds the pieces that are still open when a word ends.
    fn end_word(&mut self, end: usize) -> Result<()> {
        let model = self.model;
        if self.node == ROOT {
            return Ok(());
        }
        if self.node == model.suffix_root && self.pieces.len() == self.settled {
            match model.indicator_pieces[..] {
                [only] if unpack(only % IS_SUFFIX).0 == model.unknown_id => return self.give_up(end),
                _ => model.indicator_pieces.iter().try_for_each(|&piece| self.add(piece))?,
            }
        }
        while self.node != model.suffix_root && self.node != model.punctuation_end {
            if !self.follow_link()? {
                return self.give_up(end);
            }
        }
        self.settled = self.pieces.len();
        Ok(())
    }

    fn one_word(&mut self) -> Result<()> {
        let end = self.text.len();
        if end > self.model.max_word_bytes as usize {
            return self.give_up(end);
        }
        for byte in self.text.chunks(1) {
            if !self.advance(byte)? {
                return self.give_up(end);
            }
        }
        self.end_word(end)
    }

    fn all_words(&mut self) -> Result<()> {
        let (text, mut at, mut last_seen) = (self.text, 0, None);
        while at < text.len() {
            let start = at;
            self.begin_word(start);
            // The character that the trie cannot take, and the one that was looked at before it.
            let (before, character, length) = loop {
                if at == text.len() {
                    return self.end_word(at);
                }
                let (character, length) = utf8(&text[at..]);
                let before = std::mem::replace(&mut last_seen, character);
                let fits = (at + length - start) as i64 <= self.model.max_word_bytes;
                if !(fits && self.advance(&text[at..at + length])?) {
                    break (before, character, length);
                }
                at += length;
            };
            if is_space(character) || stands_alone(character) || stands_alone(before) {
                self.end_word(at)?;
                if is_space(character) {
                    at += length;
                } else if at == start {
                    at += length;
                    self.give_up(at)?;
                }
            } else {
                at = self.skip_word(at + length)?;
            }
        }
        Ok(())
    }

    /// Gives up on a word that goes on at `at`, and returns where the next one may begin.
    fn skip_word(&mut self, mut at: usize) -> Result<usize> {
        loop {
            let (character, length) = utf8(&self.text[at..]);
            if length == 0 || is_space(character) || stands_alone(character) {
                self.give_up(at)?;
                return Ok(if is_space(character) { at + length } else { at });
            }
            at += length;
        }
    }
}

fn tokenize(_: &Attrs) -> Result<Kernel> {
    let model = model_input(1, Model::read);
    kernel(move |inputs| {
        let (model, mut ids, mut spelled) = (&*model(inputs)?, Column::new(DType::I64), Vec::new());
        let tokens =
            Tokens::of_rows(string_vector(inputs, 0)?, [DType::String, DType::I64], |text, tokens| {
                let (pieces, budget) = (Vec::new(), Budget::default());
                let mut walk = Walk { model, text, pieces, budget, settled: 0, covered: 0..0, node: ROOT };
                if model.splits_words { walk.all_words() } else { walk.one_word() }?;
                for Piece { id, span, is_within_word } in walk.pieces {
                    spelled.clear();
                    spelled.extend(if is_within_word { &model.suffix_indicator[..] } else { &[] });
                    spelled.extend(if id == model.unknown_id {
                        &model.unknown_token
                    } else {
                        &text[span.clone()]
                    });
                    tokens.push(&spelled, span)?;
                    ids.push_int(id.into())?;
                }
                Ok(())
            });
        let [values, splits, starts, ends] = tokens?.finish(DType::I64)?;
        Ok([values, ids.into_vector()?, splits, starts, ends])
    })
}

fn detokenize(_: &Attrs) -> Result<Kernel> {
    let model = model_input(2, Model::read);
    kernel(move |inputs| {
        let (model, mut appender) = (model(inputs)?, Appender::default());
        join_rows(&inputs.int_vector(0)?, inputs, 1, |ids| {
            let vocabulary = model.vocabulary.as_ref();
            let vocabulary =
                vocabulary.ok_or_else(|| invalid!("its model was made without `support_detokenization`"))?;
            let mut text = Vec::new();
            for (index, &id) in ids.iter().enumerate() {
                let (piece, is_suffix) = entry(vocabulary, id)?;
                match (index, is_suffix) {
                    (0, true) => appender.append(&mut text, &model.suffix_indicator)?,
                    (1.., false) => appender.append(&mut text, b" ")?,
                    _ => {}
                }
                appender.append(&mut text, piece)?;
            }
            Ok(text)
        })
    })
}
