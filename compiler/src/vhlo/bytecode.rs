//! MLIR's bytecode, read as far as its ops, regions and tables.
//!
//! Stock MLIR stops at the first attribute of a dialect that it lacks. Here attributes and types
//! stay bytes until they are asked for.

use rustc_hash::FxHashMap;

use super::codes::section::*;
use super::codes::{BYTECODE_VERSION, MAGIC};
use crate::error::{Error, Result, ensure, invalid, unsupported};

const MAX_NESTING: usize = 100;

pub fn is_bytecode(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
}

pub fn malformed() -> Error {
    invalid!("the bytecode is malformed")
}

pub fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(malformed)
}

/// Bytes that are yet to be read.
#[derive(Clone, Copy)]
pub struct Reader<'m>(pub &'m [u8]);

impl<'m> Reader<'m> {
    fn take(&mut self, count: usize) -> Result<&'m [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// The first byte has a trailing zero for each byte that follows.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let rest = self.take(more as usize)?.iter().rfold(0, |high, &low| high << 8 | u64::from(low));
        Ok(if first == 0 { rest } else { (rest << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.number()?.try_into().map_err(|_| malformed())
    }

    fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    pub fn blob(&mut self) -> Result<&'m [u8]> {
        self.index().and_then(|size| self.take(size))
    }

    /// Every item takes a byte at least, so a false count ends with the bytes.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// `origin` is the address that alignment counts from.
    fn section(&mut self, origin: usize) -> Result<(u8, Self)> {
        let (id, size) = (self.byte()?, self.index()?);
        if id & 0x80 != 0 {
            let (alignment, offset) = (self.index()?, self.0.as_ptr().addr() - origin);
            self.take(offset.checked_next_multiple_of(alignment).ok_or_else(malformed)? - offset)?;
        }
        Ok((id & 0x7f, Self(self.take(size)?)))
    }
}

/// An attribute or a type, in its dialect's encoding.
#[derive(Clone, Copy)]
pub struct Entry<'m> {
    pub dialect: &'m str,
    /// None for one that is stored as text.
    pub bytes: Option<Reader<'m>>,
}

/// Names one value of the whole module.
pub type ValueId = usize;

/// Attributes and types are given by their places in the module's tables.
pub struct Node<'m> {
    pub dialect: &'m str,
    pub name: &'m str,
    pub dictionary: Option<usize>,
    pub properties: Option<Reader<'m>>,
    pub operands: Vec<ValueId>,
    pub results: Vec<(ValueId, usize)>,
    pub regions: Vec<Region<'m>>,
}

/// StableHLO's regions have one block.
#[derive(Default)]
pub struct Region<'m> {
    pub arguments: Vec<(ValueId, usize)>,
    pub nodes: Vec<Node<'m>>,
}

#[derive(Default)]
pub struct Tables<'m> {
    pub strings: Vec<&'m [u8]>,
    pub attributes: Vec<Entry<'m>>,
    pub types: Vec<Entry<'m>>,
    op_names: Vec<(&'m str, &'m str)>,
    properties: Vec<&'m [u8]>,
}

/// The tables, and the op that holds all others.
pub fn read(bytes: &[u8]) -> Result<(Tables<'_>, Node<'_>)> {
    let mut file = Reader(bytes.strip_prefix(MAGIC).ok_or_else(|| invalid!("it is not MLIR bytecode"))?);
    let (origin, version) = (bytes.as_ptr().addr(), file.number()?);
    if version > BYTECODE_VERSION {
        return Err(unsupported!("its bytecode has version {version}, expected up to {BYTECODE_VERSION}"));
    }
    // The name of what wrote it.
    while file.byte()? != 0 {}
    let mut sections = FxHashMap::default();
    while !file.0.is_empty() {
        sections.extend([file.section(origin)?]);
    }
    let section = |id| sections.get(&id).copied().ok_or_else(malformed);

    let mut tables = Tables { strings: strings(section(STRINGS)?)?, ..Tables::default() };
    let dialects = tables.read_names(section(DIALECTS)?, version, origin)?;
    tables.read_entries(section(ENTRY_SIZES)?, section(ENTRIES)?, &dialects)?;
    if let Ok(mut properties) = section(PROPERTIES) {
        tables.properties = properties.list(Reader::blob)?;
    }
    let mut parser = Parser { tables: &tables, version, origin, values: 0, depth: 0 };
    let mut top = parser.block(&mut section(IR)?, &mut Scope::default(), 0)?;
    let module = top.nodes.pop().filter(|node| node.name == "module" && top.nodes.is_empty());
    Ok((tables, module.ok_or_else(malformed)?))
}

/// The sizes come last first, and count a closing zero.
fn strings(mut section: Reader<'_>) -> Result<Vec<&[u8]>> {
    let sizes = section.list(Reader::index)?;
    sizes.into_iter().rev().map(|size| section.take(size)?.strip_suffix(&[0]).ok_or_else(malformed)).collect()
}

impl<'m> Tables<'m> {
    pub fn text(&self, index: usize) -> Result<&'m str> {
        str::from_utf8(entry(&self.strings, index)?).map_err(|_| malformed())
    }

    /// Reads the ops' names, and returns the dialects'.
    fn read_names(&mut self, mut section: Reader<'m>, version: u64, origin: usize) -> Result<Vec<&'m str>> {
        let dialects = section.list(|section| {
            let (name, versioned) = if version >= 1 { section.flagged()? } else { (section.index()?, false) };
            if versioned {
                section.section(origin)?;
            }
            self.text(name)
        })?;
        if version >= 4 {
            section.number()?;
        }
        while !section.0.is_empty() {
            let dialect = *entry(&dialects, section.index()?)?;
            let names = section.list(|section| self.text(section.index()? >> usize::from(version >= 5)))?;
            self.op_names.extend(names.into_iter().map(|name| (dialect, name)));
        }
        Ok(dialects)
    }

    fn read_entries(&mut self, mut sizes: Reader, mut data: Reader<'m>, dialects: &[&'m str]) -> Result<()> {
        let (attributes, _types) = (sizes.index()?, sizes.index()?);
        while !sizes.0.is_empty() {
            let dialect = *entry(dialects, sizes.index()?)?;
            for (size, encoded) in sizes.list(Reader::flagged)? {
                let table =
                    if self.attributes.len() < attributes { &mut self.attributes } else { &mut self.types };
                table.push(Entry { dialect, bytes: encoded.then_some(Reader(data.take(size)?)) });
            }
        }
        Ok(())
    }
}

/// The values in sight, by the numbers that the bytecode uses. Each region sets a run of numbers
/// aside, which the next one uses again.
#[derive(Default)]
struct Scope {
    visible: FxHashMap<usize, ValueId>,
    reserved: usize,
}

struct Parser<'t, 'm> {
    tables: &'t Tables<'m>,
    version: u64,
    origin: usize,
    values: usize,
    depth: usize,
}

impl<'m> Parser<'_, 'm> {
    fn region(&mut self, ir: &mut Reader<'m>, scope: &mut Scope) -> Result<Region<'m>> {
        match ir.index()? {
            0 => return Ok(Region::default()),
            blocks => {
                ensure!(blocks == 1, "a region has {blocks} blocks, expected one");
            }
        }
        if self.depth == MAX_NESTING {
            return Err(Error::Limit(format!("regions are nested over {MAX_NESTING} deep")));
        }
        let (first, count) = (scope.reserved, ir.index()?);
        if count > ir.0.len() {
            return Err(malformed());
        }
        (scope.reserved, self.depth) = (first + count, self.depth + 1);
        let region = self.block(ir, scope, first)?;
        (scope.reserved, self.depth) = (first, self.depth - 1);
        Ok(region)
    }

    fn block(&mut self, ir: &mut Reader<'m>, scope: &mut Scope, first: usize) -> Result<Region<'m>> {
        let ((count, has_arguments), mut next, mut region) = (ir.flagged()?, first, Region::default());
        if has_arguments {
            let types = ir.list(|ir| {
                let (ty, located) = if self.version >= 4 { ir.flagged()? } else { (ir.index()?, true) };
                if located { ir.index().map(|_| ty) } else { Ok(ty) }
            })?;
            region.arguments = self.define(types, scope, &mut next)?;
            if self.version >= 3 && ir.byte()? != 0 {
                skip_orders_of_uses(ir, region.arguments.len())?;
            }
        }
        for _ in 0..count {
            region.nodes.push(self.node(ir, scope, &mut next)?);
        }
        for number in first..next {
            scope.visible.remove(&number);
        }
        Ok(region)
    }

    fn define(
        &mut self,
        types: Vec<usize>,
        scope: &mut Scope,
        next: &mut usize,
    ) -> Result<Vec<(ValueId, usize)>> {
        let ids = self.values..self.values + types.len();
        scope.visible.extend((*next..).zip(ids.clone()));
        (self.values, *next) = (ids.end, *next + types.len());
        if *next > scope.reserved { Err(malformed()) } else { Ok(ids.zip(types).collect()) }
    }

    fn node(&mut self, ir: &mut Reader<'m>, scope: &mut Scope, next: &mut usize) -> Result<Node<'m>> {
        let (&(dialect, name), parts, _location) =
            (entry(&self.tables.op_names, ir.index()?)?, ir.byte()?, ir.index()?);
        let [dictionary, results, operands, successors, regions, orders, properties] =
            std::array::from_fn(|bit| parts >> bit & 1 == 1);
        let dictionary = dictionary.then(|| ir.index()).transpose()?;
        let properties = properties.then(|| entry(&self.tables.properties, ir.index()?)).transpose()?;
        let types = if results { ir.list(Reader::index)? } else { Vec::new() };
        let operand = |ir: &mut Reader| scope.visible.get(&ir.index()?).copied().ok_or_else(malformed);
        let operands = if operands { ir.list(operand)? } else { Vec::new() };
        ensure!(!successors, "`{dialect}.{name}` jumps to another block");
        if orders {
            skip_orders_of_uses(ir, types.len())?;
        }
        let regions = match if regions { ir.flagged()? } else { (0, false) } {
            (count, false) => (0..count).map(|_| self.region(ir, scope)).collect::<Result<_>>()?,
            // These regions use nothing from outside, and number their values anew.
            (count, true) => {
                let mut apart = (self.version >= 2).then(|| ir.section(self.origin)).transpose()?;
                let ir = apart.as_mut().map_or(ir, |(_, section)| section);
                (0..count).map(|_| self.region(ir, &mut Scope::default())).collect::<Result<_>>()?
            }
        };
        let (results, properties) = (self.define(types, scope, next)?, properties.map(|bytes| Reader(bytes)));
        Ok(Node { dialect, name, dictionary, properties, operands, results, regions })
    }
}

fn skip_orders_of_uses(ir: &mut Reader, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { ir.index()? } else { 1 } {
        if values > 1 {
            ir.index()?;
        }
        (0..ir.flagged()?.0).try_for_each(|_| ir.index().map(drop))?;
    }
    Ok(())
}
