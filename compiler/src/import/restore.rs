//! Which entry of the checkpoint each variable or table is restored from.
//!
//! Checkpoint keys are object paths, which variables' names do not match. The graph's restore op
//! has the mapping: each variable is assigned one output of a `RestoreV2`.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::checkpoint::Checkpoint;
use super::{MAIN, Saved, tables};
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Attr, Module, Value};
use crate::legalize::Contents;
use crate::resources;

/// Reads those of the variables `names` that the restore op in `module` assigns.
pub fn variables(module: Module, folder: &Path, names: &[String]) -> Result<Saved> {
    super::simplify(module)?;
    let names: FxHashSet<_> = names.iter().collect();
    let (mut checkpoint, mut lists, mut variables) = (None, Lists::default(), Saved::default());
    for op in module.function(MAIN)?.body.operations() {
        let ("tf.AssignVariableOp" | "tf.Assign", &[handle, value]) = (op.name(), &op.operands()[..]) else {
            continue;
        };
        let Some(name) = resources::name_of(handle).filter(|name| names.contains(name)) else { continue };
        let (value, dims) = reshaped(value).map_or((value, None), |(value, dims)| (value, Some(dims)));
        let mut read = || {
            let (key, slice) = lists.entry(value).ok_or_else(|| {
                unsupported!("variable `{name}` is restored in a way that is not supported")
            })?;
            let checkpoint = checkpoint.get_or_insert_with(|| Checkpoint::open(folder));
            let tensor = checkpoint.as_mut().map_err(|error| error.clone())?.read(&key, &slice);
            let tensor = tensor.and_then(|it| Ok(it.reshape(dims.as_deref().unwrap_or(it.dims()))?));
            let tensor = tensor.map_err(|error| error.within(format!("variable `{name}`")))?;
            if let Some(declared) = resources::declared(handle) {
                let fits = declared.dtype == tensor.dtype() && declared.shape.admits(tensor.dims());
                ensure!(fits, "the checkpoint has {} for the variable {declared}", tensor.ty());
            }
            Ok(Contents::Variable(tensor))
        };
        let contents = read();
        variables.insert(name, contents);
    }
    Ok(variables)
}

/// A `Saver(reshape=True)` gives what it reads the variable's sizes. This is what it read, with those.
fn reshaped(value: Value<'_>) -> Option<(Value<'_>, Vec<i64>)> {
    let [read, shape] = value.producer().filter(|op| op.name() == "tf.Reshape")?.operand_array().ok()?;
    let (sizes, repeats) = match shape.producer()?.attr("value")? {
        Attr::Dense(sizes) => (sizes, 1),
        Attr::Splat(size, dims) => (size, u8::try_from(*dims.first()?).ok()?),
        _ => return None,
    };
    Some((read, sizes.scalars().map(|size| size.to_i128() as i64).collect::<Vec<_>>().repeat(repeats.into())))
}

/// Reads the mutable tables that the restore op in `module` fills.
pub fn tables<'c>(module: Module<'c>, folder: &Path) -> Result<Vec<tables::Saved<'c>>> {
    super::simplify(module)?;
    let (mut checkpoint, mut lists, mut saved) = (Checkpoint::open(folder)?, Lists::default(), Vec::new());
    for op in module.function(MAIN)?.body.operations() {
        let ("tf.LookupTableImportV2" | "tf.LookupTableImport", &[handle, keys, values]) =
            (op.name(), &op.operands()[..])
        else {
            continue;
        };
        let Some(table) = handle.producer().filter(|&table| tables::is_mutable(table)) else { continue };
        let mut read = |column| {
            let (key, slice) = lists
                .entry(column)
                .ok_or_else(|| unsupported!("it is restored in a way that is not supported"))?;
            checkpoint.read(&key, &slice)
        };
        let columns = read(keys).and_then(|keys| Ok([keys, read(values)?]));
        saved.push((table, columns.map_err(|error| error.within(format!("table `{}`", table.location())))?));
    }
    Ok(saved)
}

/// The constant lists of keys and slices, each decoded once.
#[derive(Default)]
struct Lists<'c>(rustc_hash::FxHashMap<Value<'c>, Option<Attr>>);

impl<'c> Lists<'c> {
    /// The key and the slice that `value` is read from.
    fn entry(&mut self, value: Value<'c>) -> Option<(String, String)> {
        let restore = value.producer().filter(|op| op.name() == "tf.RestoreV2")?;
        let [_, keys, slices] = restore.operand_array().ok()?;
        Some((self.item(keys, value.index())?, self.item(slices, value.index())?))
    }

    fn item(&mut self, list: Value<'c>, index: usize) -> Option<String> {
        let string = match self.0.entry(list).or_insert_with(|| list.producer()?.attr("value")).as_ref()? {
            Attr::Dense(strings) => strings.strings().get(index)?,
            Attr::Splat(string, _) => string.strings().first()?,
            _ => return None,
        };
        String::from_utf8(string.clone()).ok()
    }
}
