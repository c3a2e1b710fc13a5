//! Reads the FlatBuffers tables that hold the models of the fast tokenizers.
//!
//! The `flatbuffers` crate can read a table only through `unsafe` code, which this crate forbids.

use crate::prelude::*;

/// A field is known by its position in the schema. One that is absent is zero or empty.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a [u8],
    start: usize,
    /// Where each field lies, counted from the start.
    offsets: &'a [[u8; 2]],
}

fn slice(buffer: &[u8], at: usize, length: usize) -> Result<&[u8]> {
    buffer.get(at..).and_then(|rest| rest.get(..length)).ok_or_else(|| invalid!("it points past its end"))
}

fn read<const N: usize>(buffer: &[u8], at: usize) -> Result<[u8; N]> {
    Ok(slice(buffer, at, N)?.as_chunks().0[0])
}

/// Where the offset that is stored at `at` points.
fn follow(buffer: &[u8], at: usize) -> Result<usize> {
    Ok(at + u32::from_le_bytes(read(buffer, at)?) as usize)
}

/// The position and the bytes of the vector that the offset at `at` points to.
fn vector(buffer: &[u8], at: usize, width: usize) -> Result<(usize, &[u8])> {
    let start = follow(buffer, at)?;
    let count = u32::from_le_bytes(read(buffer, start)?) as usize;
    Ok((start + 4, slice(buffer, start + 4, count * width)?))
}

impl<'a> Table<'a> {
    pub fn root(buffer: &'a [u8]) -> Result<Self> {
        Self::at(buffer, 0)
    }

    fn at(buffer: &'a [u8], pointer: usize) -> Result<Self> {
        let start = follow(buffer, pointer)?;
        let layout = start.wrapping_add_signed(-(i32::from_le_bytes(read(buffer, start)?) as isize));
        let length = u16::from_le_bytes(read(buffer, layout)?).into();
        // The layout begins with its own size and the table's.
        let offsets = slice(buffer, layout, length)?.as_chunks().0.get(2..).unwrap_or_default();
        Ok(Self { buffer, start, offsets })
    }

    fn position(self, field: usize) -> Option<usize> {
        let offset = usize::from(u16::from_le_bytes(*self.offsets.get(field)?));
        (offset != 0).then_some(self.start + offset)
    }

    /// The bytes of a number.
    pub fn scalar<const N: usize>(self, field: usize) -> Result<Option<[u8; N]>> {
        self.position(field).map(|at| read(self.buffer, at)).transpose()
    }

    pub fn flag(self, field: usize) -> Result<bool> {
        Ok(self.scalar(field)?.is_some_and(|[byte]| byte != 0))
    }

    /// The bits of any number of four bytes.
    pub fn word(self, field: usize) -> Result<u32> {
        Ok(self.scalar(field)?.map_or(0, u32::from_le_bytes))
    }

    pub fn table(self, field: usize) -> Result<Option<Self>> {
        self.position(field).map(|at| Self::at(self.buffer, at)).transpose()
    }

    fn vector(self, field: usize, width: usize) -> Result<(usize, &'a [u8])> {
        self.position(field).map_or(Ok((0, &[])), |at| vector(self.buffer, at, width))
    }

    /// A string, or a vector of bytes.
    pub fn bytes(self, field: usize) -> Result<&'a [u8]> {
        Ok(self.vector(field, 1)?.1)
    }

    /// A vector whose elements take `N` bytes each.
    pub fn elements<const N: usize>(self, field: usize) -> Result<&'a [[u8; N]]> {
        Ok(self.vector(field, N)?.1.as_chunks().0)
    }

    pub fn words(self, field: usize) -> Result<Vec<u32>> {
        Ok(self.elements(field)?.iter().copied().map(u32::from_le_bytes).collect())
    }

    pub fn strings(self, field: usize) -> Result<Vec<Vec<u8>>> {
        let ((start, offsets), mut total) = (self.vector(field, 4)?, 0);
        let string = |at| {
            let (_, bytes) = vector(self.buffer, at, 1)?;
            total += bytes.len();
            ensure!(total <= self.buffer.len(), "its strings overlap");
            Ok(bytes.to_vec())
        };
        (start..start + offsets.len()).step_by(4).map(string).collect()
    }
}
