//! The ops that decode images. As in TensorFlow, the format is told by the bytes.

use tf2hlo_tensor::{Element, TensorType};

use super::{bmp, gif, jpeg, png, webp};
use crate::prelude::*;
use crate::text::column::scalar_string;

pub const KERNELS: Kernels = &[
    host("DecodeAndCropJpeg", decode_and_crop),
    host("DecodeBmp", |attrs| decode(attrs, Decoder::Bmp, jpeg::Options::default())),
    host("DecodeGif", |attrs| decode(attrs, Decoder::Gif, jpeg::Options::default())),
    host("DecodeImage", |attrs| {
        decode(attrs, Decoder::Any { expands: attrs.get("expand_animations")? }, jpeg::Options::default())
    }),
    host("DecodeJpeg", |attrs| decode(attrs, Decoder::Still, jpeg_options(attrs)?)),
    host("DecodePng", |attrs| decode(attrs, Decoder::Still, jpeg::Options::default())),
    host("DecodeWebP", |attrs| decode(attrs, Decoder::WebP, jpeg::Options::default())),
    host("ExtractJpegShape", jpeg_shape),
];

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

/// Which op decodes. They differ in the formats that they take, and in their axis of frames.
#[derive(Clone, Copy, PartialEq)]
enum Decoder {
    /// DecodeJpeg and DecodePng take any single picture but a BMP.
    Still,
    /// It takes all but BMP, and always gives frames.
    Gif,
    Bmp,
    /// It takes all but BMP, and gives frames for a GIF or a WebP.
    WebP,
    /// It gives frames for a GIF or a WebP, if `expand_animations` is set.
    Any {
        expands: bool,
    },
}

/// The samples of a JPEG, GIF or BMP as another type.
fn from_bytes(image: Tensor, dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::U8 => Ok(image),
        DType::U16 => map(&image, |sample: u8| u16::from(sample) << 8),
        _ => map(&image, |sample: u8| f32::from(sample) * (1.0 / 255.0)),
    }
}

fn decode(attrs: &Attrs, decoder: Decoder, options: jpeg::Options) -> Result<Kernel> {
    let (channels, dtype) =
        (if decoder == Decoder::Gif { 3 } else { channels(attrs)? }, attrs.result_dtype(0)?);
    ensure!(matches!(dtype, DType::U8 | DType::U16 | DType::F32), "an image cannot be decoded to {dtype}");
    kernel(move |inputs| {
        let image = match (scalar_string(inputs, 0)?, decoder) {
            (file @ [b'B', b'M', ..], Decoder::Bmp | Decoder::Any { .. }) => {
                from_bytes(bmp::decode(file, channels)?, dtype)?
            }
            ([b'B', b'M', ..], _) => return Err(invalid!("only DecodeBmp and DecodeImage take a BMP image")),
            (file, Decoder::Bmp) => return Err(invalid!("these {} bytes are not a BMP image", file.len())),
            (file @ [0xff, 0xd8, 0xff, ..], _) => {
                from_bytes(jpeg::decode(file, channels, options, None)?, dtype)?
            }
            (file @ [0x89, b'P', b'N', b'G', ..], _) => {
                let image = png::decode(file, channels)?;
                match dtype {
                    DType::U8 => map(&image, |sample: u16| (sample >> 8) as u8)?,
                    DType::U16 => image,
                    _ => map(&image, |sample: u16| f32::from(sample) * (1.0 / 65535.0))?,
                }
            }
            (file @ [b'G', b'I', b'F', b'8', ..], _) => {
                let frames = gif::decode(file, channels, decoder != Decoder::Any { expands: false })?;
                let frames = from_bytes(frames, dtype)?;
                if matches!(decoder, Decoder::Gif | Decoder::WebP | Decoder::Any { expands: true }) {
                    return Ok([frames]);
                }
                let (count, dims) = (frames.dims()[0], &frames.dims()[1..]);
                ensure!(
                    count == 1,
                    "the GIF image has {count} frames, which only DecodeGif and DecodeImage take"
                );
                frames.reshape(dims)?
            }
            (file @ [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..], _) => {
                ensure!(dtype == DType::U8, "a WebP image cannot be decoded to {dtype}");
                let image = webp::decode(file, channels)?;
                let has_frames = decoder != Decoder::Any { expands: false };
                return Ok([if has_frames { one_frame(&image)? } else { image }]);
            }
            (file, _) => {
                return Err(invalid!(
                    "these {} bytes are not a JPEG, PNG, GIF, BMP or WebP image",
                    file.len()
                ));
            }
        };
        Ok([if decoder == Decoder::Gif { one_frame(&image)? } else { image }])
    })
}

fn one_frame(image: &Tensor) -> Result<Tensor> {
    Ok(image.reshape(&[&[1], image.dims()].concat())?)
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
