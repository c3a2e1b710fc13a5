//! Gamma, Poisson and binomial numbers.
//!
//! Each result has a stretch of the stream to itself, from which it draws until a candidate is accepted.
//! All results go through these rounds together, in f64. A block gives two numbers, the second one first.

use tf2hlo_tensor::TensorType;
use tf2hlo_tensor::axes::broadcast_dims;

use super::philox::{self, Block, Philox};
use super::requested_type;
use super::source::BLOCKS_PER_VALUE;
use super::source::Source::{self, Key, Node, Seed, Variable};
use crate::rules::prelude::*;

/// A sampler that has accepted nothing by then never will, as with a parameter that is NaN.
const MAX_ROUNDS: i64 = 10_000;
/// From this mean on, transformed rejection takes over from the methods that count up to the result.
const LARGE_MEAN: f64 = 10.0;
/// The length of the stretch for a binomial number that is counted up to.
const COUNTING_BLOCKS: u64 = 42;

/// The results of an op, as a matrix with one column for each element of its parameters.
struct Samples<'c> {
    ty: TensorType,
    stream: Philox<'c>,
    /// Which stretch of the stream each result has. They go down the columns.
    order: Value<'c>,
}

impl<'c> Samples<'c> {
    /// A node's own stream gives `shape` draws for each parameter. For the other ops, `shape` is the result's.
    fn new(op: &Op<'c>, source: Source, parameters: &[i64]) -> Result<Self> {
        let mut ty = requested_type(op, if source == Variable { 2 } else { 0 }, 0)?;
        if source == Node {
            ty.dims.extend(parameters);
        }
        let (count, dims) = (ty.count()? as u64, &ty.dims);
        let leading = (dims.strip_suffix(parameters)).ok_or_else(|| {
            invalid!("shape {dims:?} does not end with that of the parameters, {parameters:?}")
        })?;
        let grid @ [rows, columns]: [i64; 2] = [leading, parameters].map(|dims| dims.iter().product());
        // Only the binomial op draws from a variable.
        let values = if source == Variable { columns as u64 * 50 * (rows as u64 + 3) } else { count };
        let stream = source.open(op, values.wrapping_mul(BLOCKS_PER_VALUE))?;
        let order = op.b.iota(DType::U64, &grid, 1)? * rows + op.b.iota(DType::U64, &grid, 0)?;
        Ok(Self { ty, stream, order })
    }

    /// A parameter as a row of the matrix.
    fn row(&self, parameter: Value<'c>) -> Result<Value<'c>> {
        parameter.reshape(&[parameter.count()])
    }

    fn full(&self, dtype: DType, value: f64) -> Result<Value<'c>> {
        self.order.builder().full(dtype, self.order.dims(), value)
    }

    /// The two uniform numbers of a block, in the order of their use.
    fn uniforms(&self, offsets: Value<'c>) -> [Value<'c>; 2] {
        let lanes = philox::uniform(self.stream.blocks_at(offsets), DType::F64);
        [lanes[1], lanes[0]]
    }

    /// Runs rounds until each result is done. A round gets its `u64` number and the state, and gives the
    /// next state and whether that is final. A final state is kept.
    fn until_done(
        &self,
        op: &Op<'c>,
        done: Value<'c>,
        state: &[Value<'c>],
        round: impl FnOnce(Value<'c>, &[Value<'c>]) -> (Vec<Value<'c>>, Value<'c>),
    ) -> Result<Vec<Value<'c>>> {
        let initial = [&[op.b.scalar(DType::U64, 0), done.broadcast_to(self.order.dims())?], state].concat();
        let unfinished = |all: &[Value<'c>]| Ok(!all[1].all(&[0, 1])? & all[0].lt(MAX_ROUNDS));
        let mut last = op.b.while_loop(&initial, unfinished, |all| {
            let (number, done, old) = (all[0], all[1], &all[2..]);
            let (new, is_final) = round(number, old);
            let kept = old.iter().zip(new).map(|(&old, new)| done.select(old, new));
            Ok([number + 1, done | is_final].into_iter().chain(kept).collect())
        })?;
        op.check(last[1], "no value was accepted: a parameter is NaN, or too large for the result's type")?;
        Ok(last.split_off(2))
    }

    fn give(&self, op: &Op<'c>, values: Value<'c>) -> Lowered {
        let is_half = self.ty.dtype.is_float() && self.ty.dtype.bits() == 16;
        let values = if is_half { values.convert(DType::F32) } else { values };
        op.result(values.convert(self.ty.dtype).reshape(&self.ty.dims)?)
    }
}

/// The number that is left over from a block, and whether there is one.
type Spare<'c> = [Value<'c>; 2];

/// The next number of one kind, the spare after it, and the offset of the next unused block.
fn next<'c>(
    stream: Philox<'c>,
    offset: Value<'c>,
    [spare, has_spare]: Spare<'c>,
    lanes: fn(Block<'c>, DType) -> Vec<Value<'c>>,
) -> (Value<'c>, Spare<'c>, Value<'c>) {
    let fresh = lanes(stream.blocks_at(offset), DType::F64);
    (has_spare.select(spare, fresh[1]), [fresh[0], !has_spare], has_spare.select(offset, offset + 1))
}

/// Marsaglia and Tsang's method. For `alpha < 1`, a draw for `alpha + 1` is scaled by `u^(1 / alpha)`, and
/// `alpha = 1` is the exponential distribution.
fn gamma(op: &Op, source: Source) -> Lowered {
    let alpha = op.input(op.input_count().saturating_sub(1))?;
    let samples = Samples::new(op, source, alpha.dims())?;
    let (alpha, stream) = (samples.row(alpha)?.convert(DType::F64), samples.stream);
    let d = alpha.lt(1).select(alpha + 2.0 / 3.0, alpha - 1.0 / 3.0);
    let (c, start) = (1.0 / 3.0 / d.sqrt(), samples.order * BLOCKS_PER_VALUE);
    let (zero, no) = (samples.full(DType::F64, 0.0)?, samples.full(DType::Bool, 0.0)?);
    let last = samples.until_done(op, alpha.eq(1), &[zero, start, zero, no, zero, no], |_, state| {
        let (x, normals, offset) = next(stream, state[1], [state[2], state[3]], philox::normal);
        let (u, uniforms, after) = next(stream, offset, [state[4], state[5]], philox::uniform);
        let root = 1.0 + c * x;
        // Such a candidate is dropped before it uses a uniform number.
        let dropped = root.le(0);
        let (v, square) = (root * root * root, x * x);
        let accepted =
            u.lt(1.0 - 0.0331 * square * square) | u.log().lt(0.5 * square + d * (1.0 - v + v.log()));
        let uniforms = [0, 1].map(|i| dropped.select(state[4 + i], uniforms[i]));
        ([[d * v, dropped.select(offset, after)], normals, uniforms].concat(), accepted & !dropped)
    })?;
    let (u, ..) = next(stream, last[1], [last[4], last[5]], philox::uniform);
    let scaled = alpha.lt(1).select(last[0] * u.pow(1.0 / alpha), last[0]);
    samples.give(op, alpha.eq(1).select(-(-u).log1p(), scaled))
}

/// A round of Hörmann's transformed rejection, PTRS: the candidate, and whether it is accepted.
fn propose_poisson<'c>(rate: Value<'c>, [u, v]: [Value<'c>; 2]) -> [Value<'c>; 2] {
    let b = 0.931 + 2.53 * rate.sqrt();
    let (a, scale) = (0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4));
    let (u, margin) = (u - 0.5, 0.5 - (u - 0.5).abs());
    let k = ((2.0 * a / margin + b) * u + rate + 0.43).floor();
    let surely = margin.ge(0.07) & v.le(0.9277 - 3.6224 / (b - 2.0));
    let never = k.lt(0) | margin.lt(0.013) & v.gt(margin);
    let height = (v * scale / (a / (margin * margin) + b)).log();
    [k, surely | !never & height.le(k * rate.log() - rate - (k + 1.0).lgamma())]
}

/// A small rate counts the uniform numbers that it takes for their product to fall to `e^-rate`.
fn poisson(op: &Op, source: Source) -> Lowered {
    let rate = op.input(op.input_count().saturating_sub(1))?;
    let samples = Samples::new(op, source, rate.dims())?;
    let (rate, dtype) = (samples.row(rate)?.convert(DType::F64), samples.ty.dtype);
    let (is_small, is_infinite, floor) = (rate.lt(LARGE_MEAN), rate.eq(f64::INFINITY), (-rate).exp());
    let highest = match dtype {
        DType::F16 => 65504.0,
        DType::F32 => f32::MAX.into(),
        _ => dtype.integer_range().map_or(f64::MAX, |(_, most)| most as f64),
    };
    let infinite = samples.full(DType::F64, if dtype.is_float() { f64::INFINITY } else { 0.0 })?;
    let last = samples.until_done(
        op,
        is_infinite,
        &[infinite, samples.full(DType::F64, 1.0)?],
        |round, state| {
            let [u, v] = samples.uniforms(samples.order * BLOCKS_PER_VALUE + round);
            let [k, accepted] = propose_poisson(rate, [u, v]);
            let (first, second) = (state[1] * u, state[1] * u * v);
            let counted = round.convert(DType::F64) * 2.0 + first.gt(floor).convert(DType::F64);
            (
                vec![is_small.select(counted, k), second],
                is_small.select(second.le(floor), accepted & k.le(highest)),
            )
        },
    )?;
    samples.give(op, last[0])
}

/// What Stirling's formula for `log(k!)` lacks. Up to 9 it is exact for the whole part of `k`.
fn stirling_error(k: Value) -> Value {
    let (next, whole) = (k + 1.0, k.floor() + 1.0);
    let formula = (whole - 0.5) * whole.log() - whole + std::f64::consts::TAU.ln() / 2.0;
    let series = (1.0 / (next * next)).polynomial(&[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0]) / next;
    k.le(9).select(whole.lgamma() - formula, series)
}

/// A round of Hörmann's BTRS for `p <= 1/2`: the candidate, and whether it is accepted.
fn propose_binomial<'c>(n: Value<'c>, p: Value<'c>, [u, v]: [Value<'c>; 2]) -> [Value<'c>; 2] {
    let (deviation, odds, mode) = ((n * p * (1.0 - p)).sqrt(), p / (1.0 - p), ((n + 1.0) * p).floor());
    let b = 1.15 + 2.53 * deviation;
    let (a, scale) = (0.0248 * b - 0.0873 + 0.01 * p, (2.83 + 5.1 / b) * deviation);
    let (u, margin) = (u - 0.5, 0.5 - (u - 0.5).abs());
    let k = ((2.0 * a / margin + b) * u + (n * p + 0.5)).floor();
    let surely = margin.ge(0.07) & v.le(0.92 - 4.2 / b);
    let errors = |k| stirling_error(k) + stirling_error(n - k);
    let (past_mode, past_k) = (n - mode + 1.0, n - k + 1.0);
    let bound = (mode + 0.5) * ((mode + 1.0) / (odds * past_mode)).log()
        + (n + 1.0) * (past_mode / past_k).log()
        + (k + 0.5) * (odds * past_k / (k + 1.0)).log()
        + (errors(mode) - errors(k));
    [k, surely | k.ge(0) & k.le(n) & (v * scale / (a / (margin * margin) + b)).log().le(bound)]
}

/// Draws how often the rarer outcome occurs. For a small mean, that is how many geometric waits fit in the trials.
fn binomial(op: &Op, source: Source) -> Lowered {
    let last = op.input_count().max(2) - 1;
    let (trials, chance) = (op.input(last - 1)?, op.input(last)?);
    let dims = broadcast_dims(trials.dims(), chance.dims())?;
    let samples = Samples::new(op, source, &dims)?;
    let (trials, chance) =
        (samples.row(trials.broadcast_to(&dims)?)?, samples.row(chance.broadcast_to(&dims)?)?);
    let flipped = chance.gt(0.5);
    let rarer = flipped.select(1.0 - chance, chance).rounded();
    let is_large = (trials * rarer).rounded().ge(LARGE_MEAN);
    let [n, p] = [trials, rarer].map(|x| x.convert(DType::F64));
    let start = is_large.select(samples.order * BLOCKS_PER_VALUE, samples.order * COUNTING_BLOCKS);
    let zero = samples.full(DType::F64, 0.0)?;
    let last = samples.until_done(op, n.le(0) | !p.gt(0), &[zero, zero], |round, state| {
        let uniforms = samples.uniforms(start + round);
        let [k, accepted] = propose_binomial(n, p, uniforms);
        let [first, second] = uniforms.map(|u| (u.log() / (-p).log1p()).ceil());
        let counted = round.convert(DType::F64) * 2.0 + (state[1] + first).le(n).convert(DType::F64);
        let waited = state[1] + first + second;
        (vec![is_large.select(k, counted), waited], is_large.select(accepted, waited.gt(n)))
    })?;
    let drawn = p.is_nan().select(f64::NAN, flipped.select(n - last[0], last[0]));
    samples.give(op, n.le(0).select(0, drawn))
}

pub const RULES: Rules = &[
    rule("RandomGamma", |op| gamma(op, Node)).random().sized_by("shape"),
    rule("RandomPoisson", |op| poisson(op, Node)).random().sized_by("shape"),
    rule("RandomPoissonV2", |op| poisson(op, Node)).random().sized_by("shape"),
    rule("StatefulRandomBinomial", |op| binomial(op, Variable)).sized_by("shape"),
    rule("StatelessRandomBinomial", |op| binomial(op, Seed(1))).sized_by("shape"),
    rule("StatelessRandomGammaV2", |op| gamma(op, Seed(1))).sized_by("shape"),
    rule("StatelessRandomGammaV3", |op| gamma(op, Key)).sized_by("shape"),
    rule("StatelessRandomPoisson", |op| poisson(op, Seed(1))).sized_by("shape"),
];
