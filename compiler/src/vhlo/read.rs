//! Reading the attributes and types of VHLO.

use bytes::Bytes;
use tf2hlo_tensor::{DType, Shape, Tensor, TensorType};

use super::bytecode::{Entry, Node, Reader, Tables, entry, malformed};
use super::codes::{ELEMENTS, ENUMS, attr, builtin, ty};
use super::ops;
use crate::error::{Result, ensure, unsupported};

/// The most elements in an attribute that lists sizes or axes.
const MAX_LIST: usize = 1 << 10;

impl<'m> Node<'m> {
    fn own_attributes(&self) -> Option<&'static str> {
        ops::attributes(self.name)
    }

    /// The name in StableHLO, if this is a version of the op that is known.
    pub fn stable_name(&self) -> Option<&'m str> {
        let (name, version) = self.name.rsplit_once("_v").filter(|_| self.dialect == "vhlo")?;
        (version == "1" || self.own_attributes().is_some()).then_some(name)
    }
}

pub enum Type {
    Tensor(DType, Shape),
    Token,
}

impl Entry<'_> {
    /// The number that tells which kind of attribute or type this is, and the bytes after it.
    fn open(&self) -> Result<(u64, Reader<'_>)> {
        let mut reader = self.bytes.ok_or_else(malformed)?;
        Ok((reader.number()?, reader))
    }
}

impl<'m> Tables<'m> {
    pub fn attribute(&'m self, node: &Node, name: &str) -> Result<Option<Attribute<'m>>> {
        let place = node.own_attributes().and_then(|names| names.split(' ').position(|own| own == name));
        match (node.properties.zip(place), node.dictionary) {
            (Some((mut properties, place)), _) => {
                (0..place).try_for_each(|_| properties.index().map(drop))?;
                Ok(Some(Attribute { tables: self, index: properties.index()? }))
            }
            (None, Some(index)) => Attribute { tables: self, index }.field(name),
            (None, None) => Ok(None),
        }
    }

    fn open_type(&self, index: usize) -> Result<(u64, Reader<'_>)> {
        match entry(&self.types, index)? {
            ty @ Entry { dialect: "vhlo", .. } => ty.open(),
            Entry { dialect, .. } => Err(unsupported!("it uses a type of the dialect `{dialect}`")),
        }
    }

    pub fn ty(&self, index: usize) -> Result<Type> {
        let (kind, mut reader) = self.open_type(index)?;
        let shape = match kind {
            ty::TENSOR => Shape::new(&reader.list(|reader| Ok(reader.signed()?.max(-1)))?),
            ty::TOKEN => return Ok(Type::Token),
            ty::UNRANKED => Shape::UNKNOWN,
            _ => return Err(unsupported!("tuples, buffers and bounded sizes are not supported")),
        };
        Ok(Type::Tensor(self.dtype(reader.index()?)?, shape))
    }

    fn dtype(&self, index: usize) -> Result<DType> {
        let (kind, mut reader) = self.open_type(index)?;
        let part = if kind == ty::COMPLEX { Some(self.open_type(reader.index()?)?.0) } else { None };
        let real = ELEMENTS.iter().find(|(code, _)| *code == part.unwrap_or(kind)).map(|&(_, dtype)| dtype);
        match (real, part) {
            (Some(DType::F32), Some(_)) => Ok(DType::C64),
            (Some(DType::F64), Some(_)) => Ok(DType::C128),
            (Some(dtype), None) => Ok(dtype),
            _ if kind == ty::INDEX => Ok(DType::I64),
            _ => Err(unsupported!("quantized types, and floats and integers this narrow, are not supported")),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Attribute<'m> {
    tables: &'m Tables<'m>,
    pub index: usize,
}

impl<'m> Attribute<'m> {
    /// The contents of an attribute that must be of a certain kind, in VHLO or else in MLIR itself.
    fn open(self, vhlo: u64, builtin: Option<u64>) -> Result<Reader<'m>> {
        let attribute = entry(&self.tables.attributes, self.index)?;
        match (attribute.dialect, attribute.open()?) {
            ("vhlo", (kind, reader)) if kind == vhlo => Ok(reader),
            ("builtin", (kind, reader)) if Some(kind) == builtin => Ok(reader),
            _ => Err(malformed()),
        }
    }

    fn next(self, reader: &mut Reader) -> Result<Self> {
        Ok(Self { index: reader.index()?, ..self })
    }

    pub fn items(self) -> Result<Vec<Self>> {
        self.open(attr::ARRAY, None)?.list(|reader| self.next(reader))
    }

    pub fn field(self, name: &str) -> Result<Option<Self>> {
        for (key, value) in self
            .open(attr::DICTIONARY, Some(builtin::DICTIONARY))?
            .list(|reader| Ok((self.next(reader)?, self.next(reader)?)))?
        {
            if key.text()? == name {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub fn text(self) -> Result<&'m str> {
        self.tables.text(self.open(attr::STRING, Some(builtin::STRING))?.index()?)
    }

    pub fn flag(self) -> Result<bool> {
        match self.open(attr::BOOL, Some(builtin::INTEGER))?.0 {
            // A number in VHLO, and a type and a byte in MLIR itself.
            [number] => Ok(*number != 1),
            bytes => Ok(bytes.last() == Some(&1)),
        }
    }

    /// The case of the enum that StableHLO's text calls `kind`, among `cases` in the order of their numbers.
    pub fn case<T: Copy>(self, kind: &str, cases: &[T]) -> Result<T> {
        let &(_, code, _) = ENUMS.iter().find(|(name, ..)| *name == kind).ok_or_else(malformed)?;
        entry(cases, self.open(code, None)?.index()?).copied()
    }

    /// What a function takes, and what it returns.
    pub fn function_type(self) -> Result<[Vec<Type>; 2]> {
        let (ty::FUNCTION, mut reader) = self.tables.open_type(self.open(attr::TYPE, None)?.index()?)? else {
            return Err(malformed());
        };
        let mut types = || reader.list(|reader| self.tables.ty(reader.index()?));
        Ok([types()?, types()?])
    }

    /// Whether this stands for the lack of a type.
    pub fn is_none(self) -> Result<bool> {
        Ok(self.tables.open_type(self.open(attr::TYPE, None)?.index()?)?.0 == ty::NONE)
    }

    pub fn int(self) -> Result<i64> {
        let mut reader = self.open(attr::INTEGER, None)?;
        match self.tables.dtype(reader.index()?)? {
            DType::I32 => Ok((reader.signed()? as i32).into()),
            DType::I64 => reader.signed(),
            _ => Err(malformed()),
        }
    }

    /// A tensor's type, and either all its elements or the one that it repeats.
    pub fn tensor(self) -> Result<(TensorType, Tensor)> {
        let mut reader = self.open(attr::TENSOR, None)?;
        let (Type::Tensor(dtype, shape), bytes) = (self.tables.ty(reader.index()?)?, reader.blob()?) else {
            return Err(malformed());
        };
        let ty = TensorType::new(dtype, shape.static_dims().ok_or_else(malformed)?);
        let (count, is_bool) = (ty.count()?, dtype == DType::Bool);
        let elements = match bytes {
            [byte @ (0 | 0xff)] if is_bool => Tensor::from_scalars(TensorType::new(dtype, []), [*byte != 0]),
            _ if is_bool && bytes.len() == count.div_ceil(8) => {
                Tensor::from_scalars(ty.clone(), (0..count).map(|at| bytes[at / 8] >> (at % 8) & 1 == 1))
            }
            _ => {
                let stored =
                    if bytes.len() == dtype.size() { TensorType::new(dtype, []) } else { ty.clone() };
                let truth = || bytes.iter().map(|&byte| u8::from(byte != 0)).collect();
                Tensor::from_bytes(stored, if is_bool { truth() } else { Bytes::copy_from_slice(bytes) })
            }
        };
        Ok((ty, elements?))
    }

    pub fn ints(self) -> Result<Vec<i64>> {
        let (ty, elements) = self.tensor()?;
        ensure!(ty.count()? <= MAX_LIST && !ty.dtype.is_float(), "{ty} is no list of sizes or axes");
        Ok(elements.scalars().cycle().take(ty.count()?).map(|element| element.to_i128() as i64).collect())
    }
}
