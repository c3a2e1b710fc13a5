//! Hash tables.

mod mutable;

use foldhash::{HashMap, HashMapExt};

use crate::tensor::prelude::*;
use crate::text::column::{Column, element, elements, in_pieces};
pub use mutable::{Entries, MutableTable};

/// One that never changes.
pub struct Table {
    /// The position of each key in `values`, by its bytes.
    positions: HashMap<Vec<u8>, usize>,
    key_type: DType,
    values: Tensor,
}

impl Table {
    /// `keys` and `values` are vectors of one length. A key may be repeated with the same value.
    pub fn new(keys: &Tensor, values: &Tensor) -> Result<Self> {
        ensure!(
            keys.dims() == values.dims(),
            "a table has the keys {} and the values {}",
            keys.ty(),
            values.ty()
        );
        let mut positions = HashMap::with_capacity(keys.count());
        for (position, key) in elements(keys).enumerate() {
            let first = *positions.entry(key.to_vec()).or_insert(position);
            ensure!(
                element(values, first) == element(values, position),
                "entries {first} and {position} of a table have the same key and different values"
            );
        }
        Ok(Self { positions, key_type: keys.dtype(), values: values.clone() })
    }
}

pub(crate) const KERNELS: Kernels = &[
    host("LookupTableExport", export).takes(anything),
    host("LookupTableExportV2", export).takes(anything),
    host("LookupTableFind", find).takes(anything),
    host("LookupTableFindV2", find).takes(anything),
    host("LookupTableImport", mutable::import).takes(anything),
    host("LookupTableImportV2", mutable::import).takes(anything),
    host("LookupTableInsert", mutable::insert).takes(anything),
    host("LookupTableInsertV2", mutable::insert).takes(anything),
    host("LookupTableRemoveV2", mutable::remove).takes(anything),
    host("LookupTableSize", size).takes(anything),
    host("LookupTableSizeV2", size).takes(anything),
];

fn table(inputs: Inputs<'_>) -> Result<&Table> {
    match inputs.value(0)? {
        Value::Table(table) => Ok(table),
        _ => Err(invalid!("input 0 is not a table")),
    }
}

fn find(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let (keys, default) = (inputs.tensor(1)?, inputs.tensor(2)?);
        if let Value::MutableTable(table) = inputs.value(0)? {
            return Ok([table.find(keys, default)?]);
        }
        let table = table(inputs)?;
        let (from, to) = (table.key_type, table.values.dtype());
        ensure!(
            (keys.dtype(), default.dtype()) == (from, to),
            "the table maps {from} to {to}, but the keys are {} and the default is {}",
            keys.ty(),
            default.ty()
        );
        ensure!(
            default.dims().is_empty() || default.dims() == keys.dims(),
            "the default is {}, expected a scalar",
            default.ty()
        );
        room_for(keys.count(), size_of::<Option<usize>>())?;
        let look_up = |at| table.positions.get(element(keys, at)).copied();
        let pieces = in_pieces(keys.count(), 16, |range| range.map(look_up).collect_vec());
        Ok([assemble(to, keys.dims(), |out| {
            // A static table uses the first default, even if there is one per key.
            if let Ok(values) = table.values.values::<i64>() {
                let missing = default.values::<i64>()?[0];
                return pieces.iter().try_for_each(|piece| {
                    let found = piece.iter().map(|found| found.map_or(missing, |at| values[at]));
                    out.push(&Tensor::from_values(&[piece.len() as i64], found)?, 0, piece.len())
                });
            }
            pieces.iter().flatten().try_for_each(|found| match *found {
                Some(position) => out.push(&table.values, position, 1),
                None => out.push(default, 0, 1),
            })
        })?])
    })
}

fn size(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let size = match inputs.value(0)? {
            Value::MutableTable(table) => table.size(),
            _ => table(inputs)?.positions.len(),
        };
        Ok([Tensor::new(&[], &[size as i64])?])
    })
}

/// In the order of insertion. TensorFlow's order changes from one process to the next.
fn export(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        if let Value::MutableTable(table) = inputs.value(0)? {
            return table.export();
        }
        let table = table(inputs)?;
        let (mut keys, mut values) = (Column::new(table.key_type), Column::new(table.values.dtype()));
        for (key, &position) in table.positions.iter().sorted_by_key(|(_, position)| **position) {
            keys.push(key)?;
            values.push(element(&table.values, position))?;
        }
        Ok([keys.into_vector()?, values.into_vector()?])
    })
}
