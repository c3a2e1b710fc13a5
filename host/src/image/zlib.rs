//! Compression by zlib itself, set up as TensorFlow's libpng sets it up.
//!
//! The format leaves the choice of matches, blocks and codes to the compressor. Rust's crates choose
//! otherwise than zlib, so a PNG from them has TensorFlow's pixels but not its bytes.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;

use libz_sys as z;
use tf2hlo_tensor::memory;

use crate::prelude::*;

const WINDOW_BITS: c_int = 15;
const MEMORY_LEVEL: c_int = 8;
/// libpng takes the output in pieces of this size, and writes a chunk for each.
pub const PIECE: usize = 8192;

/// `level` is from 0 to 9. The data come one row at a time, which decides where blocks end.
pub fn compress(data: &[u8], row: usize, level: usize, is_filtered: bool) -> Result<Vec<u8>> {
    let (mut out, mut piece) = (memory::reserved(data.len() + data.len() / 8 + 64)?, [0; PIECE]);
    let strategy = if is_filtered { z::Z_FILTERED } else { z::Z_DEFAULT_STRATEGY };
    // Null pointers ask for zlib's own allocator, but the struct's Rust type does not allow them.
    let mut storage = MaybeUninit::<z::z_stream>::zeroed();
    let (stream, size) = (storage.as_mut_ptr(), size_of::<z::z_stream>() as c_int);
    // SAFETY: the stream does not move, and is ended below. It only reads a row and writes the piece,
    // each within the length that it is given.
    let status = unsafe {
        let (level, version) = (level as c_int, z::zlibVersion());
        let mut status = z::deflateInit2_(
            stream,
            level,
            z::Z_DEFLATED,
            WINDOW_BITS,
            MEMORY_LEVEL,
            strategy,
            version,
            size,
        );
        ((*stream).next_out, (*stream).avail_out) = (piece.as_mut_ptr(), PIECE as u32);
        for (input, flush) in data.chunks(row).map(|row| (row, z::Z_NO_FLUSH)).chain([(&[][..], z::Z_FINISH)])
        {
            ((*stream).next_in, (*stream).avail_in) = (input.as_ptr().cast_mut(), input.len() as u32);
            while status == z::Z_OK && ((*stream).avail_in > 0 || flush == z::Z_FINISH) {
                status = z::deflate(stream, flush);
                if (*stream).avail_out == 0 || status == z::Z_STREAM_END {
                    out.extend_from_slice(&piece[..PIECE - (*stream).avail_out as usize]);
                    ((*stream).next_out, (*stream).avail_out) = (piece.as_mut_ptr(), PIECE as u32);
                }
            }
        }
        z::deflateEnd(stream);
        status
    };
    ensure!(status == z::Z_STREAM_END, "zlib fails with status {status}");
    // libpng declares the least window that holds all the data. A header is a multiple of 31.
    let window_bits = data.len().next_power_of_two().clamp(256, 1 << WINDOW_BITS).ilog2() as u16;
    let header = (window_bits - 8) << 12 | u16::from_be_bytes([out[0], out[1]]) & 0x0fe0;
    out[..2].copy_from_slice(&(header + 31 - header % 31).to_be_bytes());
    Ok(out)
}
