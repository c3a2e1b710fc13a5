//! Compression that gives the very bytes of zlib 1.3, set up as TensorFlow's libpng sets it up.
//!
//! The format leaves the choice of matches, blocks and codes to the compressor. Rust's crates choose
//! otherwise than zlib, so a PNG from them has TensorFlow's pixels but not its bytes.

mod blocks;
mod huffman;
mod matches;

use tf2hlo_tensor::memory;

use crate::Result;
use blocks::Blocks;

/// The farthest that a match can reach back. zlib holds twice this much of the data at a time.
const WINDOW: usize = 1 << 15;
const ADLER_MODULUS: u64 = 65521;

/// The data, and how libpng hands it over.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub data: &'a [u8],
    /// It comes this many bytes at a time, which decides when the window moves on.
    pub row: usize,
    /// Filtered rows are small differences, for which matches of under 6 bytes do not pay.
    pub is_filtered: bool,
}

impl Source<'_> {
    /// How much has been read after one more read, if the window starts at `base`.
    fn read_on(self, read: usize, base: usize) -> usize {
        (read + 1).next_multiple_of(self.row).min(base + 2 * WINDOW)
    }
}

/// `level` is from 0 to 9.
pub fn compress(source: Source, level: usize) -> Result<Vec<u8>> {
    let data = source.data;
    let mut stream = memory::reserved(data.len() + data.len() / 8 + 64)?;
    // libpng declares the least window that holds all the data.
    let window_bits = data.len().next_power_of_two().clamp(256, WINDOW).ilog2() as u16;
    let effort: u16 = [0, 0, 1, 1, 1, 1, 2, 3, 3, 3][level];
    let header = (window_bits - 8) << 12 | 8 << 8 | effort << 6;
    stream.extend((header + 31 - header % 31).to_be_bytes());
    let mut blocks = Blocks::new(data, stream);
    match level {
        0 => store(source, &mut blocks),
        _ => matches::find(source, level, &mut blocks),
    }
    let mut stream = blocks.finish();
    stream.extend(adler32(data).to_be_bytes());
    Ok(stream)
}

/// Without compression, a block ends whenever a read brings it to the size of the window.
fn store(source: Source, blocks: &mut Blocks) {
    let (mut base, mut start, mut read) = (0, 0, 0);
    while read < source.data.len() {
        if (read + 1).next_multiple_of(source.row) > base + 2 * WINDOW && start >= base + WINDOW {
            base += WINDOW;
        }
        read = source.read_on(read, base);
        if read - start >= WINDOW {
            let end = read.min(start + usize::from(u16::MAX));
            blocks.store(start..end, false);
            start = end;
        }
    }
    blocks.store(start..read, true);
}

fn adler32(data: &[u8]) -> u32 {
    let (low, high) = data.chunks(1 << 20).fold((1, 0), |sums, chunk| {
        let (low, high) = chunk
            .iter()
            .fold(sums, |(low, high), &byte| (low + u64::from(byte), high + low + u64::from(byte)));
        (low % ADLER_MODULUS, high % ADLER_MODULUS)
    });
    (high << 16 | low) as u32
}
