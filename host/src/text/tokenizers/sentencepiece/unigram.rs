//! The unigram model cuts a text into the pieces whose scores have the highest sum.

use tf2hlo_tensor::memory;

use super::proto::Kind;
use super::trie::Trie;
use super::vocabulary::{Cut, Vocabulary, character_length};
use crate::prelude::*;

/// How much less an unknown character scores than the worst piece.
const UNKNOWN_PENALTY: f32 = 10.0;

pub struct Unigram {
    pieces: Trie,
    unknown_score: f32,
    /// No less than the least positive float.
    best_score: f32,
}

/// The last piece of the best way to cut the text up to some byte.
#[derive(Clone, Copy, Default)]
struct Best {
    score: f32,
    id: u32,
    /// Zero until a way is found.
    length: usize,
}

impl Unigram {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let (mut pieces, mut worst, mut best) = (Trie::default(), f32::MAX, f32::MIN_POSITIVE);
        for (piece, id) in vocabulary.pieces.iter().zip(0..) {
            if matches!(piece.kind(), Kind::Normal | Kind::UserDefined) {
                pieces.insert(piece.text(), id);
            }
            if piece.kind() == Kind::Normal {
                (worst, best) = (worst.min(piece.score), best.max(piece.score));
            }
        }
        Self { pieces, unknown_score: worst - UNKNOWN_PENALTY, best_score: best }
    }

    /// Ties depend on rounding, so each sum has the precision that it has in SentencePiece.
    pub fn cut(&self, vocabulary: &Vocabulary, text: &[u8]) -> Result<Cut> {
        let (mut best, mut start) = (memory::filled(Best::default(), text.len() + 1)?, 0);
        while let Some(width) = character_length(&text[start..]) {
            let before = best[start].score;
            let mut offer = |length: usize, id, score: f64| {
                let known = &mut best[start + length];
                if known.length == 0 || score > f64::from(known.score) {
                    *known = Best { score: score as f32, id, length };
                }
            };
            let mut is_known = false;
            for (length, id) in self.pieces.prefixes(&text[start..]) {
                let piece = vocabulary.piece(id);
                let score = match piece.kind() {
                    Kind::UserDefined => f64::from(length as f32 * self.best_score) - 0.1,
                    _ => piece.score.into(),
                };
                offer(length, id, score + f64::from(before));
                is_known |= length == width;
            }
            if !is_known {
                offer(width, vocabulary.unknown, (self.unknown_score + before).into());
            }
            start += width;
        }
        let (mut cut, mut end) = (Vec::new(), text.len());
        while end > 0 {
            let Best { id, length, .. } = best[end];
            cut.push((length, id));
            end -= length;
        }
        cut.reverse();
        Ok(cut)
    }
}
