//! A typed builder of CHLO and StableHLO. It infers result types and checks operands.
//!
//! Elementwise ops return plain values, so that formulas read as formulas. If their operands do
//! not fit, the builder keeps the first such error for [`Builder::take_fault`] and goes on with a
//! stand-in. Ops that decide a shape return a `Result`. Comments of the form (C1) cite the
//! constraints of the StableHLO specification.

mod allowance;
mod constant;
mod contraction;
mod elements;
mod elementwise;
mod fraction;
mod indexing;
mod known;
mod mask;
mod reduction;
mod region;
mod shape;
mod size;
mod size_values;
mod symbols;
mod value;
mod verify;
mod weight_cache;

use std::cell::{Cell, RefCell};

use tf2hlo_program::Argument;
use tf2hlo_tensor::{DType, TensorType, Tensors};

use crate::error::{Error, Result, invalid};
use crate::ir::hlo::Hlo;
pub use crate::ir::hlo::{Convolution, Dot, Gather, Scatter, Window};
use crate::ir::{self, Block, Context, Cursor, Location, Operation};
pub use allowance::{Allowance, Library, names_node};
pub use elementwise::Operand;
pub use region::types_of;
pub use size::{Size, SizedType, Sizes, admits, broadcast_sizes, same_sizes};
pub use size_values::SizeValues;
pub use symbols::OpenFunction;
pub use value::Value;
pub use verify::verify;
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
    ops_made: Cell<usize>,
    knowledge: known::Knowledge<'c>,
    symbols: symbols::Symbols<'c>,
    allowance: RefCell<Allowance>,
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
            ops_made: Cell::new(0),
            knowledge: known::Knowledge::new(offered),
            symbols: Default::default(),
            allowance: RefCell::default(),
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
    pub fn argument(&'c self, meaning: Argument, ty: impl Into<SizedType<'c>>) -> Value<'c> {
        self.arguments.borrow_mut().push(meaning);
        self.block_argument(self.entry, &ty.into())
    }

    fn block_argument(&'c self, block: Block<'c>, ty: &SizedType<'c>) -> Value<'c> {
        let raw = block.add_argument(&(&ty.sample()).into());
        self.set_sizes(raw, &ty.sizes);
        self.typed(raw)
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

    /// The result of an op that has just one, if that is a ranked tensor.
    pub fn result(&'c self, op: Operation<'c>) -> Option<Value<'c>> {
        if let [raw] = op.results()[..] { self.value(raw).ok() } else { None }
    }

    /// An op's view, with typed operands. One whose attributes hold open sizes has none.
    pub fn view(&'c self, op: Operation<'c>) -> Hlo<'c, Value<'c>> {
        if self.details(op).is_some() { Hlo::Other } else { op.view_as(|raw| self.value(raw).ok()) }
    }

    pub fn ops_made(&self) -> usize {
        self.ops_made.get()
    }

    /// Puts the next ops before `op`, with its location.
    pub fn build_before(&self, op: Operation<'c>) {
        self.set_cursor(Cursor::Before(op));
        self.set_location(op.location());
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

    /// Makes any op, checking only that its results have possible sizes. It pins the sizes of the operands.
    pub fn op(&'c self, op: Hlo<'c, Value<'c>>, results: &[TensorType]) -> Result<Vec<Value<'c>>> {
        results.iter().try_for_each(|ty| ty.count().map(drop))?;
        Ok(self.create_pinned(op, results).results().into_iter().map(|raw| self.typed(raw)).collect())
    }

    /// Like [`Self::op`], for one result.
    pub fn op1(&'c self, op: Hlo<'c, Value<'c>>, result: TensorType) -> Result<Value<'c>> {
        result.count()?;
        Ok(self.unchecked(op, result))
    }

    /// Like [`Self::op1`], for a result whose sizes are an operand's, and so may be dynamic.
    pub fn unchecked(&'c self, op: Hlo<'c, Value<'c>>, result: TensorType) -> Value<'c> {
        self.typed(self.create_pinned(op, &[result]).results()[0])
    }

    fn create_pinned(&self, op: Hlo<'c, Value<'c>>, results: &[TensorType]) -> Operation<'c> {
        let op = self.create(op, results);
        if self.is_open() {
            op.operands().into_iter().for_each(|operand| self.pin_sizes(operand));
        }
        op
    }

    fn pin_sizes(&self, value: ir::Value<'c>) {
        for size in self.open_sizes(value).into_iter().flatten() {
            size.pin();
        }
    }

    fn create(&self, op: Hlo<'c, Value<'c>>, results: &[TensorType]) -> Operation<'c> {
        self.ops_made.update(|count| count + 1);
        op.create(self.cursor(), self.location(), results)
    }

    /// Calls the kernel that `code` describes. Operands and result are f32 of rank 4 at most, but
    /// for narrow weights, which are u32, and a last operand of true sizes, which is a vector of i32.
    pub fn call_kernel(&'c self, code: Vec<i64>, operands: &[Value<'c>], dims: &[i64]) -> Result<Value<'c>> {
        self.op1(Hlo::Kernel { operands: operands.to_vec(), code }, TensorType::new(DType::F32, dims))
    }
}
