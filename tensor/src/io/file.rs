//! Mapping files, and replacing them whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::TempPath;

use super::Fault;
use crate::{Error, Result};

/// Maps a file into memory.
pub fn map(path: &Path) -> Result<Bytes> {
    let map = || {
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: the bytes change only if another process rewrites the file in place, which the
        // manual rules out. `Staged` renames over a file and never writes into it.
        #[allow(unsafe_code)]
        unsafe {
            memmap2::Mmap::map(&file)
        }
    };
    map()
        .map(Bytes::from_owner)
        .map_err(|error| Error::Read { path: path.to_owned(), reason: error.to_string() })
}

/// Replaces the file at `path` with what `write` writes, unless that fails.
pub fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), Fault>) -> Result<()> {
    Staged::new(path, write)?.commit()
}

/// The new contents of a file, waiting beside it. Dropping them leaves the file as it was.
#[must_use]
pub struct Staged {
    path: PathBuf,
    /// None for a device or a pipe, which was written to directly.
    contents: Option<TempPath>,
}

impl Staged {
    pub fn new(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), Fault>) -> Result<Self> {
        // A link keeps pointing at the file it names.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let fill = |file: &File| -> Result<(), Fault> {
            let mut writer = BufWriter::new(file);
            write(&mut writer)?;
            Ok(writer.flush()?)
        };
        let stage = || -> Result<Option<TempPath>, Fault> {
            let existing = target.metadata().ok();
            if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
                return fill(&File::create(&target)?).map(|()| None);
            }
            let file = tempfile::Builder::new()
                .prefix(".tf2hlo-")
                .permissions(existing.map_or(Permissions::from_mode(0o666), |e| e.permissions()))
                .tempfile_in(target.parent().unwrap_or(Path::new(".")))
                .map_err(|error| io::Error::from(error.kind()))?;
            fill(file.as_file())?;
            Ok(Some(file.into_temp_path()))
        };
        let contents = stage().map_err(|fault| write_error(path, fault))?;
        Ok(Self { path: target, contents })
    }

    /// Puts the new contents in place.
    pub fn commit(self) -> Result<()> {
        let moved = self.contents.map_or(Ok(()), |file| file.persist(&self.path));
        moved.map_err(|error| write_error(&self.path, error.error.into()))
    }
}

fn write_error(path: &Path, fault: Fault) -> Error {
    Error::Write { path: path.to_owned(), reason: fault.to_string() }
}
