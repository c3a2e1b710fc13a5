//! The wire format of tf.Example, read in place.
//!
//! TensorFlow's kernels do not use a general protobuf parser, and differ from one: a message that
//! claims more bytes than remain is cut short, only the first packed run of a list counts, and a
//! feature that nobody asks for is not checked.

use super::column::Column;
use crate::prelude::*;

/// The tags of the length-delimited fields 1, 2 and 3.
pub const FIRST: u8 = 0x0a;
pub const SECOND: u8 = 0x12;
const THIRD: u8 = 0x1a;
/// The tags of field 1 as an unpacked integer and float.
const VARINT: u8 = 0x08;
const FIXED32: u8 = 0x0d;

/// The bytes that remain of a message. Its methods give `None` for malformed ones.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn varint(&mut self) -> Option<u64> {
        let length = self.0.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let bytes = self.0.split_off(..length)?;
        Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    fn length(&mut self) -> Option<usize> {
        Some(self.varint()? as u32 as usize)
    }

    fn eat(&mut self, tag: u8) -> bool {
        self.0.first() == Some(&tag) && self.0.split_off_first().is_some()
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length)
    }

    fn message(&mut self) -> Option<Self> {
        let length = self.length()?.min(self.0.len());
        self.0.split_off(..length).map(Self)
    }

    fn skip_field(&mut self) -> Option<()> {
        match self.varint()? & 7 {
            0 => self.varint().map(drop),
            1 => self.0.split_off(..8).map(drop),
            2 => self.message().map(drop),
            5 => self.0.split_off(..4).map(drop),
            _ => None,
        }
    }

    /// Visits the entries of the map in the field `tag`, in order.
    pub fn entries(mut self, tag: u8, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        while !self.0.is_empty() {
            if !self.eat(tag) {
                self.skip_field()?;
                continue;
            }
            let mut map = self.message()?;
            while !map.0.is_empty() {
                let mut entry = map.eat(FIRST).then(|| map.message())??;
                let (mut key, mut value): (&[u8], &[u8]) = (&[], &[]);
                for _ in 0..2 {
                    match entry.varint()?.try_into() {
                        Ok(FIRST) => key = entry.string()?,
                        Ok(SECOND) => value = entry.string()?,
                        _ => return None,
                    }
                }
                entry.0.is_empty().then(|| visit(key, value))?;
            }
        }
        Some(())
    }

    /// Visits the strings or messages of a repeated field 1.
    pub fn repeated(mut self, mut visit: impl FnMut(&'a [u8]) -> Option<()>) -> Option<()> {
        while !self.0.is_empty() {
            visit(self.eat(FIRST).then(|| self.string())??)?;
        }
        Some(())
    }

    /// A packed run is visited at once.
    fn floats(mut self, mut visit: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
        if self.eat(FIRST) {
            let length = self.length()? / 4 * 4;
            return visit(self.0.get(..length)?);
        }
        while !self.0.is_empty() {
            visit(self.eat(FIXED32).then(|| self.0.split_off(..4))??)?;
        }
        Some(())
    }

    fn ints(mut self, mut visit: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
        let packed = self.eat(FIRST);
        let mut list = if packed { self.message()? } else { self };
        while !list.0.is_empty() {
            visit(&(packed || list.eat(VARINT)).then(|| list.varint())??.to_le_bytes())?;
        }
        Some(())
    }
}

/// Appends the values of a serialized `Feature`, and returns their number.
pub fn read_feature(feature: &[u8], column: &mut Column) -> Result<usize> {
    let Some((&tag, rest)) = feature.split_first() else { return Ok(0) };
    let dtype = match tag {
        FIRST => DType::String,
        SECOND => DType::F32,
        THIRD => DType::I64,
        _ => return Err(invalid!("it is not a list of bytes, floats or integers")),
    };
    ensure!(dtype == column.dtype(), "it holds {dtype}, expected {}", column.dtype());
    let (before, mut pushed) = (column.len(), Ok(()));
    let push = |value: &[u8]| {
        pushed = if dtype == DType::F32 { column.push_numbers(value) } else { column.push(value) };
        pushed.is_ok().then_some(())
    };
    let read = Reader(rest).message().and_then(|list| match dtype {
        DType::String => list.repeated(push),
        DType::F32 => list.floats(push),
        _ => list.ints(push),
    });
    pushed?;
    ensure!(read.is_some(), "its list of values is malformed");
    Ok(column.len() - before)
}
