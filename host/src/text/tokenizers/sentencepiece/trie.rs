//! A trie of pieces, for finding those that a text starts with.

use rustc_hash::FxHashMap;

/// A node is a number, and the root is zero.
#[derive(Default)]
pub struct Trie {
    /// From a node and a byte to the next node, and the id of the piece that ends there.
    edges: FxHashMap<(u32, u8), (u32, Option<u32>)>,
}

impl Trie {
    pub fn insert(&mut self, piece: &[u8], id: u32) {
        let mut node = 0;
        for (&byte, length) in piece.iter().zip(1..) {
            let new = self.edges.len() as u32 + 1;
            let (next, ends) = self.edges.entry((node, byte)).or_insert((new, None));
            if length == piece.len() {
                *ends = Some(id);
            }
            node = *next;
        }
    }

    /// The length and the id of each piece that the text starts with, shortest first.
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = (usize, u32)> {
        let ends = text.iter().scan(0, |node, &byte| {
            let &(next, ends) = self.edges.get(&(*node, byte))?;
            *node = next;
            Some(ends)
        });
        ends.zip(1..).filter_map(|(id, length)| Some((length, id?)))
    }

    pub fn longest_prefix(&self, text: &[u8]) -> Option<usize> {
        self.prefixes(text).last().map(|(length, _)| length)
    }
}
