//! Hash tables that calls can write.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};

use tf2hlo_tensor::TensorType;

use crate::tensor::prelude::*;
use crate::text::column::{Column, element};

/// A changed table shares with the old one each of this many parts that has not changed.
const PARTS: usize = 256;

/// A key or a value: the bytes of its numbers, or its strings with a length before each.
type Row = Vec<u8>;

/// What a table holds. A copy is cheap.
#[derive(Clone)]
pub struct Entries {
    key: TensorType,
    value: TensorType,
    parts: Vec<Arc<HashMap<Row, Row>>>,
    hasher: RandomState,
}

/// The rows of `x`, each of type `one`, and the shape in which they are laid out.
fn rows<'x>(x: &'x Tensor, one: &TensorType, what: &str) -> Result<(Vec<Row>, &'x [i64])> {
    let outer = x.dims().strip_suffix(&one.dims[..]).filter(|_| x.dtype() == one.dtype);
    let outer =
        outer.ok_or_else(|| invalid!("the {what} are {}, but each of the table's is {one}", x.ty()))?;
    let width = product(&one.dims);
    let row = |at: usize| {
        let mut row = Row::new();
        for bytes in (at * width..(at + 1) * width).map(|index| element(x, index)) {
            if one.dtype == DType::String {
                row.extend(bytes.len().to_le_bytes());
            }
            row.extend(bytes);
        }
        row
    };
    let count = bounded(outer.iter().copied().fold(1, i64::saturating_mul), what, 64)?;
    Ok(((0..count).map(row).collect(), outer))
}

fn tensor_of<'r>(rows: impl Iterator<Item = &'r Row>, one: &TensorType, outer: &[i64]) -> Result<Tensor> {
    let mut column = Column::new(one.dtype);
    for mut rest in rows.map(Row::as_slice) {
        while !rest.is_empty() {
            let (length, bytes) = match rest.split_first_chunk().filter(|_| one.dtype == DType::String) {
                Some((length, bytes)) => (usize::from_le_bytes(*length), bytes),
                None => (one.dtype.size(), rest),
            };
            column.push(&bytes[..length])?;
            rest = &bytes[length..];
        }
    }
    column.finish(&[outer, &one.dims].concat())
}

impl Entries {
    /// Each row of `keys` and of `values` is one entry.
    pub fn new(keys: &Tensor, values: &Tensor) -> Result<Self> {
        let one = |x: &Tensor| row_count(x).map(|_| TensorType::new(x.dtype(), &x.dims()[1..]));
        let parts = vec![Arc::default(); PARTS];
        let mut entries = Self { key: one(keys)?, value: one(values)?, parts, hasher: RandomState::new() };
        entries.insert(keys, values).map(|()| entries)
    }

    fn part(&self, key: &Row) -> usize {
        self.hasher.hash_one(key) as usize % PARTS
    }

    fn len(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }

    /// Of equal keys, the last counts.
    pub fn insert(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let ((new_keys, outer), (new_values, others)) =
            (rows(keys, &self.key, "keys")?, rows(values, &self.value, "values")?);
        ensure!(outer == others, "the keys {} and the values {} do not match", keys.ty(), values.ty());
        for (key, value) in new_keys.into_iter().zip(new_values) {
            let part = self.part(&key);
            Arc::make_mut(&mut self.parts[part]).insert(key, value);
        }
        Ok(())
    }

    pub fn remove(&mut self, keys: &Tensor) -> Result<()> {
        for key in rows(keys, &self.key, "keys")?.0 {
            let part = self.part(&key);
            Arc::make_mut(&mut self.parts[part]).remove(&key);
        }
        Ok(())
    }

    /// Replaces all entries. A dense table saves a scalar as a vector of one element.
    pub fn import(&mut self, keys: &Tensor, values: &Tensor, is_dense: bool) -> Result<()> {
        let column = |x: &Tensor, one: &TensorType| match x.dims() {
            &[count, 1] if is_dense && one.dims.is_empty() => x.reshape(&[count]),
            _ => Ok(x.clone()),
        };
        self.parts.fill(Arc::default());
        self.insert(&column(keys, &self.key)?, &column(values, &self.value)?)
    }

    /// The keys and the values, in an order that the keys decide. TensorFlow's is arbitrary.
    pub fn columns(&self) -> Result<[Tensor; 2]> {
        let entries = self.parts.iter().flat_map(|part| part.iter()).sorted().collect_vec();
        let outer = [entries.len() as i64];
        Ok([
            tensor_of(entries.iter().map(|entry| entry.0), &self.key, &outer)?,
            tensor_of(entries.iter().map(|entry| entry.1), &self.value, &outer)?,
        ])
    }
}

/// A table as one call sees and changes it.
pub struct MutableTable {
    entries: Mutex<Arc<Entries>>,
    /// The keys by which a dense table marks its empty and its deleted places.
    reserved: Vec<Tensor>,
}

impl MutableTable {
    pub fn new(entries: Arc<Entries>, reserved: Vec<Tensor>) -> Self {
        Self { entries: entries.into(), reserved }
    }

    /// The same pointer as at the start, unless the table has been written.
    pub fn entries(&self) -> Arc<Entries> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Arc<Entries>> {
        self.entries.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn is_dense(&self) -> bool {
        !self.reserved.is_empty()
    }

    fn check_keys(&self, keys: &Tensor) -> Result<()> {
        for (reserved, role) in self.reserved.iter().zip(["empty_key", "deleted_key"]) {
            let (given, outer) = rows(keys, reserved.ty(), "keys")?;
            ensure!(
                product(outer.get(1..).unwrap_or(&[])) == 1,
                "the keys are {}, expected a list",
                keys.ty()
            );
            let reserved = rows(reserved, reserved.ty(), "keys")?.0;
            ensure!(!given.contains(&reserved[0]), "a key is the table's {role}, which is not allowed");
        }
        Ok(())
    }

    /// There is one default, or one for each key. A dense table uses only the first.
    pub(super) fn find(&self, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        self.check_keys(keys)?;
        let entries = self.entries();
        let ((keys, outer), (defaults, given)) =
            (rows(keys, &entries.key, "keys")?, rows(default, &entries.value, "defaults")?);
        ensure!(given.is_empty() || given == outer, "the default {} does not fit the keys", default.ty());
        let defaults = defaults.iter().take(if self.is_dense() { 1 } else { usize::MAX }).cycle();
        let found = |(key, default)| entries.parts[entries.part(key)].get::<Row>(key).unwrap_or(default);
        tensor_of(keys.iter().zip(defaults).map(found), &entries.value, outer)
    }

    pub(super) fn size(&self) -> usize {
        self.lock().len()
    }

    pub(super) fn export(&self) -> Result<[Tensor; 2]> {
        ensure!(!self.is_dense(), "a dense table exports TensorFlow's own buckets, which is not supported");
        self.entries().columns()
    }
}

fn writing(write: fn(&MutableTable, &mut Entries, Inputs) -> Result<()>) -> Result<Kernel> {
    kernel(move |inputs| {
        let Value::MutableTable(table) = inputs.value(0)? else {
            return Err(invalid!("input 0 is not a table that can be written"));
        };
        write(table, Arc::make_mut(&mut table.lock()), inputs).map(|()| None::<Value>)
    })
}

pub fn insert(_: &Attrs) -> Result<Kernel> {
    writing(|table, entries, inputs| {
        table.check_keys(inputs.tensor(1)?)?;
        entries.insert(inputs.tensor(1)?, inputs.tensor(2)?)
    })
}

pub fn remove(_: &Attrs) -> Result<Kernel> {
    writing(|table, entries, inputs| {
        table.check_keys(inputs.tensor(1)?)?;
        entries.remove(inputs.tensor(1)?)
    })
}

pub fn import(_: &Attrs) -> Result<Kernel> {
    writing(|table, entries, inputs| {
        entries.import(inputs.tensor(1)?, inputs.tensor(2)?, table.is_dense())?;
        table.reserved.iter().try_for_each(|key| entries.remove(key))
    })
}
