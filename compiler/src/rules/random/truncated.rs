//! Normal numbers between given bounds, by Robert's three rejection samplers.
//!
//! Each value starts where the one before it left the stream, so they are drawn in a loop.

use tf2hlo_tensor::TensorType;
use tf2hlo_tensor::axes::broadcast_dims;

use super::philox::{self, Philox};
use super::requested_type;
use super::source::Source;
use crate::rules::prelude::*;

/// TensorFlow gives up after this many rejections in a row.
const MAX_REJECTIONS: i64 = 1000;
/// Plain normals serve if the bounds hold the mean and this many standard deviations on one side.
const WIDE_ENOUGH: f64 = 1.3;
/// The size of the batches that the stateful op makes when all values share their parameters.
const SHARED_BATCH: i64 = 100;

/// Candidates, and whether each is accepted.
type Proposal<'c> = Vec<(Value<'c>, Value<'c>)>;

fn propose_normal<'c>(block: philox::Block<'c>, low: Value<'c>, high: Value<'c>) -> Proposal<'c> {
    philox::normal(block, low.dtype()).into_iter().map(|z| (z, z.ge(low) & z.le(high))).collect()
}

/// For bounds that are close together.
fn propose_uniform<'c>(blocks: [philox::Block<'c>; 2], low: Value<'c>, high: Value<'c>) -> Proposal<'c> {
    let [places, tests] = blocks.map(|block| philox::uniform(block, low.dtype()));
    let peak = low.lt(0).select(0, low * low);
    let candidates = places.into_iter().map(|u| u * (high - low) + low);
    candidates.zip(tests).map(|(z, u)| (z, u.le(((peak - z * z) / 2.0).exp()))).collect()
}

/// For a tail. A candidate takes two lanes, so every other one is a blank.
fn propose_exponential<'c>(block: philox::Block<'c>, low: Value<'c>, high: Value<'c>) -> Proposal<'c> {
    let rate = (low + (low * low + 4.0).sqrt()) / 2.0;
    let pairs = philox::uniform(block, low.dtype()).into_iter().tuples().map(|(place, u)| {
        let z = -place.log() / rate + low;
        let x = low.lt(rate).select(rate - z, low - rate);
        let accepted = u.le((-x * x / 2.0).exp()) & z.lt(high);
        [(z, accepted), (z, accepted.constant_like(false))]
    });
    pairs.flatten().collect()
}

/// One round of the sampler that suits these bounds of a standard normal, and the blocks it uses.
fn propose<'c>(
    stream: Philox<'c>,
    offset: Value<'c>,
    low: Value<'c>,
    high: Value<'c>,
) -> (Proposal<'c>, Value<'c>) {
    let is_wide = (low.lt(-WIDE_ENOUGH) & high.ge(0)) | (high.gt(WIDE_ENOUGH) & low.le(0));
    let root = (low * low + 4.0).sqrt();
    let is_narrow = (high - low).lt(2.0 * (0.5 + low * (low - root) / 4.0).exp() / (low + root));
    let blocks = [offset, offset + 1].map(|offset| stream.blocks_at(offset));
    let lanes = itertools::izip!(
        propose_normal(blocks[0], low, high),
        propose_uniform(blocks, low, high),
        propose_exponential(blocks[0], low, high)
    );
    let pick = |wide, narrow, tail| is_wide.select(wide, is_narrow.select(narrow, tail));
    let proposal = lanes.map(|(a, b, c)| (pick(a.0, b.0, c.0), pick(a.1, b.1, c.1))).collect();
    (proposal, (is_narrow & !is_wide).convert(DType::U64) + 1)
}

/// Draws `count` values, `batch` at a time for each element of the parameters, which are vectors of
/// one length. The rest of a batch's last round is thrown away.
fn draw<'c>(
    op: &Op<'c>,
    stream: Philox<'c>,
    [mean, deviation, least, most]: [Value<'c>; 4],
    count: i64,
    batch: i64,
) -> Result<Value<'c>> {
    let b = op.b;
    if count == 0 {
        return b.full(mean.dtype(), &[0], 0);
    }
    let valid = deviation.gt(0) & least.lt(most) & (least.is_finite() | most.is_finite());
    op.check(valid, "the deviations must be positive, and the bounds in order and not both infinite")?;
    // A mirror image puts the bound that matters on the left.
    let mirrored = least.eq(f64::NEG_INFINITY) | most.lt(mean);
    let scale = mirrored.select(-deviation, deviation);
    let [low, high] =
        [(most, least), (least, most)].map(|(yes, no)| (mirrored.select(yes, no) - mean) / scale);

    let (zero, width) = (b.scalar(DType::I64, 0), philox::lane_count(mean.dtype()));
    let initial = [b.scalar(DType::U64, 0), zero, zero, b.full(mean.dtype(), &[count + width], 0)?];
    let unfinished = |state: &[Value<'c>]| Ok(state[1].lt(count) & state[2].lt(MAX_REJECTIONS));
    let finished = b.while_loop(&initial, unfinished, |state| {
        let (offset, done, rejections, results) = (state[0], state[1], state[2], state[3]);
        let own = |parameter: Value<'c>| parameter.dynamic_slice(&[done / batch], &[1])?.squeeze(0);
        let (proposal, used) = propose(stream, offset, own(low)?, own(high)?);
        let places = b.iota(DType::I64, &[width], 0)?;
        let (mut kept, mut found) = (b.full(mean.dtype(), &[width], 0)?, zero);
        for (z, accepted) in proposal {
            kept = places.eq(found).select(z, kept);
            found = found + accepted.convert(DType::I64);
        }
        Ok(vec![
            offset + used,
            (done + found).min((done / batch + 1) * batch),
            found.gt(0).select(0, rejections + width),
            results.dynamic_update_slice(kept * own(scale)? + own(mean)?, &[done])?,
        ])
    })?;
    op.check(finished[1].ge(count), "the rejection sampler failed to accept a value")?;
    finished[3].slice_axis(0, 0..count)
}

/// The four parameters from input `first` on, each broadcast to `dims` and made a vector.
fn parameters<'c>(op: &Op<'c>, first: usize, dims: &[i64]) -> Result<[Value<'c>; 4]> {
    let one = |index| {
        let parameter = op.input(first + index)?.broadcast_to(dims)?;
        parameter.reshape(&[parameter.count()])
    };
    Ok([one(0)?, one(1)?, one(2)?, one(3)?])
}

/// The parameters go with the first axis.
fn stateful(op: &Op) -> Lowered {
    let (ty, [_, mean, deviation, least, most]) = (requested_type(op, 0, 0)?, op.inputs()?);
    let (count, &rows) = (ty.count()? as i64, ty.dims.first().ok_or_else(|| invalid!("`shape` is empty"))?);
    let shared = mean.count() == 1 && deviation.count() == 1 && least.rank() == 0 && most.rank() == 0;
    let (batches, batch) = match shared {
        true => ((count + SHARED_BATCH - 1) / SHARED_BATCH, SHARED_BATCH),
        false => (rows, ty.dims[1..].iter().product()),
    };
    let stream = Source::Node.open(op, (batches * 2 * MAX_REJECTIONS * (batch + 3) / 4) as u64)?;
    op.result(draw(op, stream, parameters(op, 1, &[batches])?, count, batch)?.reshape(&ty.dims)?)
}

/// The parameters go with the last axes.
fn stateless(op: &Op) -> Lowered {
    let TensorType { dims, .. } = requested_type(op, 0, 0)?;
    let inputs = op.input_range(2..6)?;
    let common = inputs.iter().try_fold(Vec::new(), |dims, x| broadcast_dims(&dims, x.dims()))?;
    let leading = (dims.strip_suffix(&*common))
        .ok_or_else(|| invalid!("shape {dims:?} does not end with that of the parameters, {common:?}"))?;
    let [batches, batch] = [&*common, leading].map(|dims| dims.iter().product());
    let drawn = draw(op, Source::Seed(1).open(op, 0)?, parameters(op, 2, &common)?, batches * batch, batch)?;
    op.result(drawn.reshape(&[batches, batch])?.transpose(&[1, 0])?.reshape(&dims)?)
}

pub const RULES: Rules = &[
    rule("ParameterizedTruncatedNormal", stateful).random(),
    rule("StatelessParameterizedTruncatedNormal", stateless),
];
