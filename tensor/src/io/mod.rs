//! Files of named tensors: npz, npy, safetensors and JSON, chosen by the file's extension.

mod file;
mod json;
mod npy_header;
mod numpy;
mod safetensors;

use std::path::Path;

pub use file::{Opened, Staged, load, map, replace};
pub use json::from_base64;

use crate::{Error, Result, Tensors};

/// The name given to a tensor that its file does not name, as in `.npy`.
pub const UNNAMED: &str = "";

/// A CRC-32C as TensorFlow's files store it.
#[doc(hidden)]
pub fn masked_crc(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// A format's own complaint, before the path is put in front of it.
type Fault = Box<dyn std::error::Error>;

/// A kind of file that holds tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Npz,
    Npy,
    Safetensors,
    /// Requests and responses of TensorFlow Serving. Numbers are read as i64, u64 or f64.
    Json,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("npz") => Ok(Self::Npz),
            Some("npy") => Ok(Self::Npy),
            Some("safetensors") => Ok(Self::Safetensors),
            Some("json") => Ok(Self::Json),
            _ => Err(Error::Invalid(format!(
                "{} should end in .npz, .npy, .safetensors or .json",
                path.display()
            ))),
        }
    }
}

/// Reads every tensor of a file.
pub fn read(path: impl AsRef<Path>) -> Result<Tensors> {
    let path = path.as_ref();
    let (format, bytes) = (Format::of(path)?, load(path)?);
    let tensors = match format {
        Format::Npz => numpy::read_archive(&bytes),
        Format::Npy => numpy::read_array(&bytes).map(|t| [(UNNAMED.to_owned(), t)].into()),
        Format::Safetensors => safetensors::read(&bytes),
        Format::Json => json::read(&bytes),
    };
    tensors.map_err(|fault| Error::Read { path: path.to_owned(), reason: fault.to_string() })
}

/// The signature that a JSON request names, as TensorFlow Serving's may.
#[doc(hidden)]
pub fn requested_signature(path: &Path) -> Option<String> {
    json::signature_name(&load(path).ok()?)
}

/// Writes tensors to a file, which is replaced whole or not at all.
pub fn write(path: impl AsRef<Path>, tensors: &Tensors) -> Result<()> {
    stage(path.as_ref(), tensors)?.commit()
}

/// Like [`write`], but leaves the replacing to the caller.
pub fn stage(path: &Path, tensors: &Tensors) -> Result<Staged> {
    let format = Format::of(path)?;
    Staged::new(path, |file| match format {
        Format::Npz => numpy::write_archive(file, tensors),
        Format::Npy if tensors.len() == 1 => numpy::write_array(file, &tensors[0]),
        Format::Npy => Err(format!("npy holds one array, not {}; use .npz", tensors.len()).into()),
        Format::Safetensors => safetensors::write(file, tensors),
        Format::Json => json::write(file, tensors),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor, TensorType};

    fn sample(dtypes: &[DType]) -> Tensors {
        let tensor = |dtype| Tensor::from_scalars(TensorType::new(dtype, [2, 3]), 0..6).unwrap();
        let mut tensors: Tensors = dtypes.iter().map(|&d| (format!("a/{d}:0"), tensor(d))).collect();
        tensors.insert("scalar".into(), Tensor::new(&[], &[1.5_f32]).unwrap());
        tensors.insert("empty".into(), Tensor::new::<i32>(&[0, 2], &[]).unwrap());
        tensors
    }

    #[test]
    fn binary_formats_round_trip() {
        use DType::*;
        let folder = tempfile::tempdir().unwrap();
        let tensors = sample(&[Bool, I8, U16, I64, U64, F16, BF16, F32, F64, C64]);
        for name in ["t.npz", "t.safetensors"] {
            write(folder.path().join(name), &tensors).unwrap();
            assert_eq!(read(folder.path().join(name)).unwrap(), tensors, "{name}");
        }
    }

    #[test]
    fn a_failed_write_keeps_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t.safetensors");
        std::fs::write(&path, "old").unwrap();
        let error = write(&path, &sample(&[DType::C128])).unwrap_err().to_string();
        assert!(error.contains("c128"), "{error}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
