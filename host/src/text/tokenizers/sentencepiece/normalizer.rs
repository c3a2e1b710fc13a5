//! What SentencePiece does to a text before it cuts it: replacing characters, and marking spaces.

use tf2hlo_tensor::memory::Budget;

use super::SPACE_MARK;
use super::proto::NormalizerSpec;
use super::trie::Trie;
use crate::prelude::*;
use crate::text::encoding::utf8;
use crate::text::tokenizers::double_array::DoubleArray;
use crate::text::tokenizers::tokens::until_zero;

pub struct Normalizer {
    pub spec: NormalizerSpec,
    space_is_suffix: bool,
    /// Leads from what is replaced to a position in `replacements`.
    replaced: DoubleArray,
    replacements: Vec<u8>,
}

#[derive(Default)]
pub struct Normalized {
    pub text: Vec<u8>,
    /// Where in the original each byte comes from, and then the end, unless the text is empty.
    pub origins: Vec<usize>,
    budget: Budget,
}

impl Normalized {
    fn push(&mut self, bytes: &[u8], origin: usize) -> Result<()> {
        self.budget.grow(&mut self.text, bytes.len())?;
        self.budget.grow(&mut self.origins, bytes.len() + 1)?;
        self.text.extend(bytes);
        self.origins.resize(self.text.len(), origin);
        Ok(())
    }
}

/// The first character and its length. Each malformed byte gives the replacement character.
pub fn valid_character(text: &[u8]) -> (&[u8], usize) {
    match utf8(text) {
        (Some(_), length) => (&text[..length], length),
        (None, _) => ("\u{fffd}".as_bytes(), 1),
    }
}

impl Normalizer {
    pub fn new(mut spec: NormalizerSpec, space_is_suffix: bool) -> Result<Self> {
        let map = std::mem::take(&mut spec.character_map);
        let parts = match map.split_first_chunk() {
            Some((&size, rest)) => rest.split_at_checked(u32::from_le_bytes(size) as usize),
            None => map.is_empty().then_some(Default::default()),
        };
        let (units, replacements) = parts.ok_or_else(|| invalid!("its map of characters is cut short"))?;
        let replaced = DoubleArray::new(units.as_chunks().0);
        Ok(Self { spec, space_is_suffix, replaced, replacements: replacements.to_vec() })
    }

    /// What the start of the text becomes, and how many of its bytes that takes.
    fn replace<'a>(&'a self, text: &'a [u8], kept: &Trie) -> (&'a [u8], usize) {
        if let Some(length) = kept.longest_prefix(text) {
            return (&text[..length], length);
        }
        match self.replaced.prefixes(text).last() {
            Some((length, at)) => (until_zero(self.replacements.get(at..).unwrap_or_default()), length),
            None => valid_character(text),
        }
    }

    /// The pieces in `kept` are not replaced.
    pub fn apply(&self, text: &[u8], kept: &Trie) -> Result<Normalized> {
        let (squeezes, adds_space) = (self.spec.removes_extra_spaces(), self.spec.adds_space());
        let space = if self.spec.marks_spaces() { SPACE_MARK } else { b" " };
        let (mut out, mut at) = (Normalized::default(), 0);
        while squeezes && at < text.len() {
            let (b" ", length) = self.replace(&text[at..], kept) else { break };
            at += length;
        }
        if at == text.len() {
            return Ok(out);
        }
        if adds_space && !self.space_is_suffix {
            out.push(space, at)?;
        }
        let mut drops_spaces = squeezes;
        while at < text.len() {
            let (new, length) = self.replace(&text[at..], kept);
            let dropped = new.iter().take_while(|&&byte| drops_spaces && byte == b' ').count();
            for byte in new[dropped..].chunks(1) {
                out.push(if byte == b" " { space } else { byte }, at)?;
                drops_spaces = squeezes && byte == b" ";
            }
            at += length;
        }
        while squeezes && out.text.ends_with(space) {
            let length = out.text.len() - space.len();
            at = out.origins[length];
            out.text.truncate(length);
            out.origins.truncate(length);
        }
        if adds_space && self.space_is_suffix {
            out.push(space, at)?;
        }
        out.origins.push(at);
        Ok(out)
    }
}
