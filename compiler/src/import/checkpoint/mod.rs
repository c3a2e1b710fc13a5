//! A checkpoint: an index, and shards of raw tensors, each of which is read into memory of its own.

mod slices;
mod table;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crc32c::{crc32c, crc32c_append};
use itertools::Itertools;
use prost::Message;
use tf2hlo_tensor::writer::assemble;
use tf2hlo_tensor::{DType, Tensor, TensorType, io};

use super::{proto, values};
use crate::error::{Error, Result, ensure, invalid, unsupported};

const MAX_SLICES: usize = 1 << 13;

pub struct Checkpoint {
    index_path: PathBuf,
    index: table::Table,
    shard_count: i32,
    shards: HashMap<i32, io::Opened>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let index_path = folder.join("variables.index");
        let index = open(&index_path)?;
        let damaged = || invalid!("{} is damaged, or is not a checkpoint's index", index_path.display());
        let index = table::read(&index.read(0, index.len)?).ok_or_else(damaged)?;
        let header = index
            .get(&b""[..])
            .and_then(|bytes| proto::CheckpointHeader::decode(&bytes[..]).ok())
            .ok_or_else(damaged)?;
        if header.endianness != 0 {
            return Err(unsupported!("{} is big-endian", index_path.display()));
        }
        Ok(Self { index_path, index, shard_count: header.num_shards, shards: HashMap::new() })
    }

    /// Reads a tensor, or the slice of it that a restore op's `shape_and_slices` names.
    pub fn read(&mut self, name: &str, slice: &str) -> Result<Tensor> {
        let (entry, ty) = self.entry(name.as_bytes(), name)?;
        if slice.is_empty() && entry.slices.is_empty() {
            return self.contents(&entry, ty);
        }
        let misfit =
            || invalid!("the checkpoint's `{name}` is a {ty}, which does not hold the slice `{slice}`");
        let wanted = slices::requested(slice, &ty.dims).ok_or_else(misfit)?;
        if entry.slices.len() > MAX_SLICES {
            return Err(Error::Limit(format!("the checkpoint's `{name}` is in over {MAX_SLICES} slices")));
        }
        let mut pieces = Vec::new();
        if entry.slices.is_empty() {
            pieces.extend(slices::requested("", &ty.dims).map(|whole| (whole, entry.clone())));
        }
        for stored in &entry.slices {
            let held = slices::stored(stored, &ty.dims).ok_or_else(misfit)?;
            if held == wanted || slices::overlap(&held, &wanted).is_some() {
                pieces.push((held, self.entry(&slices::key(name, stored), name)?.0));
            }
        }
        let part = |extents: &slices::Extents| {
            TensorType::new(ty.dtype, extents.iter().map(|extent| extent.1).collect_vec())
        };
        if let Some((_, entry)) = pieces.iter().find(|(held, _)| *held == wanted) {
            return self.contents(entry, part(&wanted));
        }
        let shared = pieces.iter().filter_map(|(held, _)| slices::overlap(held, &wanted)).collect_vec();
        if !slices::tile(&shared, &wanted) {
            return Err(misfit());
        }
        assemble(part(&wanted), |out| {
            for (held, entry) in &pieces {
                out.place(&self.contents(entry, part(held))?, &slices::origin(held, &wanted))?;
            }
            Ok(())
        })
    }

    fn entry(&self, key: &[u8], name: &str) -> Result<(proto::CheckpointEntry, TensorType)> {
        let entry = self.index.get(key).and_then(|bytes| proto::CheckpointEntry::decode(&bytes[..]).ok());
        let entry = entry.ok_or_else(|| invalid!("{} has no entry `{name}`", self.index_path.display()))?;
        let ty = values::tensor_type(entry.dtype, entry.shape.as_ref())?;
        Ok((entry, ty))
    }

    fn contents(&mut self, entry: &proto::CheckpointEntry, ty: TensorType) -> Result<Tensor> {
        let path =
            self.index_path.with_extension(format!("data-{:05}-of-{:05}", entry.shard_id, self.shard_count));
        let shard = match self.shards.get(&entry.shard_id) {
            Some(shard) => shard,
            None => self.shards.entry(entry.shard_id).or_insert(open(&path)?),
        };
        let (shown, offset, size) = (path.display(), entry.offset, entry.size);
        ensure!(
            (offset as u64).checked_add(size as u64).is_some_and(|end| end <= shard.len),
            "{shown} is truncated: it has {} bytes, expected {size} at offset {offset}",
            shard.len
        );
        let bytes = shard.read(offset as u64, size as u64)?;
        let (tensor, checksum) = match ty.dtype {
            DType::String => strings(&bytes, &ty)
                .ok_or_else(|| invalid!("{shown} is damaged: its strings do not make a {ty}"))?,
            _ => (Tensor::from_bytes(ty, bytes.clone())?, crc32c(&bytes)),
        };
        ensure!(
            tf2hlo_tensor::io::masked_crc(checksum) == entry.crc32c,
            "{shown} is damaged: the checksum at offset {offset} does not match"
        );
        Ok(tensor)
    }
}

fn open(path: &Path) -> Result<io::Opened> {
    let help =
        if path.exists() { "" } else { "\nhelp: copy the whole SavedModel folder, with all of variables/" };
    io::Opened::new(path).map_err(|error| Error::File(format!("{error}{help}")))
}

/// Strings are stored as their lengths, a checksum of those, and their bytes. The entry's checksum
/// takes each length as four bytes.
fn strings(mut bytes: &[u8], ty: &TensorType) -> Option<(Tensor, u32)> {
    let lengths: Vec<_> = (0..ty.count().ok()?).map(|_| table::number(&mut bytes)).collect::<Option<_>>()?;
    let checksum = lengths.iter().fold(0, |crc, &length| crc32c_append(crc, &(length as u32).to_le_bytes()));
    let (checksum, mut rest) = (crc32c_append(checksum, bytes), bytes.get(4..)?);
    let strings =
        lengths.into_iter().map(|length| Some(rest.split_off(..length)?.to_vec())).collect::<Option<_>>()?;
    Some((Tensor::from_strings(&ty.dims, strings).ok()?, checksum))
}
