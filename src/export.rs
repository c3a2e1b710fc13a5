//! A stage as the file that `tf2hlo compile` and Python's `compile` write.

use std::io::Write;
use std::path::Path;

use crate::{Result, Tensors, io};

/// Turns the StableHLO text of [`crate::Model::emit`] into portable bytecode, which that version of StableHLO
/// and every later one reads. By default it is 1.4.0, the oldest that can be written.
pub fn to_vhlo(stablehlo: &str, version: Option<&str>) -> Result<Vec<u8>> {
    Ok(tf2hlo_compiler::to_vhlo(stablehlo, version)?)
}

/// Writes the code, and the weights beside it if there are any. Neither is replaced unless both are written.
#[doc(hidden)]
pub fn write_with_weights(path: &Path, code: &[u8], weights: &Tensors) -> Result<()> {
    let beside = path.with_extension("safetensors");
    if beside == path {
        let why = format!("the weights go to {}, so the text needs another extension", beside.display());
        return Err(tf2hlo_compiler::Error::Input(why).into());
    }
    let code = io::Staged::new(path, |file| Ok(file.write_all(code)?))?;
    if !weights.is_empty() {
        io::write(beside, weights)?;
    }
    Ok(code.commit()?)
}
