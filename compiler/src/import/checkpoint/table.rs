//! The sorted string table that indexes a checkpoint, in LevelDB's format.

use std::collections::BTreeMap;

use prost::encoding::decode_varint;
use tf2hlo_tensor::io::masked_crc;

const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
const FOOTER_BYTES: usize = 48;
const PLAIN: u8 = 0;
const SNAPPY: u8 = 1;
/// The most bytes that are unpacked for each byte of the file. Snappy gains at most 22 times, and
/// a key is written in full at every 16th entry.
const EXPANSION: usize = 512;

pub type Table = BTreeMap<Vec<u8>, Vec<u8>>;

/// Reads every entry, or gives none if the table is damaged.
pub fn read(file: &[u8]) -> Option<Table> {
    let mut footer =
        &file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC.to_le_bytes()))?[..];
    let _metadata = (number(&mut footer)?, number(&mut footer)?);
    let (mut table, mut room) = (Table::new(), EXPANSION * file.len());
    for (_, handle) in block(file, footer, &mut room)? {
        table.extend(block(file, &handle, &mut room)?);
    }
    Some(table)
}

pub fn number(bytes: &mut &[u8]) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

/// The entries of the block that `handle` points at. Each key shares a prefix with the one before.
fn block(file: &[u8], mut handle: &[u8], room: &mut usize) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let (offset, size) = (number(&mut handle)?, number(&mut handle)?);
    let (checked, rest) = file.get(offset..)?.split_at_checked(size.checked_add(1)?)?;
    if masked_crc(crc32c::crc32c(checked)).to_le_bytes() != *rest.first_chunk()? {
        return None;
    }
    let contents = match checked.split_last()? {
        (&SNAPPY, packed) if snap::raw::decompress_len(packed).ok()? <= *room => {
            snap::raw::Decoder::new().decompress_vec(packed).ok()?
        }
        (&PLAIN, plain) => plain.to_vec(),
        _ => return None,
    };
    *room = room.checked_sub(contents.len().max(size))?;
    let (contents, restarts) = contents.split_last_chunk()?;
    let mut rest = &contents[..contents.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize)?];
    let (mut entries, mut key) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (shared, fresh, length) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        key = [key.get(..shared)?, rest.split_off(..fresh)?].concat();
        *room = room.checked_sub(key.len())?;
        entries.push((key.clone(), rest.split_off(..length)?.to_vec()));
    }
    Some(entries)
}
