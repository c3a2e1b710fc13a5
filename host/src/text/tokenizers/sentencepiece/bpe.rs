//! Byte-pair encoding starts from characters, and keeps merging the two neighbours that make the best piece.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use tf2hlo_tensor::memory;

use super::proto::Kind;
use super::vocabulary::{Cut, Vocabulary};
use crate::prelude::*;

/// A part of the text. It is kept at the position of its first byte.
#[derive(Clone, Copy, Default)]
struct Symbol {
    /// Zero once it is merged into the one before.
    length: usize,
    previous: Option<usize>,
    /// The user's own pieces are never merged.
    is_frozen: bool,
}

#[derive(PartialEq)]
struct Score(f32);

impl Eq for Score {}

impl Ord for Score {
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero makes a negative zero positive.
        (self.0 + 0.0).total_cmp(&(other.0 + 0.0))
    }
}

impl PartialOrd for Score {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Merger<'a> {
    vocabulary: &'a Vocabulary,
    text: &'a [u8],
    symbols: Vec<Symbol>,
    /// The start and the end of each possible merge. Of equal scores, the leftmost comes first.
    merges: BinaryHeap<(Score, Reverse<usize>, usize)>,
    /// For each piece that is marked as unused, the length of the left part that it was last made from.
    unused: FxHashMap<u32, usize>,
}

impl Merger<'_> {
    /// The symbol after the one at `left` and where it ends, if the two may merge.
    fn neighbour(&self, left: usize) -> Option<(usize, usize)> {
        let first = self.symbols[left];
        let right = left + first.length;
        let second = self.symbols.get(right)?;
        (first.length > 0 && !first.is_frozen && !second.is_frozen).then_some((right, right + second.length))
    }

    fn consider(&mut self, left: usize) {
        let Some((right, end)) = self.neighbour(left) else { return };
        let Some(id) = self.vocabulary.ordinary_id(&self.text[left..end]) else { return };
        let piece = self.vocabulary.piece(id);
        self.merges.push((Score(piece.score), Reverse(left), end));
        if piece.kind() == Kind::Unused {
            self.unused.insert(id, right - left);
        }
    }
}

pub fn cut(vocabulary: &Vocabulary, text: &[u8]) -> Result<Cut> {
    let symbols = memory::filled(Symbol::default(), text.len())?;
    let merges = memory::reserved(text.len())?.into();
    let mut merger = Merger { vocabulary, text, symbols, merges, unused: FxHashMap::default() };
    let (mut previous, mut at) = (None, 0);
    for (symbol, is_frozen) in vocabulary.symbols(text) {
        merger.symbols[at] = Symbol { length: symbol.len(), previous, is_frozen };
        previous.into_iter().for_each(|left| merger.consider(left));
        (previous, at) = (Some(at), at + symbol.len());
    }
    while let Some((_, Reverse(left), end)) = merger.merges.pop() {
        // Either part may have merged with another since.
        let Some((right, _)) = merger.neighbour(left).filter(|&(_, now)| now == end) else { continue };
        (merger.symbols[left].length, merger.symbols[right].length) = (end - left, 0);
        if let Some(next) = merger.symbols.get_mut(end) {
            next.previous = Some(left);
        }
        merger.symbols[left].previous.into_iter().chain([left]).for_each(|left| merger.consider(left));
    }
    let (mut cut, mut pending) = (Vec::new(), Vec::new());
    for (start, symbol) in merger.symbols.iter().enumerate().filter(|(_, symbol)| symbol.length > 0) {
        pending.push(&text[start..start + symbol.length]);
        // An unused piece comes apart again.
        while let Some(part) = pending.pop() {
            let id = vocabulary.id(part);
            match merger.unused.get(&id) {
                Some(&left) => pending.extend([&part[left..], &part[..left]]),
                None => cut.push((part.len(), id)),
            }
        }
    }
    Ok(cut)
}
