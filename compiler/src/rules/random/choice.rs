//! Drawing classes and permutations.

use tf2hlo_tensor::TensorType;

use super::philox;
use super::source::{BLOCKS_PER_VALUE, Source};
use crate::rules::prelude::*;
use crate::rules::reduce::order::take_in_rows;
use crate::rules::reduce::scan::cumsum;

/// How many elements of its row of `sorted` are at most each target, by bisection.
fn upper_bound<'c>(sorted: Value<'c>, targets: Value<'c>) -> Result<Value<'c>> {
    let (b, size) = (sorted.builder(), sorted.dim(1)?);
    let top_bit = size.ilog2();
    let none = b.full(DType::I64, targets.dims(), 0)?;
    let counts = b.for_loop(i64::from(top_bit) + 1, &[none], |step, counts| {
        let stride = none.scalar_like(1_i64 << top_bit).shift_right_logical(step.convert(DType::I64));
        let more = (counts[0] + stride).min(size);
        Ok(vec![take_in_rows(sorted, more - 1)?.le(targets).select(more, counts[0])])
    })?;
    Ok(counts[0])
}

/// Inverts the cumulative weights, in f64. A logit that is not finite has no weight, and a row with
/// no weight at all gives the number of classes.
fn multinomial(op: &Op, source: Source) -> Lowered {
    let [logits, samples] = op.inputs()?;
    ensure!(samples.rank() == 0, "`num_samples` is {samples}, expected a scalar");
    let ([rows, classes], samples) = (logits.shape()?, op.int(1)?);
    ensure!(classes > 0, "`logits` is {logits}, which has no classes");
    TensorType::new(DType::F64, [rows, samples]).count()?;
    let stream =
        source.open(op, rows as u64 * (samples as u64).next_multiple_of(4) * 2 * BLOCKS_PER_VALUE)?;
    let logits = logits.convert(DType::F64);
    let most = logits.is_finite().select(logits, f64::MIN).reduce_max(&[1])?.expand_dims(1)?;
    let cumulative = cumsum(logits.is_finite().select((logits - most).exp(), 0), 1)?;
    let total = cumulative.slice_axis(1, classes - 1..classes)?;
    let targets = stream.fill(DType::F64, &[rows, samples], philox::uniform)? * total;
    op.result(upper_bound(cumulative, targets)?.convert(op.result_dtype(0)?))
}

/// Fisher and Yates's shuffle of the first axis: place `i` swaps with `i + word[i] % (size - i)`.
fn shuffle(op: &Op, source: Source) -> Lowered {
    let (b, x) = (op.b, op.input(0)?);
    let size = if x.count() <= 1 { 1 } else { x.dim(0)? };
    let swaps = size - 1;
    let stream = source.open(op, philox::blocks_for(DType::U32, &[swaps])? as u64)?;
    if swaps == 0 {
        return op.result(x);
    }
    let places = b.iota(DType::U32, &[swaps], 0)?;
    let partners =
        places + stream.fill(DType::U32, &[swaps], philox::bits)? % (places.scalar_like(size) - places);
    // Each step reads the pair for the next one after its own write. Reading first would make XLA
    // copy the whole array at every step.
    let unmoved = b.iota(DType::I32, &[size], 0)?;
    let partners = partners.pad_axis(partners.scalar_like(swaps), 0, 0, 1)?.convert(DType::I32);
    let first = unmoved.take(partners.slice_axis(0, 0..1)?, 0)?;
    let moved = b.for_loop(size, &[unmoved, unmoved, unmoved.slice_axis(0, 0..1)?, first], |i, state| {
        let (pool, order, displaced, chosen) = (state[0], state[1], state[2], state[3]);
        let partner = |i| partners.dynamic_slice(&[i], &[1])?.squeeze(0);
        let pool = pool.dynamic_update_slice(displaced, &[partner(i)?])?;
        let at = |i| pool.dynamic_slice(&[i], &[1]);
        Ok(vec![pool, order.dynamic_update_slice(chosen, &[i])?, at(i + 1)?, at(partner(i + 1)?)?])
    })?;
    op.result(x.take(moved[1], 0)?)
}

pub const RULES: Rules = &[
    ("Multinomial", |op| multinomial(op, Source::Node)),
    ("RandomShuffle", |op| shuffle(op, Source::Node)),
    ("StatelessMultinomial", |op| multinomial(op, Source::Seed(2))),
    ("StatelessShuffle", |op| shuffle(op, Source::Key)),
];
