//! Taking a recurrent layer's input projection out of its loop: `x[t] w` for each step becomes one
//! product `x w`, which reads the weights once.

use super::counters::{self, Ranges};
use super::matching::{producer, unshaped};
use crate::builder::{Builder, Dot, Value};
use crate::error::Result;
use crate::ir::{self, Cursor, Operation};
use crate::rewrite::{operands, result};

/// The most elements that the projections of all steps may have.
const MAX_PROJECTED: i64 = 1 << 24;

pub fn run<'c>(b: &'c Builder<'c>) -> Result<()> {
    for repeat in b.entry().walk().into_iter().filter(|op| op.name() == "stablehlo.while") {
        let ranges = counters::of(b, repeat)?;
        for op in
            repeat.regions()[1].operations().into_iter().filter(|op| op.name() == "stablehlo.dot_general")
        {
            b.set_location(op.location());
            hoist(b, repeat, op, &ranges)?;
        }
    }
    Ok(())
}

fn hoist<'c>(
    b: &'c Builder<'c>,
    repeat: Operation<'c>,
    op: Operation<'c>,
    ranges: &Ranges<'c>,
) -> Result<()> {
    let ([x, weights], product, how) = (operands(b, op)?, result(b, op)?, Dot::of(op));
    let is_plain = how.batch[0].is_empty() && x.rank() > 0 && how.contract[0] == [x.rank() - 1];
    let Some(slice) = producer(unshaped(x), "dynamic_slice").filter(|_| is_plain && x.count() > 0) else {
        return Ok(());
    };
    let [sequence, step, ..] = slice.operands()[..] else { return Ok(()) };
    let (sequence, body) = (b.value(sequence)?, repeat.regions()[1]);
    let length = sequence.dim(0)?;
    let reads_most =
        ranges.get(&step).is_some_and(|steps| 2 * (steps.end() - steps.start() + 1) > length.into());
    let is_one_step = unshaped(x).dims()[0] == 1 && unshaped(x).dims()[1..] == sequence.dims()[1..];
    if !(reads_most && is_one_step && length.saturating_mul(product.count()) <= MAX_PROJECTED)
        || x.dtype() != product.dtype()
        || body.encloses(sequence.raw().block())
        || !move_out(weights, repeat)
    {
        return Ok(());
    }
    b.set_cursor(Cursor::Before(repeat));
    let depth = x.dims()[x.rank() - 1];
    let rows = sequence.reshape(&[sequence.count() / depth, depth])?;
    let projected =
        rows.dot(weights, &Dot::over(1, how.contract[1][0]))?.reshape(&[length, product.count()])?;
    b.set_cursor(Cursor::Before(op));
    let step = b.value(step)?;
    let current = projected.dynamic_slice(&[step, step.scalar_like(0)], &[1, product.count()])?;
    product.raw().replace_with(current.reshape(product.dims())?.raw());
    Ok(())
}

/// Whether `value` is made before the loop, or could be moved there, as a slice of a weight can.
fn move_out<'c>(value: Value<'c>, repeat: Operation<'c>) -> bool {
    let is_inside = |value: ir::Value<'c>| repeat.regions()[1].encloses(value.block());
    let (mut source, mut chain) = (value.raw(), Vec::new());
    while is_inside(source) {
        let moves = |op: &Operation| {
            matches!(op.name(), "stablehlo.slice" | "stablehlo.reshape" | "stablehlo.transpose")
        };
        let Some(op) = source.producer().filter(moves) else { return false };
        chain.push(op);
        source = op.operands()[0];
    }
    chain.into_iter().rev().for_each(|op| op.move_to(Cursor::Before(repeat)));
    true
}
