//! Reading and mapping files, and replacing them whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{AtFlags, CWD, OFlags};
use tempfile::TempPath;

use super::Fault;
use crate::storage::Storage;
use crate::{Error, Result};

/// The permissions of a new file, before the umask.
const MODE: u32 = 0o666;
const LFS_POINTER: &[u8; 23] = b"version https://git-lfs";

/// A regular file that is open for reading.
#[doc(hidden)]
pub struct Opened {
    path: PathBuf,
    file: File,
    pub len: u64,
}

impl Opened {
    /// What Git leaves in the place of a large file is refused.
    pub fn new(path: &Path) -> Result<Self> {
        let open = || {
            // Opening a pipe would wait for a writer.
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let (file, mut start) = (File::open(path)?, [0; LFS_POINTER.len()]);
            if file.read_exact_at(&mut start, 0).is_ok() && start == *LFS_POINTER {
                return Err(io::Error::other(
                    "it is a Git LFS pointer, not the file itself\nhelp: run `git lfs pull`",
                ));
            }
            Ok(Self { path: path.to_owned(), len: file.metadata()?.len(), file })
        };
        open().map_err(|error| read_error(path, error))
    }

    /// Copies a range of the file into aligned memory.
    pub fn read(&self, offset: u64, len: u64) -> Result<Bytes> {
        let mut storage = Storage::zeroed(len as usize).map_err(|error| read_error(&self.path, error))?;
        self.file
            .read_exact_at(storage.bytes_mut(), offset)
            .map_err(|error| read_error(&self.path, error))?;
        Ok(storage.freeze())
    }
}

/// Copies a file into memory, where nothing that happens to the file can change it.
#[doc(hidden)]
pub fn load(path: &Path) -> Result<Bytes> {
    Opened::new(path).and_then(|opened| opened.read(0, opened.len))
}

/// Maps a file into memory. It must not be rewritten in place while the bytes are in use.
pub fn map(path: &Path) -> Result<Bytes> {
    // SAFETY: the bytes change only if another process rewrites the file in place, which the
    // manual rules out. `Staged` renames over a file and never writes into it.
    #[allow(unsafe_code)]
    let mapped = unsafe { memmap2::Mmap::map(&Opened::new(path)?.file) };
    mapped.map(Bytes::from_owner).map_err(|error| read_error(path, error))
}

fn read_error(path: &Path, reason: impl ToString) -> Error {
    Error::Read { path: path.to_owned(), reason: reason.to_string() }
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
            let permissions = existing.map(|existing| existing.permissions());
            fill_beside(&target, |file| {
                permissions.map(|permissions| file.set_permissions(permissions)).transpose()?;
                fill(file)
            })
            .map(Some)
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

/// Makes a hidden file in the folder of `target`. It gets its name only once it is full, so that a
/// process which is killed leaves nothing behind.
fn fill_beside(target: &Path, fill: impl FnOnce(&File) -> Result<(), Fault>) -> Result<TempPath, Fault> {
    let folder = target.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut hidden = tempfile::Builder::new();
    hidden.prefix(".tf2hlo-").permissions(Permissions::from_mode(MODE));
    let unnamed = rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, MODE.into());
    let unnamed = unnamed.ok().map(|file| (format!("/proc/self/fd/{}", file.as_raw_fd()), File::from(file)));
    if let Some((handle, file)) = unnamed.filter(|(handle, _)| Path::new(handle).exists()) {
        fill(&file)?;
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &handle, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        return Ok(hidden.make_in(folder, link)?.into_temp_path());
    }
    // Network file systems have no unnamed files, and report a full disk only when asked to sync.
    let file = hidden.tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    fill(file.as_file())?;
    file.as_file().sync_data()?;
    Ok(file.into_temp_path())
}

fn write_error(path: &Path, fault: Fault) -> Error {
    Error::Write { path: path.to_owned(), reason: fault.to_string() }
}
