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
use tf2hlo_host::Entries;
use tf2hlo_program::{Layout, MutableTable, Port, RANDOM_STATE};
use tf2hlo_tensor::{Tensor, Tensors};

use super::Session;
use super::array::Array;
use crate::device::Engine;
use crate::{Error, Result};

type Arrays = IndexMap<String, Arc<Array>>;
type Tables = IndexMap<String, Arc<Entries>>;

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
    tables: Arc<Tables>,
    /// How many transactions have written.
    version: u64,
}

/// What one call has seen of the variables, and what it has written.
pub struct Transaction<'s> {
    pub(super) session: &'s Session,
    mode: Mode,
    seen: Option<Snapshot>,
    written: Arrays,
    written_tables: Tables,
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
        crate::fork::check()?;
        let Snapshot { arrays, tables, .. } = self.variables.current.lock().clone();
        let arrays = arrays.iter().map(|(name, array)| Ok((name.clone(), array.to_host()?)));
        let mut state: Tensors = arrays.collect::<Result<_>>()?;
        for (name, entries) in tables.iter() {
            let columns = entries.columns().map_err(|why| Error::Device(format!("table `{name}`: {why}")))?;
            state.extend(MutableTable::state_names(name).into_iter().zip(columns));
        }
        Ok(state)
    }

    /// Sets some of the model's `variables`. Nothing changes unless every tensor fits.
    pub fn set_state(&self, variables: &[Port], state: &Tensors) -> Result<()> {
        crate::fork::check()?;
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
            if MutableTable::of_state(name).is_none() {
                transaction.write(name, Array::new(&self.device.engine, tensor, &Layout::whole(1))?);
            }
        }
        for table in state.keys().filter_map(|name| MutableTable::of_state(name)).unique() {
            let [keys, values] = MutableTable::state_names(table).map(|name| {
                state
                    .get(&name)
                    .ok_or_else(|| Error::Input(format!("the state lacks `{name}`, half of a table")))
            });
            let entries = Entries::new(keys?, values?);
            let entries =
                entries.map_err(|why| Error::Input(format!("the state of table `{table}`: {why}")))?;
            transaction.write_table(table, entries.into());
        }
        transaction.commit()
    }
}

impl<'s> Transaction<'s> {
    fn new(session: &'s Session, mode: Mode) -> Self {
        let writer = (mode == Mode::Exclusive).then(|| session.variables.writer.lock());
        Self {
            session,
            mode,
            seen: None,
            written: Arrays::new(),
            written_tables: Tables::new(),
            writer,
            is_stale: false,
        }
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

    /// What a table holds, unless that is what the model has saved.
    pub(crate) fn table(&mut self, name: &str) -> Option<Arc<Entries>> {
        let seen = self.seen.get_or_insert_with(|| self.session.variables.current.lock().clone());
        self.written_tables.get(name).or(seen.tables.get(name)).cloned()
    }

    pub(crate) fn write_table(&mut self, name: &str, entries: Arc<Entries>) {
        self.written_tables.insert(name.to_owned(), entries);
    }

    fn commit(&mut self) -> Result<()> {
        if self.written.is_empty() && self.written_tables.is_empty() {
            return Ok(());
        }
        self.start_writing()?;
        // With no other snapshot left, the map is changed in place.
        self.seen = None;
        let mut current = self.session.variables.current.lock();
        Arc::make_mut(&mut current.arrays).extend(self.written.drain(..));
        Arc::make_mut(&mut current.tables).extend(self.written_tables.drain(..));
        current.version += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tf2hlo_program::{Argument, Outcome, Program};
    use tf2hlo_tensor::TensorType;

    use super::*;
    use crate::{Description, Device, Object};

    /// A real device that, when told to, reports an error after it has run a program.
    struct Failing(Arc<dyn Engine>, AtomicBool);

    impl Engine for Failing {
        fn describe(&self) -> Result<(String, Description)> {
            self.0.describe()
        }

        fn upload(&self, device: usize, tensor: &Tensor) -> Result<Object> {
            self.0.upload(device, tensor)
        }

        fn download(&self, buffer: &Object, ty: &TensorType) -> Result<Tensor> {
            self.0.download(buffer, ty)
        }

        fn compile(&self, program: &Program) -> Result<Object> {
            self.0.compile(program)
        }

        fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>> {
            let results = self.0.execute(executable, arguments)?;
            if self.1.load(Ordering::Relaxed) {
                Err(Error::Device("it fell off the bus".into()))
            } else {
                Ok(results)
            }
        }
    }

    #[test]
    fn a_device_error_leaves_the_variables_even_if_the_code_asks_for_donation() {
        let mut device = Device::open("cpu").unwrap();
        let engine = Arc::new(Failing(device.engine.clone(), false.into()));
        device.engine = engine.clone();
        let initial = Tensor::new(&[2], &[1.0_f32, 3.0]).unwrap();
        let program = Program {
            stablehlo: "func.func @main(%v: tensor<2xf32> {tf.aliasing_output = 0 : i32}) -> tensor<2xf32> {
                %twice = stablehlo.add %v, %v : tensor<2xf32>
                return %twice : tensor<2xf32>
            }"
            .into(),
            results: vec![(Outcome::State("v".into()), initial.ty().clone())],
            arguments: vec![Argument::State { name: "v".into(), initial }],
            ..Program::default()
        };
        let session = Session::new(&device);
        let executable = session.load(&device, &program.into()).unwrap();
        for (fails, expected) in [(false, [2.0, 6.0]), (true, [2.0, 6.0]), (false, [4.0, 12.0])] {
            engine.1.store(fails, Ordering::Relaxed);
            assert_eq!(session.transact(|it| it.call(&executable, &Tensors::new())).is_err(), fails);
            assert_eq!(*session.state().unwrap()["v"].values::<f32>().unwrap(), expected);
        }
    }
}
