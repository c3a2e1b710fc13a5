//! WebP pictures.

use std::io::Cursor;

use image_webp::WebPDecoder;
use tf2hlo_tensor::TensorType;

use super::bound_image;
use crate::prelude::*;

/// Gives `[height, width, channels]`. The channels cannot be other than the file's.
pub fn decode(file: &[u8], channels: usize) -> Result<Tensor> {
    let malformed = |error| invalid!("the WebP image is malformed: {error}");
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(malformed)?;
    // The crate blends frames with other rounding than TensorFlow's library.
    ensure!(!decoder.is_animated(), "the WebP image is an animation, and only still ones are supported");
    let ((width, height), own) = (decoder.dimensions(), 3 + usize::from(decoder.has_alpha()));
    ensure!(channels == 0 || channels == own, "the WebP image has {own} channels, not {channels}");
    let dims = [height as usize, width as usize, own];
    bound_image(dims)?;
    Tensor::build(TensorType::new(DType::U8, dims.map(|size| size as i64)), |pixels| {
        decoder.read_image(pixels).map_err(malformed)
    })
}
