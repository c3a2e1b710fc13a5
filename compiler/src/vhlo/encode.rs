//! MLIR's bytecode, written from its tables and the bytes of its ops.

use indexmap::IndexSet;
use itertools::Itertools;

use super::codes::{BYTECODE_VERSION, MAGIC, section};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dialect {
    Builtin,
    Vhlo,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn of(numbers: impl IntoIterator<Item = u64>) -> Self {
        numbers.into_iter().fold(Self::default(), Self::number)
    }

    /// The first byte has a trailing zero for each byte that follows.
    pub fn number(mut self, number: u64) -> Self {
        match (u64::BITS - number.leading_zeros()).div_ceil(7).max(1) {
            count @ ..=8 => {
                self.0.extend(&((number << 1 | 1) << (count - 1)).to_le_bytes()[..count as usize])
            }
            _ => self.0.extend([0].into_iter().chain(number.to_le_bytes())),
        }
        self
    }

    pub fn list(self, items: &[u64]) -> Self {
        items.iter().copied().fold(self.number(items.len() as u64), Self::number)
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn blob(self, bytes: &[u8]) -> Self {
        self.number(bytes.len() as u64).raw(bytes)
    }

    pub fn section(self, id: u8, contents: &Self) -> Self {
        self.raw(&[id]).blob(&contents.0)
    }
}

/// A signed number as the unsigned one that is stored for it.
pub fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub fn flagged(number: u64, flag: bool) -> u64 {
    number << 1 | u64::from(flag)
}

/// Each method gives the place of an entry, which it adds unless it is there.
#[derive(Default)]
pub struct Tables {
    strings: IndexSet<Vec<u8>>,
    op_names: IndexSet<(Dialect, u64)>,
    attributes: IndexSet<(Dialect, Bytes)>,
    types: IndexSet<(Dialect, Bytes)>,
    properties: IndexSet<Bytes>,
}

impl Tables {
    pub fn string(&mut self, text: &[u8]) -> u64 {
        self.strings.get_index_of(text).unwrap_or_else(|| self.strings.insert_full(text.to_vec()).0) as u64
    }

    pub fn op_name(&mut self, dialect: Dialect, name: &str) -> u64 {
        let name = self.string(name.as_bytes());
        self.op_names.insert_full((dialect, name)).0 as u64
    }

    pub fn attribute(&mut self, dialect: Dialect, bytes: Bytes) -> u64 {
        self.attributes.insert_full((dialect, bytes)).0 as u64
    }

    pub fn ty(&mut self, dialect: Dialect, bytes: Bytes) -> u64 {
        self.types.insert_full((dialect, bytes)).0 as u64
    }

    pub fn properties(&mut self, attributes: Vec<u64>) -> u64 {
        self.properties.insert_full(Bytes::of(attributes)).0 as u64
    }

    /// The whole file. `ir` is the block that holds the module.
    pub fn finish(mut self, producer: &str, ir: &Bytes) -> Vec<u8> {
        let dialects = ["builtin", "vhlo"].map(|name| flagged(self.string(name.as_bytes()), false));
        let mut names = Bytes::default().list(&dialects).number(self.op_names.len() as u64);
        for (dialect, run) in &self.op_names.iter().chunk_by(|(dialect, _)| *dialect) {
            // The flag says that the op is one that its dialect defines.
            names =
                names.number(dialect as u64).list(&run.map(|&(_, name)| flagged(name, true)).collect_vec());
        }

        let mut sizes = Bytes::of([self.attributes.len() as u64, self.types.len() as u64]);
        let mut entries = Bytes::default();
        for table in [&self.attributes, &self.types] {
            for (dialect, run) in &table.iter().chunk_by(|(dialect, _)| *dialect) {
                let run = run.map(|(_, bytes)| flagged(bytes.0.len() as u64, true)).collect_vec();
                sizes = sizes.number(dialect as u64).list(&run);
            }
            entries = table.iter().fold(entries, |all, (_, bytes)| all.raw(&bytes.0));
        }

        // The sizes come last first, and count a closing zero.
        let strings =
            Bytes::default().list(&self.strings.iter().rev().map(|it| it.len() as u64 + 1).collect_vec());
        let strings = self.strings.iter().fold(strings, |all, text| all.raw(text).raw(&[0]));
        let properties = Bytes::of([self.properties.len() as u64]);
        let properties = self.properties.iter().fold(properties, |all, bytes| all.blob(&bytes.0));

        let header = Bytes(MAGIC.to_vec()).number(BYTECODE_VERSION).raw(producer.as_bytes()).raw(&[0]);
        let sections = [
            (section::DIALECTS, &names),
            (section::ENTRY_SIZES, &sizes),
            (section::ENTRIES, &entries),
            (section::IR, ir),
            (section::STRINGS, &strings),
            (section::PROPERTIES, &properties),
        ];
        sections.into_iter().fold(header, |file, (id, contents)| file.section(id, contents)).0
    }
}

#[cfg(test)]
mod tests {
    use super::super::bytecode::Reader;
    use super::*;

    #[test]
    fn numbers_of_every_length_are_read_back() {
        for number in (0..64).flat_map(|bits| [1 << bits, !(-1 << bits)]).chain([-1_i64]) {
            let bytes = Bytes::of([number as u64, zigzag(number)]);
            let mut reader = Reader(&bytes.0);
            assert_eq!((reader.number().unwrap(), reader.signed().unwrap()), (number as u64, number));
            assert!(reader.0.is_empty());
        }
    }
}
