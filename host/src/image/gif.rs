//! GIF, as TensorFlow composes it: each frame is drawn over the last, whatever its disposal says,
//! on a black canvas that is as wide and as high as the frames are at most.

use std::num::NonZero;

use gif::{DecodeOptions, DecodingError, MemoryLimit};
use tf2hlo_tensor::TensorType;
use tf2hlo_tensor::memory::{self, Budget};

use super::bound_image;
use crate::prelude::*;

struct Frame {
    top: usize,
    left: usize,
    height: usize,
    width: usize,
    transparent: Option<u8>,
    /// The frame's own colors, if it does not use the file's.
    palette: Option<Vec<u8>>,
    indices: Vec<u8>,
}

impl Frame {
    fn draw(&self, canvas: &mut [[u8; 3]], canvas_width: usize, shared_palette: &[u8]) -> Result<()> {
        let colors = self.palette.as_deref().unwrap_or(shared_palette).as_chunks().0;
        let rows = canvas.chunks_exact_mut(canvas_width).skip(self.top);
        for (row, indices) in rows.zip(self.indices.chunks_exact(self.width)) {
            let pixels = row.iter_mut().skip(self.left).zip(indices);
            for (pixel, &index) in pixels.filter(|(_, index)| Some(**index) != self.transparent) {
                *pixel = *colors.get(usize::from(index)).ok_or_else(|| {
                    invalid!("the GIF image uses color {index}, and has only {}", colors.len())
                })?;
            }
        }
        Ok(())
    }
}

/// Gives `[frames, height, width, 3]`, with just the first frame unless `is_animated`.
pub fn decode(file: &[u8], channels: usize, is_animated: bool) -> Result<Tensor> {
    ensure!(matches!(channels, 0 | 3), "a GIF image has 3 channels, and cannot be decoded to {channels}");
    let malformed = |error| invalid!("the GIF image is malformed: {error}");
    let mut options = DecodeOptions::new();
    // It covers only the metadata, since the frames' memory is reserved here.
    options.set_memory_limit(MemoryLimit::Bytes(NonZero::<u64>::MIN.saturating_add(2 * file.len() as u64)));
    let mut decoder = options.read_info(file).map_err(malformed)?;
    let (mut frames, mut height, mut width) = (Vec::new(), 0, 0);
    let (mut decoded, mut budget) = (0, Budget::default());
    loop {
        let mut frame = match decoder.next_frame_info() {
            Ok(Some(info)) => Frame {
                top: info.top.into(),
                left: info.left.into(),
                height: info.height.into(),
                width: info.width.into(),
                transparent: info.transparent,
                palette: info.palette.clone(),
                indices: Vec::new(),
            },
            // TensorFlow keeps the frames of a file that ends between two.
            Ok(None) | Err(DecodingError::UnexpectedEof) => break,
            Err(error) => return Err(malformed(error)),
        };
        let count = frame.height * frame.width;
        ensure!(count > 0, "the GIF image has a frame without pixels");
        (height, width, decoded) = (height.max(frame.height), width.max(frame.width), decoded + count);
        bound_image([height * if is_animated { frames.len() + 1 } else { 1 }, width, 3])?;
        ensure!(decoded < 1 << 29, "the frames of the GIF image are over the limit of 2^29 pixels");
        frame.indices = memory::filled(0, count)?;
        decoder.read_into_buffer(&mut frame.indices).map_err(malformed)?;
        if is_animated || frames.is_empty() {
            budget.spend(memory::heap_size(count) + frame.palette.as_ref().map_or(0, Vec::len))?;
            budget.grow(&mut frames, 1)?;
            frames.push(frame);
        }
    }
    ensure!(!frames.is_empty(), "the GIF image has no frames");
    let (dims, size) = ([frames.len(), height, width, 3].map(|size| size as i64), height * width);
    Tensor::build(TensorType::new(DType::U8, dims), |bytes| {
        let pixels = bytes.as_chunks_mut().0;
        frames.iter().enumerate().try_for_each(|(index, frame)| {
            if index > 0 {
                pixels.copy_within((index - 1) * size..index * size, index * size);
            }
            frame.draw(
                &mut pixels[index * size..][..size],
                width,
                decoder.global_palette().unwrap_or_default(),
            )
        })
    })
}
