//! The programs of one signature or cluster.
//!
//! Invariant: no lock is held while a program is lowered, compiled or loaded. Only the calls that
//! need that very program wait for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use once_cell::sync::OnceCell;
use parking_lot::{Condvar, Mutex};
use tf2hlo_program::{Check, Program};
use tf2hlo_tensor::{TensorType, Tensors};

use super::Fit;
use super::plan::Launcher;
use super::waste::Waste;
use crate::{Device, Entry, Error, Executable, Result, Session};

/// The most compiled programs that are kept. The least recently used goes first.
const MAX_COMPILED: usize = 32;

/// A program, which is put on its device by the first call that needs it.
pub struct Slot {
    entry: Entry,
    executable: OnceCell<Executable>,
    /// Less for a program that pads less.
    room: (usize, bool, i64),
    /// How long it took to compile, unless it came with a bundle.
    cost: Option<Duration>,
}

impl Slot {
    fn new(entry: Entry) -> Self {
        let program = &entry.program;
        let elements = program.inputs.iter().map(|input| input.ty.count().unwrap_or(0)).sum();
        let symbols = program.open.iter().flat_map(|open| &open.region.symbols);
        let capacity = symbols.map(|symbol| symbol.range[1]).fold(1, i64::saturating_mul);
        Self {
            room: (elements, program.open.is_some(), capacity),
            entry,
            executable: OnceCell::new(),
            cost: None,
        }
    }

    /// Compiles a program and puts it on its device.
    pub fn compile<E: From<Error>>(
        session: &Session,
        device: &Device,
        lower: impl FnOnce() -> Result<Option<Entry>, E>,
    ) -> Result<Option<Arc<Self>>, E> {
        let (start, _running) = (Instant::now(), crate::exit::delay());
        let Some(mut slot) = lower()?.map(Self::new) else { return Ok(None) };
        slot.load(session, device)?;
        slot.cost = Some(start.elapsed());
        Ok(Some(Arc::new(slot)))
    }

    /// The limit of the program that a call has passed, if that is why it failed.
    pub fn limit_behind(&self, error: &Error) -> Option<&Check> {
        let Error::Check { node, message, .. } = error else { return None };
        self.entry.program.limits.iter().find(|limit| limit.node == *node && limit.message == *message)
    }

    pub fn program(&self) -> &Program {
        &self.entry.program
    }

    pub fn is_loaded(&self) -> bool {
        self.executable.get().is_some()
    }

    pub fn load(&self, session: &Session, device: &Device) -> Result<&Executable> {
        self.executable.get_or_try_init(|| {
            let _running = crate::exit::delay();
            session.load(device, &self.entry)
        })
    }
}

#[derive(Default)]
pub struct Programs {
    /// Those of a bundle: first the ones that suit the device best, and of those the least padded.
    stored: Vec<Arc<Slot>>,
    compiled: Mutex<Compiled>,
    compile_ended: Condvar,
    /// The plans that have taken the programs' place.
    splits: Mutex<Vec<Arc<Launcher>>>,
}

#[derive(Default)]
struct Compiled {
    /// The most recently used comes first.
    slots: VecDeque<Arc<Slot>>,
    /// The inputs for which a call is compiling a program now.
    compiling: Vec<InputTypes>,
    calls: u64,
    waste: Waste,
}

type InputTypes = Vec<(String, TensorType)>;

impl Programs {
    pub fn stored(entries: Vec<&Entry>, device: &Device) -> Self {
        let slots = entries.into_iter().cloned().map(Slot::new).sorted_by_cached_key(|slot| {
            (slot.entry.code.as_ref().map(|code| code.machine.distance(&device.machine)), slot.room)
        });
        Self { stored: slots.map(Arc::new).collect(), ..Self::default() }
    }

    pub fn describe_stored(&self) -> impl Iterator<Item = String> {
        self.stored.iter().map(|slot| slot.entry.program.describe_inputs())
    }

    /// A bundle's program that takes these inputs, or else the compiled one that pads them least.
    pub fn find(&self, inputs: &Tensors) -> Option<Arc<Slot>> {
        let stored = self.stored.iter().find(|slot| slot.entry.program.accepts(inputs));
        stored.cloned().or_else(|| self.compiled.lock().find(inputs))
    }

    pub fn find_split(&self, name: &str, inputs: &Tensors) -> Option<Arc<Launcher>> {
        self.splits.lock().iter().find(|launcher| launcher.plan().accepts(name, inputs)).cloned()
    }

    /// Gives the plan for such inputs. That is an earlier one if another call was faster, since two plans
    /// would have clusters of one name.
    pub fn add_split(&self, launcher: Launcher, inputs: &Tensors) -> Arc<Launcher> {
        let (mut splits, launcher) = (self.splits.lock(), Arc::new(launcher));
        let earlier = splits.iter().find(|it| it.plan().accepts(&launcher.plan().signature, inputs)).cloned();
        earlier.unwrap_or_else(|| {
            splits.push(launcher.clone());
            launcher
        })
    }

    pub fn find_or_compile<E>(
        &self,
        inputs: &Tensors,
        compile: impl FnOnce() -> Result<Option<Arc<Slot>>, E>,
    ) -> Result<Option<Arc<Slot>>, E> {
        if let Some(slot) = self.find(inputs) {
            return Ok(Some(slot));
        }
        let types = inputs.iter().map(|(name, x)| (name.clone(), x.ty().clone()));
        let types = types.sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
        let mut compiled = self.compiled.lock();
        self.compile_ended.wait_while(&mut compiled, |compiled| compiled.compiling.contains(&types));
        if let Some(slot) = compiled.find(inputs) {
            return Ok(Some(slot));
        }
        compiled.compiling.push(types.clone());
        drop(compiled);

        let _compiling = Compiling(self, types);
        Ok(compile()?.inspect(|slot| self.add(slot.clone())))
    }

    pub fn add(&self, slot: Arc<Slot>) {
        let mut compiled = self.compiled.lock();
        compiled.slots.push_front(slot);
        let evicted = compiled.slots.remove(MAX_COMPILED);
        if evicted.is_some() {
            compiled.waste = Waste::default();
        }
        // Freeing a program takes a while, so the lock goes first.
        drop(compiled);
    }

    /// Counts a call that has ended. `start` is asked to begin compiling a program that would suit such
    /// calls better, once that is worth it, and says whether it has.
    pub fn count_call(
        &self,
        slot: &Slot,
        inputs: &Tensors,
        took: Duration,
        in_loop: bool,
        start: impl FnOnce(Fit) -> bool,
    ) {
        // Replicas keep their room for rows however often the sizes come.
        let program = Some(&slot.entry.program).filter(|program| program.devices() == 1);
        if let Some((open, cost)) = program.and_then(|program| program.open.as_ref()).zip(slot.cost) {
            let compiled = &mut *self.compiled.lock();
            compiled.waste.count(
                &open.region,
                inputs,
                compiled.calls,
                took.div_duration_f64(cost),
                in_loop,
                start,
            );
        }
    }
}

/// Wakes the threads that wait for a compile, however it ends.
struct Compiling<'p>(&'p Programs, InputTypes);

impl Drop for Compiling<'_> {
    fn drop(&mut self) {
        self.0.compiled.lock().compiling.retain(|types| *types != self.1);
        self.0.compile_ended.notify_all();
    }
}

impl Compiled {
    fn find(&mut self, inputs: &Tensors) -> Option<Arc<Slot>> {
        let by_room = self.slots.iter().enumerate().sorted_by_key(|(_, slot)| slot.room);
        let (index, _) = by_room.into_iter().find(|(_, slot)| slot.entry.program.accepts(inputs))?;
        let slot = self.slots.remove(index)?;
        self.slots.push_front(slot.clone());
        self.calls += 1;
        Some(slot)
    }
}
