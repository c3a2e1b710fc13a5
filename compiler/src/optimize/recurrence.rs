//! Taking a recurrent layer's input projection out of its loop: `x[t] w` for each step becomes one
//! product `x w`, which reads the weights once.

use super::counters::{self, Counters, Loop};
use super::masks::Masked;
use super::matching::unshaped;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Dot, Extent, Hlo, Opcode};
use crate::ir::{self, Cursor, Operation};

/// The most elements that the projections of all steps may have.
const MAX_PROJECTED: i64 = 1 << 24;

pub fn hoist_projections<'c>(b: &'c Builder<'c>) -> Result<()> {
    for repeat in counters::loops(b) {
        let counters = counters::of(b, &repeat)?;
        for op in repeat.body.operations().into_iter().filter(|op| op.is(Opcode::Dot)) {
            b.set_location(op.location());
            hoist(b, &repeat, op, &counters)?;
        }
    }
    Ok(())
}

fn hoist<'c>(
    b: &'c Builder<'c>,
    repeat: &Loop<'c>,
    op: Operation<'c>,
    counters: &Counters<'c>,
) -> Result<()> {
    let (Hlo::Dot { left: x, right: weights, how, .. }, Some(product)) = (b.view(op), b.result(op)) else {
        return Ok(());
    };
    let Hlo::DynamicSlice { operand: sequence, starts, .. } = unshaped(x).view() else { return Ok(()) };
    let is_plain = how.batch[0].is_empty() && x.rank() > 0 && how.contract[0] == [x.rank() - 1];
    let Some(&step) = starts.first().filter(|_| is_plain && x.count() > 0) else { return Ok(()) };
    let length = sequence.dim(0)?;
    let Some(range) = counters.ranges.get(&step.raw()) else { return Ok(()) };
    let reads_most = 2 * (range.end() - range.start() + 1) > length.into();
    let is_one_step = unshaped(x).dims()[0] == 1 && unshaped(x).dims()[1..] == sequence.dims()[1..];
    if !(reads_most && is_one_step && length.saturating_mul(product.count()) <= MAX_PROJECTED)
        || x.dtype() != product.dtype()
        || repeat.body.encloses(sequence.raw().block())
        || !move_out(weights, repeat)
    {
        return Ok(());
    }
    b.set_cursor(Cursor::Before(repeat.op));
    let depth = x.dims()[x.rank() - 1];
    let rows = sequence.reshape(&[sequence.count() / depth, depth])?;
    let mut extents = Vec::new();
    if let Some(steps) = counters.steps().filter(|steps| steps.is_open() && *range.start() == 0) {
        let (stride, size) = (x.count() / depth, steps.value(b));
        extents.push(Extent { axis: 0, stride, capacity: length, size, is_filled: false });
    }
    let own = Masked::of(x).extents.into_iter();
    extents.extend(own.filter(|it| x.rank() == 2 && !repeat.body.encloses(it.size.raw().block())));
    let rows = rows.mask(rows.scalar_like(0), extents);
    let projected =
        rows.dot(weights, &Dot::over(1, how.contract[1][0]))?.reshape(&[length, product.count()])?;
    b.set_cursor(Cursor::Before(op));
    let current = projected.dynamic_slice(&[step, step.scalar_like(0)], &[1, product.count()])?;
    product.raw().replace_with(current.reshape(product.dims())?.raw());
    Ok(())
}

/// Whether `value` is made before the loop, or could be moved there, as a slice of a weight can.
fn move_out<'c>(value: Value<'c>, repeat: &Loop<'c>) -> bool {
    let is_inside = |value: ir::Value<'c>| repeat.body.encloses(value.block());
    let (mut source, mut chain) = (value.raw(), Vec::new());
    while is_inside(source) {
        let moves =
            |op: &Operation| matches!(op.opcode(), Some(Opcode::Slice | Opcode::Reshape | Opcode::Transpose));
        let Some(op) = source.producer().filter(moves) else { return false };
        chain.push(op);
        source = op.operands()[0];
    }
    chain.into_iter().rev().for_each(|op| op.move_to(Cursor::Before(repeat.op)));
    true
}
