//! From a text to tokens and back.

use std::ops::Range;

use memchr::memmem;
use prost::Message;
use tf2hlo_tensor::memory::Budget;

use super::normalizer::{Normalized, Normalizer, valid_character};
use super::proto::{Algorithm, Kind, ModelProto};
use super::trie::Trie;
use super::unigram::Unigram;
use super::vocabulary::{Cut, Vocabulary};
use super::{SPACE_MARK, bpe};
use crate::prelude::*;
use crate::text::column::Appender;

#[derive(Clone)]
pub struct Token<'a> {
    pub id: u32,
    /// For the unknown id, the text that it stands for.
    pub piece: &'a [u8],
    /// The bytes of the original text that it comes from.
    pub span: Range<usize>,
}

enum Cutter {
    Unigram(Unigram),
    BytePairs,
    Words,
    Characters,
}

pub struct Model {
    pub vocabulary: Vocabulary,
    cutter: Cutter,
    normalizer: Normalizer,
    /// It is applied to a decoded text.
    denormalizer: Option<Normalizer>,
    pub start_piece: Vec<u8>,
    pub end_piece: Vec<u8>,
    /// What the unknown piece decodes to.
    unknown_text: Vec<u8>,
}

impl Model {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let proto = ModelProto::decode(bytes).map_err(|error| invalid!("{error}"))?;
        let trainer = proto.trainer.unwrap_or_default();
        let vocabulary = Vocabulary::new(proto.pieces, trainer.byte_fallback)?;
        let denormalizer = proto.denormalizer.filter(|spec| !spec.character_map.is_empty());
        let or = |given: Vec<u8>, default: &str| if given.is_empty() { default.into() } else { given };
        Ok(Self {
            cutter: match trainer.algorithm() {
                Algorithm::Unigram => Cutter::Unigram(Unigram::new(&vocabulary)),
                Algorithm::BytePairs => Cutter::BytePairs,
                Algorithm::Words => Cutter::Words,
                Algorithm::Characters => Cutter::Characters,
            },
            vocabulary,
            normalizer: Normalizer::new(proto.normalizer.unwrap_or_default(), trainer.space_is_suffix)?,
            denormalizer: denormalizer.map(|spec| Normalizer::new(spec, false)).transpose()?,
            start_piece: or(trainer.start_piece, "<s>"),
            end_piece: or(trainer.end_piece, "</s>"),
            unknown_text: trainer.unknown_text.unwrap_or_else(|| " \u{2047} ".into()),
        })
    }

    /// The token that marks the start or the end of a text.
    pub fn marker<'a>(&self, piece: &'a [u8]) -> Result<Token<'a>> {
        let id = self.vocabulary.id(piece);
        ensure!(id != self.vocabulary.unknown, "its model has no piece `{}`", String::from_utf8_lossy(piece));
        Ok(Token { id, piece, span: 0..0 })
    }

    pub fn normalize(&self, text: &[u8]) -> Result<Normalized> {
        self.normalizer.apply(text, &self.vocabulary.user_defined)
    }

    fn cut(&self, text: &[u8]) -> Result<Cut> {
        let vocabulary = &self.vocabulary;
        let whole = |part: &[u8]| (part.len(), vocabulary.id(part));
        match &self.cutter {
            Cutter::Unigram(unigram) => unigram.cut(vocabulary, text),
            Cutter::BytePairs => bpe::cut(vocabulary, text),
            Cutter::Words => {
                let bounds = [0].into_iter().chain(memmem::find_iter(text, SPACE_MARK)).chain([text.len()]);
                Ok(bounds.dedup().tuple_windows().map(|(start, end)| whole(&text[start..end])).collect())
            }
            Cutter::Characters => Ok(vocabulary.symbols(text).map(|(symbol, _)| whole(symbol)).collect()),
        }
    }

    pub fn encode<'a>(&'a self, normalized: &'a Normalized) -> Result<Vec<Token<'a>>> {
        let (vocabulary, unknown) = (&self.vocabulary, self.vocabulary.unknown);
        let (mut tokens, mut budget, mut at) = (Vec::new(), Budget::default(), 0);
        let falls_back = !vocabulary.bytes.is_empty();
        // Unless they are spelled in bytes, unknown neighbours are one token.
        let cut = self.cut(&normalized.text)?.into_iter().coalesce(|left, right| {
            let are_one = !falls_back && left.1 == unknown && right.1 == unknown;
            if are_one { Ok((left.0 + right.0, unknown)) } else { Err((left, right)) }
        });
        for (length, id) in cut {
            let piece = &normalized.text[at..at + length];
            let is_control = vocabulary.piece(id).kind() == Kind::Control;
            ensure!(!is_control, "the text has the control piece `{}`", String::from_utf8_lossy(piece));
            let span = normalized.origins[at]..normalized.origins[at + length];
            budget.grow(&mut tokens, length)?;
            if falls_back && id == unknown {
                // The last byte stands for the whole character.
                tokens.extend(piece.iter().zip(1..).map(|(&byte, count)| {
                    let id = vocabulary.bytes[usize::from(byte)];
                    let end = if count == length { span.end } else { span.start };
                    Token { id, piece: vocabulary.piece(id).text(), span: span.start..end }
                }));
            } else {
                tokens.push(Token { id, piece, span });
            }
            at += length;
        }
        Ok(tokens)
    }

    pub fn decode(&self, tokens: &[Token]) -> Result<Vec<u8>> {
        let (vocabulary, spec) = (&self.vocabulary, &self.normalizer.spec);
        let kind = |token: &Token| vocabulary.piece(token.id).kind();
        let (mut text, mut appender) = (Vec::new(), Appender::default());
        for run in tokens.chunk_by(|left, right| kind(left) == Kind::Byte && kind(right) == Kind::Byte) {
            let Token { id, mut piece, .. } = run[0];
            match kind(&run[0]) {
                Kind::Control => {}
                Kind::Unknown if piece == vocabulary.piece(id).text() => {
                    appender.append(&mut text, &self.unknown_text)?
                }
                Kind::Unknown => appender.append(&mut text, piece)?,
                Kind::Byte => {
                    let byte = |token: &Token| vocabulary.bytes.iter().position(|&id| id == token.id);
                    let bytes = run.iter().filter_map(byte).map(|byte| byte as u8).collect_vec();
                    let mut rest = &bytes[..];
                    while !rest.is_empty() {
                        let (character, length) = valid_character(rest);
                        appender.append(&mut text, character)?;
                        rest = &rest[length..];
                    }
                }
                Kind::Normal | Kind::UserDefined | Kind::Unused => {
                    if text.is_empty() && (spec.adds_space() || spec.removes_extra_spaces()) {
                        piece = piece.strip_prefix(SPACE_MARK).unwrap_or(piece);
                    }
                    while let Some(at) = memmem::find(piece, SPACE_MARK) {
                        appender.append(&mut text, &piece[..at])?;
                        appender.append(&mut text, b" ")?;
                        piece = &piece[at + SPACE_MARK.len()..];
                    }
                    appender.append(&mut text, piece)?;
                }
            }
        }
        match &self.denormalizer {
            Some(denormalizer) => Ok(denormalizer.apply(&text, &Trie::default())?.text),
            None => Ok(text),
        }
    }
}
