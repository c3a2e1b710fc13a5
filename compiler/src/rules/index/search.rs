//! Finding where values belong in sorted sequences.

use super::gather::take_batched;
use crate::rules::prelude::*;

/// Up to these lengths, comparing with every element is faster than bisecting: for few values, and for any.
const MAX_SCANNED: [i64; 2] = [128, 32];
const FEW_VALUES: i64 = 1 << 10;

/// Whether an element of the sequence comes before the place of a value.
type Precedes = for<'c> fn(Value<'c>, Value<'c>) -> Value<'c>;
/// The place before any equal elements.
pub const LEFT: Precedes = |element, value| element.lt(value);
/// The place after any equal elements, and the end for NaN.
const RIGHT: Precedes = |element, value| !value.lt(element);

/// The `i32` place of each value on the last axis of `sorted`, whose other axes the values start with.
///
/// It compares the elements that `std::lower_bound` does, so the two agree even if a NaN breaks the order.
fn bisect<'c>(sorted: Value<'c>, values: Value<'c>, precedes: Precedes) -> Result<Value<'c>> {
    let (b, (batch, [length])) = (sorted.builder(), sorted.trailing_sizes()?);
    ensure!(length < i64::from(i32::MAX), "{sorted} is too long to search");
    let end = match length.constant() {
        Some(length) => b.full(DType::I32, values.sizes(), length)?,
        None => b.size_scalar(DType::I32, length).broadcast_to(values.sizes())?,
    };
    let whole = [b.full(DType::I32, values.sizes(), 0)?, end];
    // A step past the last that is needed changes nothing.
    let steps = i64::BITS - length.bounds()[1].leading_zeros();
    let narrowed = b.for_loop(i64::from(steps), &whole, |_, range| {
        let (start, end) = (range[0], range[1]);
        let middle = start + (end - start).shift_right_logical(1);
        let element = take_batched(sorted, middle, batch.len(), batch.len())?;
        let later = precedes(element, values) & start.lt(end);
        Ok(vec![later.select(middle + 1, start), later.select(end, middle)])
    })?;
    Ok(narrowed[0])
}

/// The `i32` place of each value in a vector that is known to be in order.
pub fn search<'c>(sorted: Value<'c>, values: Value<'c>, precedes: Precedes) -> Result<Value<'c>> {
    if sorted.volume().bounds()[1] > MAX_SCANNED[usize::from(values.volume().bounds()[1] > FEW_VALUES)] {
        return bisect(sorted, values, precedes);
    }
    precedes(sorted, values.expand_dims(values.rank())?).convert(DType::I32).sum(&[values.rank()])
}

fn bound(op: &Op, precedes: Precedes) -> Lowered {
    let [sorted, values] = op.inputs()?;
    let ([rows, _], [value_rows, _]) = (sorted.size_array()?, values.size_array()?);
    ensure!(rows == value_rows, "{sorted} and {values} differ in their number of rows");
    op.result(bisect(sorted, values, precedes)?.convert(op.result_dtype(0)?))
}

/// The boundaries are `f32`, and integers are rounded to that to be compared with them.
fn bucketize(op: &Op) -> Lowered {
    let (x, boundaries) = (op.input(0)?, op.attr::<Vec<f64>>("boundaries")?);
    ensure!(boundaries.is_sorted(), "the boundaries are not sorted");
    let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let boundaries = op.b.vector(DType::F32, &boundaries)?.convert(dtype);
    op.result(search(boundaries, x.convert(dtype), RIGHT)?)
}

pub const RULES: Rules = &[
    rule("Bucketize", bucketize),
    rule("LowerBound", |op| bound(op, LEFT)),
    rule("UpperBound", |op| bound(op, RIGHT)),
];
