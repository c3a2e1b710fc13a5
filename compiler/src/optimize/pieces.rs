//! Putting runs of ops into branches that are always taken. XLA plans each branch by itself, and runs it whole.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Opcode;
use crate::ir::{Block, Cursor, Operation};
use crate::rewrite;

/// The time in which XLA orders a block's ops grows with the cube of their number, and shows beyond this.
const MAX_OPS: usize = 4000;

/// Cuts each long block into pieces.
pub fn cut_long_blocks<'c>(b: &'c Builder<'c>) -> Result<()> {
    let inner = b.entry().walk().into_iter().flat_map(Operation::regions);
    for block in inner.chain([b.entry()]).collect_vec() {
        let ops =
            block.operations().into_iter().filter(|&op| !is_free(op) && !op.is(Opcode::Return)).collect_vec();
        if ops.len() <= MAX_OPS {
            continue;
        }
        unshare_free_ops(block);
        for piece in ops.chunks(MAX_OPS / 2) {
            b.build_before(piece[piece.len() - 1]);
            let zero = b.scalar(DType::I32, 0).barrier();
            enclose(zero, piece)?;
        }
    }
    Ok(())
}

/// Whether XLA computes the op within each of its users, at next to no cost.
pub fn is_free(op: Operation) -> bool {
    matches!(op.opcode(), Some(Opcode::Constant | Opcode::Iota | Opcode::Broadcast))
}

/// Gives an op copies of the free ops that it uses, right before it.
fn copy_free_operands(op: Operation) {
    for (index, operand) in op.operands().into_iter().enumerate() {
        if let Some(free) = operand.producer().filter(|&it| is_free(it)) {
            let copy = free.copy_to(Cursor::Before(op));
            op.set_operand(index, copy.results()[0]);
            copy_free_operands(copy);
        }
    }
}

/// Lets each op take its free ops along when it moves.
pub fn unshare_free_ops(block: Block) {
    block.walk().into_iter().filter(|&op| !is_free(op)).for_each(copy_free_operands);
    rewrite::remove_dead(block);
}

fn move_with_free_operands<'c>(op: Operation<'c>, to: Cursor<'c>) {
    let free = op.operands().into_iter().filter_map(|operand| operand.producer()).filter(|&it| is_free(it));
    free.for_each(|free| move_with_free_operands(free, to));
    op.move_to(to);
}

/// Moves ops that share no free op into a branch, which stands where the last of them did. It is chosen by `zero`,
/// whose value XLA must not know. It gives a zero that waits for the ops, and leaves the cursor after that.
pub fn enclose<'c>(zero: Value<'c>, ops: &[Operation<'c>]) -> Result<Value<'c>> {
    let b = zero.builder();
    b.set_cursor(Cursor::after(ops[ops.len() - 1]));
    let (taken, ()) = b.open_region(&[], |_| {
        ops.iter().for_each(|&op| move_with_free_operands(op, b.cursor()));
        Ok(())
    })?;
    let (mut results, mut uses) = (Vec::new(), Vec::new());
    for result in ops.iter().flat_map(|op| op.results()) {
        let outside =
            result.uses().into_iter().filter(|(user, _)| !taken.encloses(user.block())).collect_vec();
        if !outside.is_empty() {
            results.push(b.value(result)?);
            uses.push(outside);
        }
    }
    b.inside(taken, || b.yield_values(&[&results[..], &[b.scalar(DType::I32, 0)]].concat()));
    let (never, ()) = b.open_region(&[], |_| {
        let zeros: Vec<_> = results.iter().map(|it| b.full(it.dtype(), it.dims(), 0)).try_collect()?;
        b.yield_values(&[zeros, vec![b.scalar(DType::I32, 1)]].concat());
        Ok(())
    })?;
    let outside = b.case(zero, &[taken, never])?;
    for (uses, value) in uses.into_iter().zip(&outside) {
        uses.into_iter().for_each(|(user, index)| user.set_operand(index, value.raw()));
    }
    Ok(outside[results.len()])
}
