//! Unpacking strings that zlib or gzip has compressed.

use std::io::{ErrorKind, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use crate::prelude::*;
use crate::text::column::{Appender, map_strings};

pub const KERNELS: Kernels = &[host("DecodeCompressed", decode)];

/// Like TensorFlow, it gives what there is of a stream that is cut short.
fn unpack(mut stream: impl Read) -> Result<Vec<u8>> {
    let (mut unpacked, mut appender, mut buffer) = (Vec::new(), Appender::default(), [0; 1 << 14]);
    loop {
        match stream.read(&mut buffer) {
            Ok(0) => return Ok(unpacked),
            Ok(count) => appender.append(&mut unpacked, &buffer[..count])?,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(unpacked),
            Err(error) => return Err(invalid!("it cannot be unpacked: {error}")),
        }
    }
}

fn decode(attrs: &Attrs) -> Result<Kernel> {
    let decode: fn(&[u8]) -> Result<Vec<u8>> = match attrs.get::<String>("compression_type")?.as_str() {
        "" => |bytes| Ok(bytes.to_vec()),
        "ZLIB" => |bytes| unpack(ZlibDecoder::new(bytes)),
        "GZIP" => |bytes| {
            // The decoder would take any few bytes for a header that is cut short.
            ensure!(bytes.len() < 2 || bytes.starts_with(&[0x1f, 0x8b]), "it is not compressed with gzip");
            unpack(MultiGzDecoder::new(bytes))
        },
        other => {
            return Err(invalid!("`compression_type` is `{other}`, and only ZLIB and GZIP are supported"));
        }
    };
    kernel(move |inputs| map_strings(inputs, decode))
}
