//! Writing PNG, with the filters and chunks that TensorFlow's libpng chooses.

use png::{BitDepth, ColorType, Encoder, chunk};
use tf2hlo_tensor::memory;

use super::{bound_image, zlib};
use crate::prelude::*;
use crate::text::column::Column;

/// libpng's limit.
const MAX_SIDE: usize = 1_000_000;

/// What a byte is predicted from. The numbers are the format's.
#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nothing = 0,
    Left = 1,
    Above = 2,
    Average = 3,
    Paeth = 4,
}

/// The one of the three that is nearest to `left + above - corner`.
fn paeth(left: u8, above: u8, corner: u8) -> u8 {
    let estimate = i16::from(left) + i16::from(above) - i16::from(corner);
    let [a, b, c] = [left, above, corner].map(|byte| estimate.abs_diff(byte.into()));
    match (a <= b.min(c), b <= c) {
        (true, _) => left,
        (_, true) => above,
        _ => corner,
    }
}

impl Filter {
    /// The rows begin with one pixel of zeros, which `out` lacks.
    fn apply(self, row: &[u8], above: &[u8], out: &mut [u8]) {
        fn subtract(row: &[u8], above: &[u8], out: &mut [u8], predict: impl Fn(u8, u8, u8) -> u8) {
            let pixel = row.len() - out.len();
            for (out, byte, &left, &up, &corner) in
                itertools::izip!(out, &row[pixel..], row, &above[pixel..], above)
            {
                *out = byte.wrapping_sub(predict(left, up, corner));
            }
        }
        match self {
            Self::Nothing => subtract(row, above, out, |_, _, _| 0),
            Self::Left => subtract(row, above, out, |left, _, _| left),
            Self::Above => subtract(row, above, out, |_, up, _| up),
            Self::Average => subtract(row, above, out, |left, up, _| left.midpoint(up)),
            Self::Paeth => subtract(row, above, out, paeth),
        }
    }
}

/// Each row after the number of the filter that leaves it the smallest differences.
fn filtered(samples: &[u8], [height, width, channels]: [usize; 3], sample_bytes: usize) -> Result<Vec<u8>> {
    use Filter::*;
    let filters: &[Filter] = match (height, width) {
        (1, 1) => &[Nothing],
        (1, _) => &[Nothing, Left],
        (_, 1) => &[Nothing, Above],
        _ => &[Nothing, Left, Above, Average, Paeth],
    };
    let (pixel, length) = (channels * sample_bytes, width * channels * sample_bytes);
    let mut rows = memory::filled(0, height * (length + 1))?;
    let (mut row, mut above, mut trial) = (vec![0; pixel + length], vec![0; pixel + length], vec![0; length]);
    for (out, samples) in rows.chunks_exact_mut(length + 1).zip(samples.chunks_exact(length)) {
        std::mem::swap(&mut row, &mut above);
        row[pixel..].copy_from_slice(samples);
        // The format has the high byte first.
        row.chunks_exact_mut(sample_bytes).for_each(<[u8]>::reverse);
        let mut least = u32::MAX;
        for &filter in filters {
            filter.apply(&row, &above, &mut trial);
            let sum = trial.iter().map(|&byte| u32::from((byte as i8).unsigned_abs())).sum();
            if sum < least {
                (least, out[0]) = (sum, filter as u8);
                out[1..].copy_from_slice(&trial);
            }
        }
    }
    Ok(rows)
}

fn file(
    samples: &[u8],
    dims @ [height, width, channels]: [usize; 3],
    dtype: DType,
    level: usize,
) -> Result<Vec<u8>> {
    let data = &filtered(samples, dims, dtype.size())?;
    let stream = zlib::compress(data, data.len() / height, level, height * width > 1)?;
    let mut file = memory::reserved(stream.len() + stream.len() / 512 + 64)?;
    let mut encoder = Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_depth(if dtype == DType::U8 { BitDepth::Eight } else { BitDepth::Sixteen });
    encoder.set_color(
        [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba][channels - 1],
    );
    let written = encoder.write_header().and_then(|mut writer| {
        stream.chunks(zlib::PIECE).try_for_each(|part| writer.write_chunk(chunk::IDAT, part))?;
        writer.finish()
    });
    written.map_err(|error| invalid!("the PNG image cannot be written: {error}"))?;
    Ok(file)
}

/// Any axes before the last three are a batch.
pub fn encode(attrs: &Attrs) -> Result<Kernel> {
    let level = match attrs.get::<i64>("compression")? {
        -1 => 6,
        level @ 0..=9 => level as usize,
        other => return Err(invalid!("`compression` is {other}, expected -1 to 9")),
    };
    kernel(move |inputs| {
        let images = inputs.tensor(0)?;
        let (dtype, ty) = (images.dtype(), images.ty());
        let (Some((batch, dims @ [_, _, 1..=4])), DType::U8 | DType::U16) =
            (images.dims().split_last_chunk(), dtype)
        else {
            return Err(invalid!(
                "the image is {ty}, expected u8 or u16 with a height, a width and 1 to 4 channels"
            ));
        };
        let (dims, mut files) = (dims.map(|size| size as usize), Column::new(DType::String));
        if !batch.contains(&0) {
            let fits = dims.iter().all(|size| (1..=MAX_SIDE).contains(size));
            ensure!(fits, "the image is {ty}, expected 1 to {MAX_SIDE} pixels on a side");
            bound_image(dims)?;
            for samples in images.bytes().chunks_exact(dims.iter().product::<usize>() * dtype.size()) {
                files.push(&file(samples, dims, dtype, level)?)?;
            }
        }
        Ok([files.finish(batch)?])
    })
}
