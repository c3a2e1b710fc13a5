//! JPEG, through the decoder of libjpeg-turbo as MozJPEG ships it.
//!
//! The standard lets decoders differ by a few levels, so only TensorFlow's own gives its pixels.
//! The safe wrappers of that library cannot crop, and a cropped image is upsampled differently.
//! The library reports an error by calling a function that must not return, which here unwinds.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{mem, ptr, slice};

use mozjpeg_sys::*;
use tf2hlo_tensor::TensorType;

use super::bound_image;
use crate::Error;
use crate::prelude::*;

/// Each scan of a progressive file costs a pass over the image, and takes a few bytes to ask for.
const MAX_SCANS: c_int = 500;
const ADOBE_MARKER: c_int = 0xee;

#[derive(Clone, Copy)]
pub struct Options {
    pub ratio: u32,
    pub fancy: bool,
    pub accurate: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { ratio: 1, fancy: true, accurate: false }
    }
}

/// Height, width and channels.
pub fn shape(file: &[u8]) -> Result<[u32; 3]> {
    with_decoder(file, |info| Ok([info.image_height, info.image_width, info.num_components as u32]))
}

/// `window` is the top, left, height and width of the part to decode.
pub fn decode(file: &[u8], channels: usize, options: Options, window: Option<[i64; 4]>) -> Result<Tensor> {
    ensure!(channels != 4, "a JPEG image cannot be decoded to 4 channels");
    with_decoder(file, |info| {
        let stored = info.num_components as usize;
        // The coefficients of a progressive file take memory by its full size, whatever the ratio.
        bound_image([info.image_height as usize, info.image_width as usize, stored])?;
        let channels = if channels == 0 { stored.min(3) } else { channels };
        info.out_color_space = match (channels, info.jpeg_color_space) {
            (1, _) => JCS_GRAYSCALE,
            (3, JCS_CMYK | JCS_YCCK) => JCS_CMYK,
            (3, _) => JCS_RGB,
            _ => return Err(invalid!("the JPEG image has {stored} channels")),
        };
        info.do_fancy_upsampling = options.fancy.into();
        (info.scale_num, info.scale_denom) = (1, options.ratio);
        info.dct_method = if options.accurate { J_DCT_METHOD::JDCT_ISLOW } else { J_DCT_METHOD::JDCT_IFAST };
        let is_inverted = has_adobe_marker(info);
        // SAFETY: the header has been read.
        unsafe { jpeg_start_decompress(info) };

        let (all_rows, all_columns) = (i64::from(info.output_height), i64::from(info.output_width));
        let [top, left, height, width] = window.unwrap_or([0, 0, all_rows, all_columns]);
        let fits = |start: i64, size: i64, all: i64| start >= 0 && size > 0 && size <= all - start;
        ensure!(
            fits(top, height, all_rows) && fits(left, width, all_columns),
            "the window {:?} is outside the image of {all_rows} by {all_columns}",
            [top, left, height, width]
        );
        if window.is_some() {
            // SAFETY: decoding has started, no row has been read, and the window is inside.
            unsafe {
                jpeg_crop_scanline(info, &mut (left as u32), &mut (width as u32));
                jpeg_skip_scanlines(info, top as u32);
            }
        }
        // The library moves the left edge back to the start of a block.
        let components = info.output_components as usize;
        let mut line = vec![0; info.output_width as usize * components];
        let start = line.len() - width as usize * components;
        let image = Tensor::build(TensorType::new(DType::U8, [height, width, channels as i64]), |pixels| {
            for row in pixels.chunks_exact_mut(width as usize * channels) {
                // SAFETY: `line` has room for the one row that is asked for.
                let read = unsafe { jpeg_read_scanlines(info, &mut line.as_mut_ptr(), 1) };
                ensure!(read == 1, "the JPEG image is truncated");
                match components {
                    4 => cmyk_to_rgb(&line[start..], row, is_inverted),
                    _ => row.copy_from_slice(&line[start..]),
                }
            }
            Ok(())
        })?;
        if top + height == all_rows {
            // SAFETY: all rows have been read. This checks the rest of the file.
            unsafe { jpeg_finish_decompress(info) };
        }
        Ok(image)
    })
}

fn cmyk_to_rgb(cmyk: &[u8], rgb: &mut [u8], is_inverted: bool) {
    let light = |ink: u8| u16::from(if is_inverted { ink } else { !ink });
    for (inks, pixel) in cmyk.chunks_exact(4).zip(rgb.chunks_exact_mut(3)) {
        for (&ink, sample) in inks.iter().zip(pixel) {
            *sample = (light(ink) * light(inks[3]) / 255) as u8;
        }
    }
}

fn has_adobe_marker(info: &jpeg_decompress_struct) -> bool {
    // SAFETY: the saved markers are a linked list that the decoder owns, each with its bytes.
    unsafe {
        std::iter::successors(info.marker_list.as_ref(), |marker| marker.next.as_ref())
            .any(|marker| marker.data_length >= 12 && slice::from_raw_parts(marker.data, 5) == b"Adobe")
    }
}

struct Decoder(jpeg_decompress_struct);

impl Drop for Decoder {
    fn drop(&mut self) {
        // SAFETY: this is allowed in any state, even all zeros.
        unsafe { jpeg_destroy_decompress(&mut self.0) }
    }
}

/// Reads the header, and runs `read` with the library's errors caught.
fn with_decoder<T>(file: &[u8], read: impl FnOnce(&mut jpeg_decompress_struct) -> Result<T>) -> Result<T> {
    // SAFETY: zeros are valid for these C structs. Neither they nor `file` move or end before the
    // decoder, which is declared last.
    catch_errors("is malformed", || unsafe {
        let mut errors = error_manager();
        let mut progress = jpeg_progress_mgr { progress_monitor: Some(on_progress), ..mem::zeroed() };
        let mut decoder = Decoder(mem::zeroed());
        let info = &mut decoder.0;
        info.common.err = &raw mut errors;
        jpeg_create_decompress(info);
        info.common.progress = &raw mut progress;
        jpeg_mem_src(info, file.as_ptr(), file.len() as _);
        jpeg_save_markers(info, ADOBE_MARKER, 14);
        jpeg_read_header(info, 1);
        read(info)
    })
}

/// The message of an error that the library has raised.
struct LibraryError(String);

/// Runs calls into the library. `verdict` says what an error of its own means for the image.
pub fn catch_errors<T>(verdict: &str, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(calls)).unwrap_or_else(|payload| match payload.downcast::<LibraryError>() {
        Ok(error) => Err(invalid!("the JPEG image {verdict}: {}", error.0)),
        Err(other) => Err(*other.downcast::<Error>().unwrap_or_else(|other| resume_unwind(other))),
    })
}

/// Makes the library unwind to [`catch_errors`], and print nothing.
pub fn error_manager() -> jpeg_error_mgr {
    // SAFETY: zeros are valid for this C struct, and the library fills it with no pointer to itself.
    let mut errors: jpeg_error_mgr = unsafe { mem::zeroed() };
    unsafe { jpeg_std_error(&mut errors) };
    errors.error_exit = Some(on_error);
    errors.emit_message = Some(on_warning);
    errors
}

/// Unlike a panic, this prints nothing.
pub fn fail(error: Error) -> ! {
    resume_unwind(Box::new(error))
}

unsafe extern "C-unwind" fn on_error(common: &mut jpeg_common_struct) {
    type Format = unsafe extern "C-unwind" fn(&mut jpeg_common_struct, *mut u8);
    let mut message = [0; 200];
    // SAFETY: `err` is set before any call. The binding declares a shared buffer of 80 bytes, where
    // the library writes up to 200.
    unsafe {
        if let Some(format) = (*common.err).format_message {
            mem::transmute::<*const (), Format>(format as *const ())(common, message.as_mut_ptr());
        }
    }
    resume_unwind(Box::new(LibraryError(String::from_utf8_lossy(&message).trim_end_matches('\0').to_owned())))
}

/// TensorFlow carries on after all warnings but this one.
unsafe extern "C-unwind" fn on_warning(common: &mut jpeg_common_struct, _: c_int) {
    // SAFETY: `err` is set before any call.
    if unsafe { (*common.err).msg_code } == JWRN_JPEG_EOF {
        fail(invalid!("the JPEG image is truncated"));
    }
}

unsafe extern "C-unwind" fn on_progress(common: &mut jpeg_common_struct) {
    // SAFETY: `common` is the first field of the decoder.
    if unsafe { (*ptr::from_mut(common).cast::<jpeg_decompress_struct>()).input_scan_number } > MAX_SCANS {
        fail(invalid!("the JPEG image has more than {MAX_SCANS} scans"));
    }
}
