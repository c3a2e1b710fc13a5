//! How each value of a lowered function depends on the rows.

use rustc_hash::{FxHashMap, FxHashSet};

use super::PrimeBatch;
use super::axes::{self, Numbers};
use crate::builder::Builder;
use crate::ir::hlo::Elementwise::{And, Max, Min, Or};
use crate::ir::hlo::{Hlo, Opcode};
use crate::ir::{Block, Operation, Value};

#[derive(Clone, Copy, Default, PartialEq)]
struct Flow<'c> {
    /// Position `i` of the batch axis belongs to row `i / inner % n`. None if there is no such axis,
    /// or the value is the same all along it.
    inner: Option<i64>,
    numbers: Numbers,
    /// The reduction over all rows that the value depends on. Repeating a row does not change it.
    pooled: Option<Operation<'c>>,
    /// The op that made the value depend on other rows in any other way.
    mixed: Option<Operation<'c>>,
}

impl Flow<'_> {
    fn tainted(self, by: Self) -> Self {
        Self { pooled: self.pooled.or(by.pooled), mixed: self.mixed.or(by.mixed), ..self }
    }
}

pub struct Flows<'c> {
    b: &'c Builder<'c>,
    prime: PrimeBatch,
    flows: FxHashMap<Value<'c>, Flow<'c>>,
    trusted: FxHashSet<Value<'c>>,
    first_mixer: Option<Operation<'c>>,
}

pub(super) fn dims<'c>(value: Value<'c>) -> &'c [i64] {
    value.tensor_type().map_or(&[], |ty| &ty.dims)
}

/// The one value of two that may each be absent, unless they differ.
fn unify(a: Option<i64>, b: Option<i64>) -> Option<Option<i64>> {
    (a.is_none() || b.is_none() || a == b).then_some(a.or(b))
}

impl<'c> Flows<'c> {
    pub fn of(b: &'c Builder<'c>, prime: PrimeBatch, batch: Vec<Value<'c>>, trusted: Vec<Value<'c>>) -> Self {
        let flows =
            batch.into_iter().map(|input| (input, Flow { inner: Some(1), ..Flow::default() })).collect();
        let mut all = Self { b, prime, flows, trusted: trusted.into_iter().collect(), first_mixer: None };
        all.block(b.entry());
        all
    }

    /// The first op that mixes rows, even if its result is only checked, measured or folded.
    pub fn first_mixer(&self) -> Option<Operation<'c>> {
        self.first_mixer
    }

    /// The axis on which a value has one row after the other, and the length of each there.
    pub fn in_order(&self, value: Value<'c>) -> Result<Option<(usize, i64)>, Operation<'c>> {
        let flow = self.get(value);
        let found = self.prime.axis(dims(value)).map(|axis| (axis, dims(value)[axis] / self.prime.0));
        let interleaved = found.is_some_and(|(_, length)| flow.inner.is_some_and(|inner| inner != length));
        let placed = value.producer().filter(|_| interleaved || flow.numbers != Numbers::NONE);
        flow.mixed.or(flow.pooled).or(placed).map_or(Ok(found), Err)
    }

    fn get(&self, value: Value<'c>) -> Flow<'c> {
        self.flows.get(&value).copied().filter(|_| !self.trusted.contains(&value)).unwrap_or_default()
    }

    fn mix(&mut self, flow: Flow<'c>, op: Operation<'c>) -> Flow<'c> {
        self.first_mixer.get_or_insert(op);
        Flow { mixed: Some(flow.mixed.unwrap_or(op)), pooled: flow.pooled, ..Flow::default() }
    }

    /// Follows a block's ops, and returns what it yields.
    fn block(&mut self, block: Block<'c>) -> Vec<Flow<'c>> {
        let mut ops = block.operations();
        let yielded = ops.pop().map(Operation::operands).unwrap_or_default();
        for op in ops {
            let operands: Vec<_> = op.operands().into_iter().map(|value| self.get(value)).collect();
            let results = match op.view() {
                Hlo::While { condition, body, .. } => self.repeat(op, operands, condition, body),
                Hlo::Case { branches, .. } => self.branch(op, operands[0], &branches),
                Hlo::Barrier(_) => operands,
                _ => vec![self.step(op, &operands); op.results().len()],
            };
            self.flows.extend(op.results().into_iter().zip(results));
        }
        yielded.into_iter().map(|value| self.get(value)).collect()
    }

    fn join(&mut self, op: Operation<'c>, a: Vec<Flow<'c>>, b: Vec<Flow<'c>>) -> Vec<Flow<'c>> {
        let join = |(a, b): (Flow<'c>, Flow<'c>)| match unify(a.inner, b.inner) {
            Some(inner) if a.numbers == b.numbers && a.mixed.or(b.mixed).is_none() => {
                Flow { inner, ..a.tainted(b) }
            }
            _ => self.mix(a.tainted(b), op),
        };
        a.into_iter().zip(b).map(join).collect()
    }

    fn branch(&mut self, op: Operation<'c>, index: Flow<'c>, branches: &[Block<'c>]) -> Vec<Flow<'c>> {
        let yields: Vec<_> = branches.iter().map(|&branch| self.block(branch)).collect();
        let joined = yields.into_iter().reduce(|a, b| self.join(op, a, b)).unwrap_or_default();
        joined.into_iter().map(|flow| flow.tainted(index)).collect()
    }

    fn repeat(
        &mut self,
        op: Operation<'c>,
        start: Vec<Flow<'c>>,
        test: Block<'c>,
        body: Block<'c>,
    ) -> Vec<Flow<'c>> {
        // An inner loop goes on from where it last settled, or the work would double with each level.
        let earlier: Option<_> =
            body.arguments().iter().map(|value| self.flows.get(value).copied()).collect();
        let mut carried = match earlier {
            Some(earlier) => self.join(op, earlier, start),
            None => start,
        };
        loop {
            self.flows.extend(body.arguments().into_iter().zip(carried.clone()));
            let yielded = self.block(body);
            let next = self.join(op, carried.clone(), yielded);
            if next == carried {
                break;
            }
            carried = next;
        }
        self.flows.extend(test.arguments().into_iter().zip(carried.clone()));
        let again = self.block(test).pop().unwrap_or_default();
        carried.into_iter().map(|flow| flow.tainted(again)).collect()
    }

    fn step(&mut self, op: Operation<'c>, operands: &[Flow<'c>]) -> Flow<'c> {
        let base = operands.iter().fold(Flow::default(), |base, &flow| base.tainted(flow));
        let numbers: Vec<_> = operands.iter().map(|flow| flow.numbers).collect();
        let found = axes::numbers(self.b, self.prime, op, &numbers).filter(|_| base.mixed.is_none());
        match found.map(|found| (found, self.inner(op, operands, &numbers))) {
            Some((numbers, Some(inner))) => Flow { inner, numbers, ..base },
            Some((_, None)) if self.pools(op) => Flow { pooled: Some(base.pooled.unwrap_or(op)), ..base },
            _ => self.mix(base, op),
        }
    }

    /// Whether the op reduces all rows in a way that takes no notice of repeats.
    fn pools(&self, op: Operation<'c>) -> bool {
        matches!(op.view(), Hlo::Reduce { combine, .. } if matches!(combine.sole_op(), Some(And | Or | Min | Max)))
            && self.prime.axis(dims(op.results()[0])).is_none()
    }

    /// The result's [`Flow::inner`], unless the op mixes rows.
    fn inner(&self, op: Operation<'c>, flows: &[Flow<'c>], numbers: &[Numbers]) -> Option<Option<i64>> {
        let (rows, results) = (self.prime.0, op.results());
        let result = results.first().map_or(&[][..], |&result| dims(result));
        let (to, mut inner, mut is_fed) = (self.prime.axis(result), None, false);
        if let Some(to) = to {
            let twice = self.prime.axis(&result[to + 1..]).is_some() || self.prime.divides(result[to] / rows);
            (!twice).then_some(())?;
        }
        for (index, (operand, flow)) in op.operands().into_iter().zip(flows).enumerate() {
            let (operand, is_reshape) = (dims(operand), op.is(Opcode::Reshape));
            let Some(from) = self.prime.axis(operand) else { continue };
            let to = to?;
            if is_reshape {
                return self.reshaped(flow.inner, &operand[from..], &result[to..]);
            }
            (axes::destination(op, index, from, numbers)? == to).then_some(())?;
            if operand[from] != result[to] {
                self.takes_whole_batches(op, from, flow.inner?, result[to]).then_some(())?;
            }
            (inner, is_fed) = (unify(inner, flow.inner)?, true);
        }
        let Some(to) = to else { return Some(None) };
        let repeats = match op.view() {
            Hlo::Broadcast { .. } | Hlo::Iota { .. } => true,
            Hlo::Constant(elements) => elements.dims().is_empty(),
            _ => false,
        };
        (is_fed || repeats).then_some(inner.or((result[to] == rows).then_some(1)))
    }

    /// Whether the op stacks batches on the batch axis, or takes some from such a stack.
    fn takes_whole_batches(&self, op: Operation<'c>, axis: usize, inner: i64, size: i64) -> bool {
        let batch = inner * self.prime.0;
        let aligned = match op.view() {
            Hlo::Concatenate { parts, axis: joined } if joined == axis => {
                parts.into_iter().all(|part| dims(part)[axis] % batch == 0)
            }
            Hlo::Slice { starts, strides, .. } => starts[axis] % batch == 0 && strides[axis] == 1,
            _ => false,
        };
        aligned && size % batch == 0
    }

    /// A reshape keeps the distance between rows in memory. The sizes start at the batch axis.
    fn reshaped(&self, inner: Option<i64>, from: &[i64], to: &[i64]) -> Option<Option<i64>> {
        let rows = self.prime.0;
        let [before, after] = [from, to].map(|dims| dims[1..].iter().product::<i64>());
        if before == 0 || after == 0 {
            return Some(None);
        }
        if inner.is_none() && after % before == 0 && (before * from[0]) % (after * to[0]) == 0 {
            return Some((to[0] == rows).then_some(1));
        }
        let distance = inner.unwrap_or(from[0] / rows) * before;
        let inner = distance / after;
        (distance % after == 0 && to[0] % (inner * rows) == 0).then_some(Some(inner))
    }
}
