//! Image files, and the ops on pixels that have no lowering.

mod bmp;
mod decode;
mod draw;
mod fractional;
mod gif;
mod glimpse;
mod jpeg;
mod jpeg_encoder;
mod png;
mod png_encoder;
mod webp;
mod zlib;

use crate::prelude::*;
pub use decode::KERNELS as DECODERS;
use fractional::{Pooling, fractional_pool};

const ENCODERS: Kernels = &[
    host("EncodeJpeg", jpeg_encoder::encode),
    host("EncodeJpegVariableQuality", jpeg_encoder::encode_with_quality),
    host("EncodePng", png_encoder::encode),
];

const PIXELS: Kernels = &[
    host("DrawBoundingBoxes", draw::draw_boxes),
    host("DrawBoundingBoxesV2", draw::draw_boxes),
    host("ExtractGlimpse", |attrs| glimpse::extract(attrs, true)),
    host("ExtractGlimpseV2", |attrs| glimpse::extract(attrs, false)),
    host("FractionalAvgPool", |attrs| fractional_pool(attrs, Pooling::Average)),
    host("FractionalMaxPool", |attrs| fractional_pool(attrs, Pooling::Max)),
];

pub const FAMILIES: &[crate::Family] = &[
    ("Decoding images", decode::KERNELS),
    ("Encoding images", ENCODERS),
    ("Drawing, glimpses and fractional pooling", PIXELS),
];

/// Refuses an image by its size, before it is decoded or encoded.
pub fn bound_image(dims: [usize; 3]) -> Result<()> {
    let samples = dims.into_iter().fold(1, usize::saturating_mul);
    ensure!(samples < 1 << 29, "an image of shape {dims:?} is over the limit of 2^29 samples");
    Ok(())
}

/// A coordinate as x86 casts it, so that NaN and huge numbers are far before the image.
fn truncate(coordinate: f32) -> i64 {
    if coordinate < i64::MAX as f32 { coordinate as i64 } else { i64::MIN }
}
