//! TensorFlow's protocol buffers, in binary or text form.

use std::path::Path;

use prost::Message;

use crate::error::{Result, invalid};
pub use crate::proto::*;

impl Node {
    pub fn is_placeholder(&self) -> bool {
        crate::rules::OPS.facts(&format!("tf.{}", self.op)).placeholder
    }
}

/// Reads a file that holds the message `name`. `kind` is what users call such a file.
pub fn read<M: Message + Default>(path: &Path, name: &str, kind: &str) -> Result<M> {
    let (bytes, shown) = (tf2hlo_tensor::io::load(path)?, path.display());
    let message = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("pbtxt" | "txtpb" | "textproto") => super::text_format::parse(&bytes, name),
        _ => M::decode(bytes).map_err(|error| {
            format!("{error}\nhelp: it is damaged or another kind of file; the name of one in text form ends in .pbtxt")
        }),
    };
    message.map_err(|why| invalid!("{shown} is not a valid {kind}: {why}"))
}
