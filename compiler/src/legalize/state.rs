//! Variables, tables and the status of run-time checks, as values that each op may replace.

use indexmap::IndexMap;
use itertools::Itertools;
use tf2hlo_program::{Argument, Check, Outcome, RANDOM_STATE};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::{Array, Item, Lowering, Slot, Table};
use crate::builder::Value;
use crate::error::{Result, ensure, invalid, unsupported};

/// The slot of the status. No resource has an empty name.
pub const STATUS: &str = "";

/// What a resource holds when a call starts.
#[derive(Clone)]
pub enum Contents {
    Variable(Tensor),
    Table(Table),
}

/// The slots that have been written so far, in a fixed order.
pub type State<'c> = IndexMap<Slot, Item<'c>>;

impl<'c> Lowering<'c> {
    pub(super) fn load(&self, slot: &Slot) -> Result<Option<Item<'c>>> {
        if let Some(item) = self.state.borrow().get(slot) {
            return Ok(Some(item.clone()));
        }
        match Array::forward_slot(slot).map(|forward| self.load(&forward)).transpose()? {
            Some(Some(Item::Array(forward))) => Ok(Some(forward.gradients().into())),
            _ => self.initial(slot),
        }
    }

    pub(super) fn store(&self, slot: Slot, item: Item<'c>) {
        self.state.borrow_mut().insert(slot, item);
    }

    /// What a slot held when the call started. It is visible in any region.
    fn initial(&self, slot: &Slot) -> Result<Option<Item<'c>>> {
        if let Some(item) = self.initial.borrow().get(slot) {
            return Ok(Some(item.clone()));
        }
        let state = |initial: Tensor| {
            self.b
                .argument(Argument::State { name: slot.to_string(), initial: initial.clone() }, initial.ty())
        };
        let item = match self.job.resources.get(&**slot).cloned() {
            Some(Contents::Table(table)) => Item::Table(table),
            Some(Contents::Variable(value)) if value.dtype() == DType::String => Item::Strings(value),
            Some(Contents::Variable(value)) if self.job.mutable.contains(&**slot) => state(value).into(),
            Some(Contents::Variable(value)) => self.b.weight(slot.to_string(), &value).into(),
            None if slot.starts_with(RANDOM_STATE) && self.job.mode.initializing => self.zero().into(),
            None if slot.starts_with(RANDOM_STATE) => state(Tensor::new(&[], &[0_u64])?).into(),
            None if **slot == *STATUS => self.b.at_start(|| self.b.scalar(DType::I32, 0)).into(),
            None => return Ok(None),
        };
        self.initial.borrow_mut().insert(slot.clone(), item.clone());
        Ok(Some(item))
    }

    /// Reads a variable that is used as a tensor.
    pub(super) fn dereference(&self, item: Item<'c>) -> Result<Item<'c>> {
        match item {
            Item::Ref(slot) => {
                self.load(&slot)?.ok_or_else(|| invalid!("variable `{slot}` is read before it has a value"))
            }
            other => Ok(other),
        }
    }

    pub(super) fn seed(&self) -> Value<'c> {
        *self.seed.get_or_init(|| match self.job.mode.initializing {
            true => self.zero(),
            false => self.b.argument(Argument::Seed, &TensorType::new(DType::U64, [])),
        })
    }

    fn zero(&self) -> Value<'c> {
        self.b.at_start(|| self.b.scalar(DType::U64, 0))
    }

    pub(super) fn status(&self) -> Result<Value<'c>> {
        self.dereference(Item::Ref(STATUS.into()))?.tensor()
    }

    pub(super) fn fail_unless(&self, check: Check, ok: Value<'c>) -> Result<()> {
        self.b.take_fault()?;
        ensure!(ok.dtype() == DType::Bool, "the condition is {ok}, expected bool");
        if ok.volume().is(0) {
            return Ok(());
        }
        match ok.decided().map(|flags| flags.scalars().all(|flag| flag.is_nonzero())) {
            Some(true) => return Ok(()),
            // In a branch or a loop, the op may never run.
            Some(false) if self.b.cursor().block() == self.b.entry() => {
                return Err(invalid!("{}", check.message));
            }
            _ => {}
        }
        let mut checks = self.checks.borrow_mut();
        checks.push(check);
        let (status, ok) = (self.status()?, ok.all(&(0..ok.rank()).collect_vec())?);
        self.store(STATUS.into(), (ok | status.ne(0)).select(status, checks.len() as i64).into());
        Ok(())
    }

    /// The results that follow the outputs: the status, and the variables that were written.
    pub(super) fn effects(&self) -> Result<Vec<(Outcome, Value<'c>)>> {
        let status = self.state.borrow().contains_key(STATUS).then(|| self.status()).transpose()?;
        let mut results = Vec::from_iter(status.map(|status| (Outcome::Status, status)));
        for (slot, item) in self.state.borrow().iter().filter(|(slot, _)| ***slot != *STATUS) {
            let (old, new) = match (self.initial(slot)?, item) {
                // It lives only as long as the call.
                (None, _) => continue,
                (Some(Item::Table(old)), Item::Table(new)) if old == *new => continue,
                (Some(Item::Tensor(old)), Item::Tensor(new)) if old.sized_type() == new.sized_type() => {
                    (old, *new)
                }
                _ => {
                    return Err(unsupported!(
                        "`{slot}` changes in a way that cannot be kept on a device, such as its shape"
                    ));
                }
            };
            if !matches!(self.b.meaning(old.raw()), Some(Argument::State { .. })) {
                return Err(unsupported!(
                    "variable `{slot}` is written through a handle that could not be traced"
                ));
            }
            if old.raw() != new.raw() {
                results.push((
                    Outcome::State(slot.to_string()),
                    status.map_or(new, |status| status.eq(0).select(new, old)),
                ));
            }
        }
        Ok(results)
    }

    /// What an init function leaves in the resources, computed now.
    pub(super) fn settle(&self) -> Result<Vec<(String, Contents)>> {
        let status = self.status()?.require("the outcome of its checks")?.values::<i32>()?[0];
        if let Some(check) = self.checks.borrow().get((status as usize).wrapping_sub(1)) {
            return Err(invalid!("node `{}` of the init op failed: {}", check.node, check.message));
        }
        let mut settled = Vec::new();
        for (slot, item) in self
            .state
            .borrow()
            .iter()
            .filter(|(slot, _)| ***slot != *STATUS && !slot.starts_with(RANDOM_STATE))
        {
            let contents = match item {
                Item::Tensor(value) => {
                    Contents::Variable(value.require(&format!("the initial value of `{slot}`"))?)
                }
                Item::Strings(strings) => Contents::Variable(strings.clone()),
                Item::Table(table) => Contents::Table(table.clone()),
                _ => continue,
            };
            settled.push((slot.to_string(), contents));
        }
        Ok(settled)
    }
}
