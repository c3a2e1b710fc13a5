//! Philox 4x32-10, and the numbers that its blocks stand for.
//!
//! A block is four 32-bit words, and depends only on a key and a 128-bit counter. Many blocks are
//! computed at once, as four tensors of one shape. What comes from them is likewise a list of
//! tensors, called lanes: element `i` of each lane belongs to block `i`.

use std::f64::consts::TAU;

use tf2hlo_tensor::TensorType;

use crate::rules::prelude::*;

const ROUNDS: usize = 10;
const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
/// The key under which a stateless seed is scrambled.
const SEED_KEY: u64 = 0x0246_1e29_3ec8_f720;
/// Keeps the logarithm in the Box-Muller transform finite.
const LEAST_UNIFORM: f64 = 1e-7;

/// From here on, drawing takes longer than one more pass over memory.
const MANY_BLOCKS: i64 = 1 << 12;

pub type Block<'c> = [Value<'c>; 4];

/// A place in a stream of blocks. The fields are `u64` scalars.
#[derive(Clone, Copy)]
pub struct Philox<'c> {
    pub key: Value<'c>,
    /// The low half, then the high one.
    pub counter: [Value<'c>; 2],
}

/// The low and high words of a `u64`.
fn split(x: Value) -> [Value; 2] {
    [x, x.shift_right_logical(32)].map(|half| half.convert(DType::U32))
}

fn join<'c>(low: Value<'c>, high: Value<'c>) -> Value<'c> {
    low.convert(DType::U64) | high.convert(DType::U64).shift_left(32)
}

impl<'c> Philox<'c> {
    /// The stream of a stateless op's pair of integers.
    pub fn from_seed(seed: Value<'c>) -> Result<Self> {
        ensure!(seed.dims() == [2] && seed.dtype().is_integer(), "`seed` is {seed}, expected two integers");
        let seed = seed.convert(DType::I64).convert(DType::U64);
        let (zero, counter) = (seed.scalar_like(0), [seed.index_axis(0, 0)?, seed.index_axis(0, 1)?]);
        let [a, b, c, d] = Self { key: seed.scalar_like(SEED_KEY), counter }.blocks_at(zero);
        Ok(Self { key: join(a, b), counter: [zero, join(c, d)] })
    }

    /// The counter after this many blocks.
    pub fn counter_after(self, blocks: Value<'c>) -> [Value<'c>; 2] {
        let low = self.counter[0] + blocks;
        [low, self.counter[1] + low.lt(blocks).convert(DType::U64)]
    }

    /// The blocks at these `u64` distances from here.
    pub fn blocks_at(self, offsets: Value<'c>) -> Block<'c> {
        let [[a, b], [c, d]] = self.counter_after(offsets).map(split);
        let (mut words, mut key) = ([a, b, c, d], split(self.key));
        for _ in 0..ROUNDS {
            let [[low0, high0], [low1, high1]] =
                [0, 1].map(|i| split(words[2 * i].convert(DType::U64) * MULTIPLIERS[i]));
            words = [high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0];
            key = [0, 1].map(|i| key[i] + KEY_STEPS[i]);
        }
        words
    }

    /// Fills a shape in row-major order with what `lanes` makes of consecutive blocks.
    pub fn fill(
        self,
        dtype: DType,
        dims: &[i64],
        lanes: impl FnOnce(Block<'c>, DType) -> Vec<Value<'c>>,
    ) -> Result<Value<'c>> {
        let (b, blocks) = (self.key.builder(), blocks_for(dtype, dims)?);
        let lanes = lanes(self.blocks_at(b.iota(DType::U64, &[blocks, 1], 0)?), dtype);
        // XLA's CPU back end vectorizes a choice among the lanes, but not their concatenation.
        let columns = b.iota(DType::I32, &[blocks, lane_count(dtype)], 1)?;
        let rows = (1..).zip(&lanes[1..]).fold(lanes[0], |rows, (i, &lane)| columns.eq(i).select(lane, rows));
        first_elements(rows, dims)
    }
}

/// How many numbers of this type a block gives.
pub fn lane_count(dtype: DType) -> i64 {
    if dtype.bits() == 64 { 2 } else { 4 }
}

/// How many blocks it takes to fill a shape.
pub fn blocks_for(dtype: DType, dims: &[i64]) -> Result<i64> {
    let count = TensorType::new(dtype, dims).count()?;
    Ok(count.div_ceil(lane_count(dtype) as usize) as i64)
}

/// As many of the first elements of `x` as fill a shape.
pub fn first_elements<'c>(x: Value<'c>, dims: &[i64]) -> Result<Value<'c>> {
    x.reshape(&[x.count()])?.slice_axis(0, 0..dims.iter().product())?.reshape(dims)
}

/// Unsigned integers of 64 bits if `dtype` has that many, and otherwise of 32.
pub fn bits(block @ [a, b, c, d]: Block, dtype: DType) -> Vec<Value> {
    if dtype.bits() == 64 { vec![join(a, b), join(c, d)] } else { block.to_vec() }
}

/// Floats from 0 up to 1, whose binary digits are the low bits of a word. An f64 takes two words,
/// the high one first.
pub fn uniform([a, b, c, d]: Block, dtype: DType) -> Vec<Value> {
    let (digits, words, exact) = match dtype {
        DType::F64 => (52, [b, a, d, c], DType::F64),
        DType::F16 => (10, [a, b, c, d], DType::F32),
        DType::BF16 => (7, [a, b, c, d], DType::F32),
        _ => (23, [a, b, c, d], DType::F32),
    };
    let fractions = bits(words, dtype).into_iter().map(|word| word & ((1_u64 << digits) - 1));
    fractions.map(|fraction| (fraction.convert(exact) * 0.5_f64.powi(digits)).convert(dtype)).collect()
}

/// Standard normals by the Box-Muller transform, in f32 unless `dtype` is f64.
pub fn wide_normal(block: Block, dtype: DType) -> Vec<Value> {
    let uniforms = uniform(block, if dtype == DType::F64 { dtype } else { DType::F32 });
    let pairs = uniforms.into_iter().tuples().map(|(u, v)| {
        let (radius, angle) = ((u.max(LEAST_UNIFORM).log() * -2.0).sqrt(), v * TAU);
        // Without barriers, XLA draws the block again for each lane.
        let [radius, angle] = [radius, angle].map(|x| if x.count() >= MANY_BLOCKS { x.barrier() } else { x });
        [angle.sin() * radius, angle.cos() * radius]
    });
    pairs.flatten().collect()
}

pub fn normal(block: Block, dtype: DType) -> Vec<Value> {
    wide_normal(block, dtype).into_iter().map(|lane| lane.convert(dtype)).collect()
}
