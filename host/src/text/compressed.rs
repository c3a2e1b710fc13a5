//! Decompressing strings.

use std::io::{ErrorKind, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::column::{Appender, map_strings};
use crate::prelude::*;

pub const KERNELS: Kernels = &[host("DecodeCompressed", decompress)];

fn decompress(attrs: &Attrs) -> Result<Kernel> {
    let open: fn(&[u8]) -> Box<dyn Read + '_> = match attrs.get::<String>("compression_type")?.as_str() {
        "" => |bytes| Box::new(bytes),
        "ZLIB" => |bytes| Box::new(ZlibDecoder::new(bytes)),
        "GZIP" => |bytes| Box::new(MultiGzDecoder::new(bytes)),
        other => return Err(invalid!("the compression is `{other}`, and only ZLIB and GZIP are supported")),
    };
    kernel(move |inputs| {
        let (mut appender, mut buffer) = (Appender::default(), vec![0; 1 << 16]);
        map_strings(inputs, |bytes| {
            let (mut reader, mut out) = (open(bytes), Vec::new());
            loop {
                match reader.read(&mut buffer) {
                    Ok(0) => return Ok(out),
                    Ok(count) => appender.append(&mut out, &buffer[..count])?,
                    // TensorFlow gives what it has read of a stream that is cut short.
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(out),
                    Err(error) => return Err(invalid!("it cannot be decompressed: {error}")),
                }
            }
        })
    })
}
