//! Which entry of the checkpoint each variable or table is restored from.
//!
//! Checkpoint keys are object paths, which variables' names do not match. The graph's restore op
//! has the mapping: each variable is assigned one output of a `RestoreV2`. For the variables that
//! no such op covers, see `collections.rs` and `objects.rs`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::checkpoint::Checkpoint;
use super::graph::{self, Cut};
use super::{MAIN, Saved, proto, tables};
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Attr, Context, Module, Value};
use crate::legalize::Contents;
use crate::resources;
use crate::rules::OPS;

/// Where the checkpoint has a variable's value.
#[derive(Default)]
pub struct Entry {
    pub key: String,
    /// As in a restore op's `shape_and_slices`.
    pub slice: String,
    /// The sizes that the value is given, if not its own.
    pub dims: Option<Vec<i64>>,
}

/// Reads some variables from the checkpoint, which it opens only if one of them is there.
pub struct Reader<'a> {
    folder: PathBuf,
    checkpoint: Option<Result<Checkpoint>>,
    wanted: FxHashSet<&'a String>,
    variables: Saved,
}

impl<'a> Reader<'a> {
    pub fn new(folder: PathBuf, names: &'a [String]) -> Self {
        Self { folder, checkpoint: None, wanted: names.iter().collect(), variables: Saved::default() }
    }

    pub fn checkpoint(&mut self) -> Result<&mut Checkpoint> {
        let opened = self.checkpoint.get_or_insert_with(|| Checkpoint::open(&self.folder));
        opened.as_mut().map_err(|error| error.clone())
    }

    /// Reads the variables that the restore op in `module` assigns.
    pub fn follow_restore_op(&mut self, module: Module) -> Result<()> {
        super::simplify(module)?;
        let mut lists = Lists::default();
        for op in module.function(MAIN)?.body.operations() {
            let ("tf.AssignVariableOp" | "tf.Assign", &[handle, value]) = (op.name(), &op.operands()[..])
            else {
                continue;
            };
            let (value, dims) = reshaped(value).map_or((value, None), |(value, dims)| (value, Some(dims)));
            let entry = lists.entry(value).map(|(key, slice)| Entry { key, slice, dims });
            self.read(
                handle,
                entry.ok_or_else(|| unsupported!("it is restored in a way that is not supported")),
            );
        }
        Ok(())
    }

    /// The handles of those nodes that are wanted variables and have not been read.
    pub fn missing<'c, T>(
        &self,
        context: &'c Context,
        graph: &proto::Graph,
        mut nodes: Vec<(String, T)>,
    ) -> Result<Vec<(Value<'c>, T)>> {
        if self.variables.len() == self.wanted.len() {
            return Ok(Vec::new());
        }
        let is_handle = |node: &&proto::Node| OPS.facts(&format!("tf.{}", node.op)).handle;
        // Without their control edges, they need no other node.
        let handles = graph.node.iter().filter(is_handle);
        let handles = handles.map(|node| proto::Node { input: Vec::new(), ..node.clone() }).collect_vec();
        let names: FxHashSet<_> = handles.iter().map(|node| node.name.clone()).collect();
        nodes.retain(|(node, _)| names.contains(node));
        let cut = Cut { fetches: nodes.iter().map(|(node, _)| node.as_str()).collect(), ..Cut::default() };
        let imported = graph::import(context, &proto::Graph { node: handles, ..Default::default() }, cut)?;
        let is_missing = |(handle, _): &(Value, T)| {
            resources::declared(*handle).is_some_and(|port| {
                self.wanted.contains(&port.name) && !self.variables.contains_key(&port.name)
            })
        };
        let handles = imported.module.function(MAIN)?.body.yielded().into_iter();
        Ok(handles.zip(nodes.into_iter().map(|(_, place)| place)).filter(is_missing).collect())
    }

    /// Reads a variable if it is wanted. What goes wrong is an error only for those who use it.
    pub fn read(&mut self, handle: Value, entry: Result<Entry>) {
        let Some(name) = resources::name_of(handle).filter(|name| self.wanted.contains(name)) else { return };
        let tensor = entry.and_then(|Entry { key, slice, dims }| {
            let tensor = self.checkpoint()?.read(&key, &slice)?;
            Ok(tensor.reshape(dims.as_deref().unwrap_or(tensor.dims()))?)
        });
        let contents =
            tensor.map_err(|error| error.within(format!("variable `{name}`"))).and_then(|tensor| {
                if let Some(declared) = resources::declared(handle) {
                    let fits = declared.dtype == tensor.dtype() && declared.shape.admits(tensor.dims());
                    ensure!(fits, "the checkpoint has {} for the variable {declared}", tensor.ty());
                }
                Ok(Contents::Variable(tensor))
            });
        self.variables.insert(name, contents);
    }

    pub fn finish(self) -> Saved {
        self.variables
    }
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
