//! Variables, and the transactions through which calls use them.
//!
//! A variable's buffer is never written or donated. A call sees the values that were current when it
//! first used one, collects new buffers on the side, and puts them all in place when it has succeeded.
//! So a call that fails, even on the device, changes nothing, and nobody sees half of a call's writes.
//! Calls that only read never wait. Calls that write run one at a time.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use tf2hlo_program::{Layout, Port, RANDOM_STATE};
use tf2hlo_tensor::{Tensor, Tensors};

use super::Session;
use super::array::Array;
use crate::device::Engine;
use crate::{Error, Result};

type Arrays = IndexMap<String, Arc<Array>>;

#[derive(Default)]
pub struct Store {
    /// Locked only to take or to replace it.
    current: Mutex<Snapshot>,
    /// Held by the transaction that may write.
    writer: Mutex<()>,
}

#[derive(Clone, Default)]
struct Snapshot {
    /// A variable that is not here has its initial value.
    arrays: Arc<Arrays>,
    /// How many transactions have written.
    version: u64,
}

/// What one call has seen of the variables, and what it has written.
pub struct Transaction<'s> {
    pub(super) session: &'s Session,
    mode: Mode,
    seen: Option<Snapshot>,
    written: Arrays,
    writer: Option<MutexGuard<'s, ()>>,
    /// Another call wrote after this one had read, so this one must start again.
    is_stale: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// It keeps other writers out only once it writes, and lets them in while it compiles.
    Optimistic,
    /// It keeps other writers out from start to end, and so cannot go stale.
    Exclusive,
    /// Its writes are thrown away, so it keeps nobody out.
    DryRun,
}

impl Session {
    /// Runs `call`, and keeps what it wrote if it succeeds. It may be run a second time.
    pub fn transact<T, E: From<Error>>(
        &self,
        mut call: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = Transaction::new(self, Mode::Optimistic);
        loop {
            let outcome =
                call(&mut transaction).and_then(|value| Ok(transaction.commit().map(|()| value)?));
            if !transaction.is_stale {
                return outcome;
            }
            drop(transaction);
            transaction = Transaction::new(self, Mode::Exclusive);
        }
    }

    pub(crate) fn dry_run(&self) -> Transaction<'_> {
        Transaction::new(self, Mode::DryRun)
    }

    /// Copies the variables that calls have used, or that were set, from the device.
    pub fn state(&self) -> Result<Tensors> {
        let arrays = self.variables.current.lock().arrays.clone();
        arrays.iter().map(|(name, array)| Ok((name.clone(), array.to_host()?))).collect()
    }

    /// Sets some of the model's `variables`. Nothing changes unless every tensor fits.
    pub fn set_state(&self, variables: &[Port], state: &Tensors) -> Result<()> {
        let mut transaction = Transaction::new(self, Mode::Optimistic);
        for (name, tensor) in state {
            match variables.iter().find(|port| port.name == *name) {
                Some(port) if port.dtype == tensor.dtype() && port.shape.admits(tensor.dims()) => {}
                Some(port) => {
                    let found = tensor.ty();
                    return Err(Error::Input(format!("the state has {name}: {found}, expected {port}")));
                }
                None if name.starts_with(RANDOM_STATE) => {}
                None => {
                    let known = variables.iter().map(|port| &port.name).join(", ");
                    return Err(Error::Input(format!(
                        "the state has `{name}`, which no signature writes; expected some of: [{known}]"
                    )));
                }
            }
            transaction.write(name, Array::new(&self.device.engine, tensor, &Layout::whole(1))?);
        }
        transaction.commit()
    }
}

impl<'s> Transaction<'s> {
    fn new(session: &'s Session, mode: Mode) -> Self {
        let writer = (mode == Mode::Exclusive).then(|| session.variables.writer.lock());
        Self { session, mode, seen: None, written: Arrays::new(), writer, is_stale: false }
    }

    /// Waits for other writers, and keeps them out. It fails if one has changed what was read.
    pub(crate) fn start_writing(&mut self) -> Result<()> {
        if self.writer.is_some() || self.mode == Mode::DryRun {
            return Ok(());
        }
        let store = &self.session.variables;
        self.writer = Some(store.writer.lock());
        self.is_stale = self.seen.as_ref().is_some_and(|seen| seen.version != store.current.lock().version);
        match self.is_stale {
            true => Err(Error::Device("another call has changed the variables".into())),
            false => Ok(()),
        }
    }

    /// To be called before work that takes long and needs no variable.
    pub(crate) fn let_others_write(&mut self) {
        if self.mode == Mode::Optimistic {
            self.writer = None;
        }
    }

    /// A variable, on these devices and in this layout.
    pub(super) fn read(
        &mut self,
        name: &str,
        initial: &Tensor,
        engine: &Arc<dyn Engine>,
        layout: &Layout,
    ) -> Result<Arc<Array>> {
        let current = &self.session.variables.current;
        let seen = self.seen.get_or_insert_with(|| current.lock().clone());
        let array = match self.written.get(name).or(seen.arrays.get(name)) {
            Some(array) if array.ty != *initial.ty() => {
                let (found, expected) = (&array.ty, initial.ty());
                return Err(Error::Input(format!("variable `{name}` is {found}, expected {expected}")));
            }
            Some(array) if array.is_laid_out(engine, layout) => return Ok(array.clone()),
            Some(array) => Array::new(engine, &array.to_host()?, layout)?,
            None => Array::new(engine, initial, layout)?,
        };
        // The value is the same as before, so later calls may use this copy without a new version.
        let mut current = current.lock();
        if current.version == seen.version && !self.written.contains_key(name) {
            Arc::make_mut(&mut current.arrays).insert(name.to_owned(), array.clone());
        }
        Ok(array)
    }

    pub(super) fn write(&mut self, name: &str, array: Arc<Array>) {
        self.written.insert(name.to_owned(), array);
    }

    fn commit(&mut self) -> Result<()> {
        if self.written.is_empty() {
            return Ok(());
        }
        self.start_writing()?;
        // With no other snapshot left, the map is changed in place.
        self.seen = None;
        let mut current = self.session.variables.current.lock();
        Arc::make_mut(&mut current.arrays).extend(self.written.drain(..));
        current.version += 1;
        Ok(())
    }
}
