//! Bringing a row of the left factor into the layout of the weights.

use super::format::{Format, ROUNDER};
use super::terms::{Terms, Words};
use crate::PANEL;
use crate::activation::clamp;
use crate::simd::*;

/// The length of a converted row: its words, and then a line that starts with its scale and its zero.
pub fn length<S: Simd, T: Terms<S>>(words: usize) -> usize {
    words * T::PARTS + PANEL
}

#[inline(always)]
pub fn convert<S: Simd, T: Terms<S>>(simd: S, format: Format, row: &[f32], out: &mut [f32]) {
    let (lines, rest) = row.as_chunks::<PANEL>();
    let mut last = [0.0; PANEL];
    if !rest.is_empty() {
        last[..rest.len()].copy_from_slice(rest);
    }
    let [scale, factor, zero] = match format {
        Format::Int8 => range(simd, lines, &last),
        _ => [1.0, 1.0, 128.0],
    };
    let (words, ending) = out.split_at_mut(out.len() - PANEL);
    (ending[0], ending[1]) = (scale, f32::from_bits(zero as u32));
    for (block, out) in words.chunks_exact_mut(T::PARTS * PANEL).enumerate() {
        let mut parts = [Words::splat(simd, 0); 4];
        for term in 0..T::COUNT {
            let index = block * T::COUNT + term;
            let x = match lines.get(index) {
                Some(line) => Line::from_slice(simd, line),
                None if index == lines.len() => Line::from_slice(simd, &last),
                None => Line::splat(simd, 0.0),
            };
            parts[term % T::PARTS] |= if T::COUNT == 4 {
                let rounded = clamp(simd, x.mul_add(factor, ROUNDER + zero), [ROUNDER, ROUNDER + 255.0]);
                (rounded.to_bits() & 0xff) << (term / T::PARTS * T::PARTS * 8) as u32
            } else {
                let bits = x.to_bits();
                let rounded = Line::from_bits((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff_0000);
                let rounded = x.simd_eq(x).select(rounded, Line::splat(simd, f32::NAN)).to_bits();
                if T::PARTS == 1 && term == 0 { rounded >> 16 } else { rounded }
            };
        }
        for part in 0..T::PARTS {
            Line::from_bits(parts[part]).store_slice(&mut out[part * PANEL..][..PANEL]);
        }
    }
}

/// The step between 256 levels that span the row and zero, its reciprocal, and the level of zero.
#[inline(always)]
fn range<S: Simd>(simd: S, lines: &[[f32; PANEL]], last: &[f32; PANEL]) -> [f32; 3] {
    let x = Line::from_slice(simd, last);
    // `largest` is taken of the bits, so that NaN wins.
    let (mut low, mut high, mut largest) = (x, x, x.abs().to_bits());
    for line in lines {
        let x = Line::from_slice(simd, line);
        (low, high, largest) = (low.min(x), high.max(x), largest.max(x.abs().to_bits()));
    }
    let (low, high) = (low.reduce_min().min(0.0), high.reduce_max().max(0.0));
    match high / 255.0 - low / 255.0 {
        _ if largest.reduce_max() >= f32::INFINITY.to_bits() => [f32::NAN, 0.0, 0.0],
        step if step < f32::MIN_POSITIVE => [0.0; 3],
        step => [step, step.recip(), (-low / step).round_ties_even()],
    }
}
