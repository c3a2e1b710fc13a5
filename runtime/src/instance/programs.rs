//! The programs of one signature or cluster.
//!
//! Invariant: no lock is held while a program is lowered, compiled or loaded. Only the calls that
//! need that very program wait for it.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use once_cell::sync::OnceCell;
use parking_lot::{Condvar, Mutex};
use tf2hlo_program::Program;
use tf2hlo_tensor::{TensorType, Tensors};

use crate::{Device, Entry, Executable, Result, Session};

/// The most compiled programs that are kept. The least recently used goes first.
const MAX_COMPILED: usize = 32;
/// So many are compiled for exact shapes before rows are padded, which costs time in every call.
const EXACT_PROGRAMS: usize = 4;

/// A program, which is put on its device by the first call that needs it.
pub struct Slot {
    entry: Entry,
    executable: OnceCell<Executable>,
}

impl Slot {
    fn new(entry: Entry) -> Arc<Self> {
        Arc::new(Self { entry, executable: OnceCell::new() })
    }

    pub fn is_loaded(&self) -> bool {
        self.executable.get().is_some()
    }

    pub fn load(&self, session: &Session, device: &Device) -> Result<&Executable> {
        self.executable.get_or_try_init(|| session.load(device, &self.entry))
    }
}

#[derive(Default)]
pub struct Programs {
    /// Those of a bundle: first the ones that suit the device best, and of those the least padded.
    stored: Vec<Arc<Slot>>,
    compiled: Mutex<Compiled>,
    lowering_ended: Condvar,
}

#[derive(Default)]
struct Compiled {
    /// The most recently used comes first.
    slots: VecDeque<Arc<Slot>>,
    /// The inputs for which a thread is lowering a program now.
    lowering: Vec<InputTypes>,
}

type InputTypes = Vec<(String, TensorType)>;

impl Programs {
    pub fn stored(mut entries: Vec<&Entry>, device: &Device) -> Self {
        entries.sort_by_cached_key(|entry| {
            let distance = entry.code.as_ref().map(|code| code.machine.distance(&device.machine));
            (distance, entry.program.rows.as_ref().map(|rows| rows.capacity))
        });
        Self { stored: entries.into_iter().cloned().map(Slot::new).collect(), ..Self::default() }
    }

    pub fn describe_stored(&self) -> impl Iterator<Item = String> {
        self.stored.iter().map(|slot| slot.entry.program.describe_inputs())
    }

    /// A bundle's program that takes these inputs, or else a compiled one that pads them little.
    pub fn find(&self, inputs: &Tensors) -> Option<Arc<Slot>> {
        let stored = self.stored.iter().find(|slot| slot.entry.program.accepts(inputs));
        stored.cloned().or_else(|| self.compiled.lock().find(inputs))
    }

    /// `compile` is told which inputs keep changing their number of rows.
    pub fn find_or_compile<E>(
        &self,
        inputs: &Tensors,
        compile: impl FnOnce(Vec<String>) -> Result<Option<Entry>, E>,
    ) -> Result<Option<Arc<Slot>>, E> {
        if let Some(slot) = self.find(inputs) {
            return Ok(Some(slot));
        }
        let types = inputs.iter().map(|(name, x)| (name.clone(), x.ty().clone()));
        let types = types.sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
        let mut compiled = self.compiled.lock();
        self.lowering_ended.wait_while(&mut compiled, |compiled| compiled.lowering.contains(&types));
        if let Some(slot) = compiled.find(inputs) {
            return Ok(Some(slot));
        }
        let changing_rows = compiled.changing_rows(inputs);
        compiled.lowering.push(types.clone());
        drop(compiled);

        let _lowering = Lowering(self, types);
        let Some(slot) = compile(changing_rows)?.map(Slot::new) else { return Ok(None) };
        // Freeing a program takes a while, so `_evicted` outlives the lock.
        let _evicted = self.compiled.lock().add(slot.clone());
        Ok(Some(slot))
    }
}

/// Wakes the threads that wait for a lowering, however it ends.
struct Lowering<'p>(&'p Programs, InputTypes);

impl Drop for Lowering<'_> {
    fn drop(&mut self) {
        self.0.compiled.lock().lowering.retain(|types| *types != self.1);
        self.0.lowering_ended.notify_all();
    }
}

impl Compiled {
    fn find(&mut self, inputs: &Tensors) -> Option<Arc<Slot>> {
        let fitting = self.slots.iter().enumerate().filter(|(_, slot)| slot.entry.program.fits(inputs));
        let (index, _) = fitting.find_or_first(|(_, slot)| slot.is_loaded())?;
        let slot = self.slots.remove(index)?;
        self.slots.push_front(slot.clone());
        Some(slot)
    }

    /// Returns the program that had to make room.
    fn add(&mut self, slot: Arc<Slot>) -> Option<Arc<Slot>> {
        self.slots.push_front(slot);
        self.slots.remove(MAX_COMPILED)
    }

    fn changing_rows(&self, inputs: &Tensors) -> Vec<String> {
        let earlier = self.slots.iter().filter(|_| self.slots.len() >= EXACT_PROGRAMS);
        let changed = earlier.filter_map(|slot| changed_rows(&slot.entry.program, inputs));
        changed.max_by_key(Vec::len).unwrap_or_default()
    }
}

/// The inputs whose number of rows is not what `earlier` was compiled for, unless more differs.
fn changed_rows(earlier: &Program, inputs: &Tensors) -> Option<Vec<String>> {
    let mut changed = Vec::new();
    for input in &earlier.inputs {
        let (dims, before) = (inputs.get(&input.name)?.dims(), &input.ty.dims);
        if dims.get(1..) != before.get(1..) {
            return None;
        }
        changed.extend((dims != before).then(|| input.name.clone()));
    }
    Some(changed)
}
