//! The layout of weights that have fewer than 32 bits.
//!
//! A panel is a list of lines of 16 words, one word for each column. A word holds two or four terms of its
//! column's sum, the first in its lowest bits. Those terms lie 16 apart, so that the other factor, which is a
//! row of f32, can be brought into the same layout without moving a number to another lane.

use crate::{PANEL, threads};

/// The type in which a dense kernel keeps its weights and multiplies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    F32,
    /// Both factors are rounded to bf16, and the sums are f32.
    Bf16,
    /// Each column of the weights is scaled to the integers from -127 to 127, and each row of the other factor
    /// is scaled and shifted to those from 0 to 255. The sums are exact. A row with NaN or infinity gives NaN.
    Int8,
    /// Both factors hold only integers from -128 to 127, and each exact sum is rounded once.
    Integers,
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [Self::F32, Self::Bf16, Self::Int8, Self::Integers];
    /// With more terms, a sum of 8-bit products may overflow.
    pub const MAX_DEPTH: usize = 1 << 16;

    /// Unless it is f32.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::F32 => None,
            Self::Bf16 => Some("bf16"),
            Self::Int8 | Self::Integers => Some("int8"),
        }
    }

    /// How many terms a word holds.
    pub(crate) fn terms(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::Bf16 => 2,
            Self::Int8 | Self::Integers => 4,
        }
    }

    /// The lines that hold a panel's terms. They are filled up with zeros to a multiple of 16.
    pub(crate) fn words(self, depth: usize) -> usize {
        depth.div_ceil(self.terms()).next_multiple_of(PANEL)
    }

    /// All the lines of a panel. Integers are followed by each column's scale, as f32, and by its sum.
    pub fn lines(self, depth: usize) -> usize {
        self.words(depth) + if self.terms() == 4 { 2 } else { 0 }
    }

    /// Fills `[panels, lines, 16]` from what [`crate::Matrix::pack`] gave, which must be finite.
    pub fn narrow(self, packed: &[f32], depth: usize, out: &mut [u32]) {
        let from = packed.as_chunks::<PANEL>().0.chunks(depth);
        let panels = from.zip(out.as_chunks_mut::<PANEL>().0.chunks_mut(self.lines(depth)));
        threads::prepare(panels, packed.len(), |(from, to)| self.narrow_panel(from, to));
    }

    fn narrow_panel(self, from: &[[f32; PANEL]], to: &mut [[u32; PANEL]]) {
        let (terms, mut scales, mut sums) = (self.terms(), [1.0_f32; PANEL], [0_i32; PANEL]);
        if self == Self::Int8 {
            let largest = from
                .iter()
                .fold([0.0_f32; PANEL], |most, line| std::array::from_fn(|n| most[n].max(line[n].abs())));
            scales = largest.map(|largest| (largest / 127.0).max(f32::MIN_POSITIVE));
        }
        to.fill([0; PANEL]);
        for (term, line) in from.iter().enumerate() {
            let (words, shift) =
                (&mut to[term / PANEL / terms * PANEL + term % PANEL], term / PANEL % terms * 32 / terms);
            for n in 0..PANEL {
                words[n] |= if self == Self::Bf16 {
                    let bits = line[n].to_bits();
                    (bits + 0x7fff + (bits >> 16 & 1)) >> 16
                } else {
                    let integer = ((line[n] / scales[n] + ROUNDER).to_bits() as u8).cast_signed();
                    sums[n] += i32::from(integer);
                    u32::from(integer.cast_unsigned())
                } << shift;
            }
        }
        if let [.., last_but_one, last] = to
            && terms == 4
        {
            (*last_but_one, *last) = (scales.map(f32::to_bits), sums.map(i32::cast_unsigned));
        }
    }
}

/// Adding this rounds a small number to an integer, and leaves that in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;
