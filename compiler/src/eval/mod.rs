//! An interpreter for the CHLO and StableHLO that the builder makes.
//!
//! It computes only what one value depends on, through branches and loops too, so a loop's counter
//! can be known though its other values are not. It trusts the builder's checks.

mod complex;
mod estimate;
mod indexing;
mod linalg;
mod movement;
mod product;
mod reduction;
mod scalar;
mod step;
mod whole;

use std::cell::{Cell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_tensor::Tensor;

use crate::ir::hlo::Opcode;
use crate::ir::{Block, Operation, Value};
pub use whole::interpret;

/// No tensor with more bytes than this is computed.
const MAX_BYTES: usize = 1 << 31;
/// What one op costs besides its elements, in elements.
const OP_WORK: u64 = 500;

/// Why a value could not be computed.
#[derive(Clone)]
pub enum Blocked<'c> {
    /// It depends on a block argument that has no value.
    Argument(Value<'c>),
    /// It depends on an op that is not interpreted.
    Op(&'c str),
    /// It depends on a value whose sizes or attributes are open.
    Open(Value<'c>),
    TooLarge,
}

impl From<tf2hlo_tensor::Error> for Blocked<'_> {
    fn from(_: tf2hlo_tensor::Error) -> Self {
        Self::TooLarge
    }
}

type Evaluated<'c, T = Tensor> = Result<T, Blocked<'c>>;

/// What is already known about values outside any running loop.
pub trait Source<'c> {
    fn lookup(&self, value: Value<'c>) -> Option<Tensor>;
    fn remember(&self, value: Value<'c>, tensor: &Tensor);

    /// Whether the value's op stands for others of other sizes, and so must not be run.
    fn is_open(&self, _value: Value<'c>, _estimating: bool) -> bool {
        false
    }
}

/// Runs an op that has one result, as if that had this type.
pub fn run_op(op: Operation, operands: &[Tensor], result: &tf2hlo_tensor::TensorType) -> Option<Tensor> {
    step::run(op, op.view(), operands, &[result]).ok()?.pop()
}

/// The values that `value` cannot be computed without, whatever they turn out to be.
pub fn certain_needs(value: Value<'_>) -> Evaluated<'_, Vec<Value<'_>>> {
    let op = value.producer().ok_or(Blocked::Argument(value))?;
    match op.opcode() {
        Some(Opcode::ConstantLike) => Ok(Vec::new()),
        Some(Opcode::While) => Ok(vec![op.operands()[value.index()]]),
        Some(Opcode::Case) => Ok(op.operands()),
        _ if step::is_foldable(op) => Ok(op.operands()),
        _ => Err(Blocked::Op(op.name())),
    }
}

pub struct Evaluator<'s, 'c> {
    source: &'s dyn Source<'c>,
    work_left: Cell<u64>,
    estimating: bool,
    /// Whether it runs a whole program, and so also what folding leaves to the device.
    whole: bool,
    /// Whether products count as what they cost, so that large ones are computed too.
    multiplies: bool,
    /// While estimating, the values that have turned out to be unknown.
    unknown: RefCell<FxHashSet<Value<'c>>>,
}

/// The values of one iteration of a loop's region, or of everything outside loops.
struct Frame<'p, 'c> {
    inside: Option<(Block<'c>, &'p Frame<'p, 'c>)>,
    values: RefCell<FxHashMap<Value<'c>, Tensor>>,
}

impl<'s, 'c> Evaluator<'s, 'c> {
    /// `work` is roughly the number of elements that may be computed.
    pub fn new(source: &'s dyn Source<'c>, work: u64) -> Self {
        Self {
            source,
            work_left: Cell::new(work),
            estimating: false,
            whole: false,
            multiplies: false,
            unknown: RefCell::default(),
        }
    }

    pub fn multiplying(source: &'s dyn Source<'c>, work: u64) -> Self {
        Self { multiplies: true, ..Self::new(source, work) }
    }

    /// An evaluator whose answers are not exact; see [`estimate`].
    pub fn estimating(source: &'s dyn Source<'c>, work: u64) -> Self {
        Self { estimating: true, ..Self::new(source, work) }
    }

    pub fn evaluate(&self, value: Value<'c>) -> Evaluated<'c> {
        self.demand(value, &Frame { inside: None, values: RefCell::default() })
    }

    /// The value if it needs no work in this frame.
    fn ready(&self, value: Value<'c>, frame: &Frame<'_, 'c>) -> Evaluated<'c, Option<Tensor>> {
        match frame.inside {
            Some((block, outer)) if !block.encloses(value.block()) => self.demand(value, outer).map(Some),
            _ => Ok(frame.values.borrow().get(&value).cloned().or_else(|| self.source.lookup(value))),
        }
    }

    /// Chains of ops can be long, so only nested loops recurse.
    fn demand(&self, target: Value<'c>, frame: &Frame<'_, 'c>) -> Evaluated<'c> {
        let mut stack = vec![target];
        loop {
            let value = stack.last().copied().unwrap_or(target);
            if let Some(tensor) = self.ready(value, frame)? {
                if stack.pop().is_none() {
                    return Ok(tensor);
                }
                continue;
            }
            if self.estimating
                && let Some(guess) = self.guess(value, frame)?
            {
                frame.values.borrow_mut().insert(value, guess);
                continue;
            }
            if self.source.is_open(value, self.estimating) {
                return Err(Blocked::Open(value));
            }
            let op = value.producer().ok_or(Blocked::Argument(value))?;
            let mut needs =
                if self.whole && step::is_unfolded(op) { op.operands() } else { certain_needs(value)? };
            if op.is(Opcode::Case)
                && let Some(index) = self.ready(needs[0], frame)?
            {
                let branches = op.regions();
                let chosen =
                    index.scalars().next().and_then(|i| branches.get(usize::try_from(i.to_i128()).ok()?));
                needs = vec![chosen.unwrap_or(&branches[branches.len() - 1]).yielded()[value.index()]];
            }
            let mut operands = Vec::new();
            for &need in &needs {
                match self.ready(need, frame)? {
                    Some(tensor) => operands.push(tensor),
                    None => stack.push(need),
                }
            }
            if operands.len() < needs.len() {
                continue;
            }
            let results = match op.opcode() {
                Some(Opcode::Case) => vec![(value, operands.remove(0))],
                Some(Opcode::While) => self.run_loop(op, value.index(), frame)?,
                _ => op.results().into_iter().zip(self.step(op, &operands)?).collect(),
            };
            for (value, tensor) in results {
                if frame.inside.is_none() && !self.estimating {
                    self.source.remember(value, &tensor);
                }
                frame.values.borrow_mut().insert(value, tensor);
            }
        }
    }

    fn step(&self, op: Operation<'c>, operands: &[Tensor]) -> Evaluated<'c, Vec<Tensor>> {
        if !self.whole && step::is_left_to_device(op) {
            return Err(Blocked::Op(op.name()));
        }
        let mut types = Vec::new();
        for result in op.results() {
            let ty = result.tensor_type().ok_or(Blocked::Op(op.name()))?;
            if ty.bytes()? > MAX_BYTES {
                return Err(Blocked::TooLarge);
            }
            types.push(ty);
        }
        let view = op.view();
        let work = OP_WORK.saturating_add(step::work(op, &view, self.whole || self.multiplies));
        self.work_left.set(self.work_left.get().checked_sub(work).ok_or(Blocked::TooLarge)?);
        step::run(op, view, operands, &types)
    }

    /// Runs a loop on just the values that result `wanted` and the condition turn out to need.
    fn run_loop(
        &self,
        op: Operation<'c>,
        wanted: usize,
        outer: &Frame<'_, 'c>,
    ) -> Evaluated<'c, Vec<(Value<'c>, Tensor)>> {
        let (regions, results) = (op.regions(), op.results());
        let mut carried = if self.whole { (0..results.len()).collect() } else { vec![wanted] };
        loop {
            match self.iterate(op, &carried, outer) {
                Err(Blocked::Argument(missing))
                    if regions.contains(&missing.block()) && !self.unknown.borrow().contains(&missing) =>
                {
                    carried.push(missing.index())
                }
                // The value that was carried last starts out unknown.
                Err(_)
                    if self.estimating
                        && carried.len() > 1
                        && self.demand(op.operands()[carried[carried.len() - 1]], outer).is_err() =>
                {
                    let index = carried.pop().unwrap_or(wanted);
                    self.unknown.borrow_mut().extend(regions.iter().map(|region| region.arguments()[index]));
                }
                Err(blocked) => return Err(blocked),
                Ok(finals) => return Ok(carried.iter().map(|&index| results[index]).zip(finals).collect()),
            }
        }
    }

    fn iterate(
        &self,
        op: Operation<'c>,
        carried: &[usize],
        outer: &Frame<'_, 'c>,
    ) -> Evaluated<'c, Vec<Tensor>> {
        let pick = |values: Vec<Value<'c>>| carried.iter().map(|&index| values[index]).collect::<Vec<_>>();
        let run = |block: Block<'c>, arguments: &[Value<'c>], state: &[Tensor], wanted: &[Value<'c>]| {
            let values = RefCell::new(arguments.iter().copied().zip(state.iter().cloned()).collect());
            let frame = Frame { inside: Some((block, outer)), values };
            wanted.iter().map(|&value| self.demand(value, &frame)).collect::<Evaluated<Vec<_>>>()
        };
        let (condition, body) = (op.regions()[0], op.regions()[1]);
        let (tested, flag) = (pick(condition.arguments()), condition.yielded());
        let (before, after) = (pick(body.arguments()), pick(body.yielded()));
        let mut state = pick(op.operands())
            .into_iter()
            .map(|value| self.demand(value, outer))
            .collect::<Evaluated<Vec<_>>>()?;
        while run(condition, &tested, &state, &flag)?[0].bytes() != [0] {
            self.work_left.set(self.work_left.get().checked_sub(OP_WORK).ok_or(Blocked::TooLarge)?);
            state = run(body, &before, &state, &after)?;
        }
        Ok(state)
    }
}
