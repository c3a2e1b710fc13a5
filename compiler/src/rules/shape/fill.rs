//! Tensors made from a shape and a value or two.

use tf2hlo_tensor::Scalar;

use super::position::difference;
use super::size::{size_list, size_vector};
use crate::rules::control;
use crate::rules::prelude::*;

/// An input that is a scalar or, as old graphs have it, a vector of one element.
fn scalar_input<'c>(op: &Op<'c>, index: usize) -> Result<Value<'c>> {
    let x = op.input(index)?;
    ensure!(x.rank() <= 1 && x.volume() == 1, "{} is {x}, expected a scalar", op.input_name(index));
    x.reshape(&[])
}

fn constant_scalar(op: &Op, index: usize) -> Result<Scalar> {
    op.constant(index)?.scalars().next().ok_or_else(|| invalid!("{} is empty", op.input_name(index)))
}

fn fill(op: &Op) -> Lowered {
    op.result(scalar_input(op, 1)?.broadcast_to(&size_list(op, 0)?)?)
}

/// Zeros, whether or not `init` asks for them.
fn empty(op: &Op) -> Lowered {
    op.ignore(&["init"]);
    op.result(op.b.full(op.result_dtype(0)?, size_vector(op, 0)?, 0)?)
}

fn filled_like(op: &Op, value: i32) -> Lowered {
    match op.value_item(0)? {
        Item::List(_) => Err(unsupported!("it is not supported on tensor lists, as in a loop's gradient")),
        other => op.result(other.tensor()?.constant_like(value)),
    }
}

/// `start + i * delta`. Where it can be, a float sequence is computed now, since a device may fuse
/// the two roundings into one.
fn sequence<'c>(start: Value<'c>, delta: Value<'c>, count: Size<'c>) -> Result<Value<'c>> {
    let b = start.builder();
    let is = |x: Value, n| x.known().is_some_and(|x| x.scalars().eq([Scalar::Int(n)]));
    if start.dtype().is_integer() {
        let index = b.iota(start.dtype(), &[count], 0)?;
        let steps = if is(delta, 1) { index } else { index * delta };
        return Ok(if is(start, 0) { steps } else { start + steps });
    }
    let values = start + b.iota(DType::I64, &[count], 0)?.convert(start.dtype()) * delta;
    b.take_fault()?;
    values.known().map_or(Ok(values), |values| b.constant(&values))
}

/// `limit - start` of an integer range, which may be fixed though its ends are not.
fn integer_distance<'c>(op: &Op<'c>, start: Value<'c>, limit: Value<'c>) -> Result<i128> {
    if !start.is_fixed()
        && let Some(distance) = difference(limit, start, 0)
    {
        let (start, limit) = (start.convert(DType::I64), limit.convert(DType::I64));
        let ordered = if distance < 0 { limit.lt(start) } else { limit.ge(start) };
        op.check(ordered & (limit - start).eq(distance), "an end of the range overflows")?;
        return Ok(distance.into());
    }
    Ok(constant_scalar(op, 1)?.to_i128() - constant_scalar(op, 0)?.to_i128())
}

/// The length of a range whose ends are open sizes.
fn open_count<'c>(start: Value<'c>, limit: Value<'c>, delta: Value<'c>) -> Option<Size<'c>> {
    let is_open = start.builder().is_open() && !(start.is_fixed() && limit.is_fixed());
    let size = |x: Value<'c>| is_open.then(|| x.whole_numbers())??.pop();
    let step = size(delta)?.constant()?;
    let forward = (size(limit)? - size(start)?) * step.signum();
    // A float holds every whole number below this, and tells each quotient of them from the next.
    (forward >= 0 && (start.dtype().is_integer() || forward < 1 << 23))
        .then(|| forward.div_ceil(step.saturating_abs()))
}

/// There are `ceil((limit - start) / delta)` elements, with each step rounded to their type.
fn range(op: &Op) -> Lowered {
    let (start, limit, delta) = (scalar_input(op, 0)?, scalar_input(op, 1)?, scalar_input(op, 2)?);
    let (dtype, step) = (start.dtype(), constant_scalar(op, 2)?);
    ensure!(step.is_nonzero(), "`delta` is zero");
    if let Some(count) = open_count(start, limit, delta) {
        return op.result(sequence(start, delta, count)?);
    }
    let count = if dtype.is_integer() && delta.dtype() == dtype {
        let (distance, step) = (integer_distance(op, start, limit)?, step.to_i128());
        let count = distance.unsigned_abs().div_ceil(step.unsigned_abs());
        i64::try_from(count).ok().filter(|_| distance.signum() != -step.signum())
    } else {
        let round = |x: f64| Scalar::Float(x).cast(dtype).to_f64();
        let distance = round(constant_scalar(op, 1)?.to_f64() - constant_scalar(op, 0)?.to_f64());
        let count = round(distance / step.to_f64()).abs().ceil();
        (distance * step.to_f64().signum() >= 0.0 && count.is_finite()).then_some(count as i64)
    };
    let count = count.ok_or_else(|| invalid!("steps of {step} do not lead from `start` to `limit`"))?;
    op.result(sequence(start, delta, count.into())?)
}

/// The first and last elements are exactly `start` and `stop`.
fn lin_space(op: &Op) -> Lowered {
    let (start, stop, count) = (scalar_input(op, 0)?, scalar_input(op, 1)?, op.int(2)?);
    ensure!(count > 0, "`num` is {count}, and must be positive");
    if count == 1 {
        return op.result(start.reshape(&[1])?);
    }
    let inner = sequence(start, (stop - start) / (count - 1), count.into())?.slice_axis(0, 1..count - 1)?;
    op.result(op.b.concat(&[start.reshape(&[1])?, inner, stop.reshape(&[1])?], 0)?)
}

pub const RULES: Rules = &[
    rule("Empty", empty).sized_by("shape"),
    rule("Fill", fill).sized_by("dims"),
    rule("LinSpace", lin_space).sized_by("num"),
    rule("OnesLike", |op| filled_like(op, 1)).ignores_elements("x"),
    rule("Range", range).sized_by("start limit delta"),
    rule("ZerosLike", |op| filled_like(op, 0)).ignores_elements("x").on_lists(control::zeros_like_list),
];
