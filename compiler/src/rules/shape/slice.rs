//! Reading and writing slices. Where a slice starts may be a run-time value; its shape may not.

use tf2hlo_host::sizes::{Entry, MASKS, Step, strided_steps};

use super::block::{Block, Span};
use super::position::{Position, difference};
use super::size::{int_vector, size_vector};
use crate::rules::prelude::*;

/// The inputs of every strided op that hold its bounds.
const BEGIN: usize = 1;
const END: usize = 2;
const STRIDES: usize = 3;

/// A size of -1 reaches the end of its axis.
fn slice(op: &Op) -> Lowered {
    let ([x, begin], sizes) = (op.inputs()?, size_vector(op, 2)?);
    let complete = begin.dims() == [x.rank() as i64] && sizes.len() == x.rank();
    ensure!(complete, "`begin` and `size` must have one element for each axis of {x}");
    let mut spans = Vec::new();
    for (axis, (&size, length)) in sizes.iter().zip(x.sizes()).enumerate() {
        let size = if size == -1 { length - Position::require(op, BEGIN, axis)? } else { size };
        ensure!(size >= 0 && size <= length, "a slice of size {size} does not fit axis {axis} of {x}");
        let message = || format!("a slice of size {size} starts out of bounds on axis {axis} of {x}");
        let low = start_within(op, Position::of(begin, axis)?, length - size, message)?;
        spans.push(Span::contiguous(low, size));
    }
    op.result(Block(spans).read(x)?)
}

/// Checks that `start` is from 0 to `most`. One that plainly is not is still left to a check, as
/// the op may be in a branch or a loop that never runs.
fn start_within<'c>(
    op: &Op<'c>,
    start: Position<'c>,
    most: Size<'c>,
    message: impl FnOnce() -> String,
) -> Result<Position<'c>> {
    if start.known().is_some_and(|start| start >= 0 && start <= most) {
        return Ok(start);
    }
    let start = start.value(op.b);
    op.check(start.ge(0) & start.le(most), message())?;
    Ok(Position::Runtime(start))
}

/// Negative positions count from the end.
fn wrapped<'c>(position: Position<'c>, length: Size<'c>) -> Position<'c> {
    match position {
        Position::Known(at) => Position::Known(if at < 0 { at + length } else { at }),
        Position::Runtime(at) => Position::Runtime(at.lt(0).select(at + length, at)),
    }
}

/// `x[i]`.
fn single<'c>(op: &Op<'c>, Entry { index, axis, length, .. }: Entry<Size<'c>>) -> Result<Span<'c>> {
    let at = wrapped(Position::of(op.input(BEGIN)?, index)?, length);
    let message = || format!("the slice index is out of bounds on axis {axis}, of size {length}");
    Ok(Span::contiguous(start_within(op, at, length - 1, message)?, 1.into()))
}

/// `x[i:j:stride]`, where a masked bound is left out.
fn range<'c>(op: &Op<'c>, entry: Entry<Size<'c>>, masked: [bool; 2]) -> Result<Span<'c>> {
    if masked == [false; 2]
        && let Some(span) = moving_range(op, entry)?
    {
        return Ok(span);
    }
    let bound =
        |input, masked: bool| (!masked).then(|| Position::require(op, input, entry.index)).transpose();
    let (begin, count) = entry.range(bound(BEGIN, masked[0])?, bound(END, masked[1])?);
    let low = begin + (count - 1).max(0) * entry.stride.min(0);
    Ok(Span { low: Position::Known(low), count, stride: entry.stride })
}

/// `x[i:i + k:stride]` for a run-time `i`, if the bounds have that form.
fn moving_range<'c>(op: &Op<'c>, entry: Entry<Size<'c>>) -> Result<Option<Span<'c>>> {
    let Entry { index, axis, length, stride } = entry;
    let (begin, end) = (op.input(BEGIN)?, op.input(END)?);
    let bounds = [Position::of(begin, index)?, Position::of(end, index)?];
    if bounds.iter().any(|bound| bound.known().is_some()) {
        return Ok(None);
    }
    let count = difference(end, begin, index).map_or(0, |distance| entry.count(distance.into()).pin());
    let step = stride.saturating_abs().min(length.bounds()[1]);
    let reach = (count - 1).saturating_mul(step);
    if count == 0 || length <= reach {
        return Ok(None);
    }
    let [least, most] = entry.limits();
    let [begin, end] = bounds.map(|bound| wrapped(bound, length).value(op.b).clamp(least, most));
    let (low, distance) = if stride > 0 { (begin, end - begin) } else { (begin - reach, begin - end) };
    let message = format!(
        "the slice is cut short by an end of axis {axis}, and was compiled for a fixed size of {count}"
    );
    if op.is_checked() {
        op.check_limit(distance.gt(reach) & distance.le(reach.saturating_add(step)), message)?;
    }
    Ok(Some(Span { low: Position::Runtime(low), count: count.into(), stride }))
}

/// What a strided op selects from a tensor of shape `dims`, and the shape that it gives that.
fn strided_block<'c>(op: &Op<'c>, dims: &[Size<'c>]) -> Result<(Block<'c>, Vec<Size<'c>>)> {
    let (begin, end, strides) = (op.input(BEGIN)?, op.input(END)?, int_vector(op, STRIDES)?);
    let valid = [begin, end].iter().all(|bound| bound.dims() == [strides.len() as i64]);
    ensure!(valid, "`begin`, `end` and `strides` must be vectors of one length");
    let masks: Vec<i64> = MASKS.into_iter().map(|name| op.attr(name)).try_collect()?;
    let (mut spans, mut shape) = (Vec::new(), Vec::new());
    for step in strided_steps(dims, &strides, &masks)? {
        let span = match step {
            Step::NewAxis => None,
            Step::Whole(length) => Some(Span::contiguous(Position::Known(0.into()), length)),
            Step::Range(entry, masked) => Some(range(op, entry, masked)?),
            Step::Single(entry) => {
                spans.push(single(op, entry)?);
                continue;
            }
        };
        shape.push(span.as_ref().map_or(1.into(), |span| span.count));
        spans.extend(span);
    }
    Ok((Block(spans), shape))
}

fn strided_slice(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let (block, shape) = strided_block(op, &x.sizes())?;
    op.result(block.read(x)?.reshape(&shape)?)
}

fn strided_slice_grad(op: &Op) -> Lowered {
    let (dims, dy) = (size_vector(op, 0)?, op.input(4)?);
    dy.with_sizes(&dims).check()?;
    let (block, shape) = strided_block(op, &dims)?;
    ensure!(dy.sizes() == shape, "`dy` is {dy}, and the slice has shape {shape:?}");
    op.result(block.embed(&dims, dy.reshape(block.sizes())?)?)
}

/// The new values are broadcast to the slice, and may have extra leading axes of size 1.
fn updated<'c>(op: &Op<'c>, x: Value<'c>) -> Result<Value<'c>> {
    let ((block, shape), values) = (strided_block(op, &x.sizes())?, op.input(4)?);
    if shape.iter().any(|&size| size < 1) {
        return Ok(x);
    }
    let values = values.reshape(&values.sizes()[values.rank().saturating_sub(shape.len())..])?;
    block.write(x, values.broadcast_to(&shape)?.reshape(block.sizes())?)
}

fn assign(op: &Op) -> Lowered {
    op.write(0, updated(op, op.read(0)?)?)
}

pub const RULES: Rules = &[
    rule("ResourceStridedSliceAssign", assign),
    rule("Slice", slice).moves("input").sized_by("size"),
    rule("StridedSlice", strided_slice).moves("input").sized_by("end").size_relative_to("begin"),
    rule("StridedSliceAssign", |op| assign(op).and_then(|()| op.result(op.item(0)?))),
    rule("StridedSliceGrad", strided_slice_grad),
    rule("TensorStridedSliceUpdate", |op| op.result(updated(op, op.input(0)?)?)),
];
