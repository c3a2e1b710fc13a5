//! One TensorFlow op, as its rule sees it.

use std::cell::RefCell;

use itertools::Itertools;
use tf2hlo_host::op_table::Variant;
use tf2hlo_tensor::{DType, Tensor};

use super::attrs::FromAttr;
use super::{Item, Lowering};
use crate::builder::{Builder, Size, Value, admits};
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

    /// Like [`Self::ints`], for integers that may be open sizes.
    pub fn sizes(&self, index: usize) -> Result<Vec<Size<'c>>> {
        self.input(index)?.require_sizes(&self.input_name(index))
    }

    /// Like [`Self::sizes`], for exactly one.
    pub fn size(&self, index: usize) -> Result<Size<'c>> {
        let sizes = self.sizes(index)?;
        ensure!(sizes.len() == 1, "{} has {} elements, expected 1", self.input_name(index), sizes.len());
        Ok(sizes[0])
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

    /// Whether TensorFlow gives the op an input of this name.
    pub fn has_input(&self, name: &str) -> bool {
        self.definition.is_some_and(|definition| definition.inputs.iter().any(|input| input.name == name))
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

    /// Whether the op's row says that it is this one of its family.
    pub fn is(&self, variant: Variant) -> bool {
        self.lowering.job.ops.facts(self.raw.name()).variant.contains(&variant)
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
                ensure!(
                    element.dtype() == Some(value.dtype())
                        && (self.lowering.job.mode.resized || admits(shape, &value.sizes())),
                    "it gives {value}, but declares {}",
                    declared.ty()
                );
            }
        }
        let simplified = |result| match result {
            Item::Tensor(value) => value.simplify_sizes().map(Item::Tensor),
            other => Ok(other),
        };
        results.into_iter().map(simplified).collect()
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
