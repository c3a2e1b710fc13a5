//! Hash tables. They are filled at compile time, and searched on the device. One that a signature writes
//! is the host's, and these rules see it only in the init op.
//!
//! The keys of a table that a device searches are sorted and distinct. A static table without entries is
//! not initialized, and only tells its types.

use tf2hlo_host::Entries;
use tf2hlo_tensor::{Tensor, TensorType};

use super::search::{LEFT, search};
use super::vocabulary;
use crate::legalize::Table;
use crate::rules::prelude::*;

/// Keys that span at most this many integers for each are found by their value, and the others by bisecting.
const MAX_SPREAD: i128 = 8;

fn handle(op: &Op) -> Lowered {
    let (slot, types) = (op.own_slot()?, [op.attr("key_dtype")?, op.attr("value_dtype")?]);
    match op.load(&slot)? {
        Some(Item::Table(table)) => check_types(&table, types)?,
        Some(other) => return Err(other.mismatch("a table")),
        None => {
            op.store(slot.clone(), Item::Table(Table { keys: empty(types[0])?, values: empty(types[1])? }))
        }
    }
    op.result(Item::Handle(slot))
}

fn mutable_handle(op: &Op) -> Lowered {
    op.ignore(&["key_dtype", "value_dtype", "value_shape", "initial_num_buckets", "max_load_factor"]);
    let (slot, empty) = (op.own_slot()?, op.empty_table()?);
    let types = [empty.keys.dtype(), empty.values.dtype()];
    if op.is_table_written(&slot) {
        return Err(unsupported!("a signature writes this table, so only the host can hold it"));
    }
    match op.load(&slot)? {
        Some(Item::Table(table)) => check_types(&table, types)?,
        Some(other) => return Err(other.mismatch("a table")),
        None => op.store(slot.clone(), Item::Table(empty)),
    }
    op.result(Item::Handle(slot))
}

/// Changes a mutable table. `change` is given the op's keys.
fn write(op: &Op, change: impl FnOnce(&mut Entries, &Tensor) -> Lowered) -> Lowered {
    ensure!(op.handle_facts(0).mutable_table, "a static table cannot be changed");
    let table = contents(op)?;
    let mut entries = Entries::new(&table.keys, &table.values)?;
    change(&mut entries, &op.constant(1)?)?;
    let [keys, values] = entries.columns()?;
    if keys.count() > 0 && !op.handle_facts(0).host_table {
        return fill(op, &keys, &values);
    }
    op.store(op.slot(0)?, Item::Table(Table { keys, values }));
    Ok(())
}

fn insert(op: &Op) -> Lowered {
    write(op, |entries, keys| Ok(entries.insert(keys, &op.constant(2)?)?))
}

/// The table, for an op that reads it.
fn readable(op: &Op) -> Result<Table> {
    if op.handle_facts(0).host_table {
        return Err(unsupported!("only the host can read such a table"));
    }
    contents(op)
}

fn check_initialized(op: &Op, keys: &Tensor) -> Lowered {
    let is_initialized = keys.count() > 0 || op.handle_facts(0).mutable_table;
    op.require(is_initialized, "the table is not initialized")
}

fn empty(dtype: DType) -> Result<Tensor> {
    Ok(match dtype {
        DType::String => Tensor::from_strings(&[0], Vec::new())?,
        _ => Tensor::from_scalars(TensorType::new(dtype, [0]), [0; 0])?,
    })
}

fn check_types(table: &Table, [key, value]: [DType; 2]) -> Result<()> {
    let (from, to) = (table.keys.dtype(), table.values.dtype());
    ensure!((from, to) == (key, value), "the table maps {from} to {to}, not {key} to {value}");
    Ok(())
}

/// The table that the op's first input is the handle of.
fn contents(op: &Op) -> Result<Table> {
    let slot = op.slot(0)?;
    match op.load(&slot)? {
        Some(Item::Table(table)) => Ok(table),
        _ => Err(invalid!("`{slot}` is not a hash table")),
    }
}

/// The bytes of one element.
fn element(tensor: &Tensor, index: usize) -> &[u8] {
    match tensor.dtype() {
        DType::String => &tensor.strings()[index],
        dtype => &tensor.bytes()[index * dtype.size()..][..dtype.size()],
    }
}

/// A vector of the elements at these positions.
fn pick(tensor: &Tensor, positions: &[usize]) -> Result<Tensor> {
    let (dims, elements) = ([positions.len() as i64], positions.iter().map(|&index| element(tensor, index)));
    Ok(match tensor.dtype() {
        DType::String => Tensor::from_strings(&dims, elements.map(<[u8]>::to_vec).collect())?,
        dtype => Tensor::from_bytes(TensorType::new(dtype, dims), elements.collect_vec().concat().into())?,
    })
}

/// Stores the entries in order. A key may repeat only with the same value.
fn fill(op: &Op, keys: &Tensor, values: &Tensor) -> Lowered {
    ensure!(keys.count() > 0, "a table cannot be initialized with no entries");
    let numbers = keys.scalars().map(|key| key.to_i128()).collect_vec();
    let key = |&index: &usize| (numbers.get(index), keys.strings().get(index));
    let scalars = values.scalars().collect_vec();
    let value = |&index: &usize| (scalars.get(index), values.strings().get(index));
    let mut order = (0..keys.count()).sorted_by_key(key).collect_vec();
    if let Some((first, second)) =
        order.iter().tuple_windows().find(|(a, b)| key(a) == key(b) && value(a) != value(b))
    {
        return Err(invalid!("entries {first} and {second} give one key different values"));
    }
    order.dedup_by_key(|index| key(index));
    op.store(op.slot(0)?, Item::Table(Table { keys: pick(keys, &order)?, values: pick(values, &order)? }));
    Ok(())
}

/// A filled static table keeps its entries. TensorFlow compares just their number with that of the new ones.
fn import(op: &Op) -> Lowered {
    if op.handle_facts(0).mutable_table {
        let is_dense = op.handle_facts(0).host_table;
        return write(op, |entries, keys| Ok(entries.import(keys, &op.constant(2)?, is_dense)?));
    }
    let (table, keys, values) = (contents(op)?, op.constant(1)?, op.constant(2)?);
    check_types(&table, [keys.dtype(), values.dtype()])?;
    ensure!(keys.dims() == values.dims(), "keys {} and values {} differ in shape", keys.ty(), values.ty());
    match table.keys.count() {
        0 => fill(op, &keys, &values),
        size => op.check(
            op.b.scalar(DType::Bool, size == keys.count()),
            "the table was already initialized with different data",
        ),
    }
}

/// A filled table keeps its entries.
fn import_file(op: &Op) -> Lowered {
    let (table, path, format) = (contents(op)?, op.constant(1)?, vocabulary::Format::of(op)?);
    let [path] = path.strings() else {
        return Err(invalid!("`filename` is {}, expected one string", path.ty()));
    };
    if table.keys.count() > 0 {
        return Ok(());
    }
    let entries = format.parse(&op.asset(path)?, [table.keys.dtype(), table.values.dtype()]);
    let [keys, values] = entries.map_err(|error| error.within(path.escape_ascii()))?;
    fill(op, &keys, &values)
}

fn find(op: &Op) -> Lowered {
    let table = readable(op)?;
    if !table.keys.dtype().is_integer() || table.values.dtype() == DType::String {
        let (from, to) = (table.keys.dtype(), table.values.dtype());
        return Err(unsupported!("a table from {from} to {to} cannot be searched on a device"));
    }
    let (wanted, default) = (op.input(1)?, op.input(2)?);
    check_types(&table, [wanted.dtype(), default.dtype()])?;
    ensure!(
        default.rank() == 0 || default.sizes() == wanted.sizes(),
        "the default {default} does not fit {wanted}"
    );
    check_initialized(op, &table.keys)?;
    let ends = table.keys.scalars().map(|key| key.to_i128()).minmax().into_option();
    let Some((first, last)) = ends.filter(|_| !wanted.is_empty()) else {
        return op.result(default.broadcast_to(wanted.sizes())?);
    };
    let (place, found) = if last - first + 1 == table.keys.count() as i128 {
        (wanted - first, wanted.ge(first) & wanted.le(last))
    } else if last - first < MAX_SPREAD * table.keys.count() as i128 && last - first < i32::MAX.into() {
        let mut places = vec![-1; (last - first + 1) as usize];
        table
            .keys
            .scalars()
            .zip(0..)
            .for_each(|(key, place)| places[(key.to_i128() - first) as usize] = place);
        let offset = wanted.convert(DType::I64) - first as i64;
        let place = op.b.constant(&Tensor::new::<i32>(&[places.len() as i64], &places)?)?.take(offset, 0)?;
        (place, wanted.ge(first) & wanted.le(last) & place.ge(0))
    } else {
        let keys = op.b.constant(&table.keys)?;
        let place = search(keys, wanted, LEFT)?;
        (place, keys.take(place, 0)?.eq(wanted))
    };
    if op.handle_facts(0).mutable_table {
        return op.result(found.select(op.b.constant(&table.values)?.take(place, 0)?, default));
    }
    // A static table uses only the first of several defaults.
    let default = default.reshape(&[default.volume()])?.index_axis(0, 0)?;
    op.result(found.select(op.b.constant(&table.values)?.take(place, 0)?, default))
}

fn size(op: &Op) -> Lowered {
    op.result(op.b.scalar(DType::I64, readable(op)?.keys.count() as i64))
}

/// The entries in the order of their keys. TensorFlow's order is arbitrary.
fn export(op: &Op) -> Lowered {
    let Table { keys, values } = readable(op)?;
    check_initialized(op, &keys)?;
    [keys, values].into_iter().try_for_each(|column| match column.dtype() {
        DType::String => op.result(Item::Strings(column)),
        _ => op.result(op.b.constant(&column)?),
    })
}

pub const RULES: Rules = &[
    rule("AnonymousHashTable", handle).handle(),
    rule("HashTable", handle).handle(),
    rule("HashTableV2", handle).handle(),
    rule("InitializeTable", import).fills_table(),
    rule("InitializeTableFromTextFile", import_file).fills_table(),
    rule("InitializeTableFromTextFileV2", import_file).fills_table(),
    rule("InitializeTableV2", import).fills_table(),
    rule("LookupTableExport", export).only_reads(),
    rule("LookupTableExportV2", export).only_reads(),
    rule("LookupTableFind", find).only_reads().domains(&[("keys", Domain::Key)]),
    rule("LookupTableFindV2", find).only_reads().domains(&[("keys", Domain::Key)]),
    rule("LookupTableImport", import).fills_table(),
    rule("LookupTableImportV2", import).fills_table(),
    rule("LookupTableInsert", insert),
    rule("LookupTableInsertV2", insert),
    rule("LookupTableRemoveV2", |op| write(op, |entries, keys| Ok(entries.remove(keys)?))),
    rule("LookupTableSize", size).only_reads(),
    rule("LookupTableSizeV2", size).only_reads(),
    rule("MutableDenseHashTable", mutable_handle).handle().mutable_table().host_table(),
    rule("MutableDenseHashTableV2", mutable_handle).handle().mutable_table().host_table(),
    rule("MutableHashTable", mutable_handle).handle().mutable_table(),
    rule("MutableHashTableV2", mutable_handle).handle().mutable_table(),
    rule("MutableHashTableOfTensors", mutable_handle).handle().mutable_table().host_table(),
    rule("MutableHashTableOfTensorsV2", mutable_handle).handle().mutable_table().host_table(),
];
