//! The pieces of a model, by id and by text.

use rustc_hash::FxHashMap;

use super::proto::{Kind, Piece};
use super::trie::Trie;
use crate::prelude::*;

/// The length in bytes and the id of each piece of a text, in order.
pub type Cut = Vec<(usize, u32)>;

pub struct Vocabulary {
    pub pieces: Vec<Piece>,
    /// The pieces that a text can be cut into.
    ordinary: FxHashMap<Vec<u8>, u32>,
    /// Controls, bytes and the unknown piece.
    reserved: FxHashMap<Vec<u8>, u32>,
    pub user_defined: Trie,
    pub unknown: u32,
    /// The id of each byte, or none at all if the model does not fall back on bytes.
    pub bytes: Vec<u32>,
}

impl Vocabulary {
    pub fn new(pieces: Vec<Piece>, byte_fallback: bool) -> Result<Self> {
        let (mut ordinary, mut reserved, mut user_defined) =
            <(FxHashMap<_, _>, FxHashMap<_, _>, Trie)>::default();
        for (piece, id) in pieces.iter().zip(0..) {
            ensure!(!piece.text().is_empty(), "piece {id} is empty");
            let ids = match piece.kind() {
                Kind::Normal | Kind::UserDefined | Kind::Unused => &mut ordinary,
                Kind::Unknown | Kind::Control | Kind::Byte => &mut reserved,
            };
            ensure!(ids.insert(piece.text().to_vec(), id).is_none(), "piece {id} repeats another");
            if piece.kind() == Kind::UserDefined {
                user_defined.insert(piece.text(), id);
            }
        }
        let of_kind = |kind| pieces.iter().positions(move |piece| piece.kind() == kind);
        let unknown = of_kind(Kind::Unknown).exactly_one();
        let unknown =
            unknown.map_err(|_| invalid!("it must have exactly one piece for what is unknown"))? as u32;
        // In hexadecimal, the names sort as the bytes do.
        let bytes = of_kind(Kind::Byte).sorted_by_key(|&id| pieces[id].text()).collect_vec();
        let names =
            (0..if byte_fallback { 256 } else { 0 }).map(|byte| format!("<0x{byte:02X}>").into_bytes());
        ensure!(
            names.eq(bytes.iter().map(|&id| pieces[id].text())),
            "it must have a piece for every byte with `byte_fallback`, and for none without"
        );
        let bytes = bytes.into_iter().map(|id| id as u32).collect();
        Ok(Self { pieces, ordinary, reserved, user_defined, unknown, bytes })
    }

    /// `id` is one that this vocabulary gave.
    pub fn piece(&self, id: u32) -> &Piece {
        &self.pieces[id as usize]
    }

    pub fn id(&self, text: &[u8]) -> u32 {
        self.reserved.get(text).copied().or_else(|| self.ordinary_id(text)).unwrap_or(self.unknown)
    }

    pub fn ordinary_id(&self, text: &[u8]) -> Option<u32> {
        self.ordinary.get(text).copied()
    }

    /// The smallest parts of a text, which are characters and the user's own pieces, and which are the latter.
    pub fn symbols<'a>(&self, mut text: &'a [u8]) -> impl Iterator<Item = (&'a [u8], bool)> {
        std::iter::from_fn(move || {
            let own = self.user_defined.longest_prefix(text);
            let symbol = text.split_off(..own.or(character_length(text))?)?;
            Some((symbol, own.is_some()))
        })
    }
}

/// The length of the first character, by its first byte alone.
pub fn character_length(text: &[u8]) -> Option<usize> {
    Some((text.first()?.leading_ones() as usize).clamp(1, 4).min(text.len()))
}
