//! Drawing classes and permutations.

use tf2hlo_tensor::TensorType;

use super::philox;
use super::source::{BLOCKS_PER_VALUE, Source};
use crate::builder::Scatter;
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

/// Where each element comes from once every place `i` in turn has swapped with `partners[i]`, which
/// is not before it. The swaps are traced backward all at once, rather than made one by one.
fn trace_swaps(partners: Value) -> Result<Value> {
    let (b, size) = (partners.builder(), partners.count());
    let (places, none) = (b.iota(DType::I32, &[size], 0)?, partners.constant_like(-1));
    let how = Scatter {
        update_window_dims: vec![],
        inserted_window_dims: vec![0],
        scatter_dims_to_operand_dims: vec![0],
    };
    // A place gives away what its last visitor left there, or else its own element. Each pass of
    // the loop doubles how far these chains have been followed.
    let visitors = none.scatter(partners.expand_dims(1)?, places, &how, |old, new| Ok(old.max(new)))?;
    let links = visitors.lt(0).select(places, visitors);
    let given = b
        .for_loop(i64::from(size.ilog2() + 1), &[links], |_, links| Ok(vec![links[0].take(links[0], 0)?]))?
        [0];
    // A place gets what the previous visitor of its partner gave away, or else the partner's own.
    let sorted = b.sort(&[partners, places], 0, |one, other| Ok(one[0].lt(other[0])))?;
    let previous = |i: usize| sorted[i].pad_axis(places.scalar_like(-1), 0, 1, -1);
    let received = previous(0)?.eq(sorted[0]).select(given.take(previous(1)?, 0)?, sorted[0]);
    none.scatter(sorted[1].expand_dims(1)?, received, &how, |_, new| Ok(new))
}

/// Fisher and Yates's shuffle of the first axis: place `i` swaps with `i + word[i] % (size - i)`.
fn shuffle(op: &Op, source: Source) -> Lowered {
    let x = op.input(0)?;
    let size = if x.count() <= 1 { 1 } else { x.dim(0)? };
    if size > i32::MAX.into() {
        return Err(unsupported!("{x} is too long to shuffle"));
    }
    let stream = source.open(op, philox::blocks_for(DType::U32, &[size - 1])? as u64)?;
    if size == 1 {
        return op.result(x);
    }
    let (places, words) =
        (op.b.iota(DType::U32, &[size], 0)?, stream.fill(DType::U32, &[size], philox::bits)?);
    let partners = places + words % (places.scalar_like(size) - places);
    op.result(x.take(trace_swaps(partners.convert(DType::I32))?, 0)?)
}

pub const RULES: Rules = &[
    rule("Multinomial", |op| multinomial(op, Source::Node)).random(),
    rule("RandomShuffle", |op| shuffle(op, Source::Node)).random(),
    rule("StatelessMultinomial", |op| multinomial(op, Source::Seed(2))),
    rule("StatelessShuffle", |op| shuffle(op, Source::Key)),
];
