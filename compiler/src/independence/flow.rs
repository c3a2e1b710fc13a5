//! How each value of a function with open sizes depends on the rows.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::Expr;

use super::axes;
use super::numbers::{self, Numbers};
use crate::builder::{Builder, OpenFunction};
use crate::ir::hlo::Elementwise::{And, Max, Min, Or};
use crate::ir::hlo::{Hlo, Opcode};
use crate::ir::{Block, Operation, Value};

#[derive(Clone, Default, PartialEq)]
struct Flow<'c> {
    /// Position `i` of the batch axis belongs to row `i / inner % rows`. None if there is no such axis,
    /// or the value is the same all along it.
    inner: Option<Expr>,
    numbers: Numbers,
    causes: Causes<'c>,
}

/// The ops through which a value depends on more than its own row.
#[derive(Clone, Copy, Default, PartialEq)]
struct Causes<'c> {
    /// It uses the number of rows.
    counted: Option<Operation<'c>>,
    /// It takes the least or the greatest over all rows, as a check does.
    pooled: Option<Operation<'c>>,
    /// It uses other rows in any other way.
    mixed: Option<Operation<'c>>,
}

impl Causes<'_> {
    fn or(self, other: Self) -> Self {
        Self {
            counted: self.counted.or(other.counted),
            pooled: self.pooled.or(other.pooled),
            mixed: self.mixed.or(other.mixed),
        }
    }
}

impl<'c> Flow<'c> {
    fn with(self, causes: Causes<'c>) -> Self {
        Self { causes: self.causes.or(causes), ..self }
    }
}

pub struct Flows<'a, 'c> {
    function: &'a OpenFunction<'c>,
    symbol: usize,
    flows: FxHashMap<Value<'c>, Flow<'c>>,
    /// These are the same in every call that passes its checks.
    assumed: FxHashSet<Value<'c>>,
    first_mixer: Option<Operation<'c>>,
}

/// The one value of two that may each be absent, unless they differ.
fn unify(a: Option<Expr>, b: Option<Expr>) -> Option<Option<Expr>> {
    (a.is_none() || b.is_none() || a == b).then_some(a.or(b))
}

fn is_multiple(size: &Expr, of: &Expr) -> bool {
    size.exact_div(of).is_some()
}

impl<'a, 'c> Flows<'a, 'c> {
    pub fn of(
        b: &'c Builder<'c>,
        function: &'a OpenFunction<'c>,
        symbol: usize,
        inputs: Vec<Value<'c>>,
        assumed: FxHashSet<Value<'c>>,
    ) -> Self {
        let mut all = Self { function, symbol, flows: FxHashMap::default(), assumed, first_mixer: None };
        for input in inputs {
            let inner = all.batch_axis(&function.sizes_of(input)).map(|(_, length)| length);
            all.flows.insert(input, Flow { inner, ..Flow::default() });
        }
        all.block(b.entry());
        all
    }

    /// The first op that mixes rows, even if its result is only checked.
    pub fn first_mixer(&self) -> Option<Operation<'c>> {
        self.first_mixer
    }

    /// The op that makes a value depend on the number of rows.
    pub fn counter(&self, value: Value<'c>) -> Option<Operation<'c>> {
        self.get(value).causes.counted
    }

    /// The op that makes a value depend on the least or the greatest over all rows.
    pub fn pooler(&self, value: Value<'c>) -> Option<Operation<'c>> {
        self.get(value).causes.pooled
    }

    /// The axis on which a value has one row after the other, or the op that mixes them.
    pub fn in_order(&self, value: Value<'c>) -> Result<Option<usize>, Operation<'c>> {
        let (flow, found) = (self.get(value), self.batch_axis(&self.function.sizes_of(value)));
        let interleaved = found.as_ref().zip(flow.inner).is_some_and(|((_, length), inner)| *length != inner);
        let placed = value.producer().filter(|_| interleaved || flow.numbers != Numbers::NONE);
        flow.causes.mixed.or(flow.causes.pooled).or(placed).map_or(Ok(found.map(|(axis, _)| axis)), Err)
    }

    fn rows(&self) -> Expr {
        Expr::symbol(self.symbol)
    }

    fn counts(&self, size: &Expr) -> bool {
        size.symbols().contains(&self.symbol)
    }

    /// The first axis that holds rows, and how many of its positions each row has.
    fn batch_axis(&self, sizes: &[Expr]) -> Option<(usize, Expr)> {
        let mut open = sizes.iter().enumerate().filter(|(_, size)| self.counts(size));
        open.find_map(|(axis, size)| Some((axis, size.exact_div(&self.rows())?)))
    }

    fn get(&self, value: Value<'c>) -> Flow<'c> {
        self.flows.get(&value).filter(|_| !self.assumed.contains(&value)).cloned().unwrap_or_default()
    }

    fn mix(&mut self, causes: Causes<'c>, op: Operation<'c>) -> Flow<'c> {
        self.first_mixer.get_or_insert(op);
        Flow::default().with(causes).with(Causes { mixed: Some(op), ..Causes::default() })
    }

    /// Follows a block's ops, and returns what it yields.
    fn block(&mut self, block: Block<'c>) -> Vec<Flow<'c>> {
        let mut ops = block.operations();
        let yielded = ops.pop().map(Operation::operands).unwrap_or_default();
        for op in ops {
            let operands = op.operands().into_iter().map(|value| self.get(value)).collect_vec();
            let results = match op.view() {
                Hlo::While { condition, body, .. } => self.repeat(op, operands, condition, body),
                Hlo::Case { branches, .. } => self.branch(op, operands[0].causes, &branches),
                Hlo::Barrier(_) => operands,
                _ => vec![self.step(op, &operands); op.results().len()],
            };
            self.flows.extend(op.results().into_iter().zip(results));
        }
        yielded.into_iter().map(|value| self.get(value)).collect()
    }

    fn join(&mut self, op: Operation<'c>, a: Vec<Flow<'c>>, b: Vec<Flow<'c>>) -> Vec<Flow<'c>> {
        let join = |(a, b): (Flow<'c>, Flow<'c>)| match (unify(a.inner, b.inner), a.causes.or(b.causes)) {
            (Some(inner), causes) if a.numbers == b.numbers && causes.mixed.is_none() => {
                Flow { inner, numbers: a.numbers, causes }
            }
            (_, causes) => self.mix(causes, op),
        };
        a.into_iter().zip(b).map(join).collect()
    }

    fn branch(&mut self, op: Operation<'c>, index: Causes<'c>, branches: &[Block<'c>]) -> Vec<Flow<'c>> {
        let yields = branches.iter().map(|&branch| self.block(branch)).collect_vec();
        let joined = yields.into_iter().reduce(|a, b| self.join(op, a, b)).unwrap_or_default();
        joined.into_iter().map(|flow| flow.with(index)).collect()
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
            body.arguments().iter().map(|value| self.flows.get(value).cloned()).collect();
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
        carried.into_iter().map(|flow| flow.with(again.causes)).collect()
    }

    fn step(&mut self, op: Operation<'c>, flows: &[Flow<'c>]) -> Flow<'c> {
        let given = flows.iter().map(|flow| flow.numbers).collect_vec();
        // What row numbers are compared with has no bearing, or else the comparison mixes rows.
        let checks_range =
            op.elementwise().is_some_and(|kind| kind.is_comparison()) && given[0] != Numbers::NONE;
        let sources = if checks_range { &flows[..1] } else { flows };
        let own = Causes { counted: self.uses_count(op).then_some(op), ..Causes::default() };
        let causes = sources.iter().fold(Causes::default(), |all, flow| all.or(flow.causes)).or(own);
        let found =
            numbers::of_result(self.function, self.symbol, op, &given).filter(|_| causes.mixed.is_none());
        match found.map(|found| (found, self.inner(op, flows, &given))) {
            Some((numbers, Some(inner))) => Flow { inner, numbers, causes },
            Some((_, None)) if self.pools(op) => {
                Flow::default().with(causes).with(Causes { pooled: Some(op), ..Causes::default() })
            }
            _ => self.mix(causes, op),
        }
    }

    fn result_sizes(&self, op: Operation<'c>) -> Vec<Expr> {
        op.results().first().map(|&result| self.function.sizes_of(result)).unwrap_or_default()
    }

    /// Whether the number of rows is in an attribute or a size, other than for the batch axis.
    fn uses_count(&self, op: Operation<'c>) -> bool {
        let off_the_batch_axis = |numbers: &[Expr], sizes: &[Expr]| {
            let batch = self.batch_axis(sizes).map(|(axis, _)| axis);
            numbers.iter().enumerate().any(|(axis, number)| Some(axis) != batch && self.counts(number))
        };
        let operand = op.operands().first().map(|&it| self.function.sizes_of(it)).unwrap_or_default();
        let (result, inside) = (self.result_sizes(op), op.regions().into_iter().flat_map(Block::walk));
        self.function.details.get(&op).is_some_and(|details| off_the_batch_axis(details, &operand))
            || off_the_batch_axis(&result, &result)
            || inside.into_iter().any(|inner| self.uses_count(inner))
    }

    /// Whether the op takes the least or the greatest over all rows.
    fn pools(&self, op: Operation<'c>) -> bool {
        matches!(op.view(), Hlo::Reduce { combine, .. } if matches!(combine.sole_op(), Some(And | Or | Min | Max)))
            && self.batch_axis(&self.result_sizes(op)).is_none()
    }

    /// The result's [`Flow::inner`], unless the op mixes rows.
    fn inner(&self, op: Operation<'c>, flows: &[Flow<'c>], numbers: &[Numbers]) -> Option<Option<Expr>> {
        let operands = op.operands().into_iter().map(|it| self.function.sizes_of(it)).collect_vec();
        let (result, mut inner, mut is_fed) = (self.result_sizes(op), None, false);
        let to = self.batch_axis(&result);
        if let Some((to, length)) = &to {
            (self.batch_axis(&result[to + 1..]).is_none() && !self.counts(length)).then_some(())?;
        }
        for (index, (operand, flow)) in operands.iter().zip(flows).enumerate() {
            let Some((from, _)) = self.batch_axis(operand) else { continue };
            let to = to.as_ref()?.0;
            // Only an input can have rows on two axes and not be mixed already.
            self.batch_axis(&operand[from + 1..]).is_none().then_some(())?;
            if op.is(Opcode::Reshape) {
                return self.reshaped(flow.inner.clone(), &operand[from..], &result[to..]);
            }
            (axes::destination(op, (index, from), &operands, numbers)? == to).then_some(())?;
            if operand[from] != result[to] {
                let batch = flow.inner.as_ref()?.times(&self.rows())?;
                (is_multiple(&result[to], &batch) && self.starts_at_batches(op, from, &batch))
                    .then_some(())?;
            }
            (inner, is_fed) = (unify(inner, flow.inner.clone())?, true);
        }
        let Some((_, length)) = to else { return Some(None) };
        let repeats = matches!(op.opcode(), Some(Opcode::Broadcast | Opcode::Iota | Opcode::Constant));
        (is_fed || repeats).then_some(inner.or((length.as_constant() == Some(1)).then_some(length)))
    }

    /// Whether the op stacks whole batches on the batch axis, or takes some from such a stack.
    fn starts_at_batches(&self, op: Operation<'c>, axis: usize, batch: &Expr) -> bool {
        match op.view() {
            Hlo::Concatenate { parts, axis: joined } if joined == axis => {
                parts.into_iter().all(|part| is_multiple(&self.function.sizes_of(part)[axis], batch))
            }
            Hlo::Slice { starts, strides, .. } => {
                let start =
                    self.function.details.get(&op).map_or(starts[axis].into(), |all| all[axis].clone());
                is_multiple(&start, batch) && strides[axis] == 1
            }
            _ => false,
        }
    }

    /// A reshape keeps the distance between rows in memory. The sizes start at the batch axis.
    fn reshaped(&self, inner: Option<Expr>, from: &[Expr], to: &[Expr]) -> Option<Option<Expr>> {
        let product = |sizes: &[Expr]| sizes.iter().try_fold(Expr::from(1), |all, size| all.times(size));
        let (rows, before, after) = (self.rows(), product(&from[1..])?, product(&to[1..])?);
        if [&before, &after].iter().any(|size| size.as_constant() == Some(0)) {
            return Some(None);
        }
        if inner.is_none() && is_multiple(&after, &before) && is_multiple(&product(from)?, &product(to)?) {
            return Some((to[0] == rows).then(|| 1.into()));
        }
        let inner = inner.or(from[0].exact_div(&rows))?.times(&before)?.exact_div(&after)?;
        is_multiple(&to[0], &inner.times(&rows)?).then_some(Some(inner))
    }
}
