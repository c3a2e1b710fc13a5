//! Uniform and normal numbers.

use tf2hlo_tensor::TensorType;

use super::philox::{self, Philox};
use super::requested_type;
use super::source::BLOCKS_PER_VALUE;
use super::source::Source::{self, Key, Node, Seed, Variable};
use crate::rules::prelude::*;

/// A truncated normal lies within this many standard deviations.
const TRUNCATION: f64 = 2.0;

fn is_wide_integer(dtype: DType) -> bool {
    dtype.is_integer() && dtype.bits() >= 32
}

/// The stream, and the type of the result, whose element type must be one that `allowed` accepts.
fn start<'c>(op: &Op<'c>, source: Source, allowed: fn(DType) -> bool) -> Result<(Philox<'c>, TensorType)> {
    let ty = requested_type(op, if source == Variable { 2 } else { 0 }, 0)?;
    ensure!(allowed(ty.dtype), "it cannot make {}", ty.dtype);
    Ok((source.open(op, ty.count()? as u64 * BLOCKS_PER_VALUE)?, ty))
}

fn uniform(op: &Op, source: Source) -> Lowered {
    let (stream, ty) = start(op, source, DType::is_float)?;
    op.result(stream.fill(ty.dtype, &ty.dims, philox::uniform)?)
}

fn normal(op: &Op, source: Source) -> Lowered {
    let (stream, ty) = start(op, source, DType::is_float)?;
    op.result(stream.fill(ty.dtype, &ty.dims, philox::normal)?)
}

fn full_int(op: &Op, source: Source) -> Lowered {
    let (stream, ty) = start(op, source, is_wide_integer)?;
    op.result(stream.fill(ty.dtype, &ty.dims, philox::bits)?.convert(ty.dtype))
}

/// `minval + bits % (maxval - minval)`. The bounds are the last two inputs.
fn uniform_int(op: &Op, source: Source) -> Lowered {
    let (stream, ty) = start(op, source, is_wide_integer)?;
    let last = op.input_count() - 1;
    let (least, limit) = (op.input(last.saturating_sub(1))?, op.input(last)?);
    ensure!(least.rank() == 0 && limit.rank() == 0, "the bounds are {least} and {limit}, expected scalars");
    if ty.count()? > 0 || source == Variable {
        op.check(least.lt(limit), "`minval` must be less than `maxval`")?;
    }
    let bits = stream.fill(ty.dtype, &ty.dims, philox::bits)?;
    op.result(least + (bits % (limit - least).convert(bits.dtype())).convert(ty.dtype))
}

/// Each block's worth of results has a stretch of the stream to itself, and takes from it the first
/// normals that are in range.
fn truncated_normal(op: &Op, source: Source) -> Lowered {
    let (b, (stream, TensorType { dtype, dims })) = (op.b, start(op, source, DType::is_float)?);
    let (groups, width) = (philox::blocks_for(dtype, &dims)?, philox::lane_count(dtype));
    let starts = b.iota(DType::U64, &[groups, 1], 0)? * (width * BLOCKS_PER_VALUE as i64 / 4);
    let initial =
        [b.scalar(DType::U64, 0), b.full(DType::I32, &[groups, 1], 0)?, b.full(dtype, &[groups, width], 0)?];
    let unfinished = |state: &[_]| Value::lt(state[1], width).any(&[0, 1]);
    let finished = b.while_loop(&initial, unfinished, |state| {
        let (round, mut found, mut results) = (state[0], state[1], state[2]);
        let places = b.iota(DType::I32, &[groups, width], 1)?;
        for candidate in philox::wide_normal(stream.blocks_at(starts + round), dtype) {
            // A rejected candidate is written too. The next one replaces it.
            results = places.eq(found).select(candidate.convert(dtype), results);
            found = found + candidate.abs().lt(TRUNCATION).convert(DType::I32);
        }
        Ok(vec![round + 1, found, results])
    })?;
    op.result(philox::first_elements(finished[2], &dims)?)
}

pub const RULES: Rules = &[
    rule("RandomStandardNormal", |op| normal(op, Node)).random().sized_by("shape"),
    rule("RandomUniform", |op| uniform(op, Node)).random().sized_by("shape"),
    rule("RandomUniformInt", |op| uniform_int(op, Node)).random().sized_by("shape"),
    rule("StatefulStandardNormalV2", |op| normal(op, Variable)),
    rule("StatefulTruncatedNormal", |op| truncated_normal(op, Variable)),
    rule("StatefulUniform", |op| uniform(op, Variable)),
    rule("StatefulUniformFullInt", |op| full_int(op, Variable)),
    rule("StatefulUniformInt", |op| uniform_int(op, Variable)),
    rule("StatelessRandomNormal", |op| normal(op, Seed(1))),
    rule("StatelessRandomNormalV2", |op| normal(op, Key)),
    rule("StatelessRandomUniform", |op| uniform(op, Seed(1))),
    rule("StatelessRandomUniformFullInt", |op| full_int(op, Seed(1))),
    rule("StatelessRandomUniformFullIntV2", |op| full_int(op, Key)),
    rule("StatelessRandomUniformInt", |op| uniform_int(op, Seed(1))),
    rule("StatelessRandomUniformIntV2", |op| uniform_int(op, Key)),
    rule("StatelessRandomUniformV2", |op| uniform(op, Key)),
    rule("StatelessTruncatedNormal", |op| truncated_normal(op, Seed(1))),
    rule("StatelessTruncatedNormalV2", |op| truncated_normal(op, Key)),
    rule("TruncatedNormal", |op| truncated_normal(op, Node)).random().sized_by("shape"),
];
