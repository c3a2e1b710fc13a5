//! What a rule can do beyond giving results: check, use resources and assets, and call functions.

use tf2hlo_host::op_table::Facts;
use tf2hlo_program::{Check, MutableTable};
use tf2hlo_tensor::DType;

use super::{Item, Lowered, Op, Slot, Table};
use crate::builder::Value;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::Attr;

impl<'c> Op<'c> {
    /// Makes the call fail with an error that names this node, unless all of `ok` is true.
    ///
    /// Not for use inside a region that the rule itself builds.
    pub fn check(&self, ok: Value<'c>, message: impl Into<String>) -> Lowered {
        if self.lowering.job.checked {
            self.lowering.fail_unless(self.check_named(message.into()), ok)
        } else {
            Ok(())
        }
    }

    /// Like [`Self::check`], for what the program takes for granted and TensorFlow does not. A call that
    /// fails it goes on with the node on the host, where that is possible.
    pub fn check_limit(&self, ok: Value<'c>, message: String) -> Lowered {
        let check = self.check_named(message);
        self.lowering.limits.borrow_mut().push(check.clone());
        self.lowering.fail_unless(check, ok)
    }

    /// Like [`Self::check`], for what no input decides. It costs nothing, so it is never left out.
    pub fn require(&self, ok: bool, message: &str) -> Lowered {
        self.lowering.fail_unless(self.check_named(message.to_owned()), self.b.scalar(DType::Bool, ok))
    }

    pub fn is_checked(&self) -> bool {
        self.lowering.job.checked
    }

    pub(super) fn check_named(&self, message: String) -> Check {
        Check { node: self.raw.location().to_string(), op: self.raw.shown_name(), message }
    }

    /// How many devices a sharding applies to, if shardings are honoured.
    pub fn partitions(&self) -> Option<usize> {
        let mode = self.lowering.job.mode;
        mode.partitioned.then_some(mode.devices).or(Some(self.replicas().1).filter(|&cores| cores > 1))
    }

    /// A slot for a resource that this op makes anew each time it runs.
    pub fn fresh_slot(&self) -> Slot {
        let mut slots = self.lowering.fresh_slots.borrow_mut();
        format!("{}#{}", self.raw.location(), slots.insert_full(self.raw).0).into()
    }

    /// The resource that an input is the handle of.
    pub fn slot(&self, index: usize) -> Result<Slot> {
        match self.item(index)? {
            Item::Handle(slot) | Item::Ref(slot) => Ok(slot),
            other => Err(other.mismatch("a resource")),
        }
    }

    /// The facts of the op that made the handle which an input is.
    pub fn handle_facts(&self, index: usize) -> &'static Facts {
        let maker = self.raw.operands().get(index).and_then(|handle| handle.producer());
        maker.map_or(&Facts::NONE, |op| self.lowering.job.ops.facts(op.name()))
    }

    pub fn empty_table(&self) -> Result<Table> {
        Table::empty(self.raw)
    }

    /// Whether some signature writes the table of this name.
    pub fn is_table_written(&self, table: &str) -> bool {
        self.lowering.job.mutable.contains(&MutableTable::state_names(table)[0])
    }

    /// The variable or table that this op names.
    pub fn own_slot(&self) -> Result<Slot> {
        self.ignore(&["container", "shared_name", "use_node_name_sharing"]);
        self.lowering
            .job
            .ops
            .resource_name(self.raw)
            .map(Slot::from)
            .ok_or_else(|| invalid!("it names no resource"))
    }

    /// The constant that this op names, as an argument of the program.
    pub fn weight(&self) -> Result<Value<'c>> {
        let name: String = self.attr("name")?;
        let value = self.lowering.job.constants.get(&name);
        let value = value.ok_or_else(|| unsupported!("the weight `{name}` is not in this file"))?;
        Ok(self.b.weight(name, value))
    }

    /// What a resource holds now, if it is initialized.
    pub fn load(&self, slot: &Slot) -> Result<Option<Item<'c>>> {
        self.lowering.load(slot)
    }

    pub fn store(&self, slot: Slot, contents: impl Into<Item<'c>>) {
        self.lowering.store(slot, contents.into());
    }

    /// The value of the variable that an input is the handle of.
    pub fn read(&self, index: usize) -> Result<Value<'c>> {
        self.held(index)?.tensor()
    }

    /// Like [`Self::read`], for a variable that may hold something other than a tensor.
    pub fn held(&self, index: usize) -> Result<Item<'c>> {
        self.lowering.dereference(Item::Ref(self.slot(index)?))
    }

    /// Replaces the value of the variable that an input is the handle of with one of its type.
    pub fn write(&self, index: usize, value: Value<'c>) -> Lowered {
        let old = self.read(index)?;
        ensure!(
            old.sized_type() == value.sized_type(),
            "the variable holds {old}, and the update gives {value}"
        );
        self.store(self.slot(index)?, value);
        Ok(())
    }

    /// The session's random seed, a `u64` scalar.
    pub fn session_seed(&self) -> Value<'c> {
        match self.replicas() {
            (1, _) => self.lowering.seed(),
            // Each replica draws its own numbers. The step is 2^64 over the golden ratio.
            _ => self.lowering.seed() + self.replica_id().convert(DType::U64) * 0x9e37_79b9_7f4a_7c15_u64,
        }
    }

    /// A `u64` scalar that starts at zero and grows by `step` each time the op runs, over all
    /// calls. `stream` tells apart nodes of one name.
    pub fn advance_counter(&self, stream: &str, step: u64) -> Result<Value<'c>> {
        let slot: Slot = format!("{}{}:{stream}", tf2hlo_program::RANDOM_STATE, self.raw.location()).into();
        let count = self.lowering.dereference(Item::Ref(slot.clone()))?.tensor()?;
        self.store(slot, count + step);
        Ok(count)
    }

    /// The contents of a file, which must be one of the model's assets.
    pub fn asset(&self, path: &[u8]) -> Result<bytes::Bytes> {
        let mut assets = self.lowering.job.assets.iter();
        match assets.find(|(asset, _)| asset.as_os_str().as_encoded_bytes() == path) {
            Some((_, contents)) => contents.clone(),
            None => {
                Err(unsupported!("it reads `{}`, which is not an asset of the model", path.escape_ascii()))
            }
        }
    }

    /// Lowers the function that an attribute names, on these arguments.
    pub fn call(&self, attr: &'static str, arguments: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let name =
            self.attr::<Attr>(attr)?.symbols().pop().ok_or_else(|| invalid!("`{attr}` is not a function"))?;
        self.call_function(&name, arguments)
    }

    pub fn call_function(&self, name: &str, arguments: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let body = self.lowering.job.module.function(name)?.body;
        // A module's own rule refuses whatever effects it has.
        let mut ops =
            body.walk().into_iter().filter(|op| op.next().is_some() && op.name() != "tf.XlaCallModule");
        if ops.any(|op| self.lowering.job.ops.has_effects(op)) {
            return Err(unsupported!("the function `{name}` has effects"));
        }
        // The status cannot leave a region of scalars, and XLA has no checks there either.
        let before = self.lowering.checkpoint();
        let results = self.lowering.block(body, arguments.iter().map(|&value| value.into()).collect());
        self.lowering.state.replace(before.state);
        self.lowering.checks.borrow_mut().truncate(before.checks);
        results?.iter().map(Item::tensor).collect()
    }

    /// Lowers a region of so many ops that the rule itself reads, within the limits on depth and work.
    pub fn nested<T>(&self, ops: usize, lower: impl FnOnce() -> Result<T>) -> Result<T> {
        self.lowering.nested(ops, lower)
    }

    /// The target's platform, if there is a target.
    pub fn platform(&self) -> Option<tf2hlo_targets::Platform> {
        self.lowering.job.platform
    }
}
