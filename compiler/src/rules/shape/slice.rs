//! Reading and writing slices. Where a slice starts may be a run-time value; its shape may not.

use super::block::{Block, Span};
use super::position::{Position, difference};
use super::size::int_vector;
use crate::rules::prelude::*;

/// The inputs of every strided op that hold its bounds.
const BEGIN: usize = 1;
const END: usize = 2;
const STRIDES: usize = 3;

/// A size of -1 reaches the end of its axis.
fn slice(op: &Op) -> Lowered {
    let ([x, begin], sizes) = (op.inputs()?, int_vector(op, 2)?);
    let complete = begin.dims() == [x.rank() as i64] && sizes.len() == x.rank();
    ensure!(complete, "`begin` and `size` must have one element for each axis of {x}");
    let mut spans = Vec::new();
    for (axis, (&size, &length)) in sizes.iter().zip(x.dims()).enumerate() {
        let size = if size == -1 { length.saturating_sub(Position::require(op, BEGIN, axis)?) } else { size };
        ensure!((0..=length).contains(&size), "a slice of size {size} does not fit axis {axis} of {x}");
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
    most: i64,
    message: impl FnOnce() -> String,
) -> Result<Position<'c>> {
    if start.known().is_some_and(|start| (0..=most).contains(&start)) {
        return Ok(start);
    }
    let start = start.value(op.b);
    op.check(start.ge(0) & start.le(most), message())?;
    Ok(Position::Runtime(start))
}

/// Negative positions count from the end.
fn wrapped(position: Position<'_>, length: i64) -> Position<'_> {
    match position {
        Position::Known(at) => Position::Known(if at < 0 { at + length } else { at }),
        Position::Runtime(at) => Position::Runtime(at.lt(0).select(at + length, at)),
    }
}

/// One entry of a strided op's bounds, applied to an axis.
#[derive(Clone, Copy)]
struct Entry {
    index: usize,
    axis: usize,
    length: i64,
    stride: i64,
}

impl Entry {
    /// `x[i]`.
    fn single<'c>(self, op: &Op<'c>) -> Result<Span<'c>> {
        let Self { index, axis, length, stride } = self;
        ensure!(stride > 0, "the single index on axis {axis} has a negative stride");
        let at = wrapped(Position::of(op.input(BEGIN)?, index)?, length);
        let message = || format!("the slice index is out of bounds on axis {axis}, of size {length}");
        Ok(Span::contiguous(start_within(op, at, length - 1, message)?, 1))
    }

    /// What `begin` and `end` are clamped to, and what they are if masked.
    fn ends(self) -> [i64; 2] {
        if self.stride > 0 { [0, self.length] } else { [self.length - 1, -1] }
    }

    /// The number of positions from one to the one `distance` after it, without the latter.
    fn count(self, distance: i64) -> i64 {
        let forward = distance.saturating_mul(self.stride.signum()).max(0);
        forward.unsigned_abs().div_ceil(self.stride.unsigned_abs()) as i64
    }

    /// `x[i:j:stride]`, where a masked bound is left out.
    fn range<'c>(self, op: &Op<'c>, masked: [bool; 2]) -> Result<Span<'c>> {
        if masked == [false; 2]
            && let Some(span) = self.moving_range(op)?
        {
            return Ok(span);
        }
        let [first, last] = self.ends();
        let bound = |input| -> Result<i64> {
            let at = Position::require(op, input, self.index)?;
            Ok(if at < 0 { at + self.length } else { at }.clamp(first.min(last), first.max(last)))
        };
        let begin = if masked[0] { first } else { bound(BEGIN)? };
        let count = self.count(if masked[1] { last } else { bound(END)? } - begin);
        let low = begin + ((count - 1).max(0) * self.stride).min(0);
        Ok(Span { low: Position::Known(low), count, stride: self.stride })
    }

    /// `x[i:i + k:stride]` for a run-time `i`, if the bounds have that form.
    fn moving_range<'c>(self, op: &Op<'c>) -> Result<Option<Span<'c>>> {
        let Self { index, axis, length, stride } = self;
        let (begin, end) = (op.input(BEGIN)?, op.input(END)?);
        let bounds = [Position::of(begin, index)?, Position::of(end, index)?];
        if bounds.iter().any(|bound| bound.known().is_some()) {
            return Ok(None);
        }
        let count = difference(end, begin, index).map_or(0, |distance| self.count(distance));
        let step = stride.saturating_abs().min(length);
        let reach = (count - 1).saturating_mul(step);
        if count == 0 || reach >= length {
            return Ok(None);
        }
        let [first, last] = self.ends();
        let [begin, end] =
            bounds.map(|bound| wrapped(bound, length).value(op.b).clamp(first.min(last), first.max(last)));
        let (low, distance) = if stride > 0 { (begin, end - begin) } else { (begin - reach, begin - end) };
        let message = format!(
            "the slice is cut short by an end of axis {axis}, and was compiled for a fixed size of {count}"
        );
        op.check(distance.gt(reach) & distance.le(reach + step), message)?;
        Ok(Some(Span { low: Position::Runtime(low), count, stride }))
    }
}

/// What a strided op selects from a tensor of shape `dims`, and the shape that it gives that.
///
/// Each entry of the bounds is an ellipsis, a new axis, a single index or a range, in that order
/// of precedence. Axes that are left over are taken whole.
fn strided_block<'c>(op: &Op<'c>, dims: &[i64]) -> Result<(Block<'c>, Vec<i64>)> {
    let (begin, end, strides) = (op.input(BEGIN)?, op.input(END)?, int_vector(op, STRIDES)?);
    let entries = strides.len();
    let valid = entries < 32 && [begin, end].iter().all(|bound| bound.dims() == [entries as i64]);
    ensure!(valid, "`begin`, `end` and `strides` must be vectors of one length, under 32");
    let mask = |name| op.attr::<i64>(name).map(|bits| move |index: usize| bits >> index & 1 == 1);
    let (no_begin, no_end) = (mask("begin_mask")?, mask("end_mask")?);
    let (ellipsis, new_axis) = (mask("ellipsis_mask")?, mask("new_axis_mask")?);
    let shrink = mask("shrink_axis_mask")?;
    ensure!((0..32).filter(|&index| ellipsis(index)).count() <= 1, "a slice can have only one ellipsis");
    let indexed = (0..entries).filter(|&index| !ellipsis(index) && !new_axis(index)).count();
    ensure!(indexed <= dims.len(), "a tensor of shape {dims:?} cannot take {indexed} indices");

    let (mut spans, mut shape) = (Vec::new(), Vec::new());
    let whole = |&length: &i64| Span::contiguous(Position::Known(0), length);
    for (index, &stride) in strides.iter().enumerate() {
        let axis = spans.len();
        if ellipsis(index) {
            let skipped = &dims[axis..][..dims.len() - indexed];
            spans.extend(skipped.iter().map(whole));
            shape.extend(skipped);
        } else if new_axis(index) {
            shape.push(1);
        } else {
            ensure!(stride != 0, "the stride on axis {axis} is zero");
            let entry = Entry { index, axis, length: dims[axis], stride };
            let masked = [no_begin(index), no_end(index)];
            let span = if shrink(index) { entry.single(op)? } else { entry.range(op, masked)? };
            shape.extend((!shrink(index)).then_some(span.count));
            spans.push(span);
        }
    }
    let rest = &dims[spans.len()..];
    spans.extend(rest.iter().map(whole));
    Ok((Block(spans), [&shape, rest].concat()))
}

fn strided_slice(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let (block, shape) = strided_block(op, x.dims())?;
    op.result(block.read(x)?.reshape(&shape)?)
}

fn strided_slice_grad(op: &Op) -> Lowered {
    let (dims, dy) = (int_vector(op, 0)?, op.input(4)?);
    dy.with_dims(&*dims).count()?;
    let (block, shape) = strided_block(op, &dims)?;
    ensure!(dy.dims() == shape, "`dy` is {dy}, and the slice has shape {shape:?}");
    op.result(block.embed(&dims, dy.reshape(&block.dims())?)?)
}

/// The new values are broadcast to the slice, and may have extra leading axes of size 1.
fn updated<'c>(op: &Op<'c>, x: Value<'c>) -> Result<Value<'c>> {
    let ((block, shape), values) = (strided_block(op, x.dims())?, op.input(4)?);
    if shape.contains(&0) {
        return Ok(x);
    }
    let values = values.reshape(&values.dims()[values.rank().saturating_sub(shape.len())..])?;
    block.write(x, values.broadcast_to(&shape)?.reshape(&block.dims())?)
}

fn assign(op: &Op) -> Lowered {
    op.write(0, updated(op, op.read(0)?)?)
}

pub const RULES: Rules = &[
    ("ResourceStridedSliceAssign", assign),
    ("Slice", slice),
    ("StridedSlice", strided_slice),
    ("StridedSliceAssign", |op| assign(op).and_then(|()| op.result(op.item(0)?))),
    ("StridedSliceGrad", strided_slice_grad),
    ("TensorStridedSliceUpdate", |op| op.result(updated(op, op.input(0)?)?)),
];
