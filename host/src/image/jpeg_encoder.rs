//! Writing JPEG, through MozJPEG with all that it adds to libjpeg-turbo turned off.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem;

use mozjpeg_sys::*;

use super::bound_image;
use super::jpeg::{catch_errors, error_manager, fail};
use crate::prelude::*;
use crate::text::column::Appender;

const XMP_MARKER: c_int = 0xe1;
const XMP_NAMESPACE: &[u8] = b"http://ns.adobe.com/xap/1.0/\0";
/// The most that a marker holds.
const MAX_MARKER_BYTES: usize = 65533;

struct Options {
    /// As many as the image has, if none.
    channels: Option<i64>,
    progressive: bool,
    optimize: bool,
    subsample_chroma: bool,
    /// The unit, which is 1 for inches and 2 for centimetres, and the pixels in one across and down.
    density: (u8, u16, u16),
    xmp: Vec<u8>,
}

fn quality(quality: i64) -> Result<c_int> {
    ensure!((0..=100).contains(&quality), "`quality` is {quality}, expected 0 to 100");
    Ok(quality as c_int)
}

pub fn encode(attrs: &Attrs) -> Result<Kernel> {
    let channels = match attrs.get::<String>("format")?.as_str() {
        "" => None,
        "grayscale" => Some(1),
        "rgb" => Some(3),
        other => return Err(invalid!("`format` is `{other}`, expected `grayscale`, `rgb` or nothing")),
    };
    let unit = match attrs.get::<String>("density_unit")?.as_str() {
        "in" => 1,
        "cm" => 2,
        other => return Err(invalid!("`density_unit` is `{other}`, expected `in` or `cm`")),
    };
    let options = Options {
        channels,
        progressive: attrs.get("progressive")?,
        optimize: attrs.get("optimize_size")?,
        subsample_chroma: attrs.get("chroma_downsampling")?,
        // TensorFlow too keeps just the low bits.
        density: (unit, attrs.get::<i64>("x_density")? as u16, attrs.get::<i64>("y_density")? as u16),
        xmp: attrs.get("xmp_metadata")?,
    };
    let most = MAX_MARKER_BYTES - XMP_NAMESPACE.len();
    ensure!(options.xmp.len() <= most, "`xmp_metadata` is over the limit of {most} bytes");
    let quality = quality(attrs.get("quality")?)?;
    kernel(move |inputs| file(inputs.ranked(0, 3)?, quality, &options))
}

pub fn encode_with_quality(_: &Attrs) -> Result<Kernel> {
    let options = Options {
        channels: None,
        progressive: false,
        optimize: false,
        subsample_chroma: true,
        density: (1, 300, 300),
        xmp: Vec::new(),
    };
    kernel(move |inputs| file(inputs.ranked(0, 3)?, quality(inputs.int_scalar(1)?)?, &options))
}

/// Where the library writes. It is handed a pointer to the first field.
#[repr(C)]
struct Destination {
    manager: jpeg_destination_mgr,
    buffer: [u8; 4096],
    file: Vec<u8>,
    appender: Appender,
}

/// Moves all but `unused` bytes of the buffer to the file, and offers the library the whole buffer.
unsafe fn drain(info: &mut jpeg_compress_struct, unused: usize) {
    // SAFETY: `dest` points to a `Destination`, which nothing else uses during a call of the library.
    let Destination { manager, buffer, file, appender } = unsafe { &mut *info.dest.cast() };
    appender.append(file, &buffer[..buffer.len().saturating_sub(unused)]).unwrap_or_else(|error| fail(error));
    (manager.next_output_byte, manager.free_in_buffer) = (buffer.as_mut_ptr(), buffer.len());
}

unsafe extern "C-unwind" fn on_start(info: &mut jpeg_compress_struct) {
    // SAFETY: the library passes the encoder that `file` has set up.
    unsafe { drain(info, usize::MAX) }
}

unsafe extern "C-unwind" fn on_full(info: &mut jpeg_compress_struct) -> boolean {
    // SAFETY: as above.
    unsafe { drain(info, 0) };
    true.into()
}

unsafe extern "C-unwind" fn on_end(info: &mut jpeg_compress_struct) {
    // SAFETY: as above.
    unsafe { drain(info, (*info.dest).free_in_buffer) }
}

struct Encoder(jpeg_compress_struct);

impl Drop for Encoder {
    fn drop(&mut self) {
        // SAFETY: this is allowed in any state, even all zeros.
        unsafe { jpeg_destroy_compress(&mut self.0) }
    }
}

fn file(image: &Tensor, quality: c_int, options: &Options) -> Result<[Tensor; 1]> {
    let (samples, ty) = (image.values::<u8>()?, image.ty());
    let dims @ [height, width, channels] = [0, 1, 2].map(|axis| image.dims()[axis] as usize);
    ensure!(matches!(channels, 1 | 3), "the image is {ty}, expected 1 or 3 channels");
    ensure!(options.channels.is_none_or(|it| it == channels as i64), "the image {ty} does not fit `format`");
    ensure!(
        height.min(width) > 0 && height.max(width) <= 65500,
        "the image is {ty}, expected 1 to 65500 pixels on a side"
    );
    bound_image(dims)?;
    // SAFETY: zeros are valid for these C structs. Nothing that the encoder points to moves or ends
    // before it, since it is declared last. Each row is as long as the encoder is told.
    let file = catch_errors("cannot be written", || unsafe {
        let mut errors = error_manager();
        let manager = jpeg_destination_mgr {
            init_destination: Some(on_start),
            empty_output_buffer: Some(on_full),
            term_destination: Some(on_end),
            ..mem::zeroed()
        };
        let mut destination =
            Destination { manager, buffer: [0; _], file: Vec::new(), appender: Appender::default() };
        let mut encoder = Encoder(mem::zeroed());
        let info = &mut encoder.0;
        info.common.err = &raw mut errors;
        jpeg_create_compress(info);
        info.dest = (&raw mut destination).cast();
        (info.image_height, info.image_width, info.input_components) =
            (height as _, width as _, channels as _);
        info.in_color_space = if channels == 1 { JCS_GRAYSCALE } else { JCS_RGB };
        jpeg_c_set_int_param(info, JINT_COMPRESS_PROFILE, JCP_FASTEST as c_int);
        jpeg_set_defaults(info);
        info.optimize_coding = options.optimize.into();
        (info.density_unit, info.X_density, info.Y_density) = options.density;
        jpeg_set_quality(info, quality, true.into());
        if options.progressive {
            jpeg_simple_progression(info);
        }
        if !options.subsample_chroma {
            // Only the first component, the brightness, has more samples than the others.
            ((*info.comp_info).h_samp_factor, (*info.comp_info).v_samp_factor) = (1, 1);
        }
        jpeg_start_compress(info, true.into());
        if !options.xmp.is_empty() {
            let packet = [XMP_NAMESPACE, &options.xmp].concat();
            jpeg_write_marker(info, XMP_MARKER, packet.as_ptr(), packet.len() as _);
        }
        for row in samples.chunks_exact(width * channels) {
            jpeg_write_scanlines(info, &row.as_ptr(), 1);
        }
        jpeg_finish_compress(info);
        Ok(mem::take(&mut destination.file))
    })?;
    Ok([Tensor::from_strings(&[], vec![file])?])
}
