//! BMP, as TensorFlow reads it: never compressed, and with 8 bits a pixel taken as gray.

use tf2hlo_tensor::TensorType;

use super::bound_image;
use crate::prelude::*;

pub fn decode(file: &[u8], channels: usize) -> Result<Tensor> {
    ensure!(channels != 1, "a BMP image cannot be decoded to 1 channel");
    ensure!(file.len() >= 32, "the BMP image is truncated");
    let field = |at: usize| i32::from_le_bytes(std::array::from_fn(|byte| file[at + byte]));
    let (start, width, height, bits) = (field(10), field(18), field(22), field(28) as i16);
    let stored = (bits / 8) as usize;
    ensure!(matches!(stored, 1 | 3 | 4), "the BMP image has {bits} bits a pixel, expected 8, 24 or 32");
    ensure!(width > 0 && height != 0, "the BMP image is {width} pixels wide and {height} high");
    let channels = if channels == 0 { stored } else { channels };
    let dims @ [rows, width, _] = [height.unsigned_abs() as usize, width as usize, channels];
    bound_image(dims)?;
    let line = (width * stored).next_multiple_of(4);
    let lines = file.get(start as usize..).filter(|lines| lines.len() == rows * line).ok_or_else(|| {
        invalid!("the BMP image has {} bytes, expected {start} and {rows} rows of {line}", file.len())
    })?;
    Tensor::build(TensorType::new(DType::U8, dims.map(|size| size as i64)), |pixels| {
        for (index, row) in pixels.chunks_exact_mut(width * channels).enumerate() {
            // The bottom row comes first, unless the height is negative.
            let line = &lines[line * if height < 0 { index } else { rows - 1 - index }..];
            for (pixel, samples) in row.chunks_exact_mut(channels).zip(line.chunks_exact(stored)) {
                let rgba = match *samples {
                    [blue, green, red, alpha] => [red, green, blue, alpha],
                    [blue, green, red] => [red, green, blue, u8::MAX],
                    _ => [samples[0], samples[0], samples[0], u8::MAX],
                };
                pixel.copy_from_slice(&rgba[..channels]);
            }
        }
        Ok(())
    })
}
