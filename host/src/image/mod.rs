//! Decoding images. As in TensorFlow, the format is told by the bytes, whichever op is used.

mod jpeg;
mod png;

use tf2hlo_tensor::{Element, TensorType};

use crate::prelude::*;
use crate::text::column::scalar_string;

pub const KERNELS: Kernels = &[
    host("DecodeAndCropJpeg", decode_and_crop),
    host("DecodeImage", |attrs| {
        // It only affects the formats that are refused.
        attrs.ignore(&["expand_animations"]);
        decode(attrs, jpeg::Options::default())
    }),
    host("DecodeJpeg", |attrs| decode(attrs, jpeg_options(attrs)?)),
    host("DecodePng", |attrs| decode(attrs, jpeg::Options::default())),
    host("ExtractJpegShape", jpeg_shape),
];

/// Refuses an image by its header, before it is decoded.
pub fn bound_image(dims: [usize; 3]) -> Result<()> {
    let samples = dims.into_iter().fold(1, usize::saturating_mul);
    ensure!(samples < 1 << 29, "an image of shape {dims:?} is over the limit of 2^29 samples");
    Ok(())
}

fn jpeg_options(attrs: &Attrs) -> Result<jpeg::Options> {
    // They only affect truncated files, which are refused.
    attrs.ignore(&["try_recover_truncated", "acceptable_fraction"]);
    let (ratio, method): (usize, String) = (attrs.get("ratio")?, attrs.get("dct_method")?);
    ensure!(matches!(ratio, 1 | 2 | 4 | 8), "`ratio` is {ratio}, expected 1, 2, 4 or 8");
    ensure!(
        matches!(&*method, "" | "INTEGER_FAST" | "INTEGER_ACCURATE"),
        "`dct_method` cannot be `{method}`"
    );
    Ok(jpeg::Options {
        ratio: ratio as u32,
        fancy: attrs.get("fancy_upscaling")?,
        accurate: method == "INTEGER_ACCURATE",
    })
}

/// Zero means as many as the file has.
fn channels(attrs: &Attrs) -> Result<usize> {
    let channels = attrs.get("channels")?;
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "`channels` is {channels}, expected 0, 1, 3 or 4");
    Ok(channels)
}

fn decode(attrs: &Attrs, options: jpeg::Options) -> Result<Kernel> {
    let (channels, dtype) = (channels(attrs)?, attrs.result_dtype(0)?);
    ensure!(matches!(dtype, DType::U8 | DType::U16 | DType::F32), "an image cannot be decoded to {dtype}");
    kernel(move |inputs| {
        let image = match scalar_string(inputs, 0)? {
            file @ [0xff, 0xd8, 0xff, ..] => {
                let image = jpeg::decode(file, channels, options, None)?;
                match dtype {
                    DType::U8 => image,
                    DType::U16 => map(&image, |sample: u8| u16::from(sample) << 8)?,
                    _ => map(&image, |sample: u8| f32::from(sample) * (1.0 / 255.0))?,
                }
            }
            file @ [0x89, b'P', b'N', b'G', ..] => {
                let image = png::decode(file, channels)?;
                match dtype {
                    DType::U8 => map(&image, |sample: u16| (sample >> 8) as u8)?,
                    DType::U16 => image,
                    _ => map(&image, |sample: u16| f32::from(sample) * (1.0 / 65535.0))?,
                }
            }
            [b'G', b'I', b'F', b'8', ..] | [b'B', b'M', ..] | [b'R', b'I', b'F', b'F', ..] => {
                return Err(invalid!("the image is a GIF, BMP or WebP, and only JPEG and PNG are supported"));
            }
            file => return Err(invalid!("these {} bytes are not a JPEG or PNG image", file.len())),
        };
        Ok([image])
    })
}

fn map<A: Element, B: Element>(image: &Tensor, convert: impl Fn(A) -> B) -> Result<Tensor> {
    Ok(Tensor::new(image.dims(), &image.values()?.iter().copied().map(convert).collect_vec())?)
}

fn decode_and_crop(attrs: &Attrs) -> Result<Kernel> {
    let (channels, options) = (channels(attrs)?, jpeg_options(attrs)?);
    kernel(move |inputs| {
        let window =
            inputs.ints(1)?.try_into().map_err(|_| invalid!("the crop window must have 4 numbers"))?;
        Ok([jpeg::decode(scalar_string(inputs, 0)?, channels, options, Some(window))?])
    })
}

fn jpeg_shape(attrs: &Attrs) -> Result<Kernel> {
    let ty = TensorType::new(attrs.result_dtype(0)?, [3]);
    kernel(move |inputs| Ok([Tensor::from_scalars(ty.clone(), jpeg::shape(scalar_string(inputs, 0)?)?)?]))
}
