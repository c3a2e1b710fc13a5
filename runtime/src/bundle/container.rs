//! The bytes of a bundle: a header, aligned blobs, and a manifest that points at them.
//!
//! | offset | size | holds |
//! |---|---|---|
//! | 0 | 8 | [`MAGIC`] |
//! | 8 | 8 | format version |
//! | 16 | 8 | length of the file |
//! | 24 | 8 | offset of the manifest, which runs to the end |
//! | 32 | 8 | XXH3-64 of the whole file, with these eight bytes left out and the header last |
//! | 40 | 24 | zeros |
//!
//! Numbers are little-endian.

use std::collections::HashMap;
use std::io::{self, Seek, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub const MAGIC: &[u8; 8] = b"\x89HLOPKG\n";
/// Format 2 adds plans and programs for several devices, and format 3 open sizes. Older ones load as they are.
const VERSION: u64 = 3;
const ALIGNMENT: usize = 64;
const CHECKSUM_AT: usize = 32;
const BODY_AT: usize = 40;

/// A range of the file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Blob {
    offset: usize,
    len: usize,
}

pub struct Writer<W> {
    file: W,
    len: usize,
    checksum: Xxh3,
    /// Equal bytes are stored once.
    stored: HashMap<u128, Blob>,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&[0; BODY_AT])?;
        Ok(Self { file, len: BODY_AT, checksum: Xxh3::new(), stored: HashMap::new() })
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<Blob> {
        let key = xxh3_128(bytes);
        if let Some(&blob) = self.stored.get(&key) {
            return Ok(blob);
        }
        let blob = self.append(bytes)?;
        self.stored.insert(key, blob);
        Ok(blob)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Blob> {
        let offset = self.len.next_multiple_of(ALIGNMENT);
        for part in [&[0; ALIGNMENT][..offset - self.len], bytes] {
            self.checksum.update(part);
            self.file.write_all(part)?;
        }
        self.len = offset + bytes.len();
        Ok(Blob { offset, len: bytes.len() })
    }

    pub fn finish(mut self, manifest: &[u8]) -> io::Result<()> {
        let manifest = self.append(manifest)?;
        let fields = [VERSION, self.len as u64, manifest.offset as u64].map(u64::to_le_bytes);
        let header = [MAGIC, fields.as_flattened()].concat();
        self.checksum.update(&header);
        self.file.rewind()?;
        self.file.write_all(&header)?;
        self.file.write_all(&self.checksum.digest().to_le_bytes())
    }
}

pub struct Reader {
    bytes: Bytes,
    manifest: usize,
}

impl Reader {
    pub fn new(bytes: Bytes) -> Result<Self, String> {
        let found = bytes.len() as u64;
        if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
            return Err("it does not start as a bundle does; it is damaged, or another kind of file".into());
        }
        let [_, version, len, manifest, checksum, ..] = *bytes.as_chunks::<8>().0 else {
            return Err(format!("it is truncated: {found} bytes, expected a header of {BODY_AT}"));
        };
        let [version, len, manifest, checksum] = [version, len, manifest, checksum].map(u64::from_le_bytes);
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "it has format version {version}, expected at most {VERSION}; it is damaged, or from a newer tf2hlo"
            ));
        }
        if found != len {
            let how = if found < len { "truncated" } else { "damaged" };
            return Err(format!("it is {how}: {found} bytes, expected {len}"));
        }
        let mut actual = Xxh3::new();
        actual.update(&bytes[BODY_AT..]);
        actual.update(&bytes[..CHECKSUM_AT]);
        let actual = actual.digest();
        if actual != checksum || manifest > len {
            return Err(format!("it is damaged: its checksum is {actual:016x}, expected {checksum:016x}"));
        }
        Ok(Self { bytes, manifest: manifest as usize })
    }

    pub fn manifest(&self) -> &[u8] {
        &self.bytes[self.manifest..]
    }

    pub fn get(&self, blob: Blob) -> Result<Bytes, String> {
        let inside = self.bytes.get(blob.offset..).and_then(|rest| rest.get(..blob.len));
        let inside = inside.ok_or("its manifest points outside the file")?;
        Ok(self.bytes.slice_ref(inside))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Vec<u8>, [Blob; 3]) {
        let mut file = io::Cursor::new(Vec::new());
        let mut writer = Writer::new(&mut file).unwrap();
        let blobs = [&b"weights"[..], b"code", b"weights"].map(|bytes| writer.put(bytes).unwrap());
        writer.finish(b"{}").unwrap();
        (file.into_inner(), blobs)
    }

    #[test]
    fn blobs_are_aligned_and_shared() {
        let (bytes, blobs) = sample();
        assert_eq!(blobs.map(|blob| blob.offset), [64, 128, 64]);
        let reader = Reader::new(bytes.into()).unwrap();
        assert_eq!(reader.get(blobs[1]).unwrap(), "code");
        assert_eq!(reader.manifest(), b"{}");
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        let (bytes, _) = sample();
        for at in 0..bytes.len() {
            let error = Reader::new(bytes[..at].to_vec().into()).err().unwrap();
            assert!(error.contains("truncated"), "{at}: {error}");
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert!(Reader::new(changed.into()).is_err(), "{at}");
        }
    }
}
