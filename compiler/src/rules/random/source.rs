//! Where an op's stream starts, and the ops that only make or move such starts.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tf2hlo_tensor::TensorType;

use super::philox::Philox;
use super::requested_type;
use crate::ir::hlo::{Hlo, RandomAlgorithm};
use crate::rules::prelude::*;

/// How many blocks a stateful op sets aside for each value, so that rejection has room.
pub const BLOCKS_PER_VALUE: u64 = 256;

/// TensorFlow's numbers for the algorithms.
const PHILOX: i64 = 1;
const THREE_FRY: i64 = 2;
const AUTO_SELECT: i64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The node's `seed` attributes, and how much it has drawn so far.
    Node,
    /// The pair of integers in this input.
    Seed(usize),
    /// Inputs 1 to 3: a key, a counter and an algorithm.
    Key,
    /// Inputs 0 and 1: the variable of a `tf.random.Generator` and an algorithm.
    Variable,
}

impl Source {
    /// The start of the stream. If there is a state, it moves on by `reserved` blocks.
    pub fn open<'c>(self, op: &Op<'c>, reserved: u64) -> Result<Philox<'c>> {
        match self {
            Self::Node => from_node(op, reserved),
            Self::Seed(index) => Philox::from_seed(op.input(index)?),
            Self::Key => from_key(op),
            Self::Variable => from_variable(op, op.b.scalar(DType::U64, reserved)),
        }
    }
}

/// A node without seeds has the session's seed as its key, and a part of the counters to itself.
fn from_node<'c>(op: &Op<'c>, reserved: u64) -> Result<Philox<'c>> {
    let (seed, seed2) = (op.attr::<i64>("seed")?, op.attr::<i64>("seed2")?);
    let drawn = op.advance_counter(&format!("{seed},{seed2}"), reserved)?;
    let (key, high) = match (seed, seed2) {
        (0, 0) => (op.session_seed(), FxBuildHasher.hash_one(op.b.location().to_string())),
        _ => (drawn.scalar_like(seed), seed2 as u64),
    };
    Ok(Philox { key, counter: [drawn, drawn.scalar_like(high)] })
}

fn require_philox(op: &Op, index: usize) -> Lowered {
    let algorithm = op.input(index)?;
    ensure!(algorithm.rank() == 0, "the algorithm is {algorithm}, expected a scalar");
    if algorithm.known().is_some_and(|id| id.scalars().any(|id| id == THREE_FRY.into())) {
        return Err(unsupported!("the ThreeFry algorithm is not supported; use Philox"));
    }
    op.check(algorithm.eq(PHILOX) | algorithm.eq(AUTO_SELECT), "the algorithm must be Philox")
}

fn from_key<'c>(op: &Op<'c>) -> Result<Philox<'c>> {
    require_philox(op, 3)?;
    let (key, counter) = (op.input(1)?, op.input(2)?);
    ensure!(key.dims() == [1], "`key` is {key}, expected one number");
    ensure!(matches!(counter.dims(), [size] if *size >= 2), "`counter` is {counter}, expected two numbers");
    Ok(Philox { key: key.squeeze(0)?, counter: [counter.index_axis(0, 0)?, counter.index_axis(0, 1)?] })
}

/// The variable holds the counter, then the key.
fn from_variable<'c>(op: &Op<'c>, reserved: Value<'c>) -> Result<Philox<'c>> {
    require_philox(op, 1)?;
    let state = op.read(0)?;
    let (DType::I64, &[size @ (3..)]) = (state.dtype(), state.dims()) else {
        return Err(invalid!("the generator's state is {state}, expected three or more i64"));
    };
    let word = |index| state.convert(DType::U64).index_axis(0, index);
    let start = Philox { key: word(2)?, counter: [word(0)?, word(1)?] };
    let counter = op.b.stack(&start.counter_after(reserved), 0)?.convert(DType::I64);
    op.write(0, op.b.concat(&[counter, state.slice_axis(0, 2..size)?], 0)?)?;
    Ok(start)
}

fn skip(op: &Op) -> Lowered {
    let delta = op.input(2)?;
    ensure!(delta.rank() == 0, "`delta` is {delta}, expected a scalar");
    from_variable(op, delta.convert(DType::U64) * BLOCKS_PER_VALUE).map(drop)
}

fn read_and_skip(op: &Op) -> Lowered {
    let state = op.read(0)?;
    skip(op)?;
    op.result(state.slice_axis(0, 0..3)?)
}

fn get_key_counter(op: &Op) -> Lowered {
    let Philox { key, counter } = Philox::from_seed(op.input(0)?)?;
    op.results([key.expand_dims(0)?, op.b.stack(&counter, 0)?])
}

fn get_algorithm(op: &Op) -> Lowered {
    op.result(op.b.scalar(DType::I32, PHILOX))
}

/// XLA's own generator, whose bits may differ from one device to another.
fn xla_bits(op: &Op) -> Lowered {
    let (state, ty) = (op.input(1)?, requested_type(op, 2, 1)?);
    let (algorithm, sizes) = match op.int(0)? {
        PHILOX => (RandomAlgorithm::Philox, 2..=3),
        THREE_FRY => (RandomAlgorithm::ThreeFry, 2..=2),
        AUTO_SELECT => (RandomAlgorithm::Default, 2..=3),
        other => return Err(invalid!("there is no algorithm {other}")),
    };
    let fits = state.dtype() == DType::U64 && sizes.contains(&state.shape::<1>()?[0]);
    ensure!(fits, "{state} is not a state of the algorithm {}", algorithm.text());
    let unsigned = match ty.dtype {
        DType::I8 | DType::U8 => DType::U8,
        DType::I32 | DType::U32 => DType::U32,
        DType::I64 | DType::U64 => DType::U64,
        other => return Err(invalid!("it cannot make {other}")),
    };
    let types = [state.ty().clone(), TensorType::new(unsigned, ty.dims)];
    let made = op.b.op(Hlo::RandomBits { state, algorithm }, &types)?;
    op.results([made[0], made[1].convert(ty.dtype)])
}

pub const RULES: Rules = &[
    rule("RngReadAndSkip", read_and_skip),
    rule("RngSkip", skip),
    rule("StatelessRandomGetAlg", get_algorithm),
    rule("StatelessRandomGetKeyCounter", get_key_counter),
    rule("StatelessRandomGetKeyCounterAlg", |op| get_key_counter(op).and_then(|()| get_algorithm(op))),
    rule("XlaRngBitGenerator", xla_bits),
];
