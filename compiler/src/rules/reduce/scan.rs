//! Running sums and products along an axis.

use super::scalar_int;
use crate::builder::Window;
use crate::rules::prelude::*;

/// The longest run that one window scans. A scan combines each element about this many times.
const BLOCK: i64 = 16;

/// Joins the total so far with the next element.
type Combine<'c> = fn(Value<'c>, Value<'c>) -> Value<'c>;

/// Moves each element one place along `axis`, which turns an inclusive scan into an exclusive one.
fn delay(x: Value, axis: usize, identity: f64) -> Result<Value> {
    x.pad_axis(x.scalar_like(identity), axis, 1, -1)
}

/// An inclusive scan in linear time: scan each block, then join it to the blocks before it.
fn scan_blocks<'c>(x: Value<'c>, axis: usize, identity: f64, combine: Combine<'c>) -> Result<Value<'c>> {
    // An open axis is scanned in as many levels as its greatest size needs.
    let (size, sizes) = (x.size(axis)?, x.sizes());
    let most = size.bounds()[1];
    if most <= 1 || x.is_empty() {
        return Ok(x);
    }
    if most <= BLOCK {
        let mut windows = vec![Window::UNIT; x.rank()];
        windows[axis] = Window { size: most, padding: [most - 1, 0], ..Window::UNIT };
        return x.reduce_window(&windows, identity, combine);
    }
    let count = (size - 1) / BLOCK + 1;
    let padded = x.pad_axis(x.scalar_like(identity), axis, 0, count * BLOCK - size)?;
    let blocks = padded.reshape(&[&sizes[..axis], &[count, BLOCK.into()], &sizes[axis + 1..]].concat())?;
    let within = scan_blocks(blocks, axis + 1, identity, combine)?;
    let totals = within.slice_axis(axis + 1, BLOCK - 1..BLOCK)?;
    let before = scan_blocks(delay(totals, axis, identity)?, axis, identity, combine)?;
    combine(before, within).reshape(padded.sizes())?.slice_axis(axis, 0.into()..size)
}

/// An inclusive scan that takes one element at a time, for when the order shows in the result.
fn scan_in_order<'c>(x: Value<'c>, axis: usize, identity: f64, combine: Combine<'c>) -> Result<Value<'c>> {
    let (b, first) = (x.builder(), x.slice_axis(axis, 0..1)?);
    let scanned = b.for_loop(x.size(axis)?, &[x, first.constant_like(identity)], |index, carried| {
        let mut starts = vec![index.scalar_like(0); x.rank()];
        starts[axis] = index;
        let total = combine(carried[1], x.dynamic_slice(&starts, first.sizes())?);
        Ok(vec![carried[0].dynamic_update_slice(total, &starts)?, total])
    })?;
    Ok(scanned[0])
}

/// The inclusive running sum.
pub fn cumsum(x: Value, axis: usize) -> Result<Value> {
    scan_blocks(x, axis, 0.0, |a, b| a + b)
}

/// TensorFlow rounds a running total of 16-bit floats at each step, so that a sum of ones stops at
/// 2048 in f16. Those types are scanned in order even where `combine` is associative.
fn scan<'c>(op: &Op<'c>, identity: f64, associative: bool, combine: Combine<'c>) -> Lowered {
    let x = op.input(0)?;
    let axis = x.axis(scalar_int(op, 1)?)?;
    let (exclusive, reverse) = (op.attr("exclusive")?, op.attr("reverse")?);
    if x.is_empty() {
        return op.result(x);
    }
    let flip = |x: Value<'c>| if reverse { x.reverse(&[axis]) } else { Ok(x) };
    let terms = if exclusive { delay(flip(x)?, axis, identity)? } else { flip(x)? };
    let is_half = matches!(x.dtype(), DType::F16 | DType::BF16);
    let method = if associative && !is_half { scan_blocks } else { scan_in_order };
    op.result(flip(method(terms, axis, identity, combine)?)?)
}

/// `log(exp(total) + exp(x))`. As in TensorFlow, a NaN `x` counts as a second `total`, which makes
/// this depend on the order.
fn log_add_exp<'c>(total: Value<'c>, x: Value<'c>) -> Value<'c> {
    let (least, most) = (x.lt(total).select(x, total), x.gt(total).select(x, total));
    most.eq(f64::NEG_INFINITY).select(most, (least - most).exp().log1p() + most)
}

pub const RULES: Rules = &[
    rule("Cumprod", |op| scan(op, 1.0, true, |a, b| a * b)),
    rule("Cumsum", |op| scan(op, 0.0, true, |a, b| a + b)),
    rule("CumulativeLogsumexp", |op| scan(op, f64::NEG_INFINITY, false, log_add_exp)),
];
