//! Compiled programs on disk, which outlive a process.
//!
//! An entry is one file, named after the SHA-256 of all that decides its machine code. It holds a
//! checksum and then the plugin's serialized executable. Files are renamed into place whole, so
//! processes need no locks. Whatever goes wrong here only costs a compile.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use itertools::Itertools;
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::Xxh3;

use crate::{Error, Result};

const DEFAULT_MEGABYTES: u64 = 1000;
/// Each write lists the folder, so the number of files is bounded too.
const MAX_FILES: usize = 4096;
/// How the name of each of our files starts. No other file in the folder is touched.
const PREFIX: &str = "tf2hlo-program-";
/// The variables through which users pass options to XLA's compilers.
const COMPILER_VARIABLES: [&str; 3] = ["XLA_FLAGS", "TF_XLA_FLAGS", "LIBTPU_INIT_ARGS"];

#[derive(Clone)]
pub struct DiskCache {
    folder: PathBuf,
    max_bytes: u64,
    /// The user named the folder, and so wants to hear if it cannot be written.
    is_chosen: bool,
}

pub struct Key(String);

impl Key {
    /// The key of code that these parts decide, together with this machine and its environment.
    pub fn new(parts: &[&[u8]]) -> Self {
        // XLA tunes for the exact processor, and splits loops by the number of cores.
        static MACHINE: LazyLock<String> = LazyLock::new(|| {
            let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
            let fields = ["vendor_id", "cpu family", "model", "flags", "Features", "CPU part"];
            let lines = info.lines().filter(|line| fields.iter().any(|field| line.starts_with(field)));
            format!("{} {:?}", lines.unique().join("\n"), std::thread::available_parallelism().ok())
        });
        let variables = format!("{:?}", COMPILER_VARIABLES.map(std::env::var_os));
        let common = [env!("CARGO_PKG_VERSION"), &MACHINE, &variables].map(str::as_bytes);
        let mut hash = Sha256::new();
        for part in parts.iter().chain(&common) {
            hash.update(part.len().to_le_bytes());
            hash.update(part);
        }
        Self(format!("{PREFIX}{:02x}", hash.finalize().iter().format("")))
    }

    /// It covers the key, so that an entry under another's name counts as damaged.
    fn checksum(&self, code: &[u8]) -> [u8; 16] {
        let mut hash = Xxh3::new();
        hash.update(self.0.as_bytes());
        hash.update(code);
        hash.digest128().to_le_bytes()
    }
}

impl DiskCache {
    /// The cache that `TF2HLO_CACHE` and `TF2HLO_CACHE_MB` describe, unless it is off.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let chosen = variable("TF2HLO_CACHE");
        if chosen.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("off")) {
            return Ok(None);
        }
        let number = |text: OsString| {
            text.to_str().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
                Error::Device(format!("TF2HLO_CACHE_MB is {text:?}, expected a whole number of megabytes"))
            })
        };
        let megabytes: u64 = variable("TF2HLO_CACHE_MB").map_or(Ok(DEFAULT_MEGABYTES), number)?;
        let (is_chosen, max_bytes) = (chosen.is_some(), megabytes.saturating_mul(1_000_000));
        let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let caches = caches.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = chosen.map(PathBuf::from).or(caches.map(|caches| caches.join("tf2hlo/programs")));
        let folder = folder.and_then(|folder| std::path::absolute(folder).ok());
        Ok(folder.map(|folder| Self { folder, max_bytes, is_chosen }))
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        // Opening a pipe of this name must not wait for a writer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW;
        let mut file = File::from(rustix::fs::open(self.folder.join(&key.0), flags, Mode::empty()).ok()?);
        // An entry is machine code, so it is trusted only if nobody else could have written it.
        let found = file.metadata().ok()?;
        let is_private = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
        if !is_private || !found.is_file() || found.len() > self.max_bytes {
            return None;
        }
        let (mut checksum, mut code) = ([0; 16], Vec::new());
        file.read_exact(&mut checksum).and_then(|()| file.read_to_end(&mut code)).ok()?;
        // The time of the last use decides what is removed first.
        let _ = file.set_modified(SystemTime::now());
        (checksum == key.checksum(&code)).then_some(code)
    }

    pub fn put(&self, key: &Key, code: &[u8]) {
        if let Some(error) = self.write(key, code).err().filter(|_| self.is_chosen) {
            tracing::warn!("cannot keep the program in TF2HLO_CACHE, {}: {error}", self.folder.display());
        }
    }

    fn write(&self, key: &Key, code: &[u8]) -> io::Result<()> {
        let checksum = key.checksum(code);
        if (checksum.len() + code.len()) as u64 > self.max_bytes {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        // Only its owner can read the file. One that a killed process leaves is trimmed like an entry.
        let mut file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(&self.folder)?;
        file.write_all(&checksum)?;
        file.write_all(code)?;
        file.persist(self.folder.join(&key.0))?;
        trim(&self.folder, self.max_bytes)
    }
}

/// Keeps the most recently used files that fit the bounds.
fn trim(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let ours = folder.read_dir()?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX));
    let files = ours.filter_map(|entry| {
        let found = entry.metadata().ok()?;
        Some((found.modified().ok()?, found.len(), entry.path()))
    });
    let mut total = 0;
    for (index, (_, bytes, path)) in files.sorted().rev().enumerate() {
        total += bytes;
        if total > max_bytes || index >= MAX_FILES {
            // Another process may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
