//! FarmHash's `Fingerprint64`. The `farmhash` crate's differs from it at 128, 192, 256, ... bytes.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);

/// The little-endian number in up to eight bytes.
pub fn load(bytes: &[u8]) -> Word {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    Wrapping(u64::from_le_bytes(word))
}

fn rotate(x: Word, bits: u32) -> Word {
    Wrapping(x.0.rotate_right(bits))
}

pub fn mix(x: Word) -> Word {
    x ^ (x >> 47)
}

fn combine(u: Word, v: Word, factor: Word) -> Word {
    mix((v ^ mix((u ^ v) * factor)) * factor) * factor
}

pub fn fingerprint(text: &[u8]) -> u64 {
    let (n, length) = (text.len(), Wrapping(text.len() as u64));
    let (word, byte) = (|at: usize| load(&text[at..at + 8]), |at: usize| load(&text[at..=at]));
    let factor = K2 + length + length;
    // Four words become two, which `combine` takes.
    let fold = |a: Word, b: Word, c: Word, d: Word, salt: Word| {
        (rotate(a + b, 43) + rotate(c, 30) + d, a + rotate(b + salt, 18) + c)
    };
    let ends = |first: Word| fold(word(0) * first, word(8), word(n - 8) * factor, word(n - 16) * K2, K2);
    let hash = match n {
        0 => K2,
        1..4 => mix(((byte(0) + (byte(n / 2) << 8)) * K2) ^ ((length + (byte(n - 1) << 2)) * K0)) * K2,
        4..8 => combine(length + (load(&text[..4]) << 3), load(&text[n - 4..]), factor),
        8..=16 => {
            let (a, b) = (word(0) + K2, word(n - 8));
            combine(rotate(b, 37) * factor + a, (rotate(a, 25) + b) * factor, factor)
        }
        17..=32 => {
            let (u, v) = ends(K1);
            combine(u, v, factor)
        }
        33..=64 => {
            let (u, v) = ends(K2);
            let (c, d) = ((u + word(n - 32)) * factor, (combine(u, v, factor) + word(n - 24)) * factor);
            let (u, v) = fold(word(16) * factor, word(24), c, d, word(0) * K2);
            combine(u, v, factor)
        }
        _ => long(text),
    };
    hash.0
}

struct State {
    x: Word,
    y: Word,
    z: Word,
    v: [Word; 2],
    w: [Word; 2],
}

impl State {
    /// Takes in 64 bytes.
    fn absorb(&mut self, block: &[u8], factor: Word, weight: Word) {
        let words: [Word; 8] = std::array::from_fn(|index| load(&block[8 * index..][..8]));
        let half = |words: &[Word], a: Word, b: Word| {
            let (first, sum) = (a + words[0], a + words[0] + words[1] + words[2]);
            [sum + words[3], rotate(b + first + words[3], 21) + rotate(sum, 44) + first]
        };
        let Self { x, y, z, v, w } = *self;
        let x = (rotate(x + y + v[0] + words[1], 37) * factor) ^ (w[1] * weight);
        let y = rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5];
        let z = rotate(z + w[0], 33) * factor;
        let (v, w) = (half(&words[..4], v[1] * factor, x + w[0]), half(&words[4..], z + w[1], y + words[2]));
        *self = Self { x: z, y, z: x, v, w };
    }
}

fn long(text: &[u8]) -> Word {
    let (seed, offset, zeros) = (Wrapping(81), Wrapping(113), [Wrapping(0); 2]);
    let y = seed * K1 + offset;
    let mut state =
        State { x: seed * K2 + load(&text[..8]), y, z: mix(y * K2 + offset) * K2, v: zeros, w: zeros };
    // The last block is the last 64 bytes, and may overlap the one before.
    let blocks = text[..text.len() - 1].chunks_exact(64);
    let rest = Wrapping(blocks.remainder().len() as u64);
    blocks.for_each(|block| state.absorb(block, K1, Wrapping(1)));
    let factor = K1 + ((state.z & Wrapping(0xff)) << 1);
    state.w[0] += rest;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    state.absorb(&text[text.len() - 64..], factor, Wrapping(9));
    let State { x, y, z, v, w } = state;
    combine(combine(v[0], w[0], factor) + mix(y) * K0 + z, combine(v[1], w[1], factor) + x, factor)
}
