//! Regions and control flow. The regions of control flow may use any value made before them.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::{Builder, Size, SizedType, Value};
use crate::error::{Result, ensure};
use crate::ir::hlo::Hlo;
use crate::ir::{Block, Cursor};

/// The types of some values.
pub fn types_of<'c>(values: &[Value<'c>]) -> Vec<SizedType<'c>> {
    values.iter().map(|value| value.sized_type()).collect()
}

impl<'c> Builder<'c> {
    /// Makes a block with no terminator yet, and returns it with what `fill` returns.
    pub fn open_region<T>(
        &'c self,
        arguments: &[SizedType<'c>],
        fill: impl FnOnce(&[Value<'c>]) -> Result<T>,
    ) -> Result<(Block<'c>, T)> {
        let block = self.context.block(&[]);
        let arguments = arguments.iter().map(|ty| self.block_argument(block, ty)).collect_vec();
        Ok((block, self.inside(block, || fill(&arguments))?))
    }

    /// Adds ops to the end of `block`.
    pub fn inside<T>(&self, block: Block<'c>, add: impl FnOnce() -> T) -> T {
        self.at(Cursor::End(block), add)
    }

    /// Adds ops to the start of the function.
    pub fn at_start<T>(&self, add: impl FnOnce() -> T) -> T {
        self.at(Cursor::start(self.entry), add)
    }

    /// Adds ops at a place, and leaves the cursor where it was.
    pub fn at<T>(&self, cursor: Cursor<'c>, add: impl FnOnce() -> T) -> T {
        let outer = self.cursor.replace(cursor);
        let added = add();
        self.cursor.set(outer);
        added
    }

    /// Ends the current region.
    pub fn yield_values(&self, values: &[Value<'c>]) {
        self.create(Hlo::Return(values.to_vec()), &[]);
    }

    /// Makes a region that yields values of the `expected` types.
    pub fn region(
        &'c self,
        arguments: &[SizedType<'c>],
        expected: &[SizedType<'c>],
        body: impl FnOnce(&[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Block<'c>> {
        let (block, yielded) = self.open_region(arguments, body)?;
        ensure!(
            types_of(&yielded) == expected,
            "a computation gives ({}), expected ({})",
            yielded.iter().join(", "),
            expected.iter().join(", ")
        );
        self.inside(block, || self.yield_values(&yielded));
        Ok(block)
    }

    /// Replaces the values with `body` of them for as long as `condition` holds.
    pub fn while_loop(
        &'c self,
        initial: &[Value<'c>],
        condition: impl FnOnce(&[Value<'c>]) -> Result<Value<'c>>,
        body: impl FnOnce(&[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        let (types, flag) = (types_of(initial), [SizedType::new(DType::Bool, [])]);
        let condition = self.region(&types, &flag, |values| Ok(vec![condition(values)?]))?;
        let body = self.region(&types, &types, body)?;
        self.open_op(Hlo::While { initial: initial.to_vec(), condition, body }, &types)
    }

    /// A loop whose body also gets the `i32` index, from 0 to `count - 1`.
    pub fn for_loop(
        &'c self,
        count: impl Into<Size<'c>>,
        initial: &[Value<'c>],
        body: impl FnOnce(Value<'c>, &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        let count = count.into();
        ensure!(count <= i64::from(i32::MAX), "a loop of {count} steps is too long");
        let initial = [&[self.scalar(DType::I32, 0)], initial].concat();
        let step = |values: &[Value<'c>]| Ok([vec![values[0] + 1], body(values[0], &values[1..])?].concat());
        Ok(self
            .while_loop(&initial, |values| Ok(values[0].lt(self.size_scalar(DType::I32, count))), step)?
            .split_off(1))
    }

    /// Runs the branch with this `i32` index, or the last one if there is none such.
    pub fn case(&'c self, index: Value<'c>, branches: &[Block<'c>]) -> Result<Vec<Value<'c>>> {
        ensure!(
            index.sized_type() == SizedType::new(DType::I32, []),
            "a branch index is {index}, expected i32[]"
        );
        let yielded =
            |branch: &Block<'c>| branch.yielded().into_iter().map(|raw| self.typed(raw)).collect_vec();
        let types = branches.iter().map(|branch| types_of(&yielded(branch))).dedup().collect_vec();
        ensure!(types.len() == 1, "the branches give different types"); // (C1), (C3)
        self.open_op(Hlo::Case { index, branches: branches.to_vec() }, &types[0])
    }
}
