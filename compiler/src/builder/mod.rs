//! A typed builder of CHLO and StableHLO. It infers result types and checks operands.
//!
//! Elementwise ops return plain values, so that formulas read as formulas. If their operands do
//! not fit, the builder keeps the first such error for [`Builder::take_fault`] and goes on with a
//! stand-in. Ops that decide a shape return a `Result`. Comments of the form (C1) cite the
//! constraints of the StableHLO specification.

mod constant;
mod contraction;
mod elementwise;
mod indexing;
mod known;
mod reduction;
mod region;
mod shape;
mod value;
mod weight_cache;

use std::cell::{Cell, RefCell};

use itertools::Itertools;
use tf2hlo_program::Argument;
use tf2hlo_tensor::{TensorType, Tensors};

use crate::error::{Error, Result, invalid};
use crate::ir::{self, Attr, Block, Context, Cursor, Location, NewOp, Operation, Type};
pub use contraction::{Convolution, Dot};
pub use elementwise::Operand;
pub use indexing::{Gather, Scatter};
pub use reduction::{Window, padding_of};
pub use value::Value;
pub use weight_cache::WeightCache;

pub struct Builder<'c> {
    context: &'c Context,
    /// The body of the function being built.
    entry: Block<'c>,
    /// What each argument of `entry` stands for.
    arguments: RefCell<Vec<Argument>>,
    cursor: Cell<Cursor<'c>>,
    location: Cell<Location<'c>>,
    fault: RefCell<Option<Error>>,
    knowledge: known::Knowledge<'c>,
    weight_cache: RefCell<Option<std::sync::Arc<WeightCache>>>,
}

impl<'c> Builder<'c> {
    /// Starts a function. It may be specialized on the values of the `offered` inputs.
    pub fn new(context: &'c Context, offered: Tensors) -> Self {
        let entry = context.block(&[]);
        Self {
            context,
            entry,
            arguments: RefCell::default(),
            cursor: Cell::new(Cursor::End(entry)),
            location: Cell::new(context.unknown_location()),
            fault: RefCell::default(),
            knowledge: known::Knowledge::new(offered),
            weight_cache: RefCell::default(),
        }
    }

    pub fn context(&self) -> &'c Context {
        self.context
    }

    pub fn entry(&self) -> Block<'c> {
        self.entry
    }

    /// Adds an argument to the function.
    pub fn argument(&'c self, meaning: Argument, ty: &TensorType) -> Value<'c> {
        self.arguments.borrow_mut().push(meaning);
        self.typed(self.entry.add_argument(&ty.into()))
    }

    /// What `value` stands for, if it is an argument of the function.
    pub fn meaning(&self, value: ir::Value<'c>) -> Option<Argument> {
        let is_argument = value.producer().is_none() && value.block() == self.entry;
        is_argument.then(|| self.arguments.borrow()[value.index()].clone())
    }

    /// Adopts a value of existing IR.
    pub fn value(&'c self, raw: ir::Value<'c>) -> Result<Value<'c>> {
        let ty = raw.tensor_type().ok_or_else(|| invalid!("{} is not a ranked tensor", raw.ty()))?;
        Ok(Value { builder: self, raw, ty })
    }

    fn typed(&'c self, raw: ir::Value<'c>) -> Value<'c> {
        self.value(raw).expect("the builder makes only ranked tensors")
    }

    pub fn cursor(&self) -> Cursor<'c> {
        self.cursor.get()
    }

    pub fn set_cursor(&self, cursor: Cursor<'c>) {
        self.cursor.set(cursor);
    }

    pub fn location(&self) -> Location<'c> {
        self.location.get()
    }

    pub fn set_location(&self, location: Location<'c>) {
        self.location.set(location);
    }

    /// Fails with the first error of an elementwise op since the last call.
    pub fn take_fault(&self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    fn or_fault<T>(&self, result: Result<T>, stand_in: impl FnOnce() -> T) -> T {
        result.unwrap_or_else(|error| {
            self.fault.borrow_mut().get_or_insert(error);
            stand_in()
        })
    }

    /// Makes any op, checking only that its results have possible sizes.
    pub fn op(
        &'c self,
        name: &str,
        operands: &[Value<'c>],
        attrs: &[(&str, Attr)],
        regions: &[Block<'c>],
        results: &[TensorType],
    ) -> Result<Vec<Value<'c>>> {
        results.iter().try_for_each(|ty| ty.count().map(drop))?;
        let op = self.create(name, operands, attrs, regions, results);
        Ok(op.results().into_iter().map(|raw| self.typed(raw)).collect())
    }

    /// Like [`Self::op`], for one result and no regions.
    pub fn op1(
        &'c self,
        name: &str,
        operands: &[Value<'c>],
        attrs: &[(&str, Attr)],
        result: TensorType,
    ) -> Result<Value<'c>> {
        result.count()?;
        Ok(self.unchecked(name, operands, attrs, result))
    }

    /// Like [`Self::op1`], for a result whose sizes are an operand's, and so may be dynamic.
    pub fn unchecked(
        &'c self,
        name: &str,
        operands: &[Value<'c>],
        attrs: &[(&str, Attr)],
        result: TensorType,
    ) -> Value<'c> {
        self.typed(self.create(name, operands, attrs, &[], &[result]).results()[0])
    }

    fn create(
        &self,
        name: &str,
        operands: &[Value<'c>],
        attrs: &[(&str, Attr)],
        regions: &[Block<'c>],
        results: &[TensorType],
    ) -> Operation<'c> {
        let operands = &operands.iter().map(|value| value.raw).collect_vec();
        let results = &results.iter().map(Type::from).collect_vec();
        self.context.create(self.cursor(), self.location(), NewOp { name, operands, attrs, results, regions })
    }
}

/// `array<i64: ...>` from axes.
pub fn axes_attr(axes: &[usize]) -> Attr {
    Attr::Ints(axes.iter().map(|&axis| axis as i64).collect())
}

/// One of StableHLO's enums, as in `#stablehlo<fft_type RFFT>`.
pub fn enum_attr(kind: &str, case: &str) -> Attr {
    Attr::Dialect("stablehlo".into(), format!("{kind} {case}"))
}

/// One of StableHLO's sets of dimension numbers, as in `#stablehlo.dot<name = [0], ...>`.
fn numbers_attr(kind: &str, lists: &[(&str, &[usize])], index_vector_dim: Option<usize>) -> Attr {
    let lists =
        lists.iter().filter(|(_, axes)| !axes.is_empty()).map(|(name, axes)| format!("{name} = {axes:?}"));
    let fields = lists.chain(index_vector_dim.map(|axis| format!("index_vector_dim = {axis}"))).join(", ");
    Attr::Dialect("stablehlo".into(), format!("{kind}<{fields}>"))
}

/// Reads back a field of [`numbers_attr`]; one that was left out is empty.
fn numbers_field(op: Operation, attr: &str, field: &str) -> Vec<usize> {
    let Some(Attr::Dialect(_, text)) = op.attr(attr) else { return Vec::new() };
    let Some((_, rest)) = text.split_once(&format!("{field} = ")) else { return Vec::new() };
    let value = rest.split([']', '>']).next().unwrap_or_default().trim_start_matches('[');
    value.split(", ").filter_map(|axis| axis.parse().ok()).collect()
}

/// Reads back an `array<i64: ...>`.
pub fn ints_of(op: Operation, name: &str) -> Vec<i64> {
    match op.attr(name) {
        Some(Attr::Ints(values)) => values,
        Some(Attr::Int(value)) => vec![value],
        _ => Vec::new(),
    }
}

/// Reads back [`axes_attr`].
pub fn axes_of(op: Operation, name: &str) -> Vec<usize> {
    ints_of(op, name).into_iter().map(|axis| axis as usize).collect()
}
