//! PNG, with the conversions between channels that TensorFlow asks of libpng.

use std::io::Cursor;

use png::{BitDepth, ColorType, Decoder, Info, Transformations};
use tf2hlo_tensor::memory;

use super::bound_image;
use crate::prelude::*;

/// Gives 16-bit samples. One of 8 bits is repeated in both bytes.
pub fn decode(file: &[u8], channels: usize) -> Result<Tensor> {
    let malformed = |error| invalid!("the PNG image is malformed: {error}");
    let mut decoder = Decoder::new(Cursor::new(file));
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    let mut reader = decoder.read_info().map_err(malformed)?;
    let (info, (color, depth)) = (reader.info(), reader.output_color_type());
    let channels = match (channels, info.color_type) {
        (0, ColorType::Indexed) => color.samples(),
        (0, stored) => stored.samples(),
        _ => channels,
    };
    let (height, width) = (info.height as usize, info.width as usize);
    bound_image([height, width, channels.max(color.samples())])?;
    let (is_wide, is_color) = (depth == BitDepth::Sixteen, color.samples() >= 3);
    let gray = (is_color && channels < 3).then(|| Gray::new(info, is_wide)).transpose()?;
    // TensorFlow fills in the file's largest sample, which is not opaque below 8 bits.
    let opaque = u16::MAX >> (16 - info.bit_depth as u8);

    let mut bytes = memory::filled(0, reader.output_buffer_size().unwrap_or(0))?;
    reader.next_frame(&mut bytes).map_err(malformed)?;
    reader.finish().map_err(malformed)?;
    let (size, scale) = if is_wide { (2, 1) } else { (1, 0x101) };
    let mut samples = memory::reserved(height * width * channels)?;
    for pixel in bytes.chunks_exact(size * color.samples()) {
        let sample = |at: usize| {
            if is_wide { u16::from_be_bytes([pixel[2 * at], pixel[2 * at + 1]]) } else { pixel[at].into() }
        };
        let rgb = if is_color { [0, 1, 2].map(sample) } else { [sample(0); 3] };
        match &gray {
            Some(gray) => samples.push(gray.of(rgb) * scale),
            None => {
                samples.extend(rgb[..if channels < 3 { 1 } else { 3 }].iter().map(|sample| sample * scale))
            }
        }
        if channels % 2 == 0 {
            samples.push(scale * if color.samples() % 2 == 0 { sample(color.samples() - 1) } else { opaque });
        }
    }
    Ok(Tensor::new(&[height, width, channels].map(|size| size as i64), &samples)?)
}

/// How colors are mixed to gray.
enum Gray {
    Truncated,
    Rounded,
    /// In linear light, by tables for 8 bits.
    Linear {
        to: Vec<u16>,
        from: Vec<u16>,
    },
}

impl Gray {
    fn new(info: &Info, is_wide: bool) -> Result<Self> {
        // Gammas are fixed-point numbers, and libpng takes one within 5% of 1 as 1.
        const ONE: f64 = 1e5;
        let is_significant = |gamma: &f64| (gamma - ONE).abs() > 0.05 * ONE;
        let inverse = |gamma: f64| (ONE * ONE / gamma).round();
        let table = |gamma: f64| {
            let exponent = if is_significant(&gamma) { gamma / ONE } else { 1.0 };
            (0..=255)
                .map(|level| (255.0 * (f64::from(level) / 255.0).powf(exponent)).round() as u16)
                .collect()
        };
        let gamma = info.srgb.map(|_| 45455).or(info.gama_chunk.map(|gamma| gamma.into_scaled()));
        let gamma =
            gamma.map(f64::from).filter(|gamma| is_significant(gamma) || is_significant(&inverse(*gamma)));
        ensure!(
            info.icc_profile.is_none() && !(is_wide && gamma.is_some()),
            "a PNG image with a color profile, or with 16 bits and a gamma, cannot be made gray as in TensorFlow"
        );
        Ok(match gamma {
            Some(gamma) => Self::Linear { to: table(inverse(gamma)), from: table(inverse(inverse(gamma))) },
            None if is_wide => Self::Rounded,
            None => Self::Truncated,
        })
    }

    fn of(&self, rgb: [u16; 3]) -> u16 {
        // 0.299, 0.587 and the rest, in 15 bits.
        let mix = |rgb: [u16; 3], bias: u32| {
            let [r, g, b] = rgb.map(u32::from);
            ((9797 * r + 19234 * g + 3737 * b + bias) >> 15) as u16
        };
        match self {
            _ if rgb == [rgb[0]; 3] => rgb[0],
            Self::Truncated => mix(rgb, 0),
            Self::Rounded => mix(rgb, 1 << 14),
            Self::Linear { to, from } => {
                from[usize::from(mix(rgb.map(|level| to[usize::from(level)]), 1 << 14))]
            }
        }
    }
}
