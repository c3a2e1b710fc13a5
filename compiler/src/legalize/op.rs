//! One TensorFlow op, as its rule sees it.

use std::cell::RefCell;
use std::path::Path;

use itertools::Itertools;
use tf2hlo_program::Check;
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::attrs::FromAttr;
use super::{Item, Lowering, Slot};
use crate::builder::{Builder, Value};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Attr, Operation, Type};
use crate::registry::{self, OpDef};

/// What a rule returns. Its results go through [`Op::result`].
pub type Lowered = Result<()>;

/// Attributes that only guide how TensorFlow's own runtime executes an op.
const IRRELEVANT: [&str; 12] = [
    "device",
    "use_cudnn_on_gpu",
    "use_locking",
    "validate_indices",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "parallel_iterations",
    "is_stateless",
    "debug_name",
    "allowed_devices",
];

pub struct Op<'c> {
    pub b: &'c Builder<'c>,
    pub(super) lowering: &'c Lowering<'c>,
    pub(super) raw: Operation<'c>,
    definition: Option<&'static OpDef>,
    operands: Vec<Item<'c>>,
    read: RefCell<Vec<&'static str>>,
    results: RefCell<Vec<Item<'c>>>,
}

/// Inputs.
impl<'c> Op<'c> {
    pub fn input_count(&self) -> usize {
        self.operands.len()
    }

    /// An input that may be something other than a tensor.
    pub fn item(&self, index: usize) -> Result<Item<'c>> {
        let found = self.operands.get(index).cloned();
        found.ok_or_else(|| invalid!("it has {} inputs, expected more", self.operands.len()))
    }

    /// Like [`Self::item`], but a reference to a variable is read.
    pub fn value_item(&self, index: usize) -> Result<Item<'c>> {
        self.lowering.dereference(self.item(index)?)
    }

    pub fn input(&self, index: usize) -> Result<Value<'c>> {
        self.value_item(index)?.tensor()
    }

    /// The first `N` inputs: `let [x, y] = op.inputs()?`.
    pub fn inputs<const N: usize>(&self) -> Result<[Value<'c>; N]> {
        let inputs = self.input_range(0..N)?;
        Ok(std::array::from_fn(|index| inputs[index]))
    }

    pub fn input_range(&self, range: std::ops::Range<usize>) -> Result<Vec<Value<'c>>> {
        range.map(|index| self.input(index)).collect()
    }

    pub fn all_inputs(&self) -> Result<Vec<Value<'c>>> {
        self.input_range(0..self.input_count())
    }

    /// The value of an input that must be known at compile time.
    pub fn constant(&self, index: usize) -> Result<Tensor> {
        match self.value_item(index)? {
            Item::Strings(strings) => Ok(strings),
            other => other.tensor()?.require(&self.input_name(index)),
        }
    }

    /// The elements of an integer input that must be known at compile time.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        let tensor = self.constant(index)?;
        ensure!(
            tensor.dtype().is_integer(),
            "{} is {}, expected integers",
            self.input_name(index),
            tensor.ty()
        );
        Ok(tensor.scalars().map(|scalar| scalar.to_i128().min(i64::MAX.into()) as i64).collect())
    }

    /// Like [`Self::ints`], for exactly `N` of them.
    pub fn int_array<const N: usize>(&self, index: usize) -> Result<[i64; N]> {
        let wrong =
            |found: Vec<_>| invalid!("{} has {} elements, expected {N}", self.input_name(index), found.len());
        self.ints(index)?.try_into().map_err(wrong)
    }

    /// Like [`Self::ints`], for exactly one.
    pub fn int(&self, index: usize) -> Result<i64> {
        self.int_array(index).map(|[value]| value)
    }

    /// TensorFlow's name for an input, in backticks.
    pub fn input_name(&self, index: usize) -> String {
        let parameters = self.definition.map_or(&[][..], |definition| &definition.inputs);
        let list = parameters.iter().position(|parameter| parameter.count.is_some()).unwrap_or(usize::MAX);
        let position = if index <= list {
            index
        } else {
            (index + parameters.len()).saturating_sub(self.input_count()).max(list)
        };
        parameters.get(position).map_or(format!("input {index}"), |parameter| format!("`{}`", parameter.name))
    }
}

/// Attributes. One that the rule does not read must be at its default, or the op is refused.
impl Op<'_> {
    /// The op's name without `tf.`.
    pub fn name(&self) -> &str {
        self.raw.name().trim_start_matches("tf.")
    }

    /// An attribute, or its default, or none if it has neither.
    pub fn optional_attr<T: FromAttr>(&self, name: &'static str) -> Result<Option<T>> {
        self.ignore(&[name]);
        let attr = self.raw.attr(name).or_else(|| self.definition?.default(name).cloned());
        let convert = |attr: Attr| {
            T::from_attr(attr.clone()).ok_or_else(|| invalid!("attribute `{name}` cannot be {attr}"))
        };
        attr.map(convert).transpose()
    }

    pub fn attr<T: FromAttr>(&self, name: &'static str) -> Result<T> {
        self.optional_attr(name)?.ok_or_else(|| invalid!("it lacks the attribute `{name}`"))
    }

    /// Declares that these attributes cannot change the op's results.
    pub fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }
}

/// Results.
impl<'c> Op<'c> {
    /// How many results the op has, which is what `num`, `num_split` and the like say.
    pub fn result_count(&self) -> usize {
        self.raw.results().len()
    }

    /// A result's element type, which is what `out_type`, `DstT`, `dtype` and the like say.
    pub fn result_dtype(&self, index: usize) -> Result<DType> {
        let ty = self.raw.results().get(index).ok_or_else(|| invalid!("it has no result {index}"))?.ty();
        ty.dtype().ok_or_else(|| unsupported!("a result of type {ty} is not supported"))
    }

    /// Gives the next result.
    pub fn result(&self, result: impl Into<Item<'c>>) -> Lowered {
        self.results([result])
    }

    pub fn results(&self, results: impl IntoIterator<Item = impl Into<Item<'c>>>) -> Lowered {
        self.results.borrow_mut().extend(results.into_iter().map(Into::into));
        Ok(())
    }
}

/// Effects.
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

    pub(super) fn check_named(&self, message: String) -> Check {
        Check { node: self.raw.location().to_string(), op: self.name().to_owned(), message }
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

    /// The variable or table that this op names.
    pub fn own_slot(&self) -> Result<Slot> {
        self.ignore(&["container", "shared_name", "use_node_name_sharing"]);
        crate::resources::name(self.raw).map(Slot::from).ok_or_else(|| invalid!("it names no resource"))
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
        self.lowering.dereference(Item::Ref(self.slot(index)?))?.tensor()
    }

    /// Replaces the value of the variable that an input is the handle of with one of its type.
    pub fn write(&self, index: usize, value: Value<'c>) -> Lowered {
        let old = self.read(index)?;
        ensure!(old.ty() == value.ty(), "the variable holds {old}, and the update gives {value}");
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
        let known =
            self.lowering.job.assets.iter().find(|asset| asset.as_os_str().as_encoded_bytes() == path);
        let path: &Path = known.ok_or_else(|| {
            unsupported!("it reads `{}`, which is not an asset of the model", path.escape_ascii())
        })?;
        Ok(tf2hlo_tensor::io::map(path)?)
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
        if ops.any(crate::resources::has_effects) {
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

impl<'c> Op<'c> {
    pub(super) fn new(lowering: &'c Lowering<'c>, raw: Operation<'c>, operands: Vec<Item<'c>>) -> Self {
        let definition = registry::lookup(raw.name());
        Self {
            b: lowering.b,
            lowering,
            raw,
            definition,
            operands,
            read: RefCell::default(),
            results: RefCell::default(),
        }
    }

    /// The rule's results, once they and the attributes it left unread have been checked.
    pub(super) fn finish(self) -> Result<Vec<Item<'c>>> {
        check_unread(self.raw, |name| self.read.borrow().contains(&name))?;
        let (declared, results) = (self.raw.results(), self.results.into_inner());
        ensure!(
            declared.len() == results.len(),
            "it has {} results, expected {}",
            declared.len(),
            results.len()
        );
        for (declared, result) in declared.iter().zip_eq(&results) {
            if let (Type::Tensor(element, shape), Item::Tensor(value)) = (declared.ty(), result) {
                let TensorType { dtype, dims } = value.ty();
                ensure!(
                    element.dtype() == Some(*dtype) && (self.lowering.job.mode.resized || shape.admits(dims)),
                    "it gives {value}, but declares {}",
                    declared.ty()
                );
            }
        }
        Ok(results)
    }
}

/// Refuses an attribute that was not read, unless it is at its default or cannot matter.
pub fn check_unread(op: Operation, was_read: impl Fn(&str) -> bool) -> Result<()> {
    let definition = registry::lookup(op.name());
    for name in op.attr_names() {
        let accounted = name.starts_with('_') || IRRELEVANT.contains(&name) || was_read(name);
        if !accounted && !definition.is_some_and(|definition| definition.is_derived(name)) {
            let value = op.attr(name).unwrap_or(Attr::Unit);
            if definition.and_then(|definition| definition.default(name)) != Some(&value) {
                return Err(unsupported!("attribute `{name}` = {value} is not supported"));
            }
        }
    }
    Ok(())
}
