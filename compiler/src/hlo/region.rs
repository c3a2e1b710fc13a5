//! Regions as computations. What a loop or a branch uses from outside comes in through its tuple.

use itertools::Itertools;

use super::syntax::{Shape, list};
use super::{Computation, Instruction, constant, unknown};
use crate::error::Result;
use crate::ir::{Block, Operation, Value};

/// The values from outside that these blocks must be given, in the order of their first use.
fn captured<'c>(blocks: &[Block<'c>]) -> Vec<Value<'c>> {
    blocks
        .iter()
        .copied()
        .flat_map(Block::captured)
        .unique()
        .filter(|&value| !constant::is_short(value))
        .collect()
}

impl<'c> Computation<'_, 'c> {
    /// A reducer or a comparator, which has a parameter for each scalar.
    pub(super) fn scalar_function(&mut self, block: Block<'c>) -> Result<String> {
        let mut inner = Computation::new(self.module);
        for (index, argument) in block.arguments().into_iter().enumerate() {
            let parameter = inner.line("parameter", Shape::of(argument)?, index, &[]);
            inner.values.insert(argument, parameter);
        }
        let root = match &inner.block(block)?[..] {
            [only] => only.clone(),
            several => inner.tuple(several),
        };
        Ok(inner.finish("function", &root))
    }

    /// Starts a computation whose parameter is a tuple of the block's arguments and then `outer`.
    fn enter(&mut self, block: Block<'c>, outer: &[Value<'c>]) -> Result<Computation<'_, 'c>> {
        let (mut inner, values) = (Computation::new(self.module), [&block.arguments(), outer].concat());
        let parameter = inner.line("parameter", Shape::tuple_of(&values)?, 0, &[]);
        inner.unpack(&parameter, &values)?;
        Ok(inner)
    }

    pub(super) fn while_loop(
        &mut self,
        op: Operation<'c>,
        condition: Block<'c>,
        body: Block<'c>,
    ) -> Result<Instruction> {
        let outer = captured(&[condition, body]);

        let mut inner = self.enter(condition, &outer)?;
        let again = inner.block(condition)?.pop().ok_or_else(|| unknown(op))?;
        let condition = inner.finish("condition", &again);

        let mut inner = self.enter(body, &outer)?;
        let next = [inner.block(body)?, inner.all(&outer)?].concat();
        let next = inner.tuple(&next);
        let body = inner.finish("body", &next);

        let start = self.all(&[op.operands(), outer].concat())?;
        let attrs = [format!("condition={condition}"), format!("body={body}")];
        let start = self.tuple(&start);
        Ok(self.add("while", next.shape, &[start], &attrs))
    }

    pub(super) fn case(&mut self, op: Operation<'c>) -> Result<Instruction> {
        let (mut operands, mut branches) = (self.all(&op.operands())?, Vec::new());
        for branch in op.regions() {
            let outer = captured(&[branch]);
            let mut inner = self.enter(branch, &outer)?;
            let results = inner.block(branch)?;
            let root = inner.tuple(&results);
            branches.push(inner.finish("branch", &root));
            let given = self.all(&outer)?;
            operands.push(self.tuple(&given));
        }
        let attrs = [list("branch_computations", branches)];
        Ok(self.add("conditional", Shape::tuple_of(&op.results())?, &operands, &attrs))
    }
}
