//! Rounding at random.

use super::philox::{self, Philox};
use super::source::Source;
use crate::rules::prelude::*;
use crate::rules::reduce::scan::cumsum;

/// TensorFlow's x86-64 build makes `i32` results of f32 and f64 this many at a time.
const VECTOR: i64 = 8;

/// One uniform number for each element of a vector. Elements before `split` go by 32-byte registers,
/// which repeat the lanes of one block. Each later one takes a block if it `draws`.
fn noise<'c>(stream: Philox<'c>, dtype: DType, draws: Value<'c>, split: i64) -> Result<Value<'c>> {
    let (b, width) = (draws.builder(), philox::lane_count(dtype));
    let registers = split / (2 * width);
    let shared = stream.fill(dtype, &[registers, 1, width], philox::uniform)?;
    let shared = shared.broadcast_to(&[registers, 2, width])?.reshape(&[split])?;
    let draws = draws.slice_axis(0, split..draws.count())?.convert(DType::U64);
    let offsets = cumsum(draws, 0)? - draws + registers;
    b.concat(&[shared, philox::uniform(stream.blocks_at(offsets), dtype)[0]], 0)
}

/// Rounds up with a probability equal to the fraction. NaN gives zero, and the range saturates.
fn stochastic_cast(op: &Op) -> Lowered {
    let (input, dtype) = (op.input(0)?, op.result_dtype(0)?);
    let (x, range) = (input.reshape(&[input.count()])?, dtype.integer_range());
    let (least, most) = range.ok_or_else(|| invalid!("it cannot make {dtype}"))?;
    // The kernel uses the counter's low half as its key, and the key as the counter's high half.
    let Philox { key, counter: [low, _] } = Source::Key.open(op, 0)?;
    let stream = Philox { key: low, counter: [key.scalar_like(0), key] };
    let is_vectorized = dtype == DType::I32 && x.dtype().bits() >= 32;
    let split = if is_vectorized { x.count() / VECTOR * VECTOR } else { 0 };
    let draws = x.gt(least) & x.lt(most) & x.floor().ne(x);
    let noise = noise(stream, x.dtype(), draws, split)?;
    let in_register = op.b.iota(DType::I64, x.dims(), 0)?.lt(split);
    let moved = x.lt(0).select(x + noise, in_register.select(x + (1.0 - noise), x + 1.0 - noise));
    let rounded = x.is_nan().select(0, draws.select(moved.floor(), x)).convert(dtype);
    op.result(x.ge(most).select(most, x.le(least).select(least, rounded)).reshape(input.dims())?)
}

pub const RULES: Rules = &[rule("StochasticCastToInt", stochastic_cast)];
