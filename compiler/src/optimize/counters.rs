//! What the counters of a loop prove.
//!
//! A loop that counts from a constant to a constant or an open size needs no check on the indices that it makes from
//! its counters. Without those it hands the status on unchanged, so the next loop need not wait for it.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use tf2hlo_tensor::DType;

use super::masks::Length;
use super::matching::uniform;
use super::simplify;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::{self, Add, And, Convert, Less, Max, Min, Select, Sub};
use crate::ir::hlo::{Hlo, Opcode};
use crate::ir::{self, Block, Operation};
use crate::rewrite::remove_dead;

/// What is known of integers of one element in a loop's body.
#[derive(Default)]
pub struct Counters<'c> {
    /// The least and the most that each can be.
    pub ranges: FxHashMap<ir::Value<'c>, RangeInclusive<i128>>,
    /// The number of steps, if it is open.
    open_steps: Option<Limit<'c>>,
    /// By how much each can exceed the open size that ends the loop.
    excess: FxHashMap<ir::Value<'c>, i128>,
}

/// A constant, or an open size plus a constant.
#[derive(Clone, Copy)]
struct Limit<'c> {
    size: Option<Value<'c>>,
    offset: i128,
    /// The least and the most of the sum.
    bounds: (i128, i128),
}

impl<'c> Limit<'c> {
    fn of(value: Value<'c>) -> Option<Self> {
        (value.count() == 1).then(|| Self::of_element(value, 0, 12))?
    }

    fn of_element(value: Value<'c>, index: i64, budget: usize) -> Option<Self> {
        if let Some(number) = integer(value) {
            return Some(Self { size: None, offset: number, bounds: (number, number) });
        }
        let inner = |x, index| Self::of_element(x, index, budget.checked_sub(1)?);
        let found = match value.view() {
            _ if value.rank() > 1 => None,
            Hlo::Reshape(x) => inner(x, index),
            Hlo::Slice { operand, starts, strides, .. } => {
                inner(operand, starts.first()? + index * strides[0])
            }
            Hlo::Concatenate { parts, .. } if parts.iter().all(|part| part.count() == 1) => {
                inner(parts[index as usize], 0)
            }
            Hlo::Elementwise { kind, operands } => match (kind, &operands[..]) {
                (Convert, &[x]) => inner(x, index),
                (Add, &[x, y]) => Some(inner(x, index)?.plus(integer(y)?)),
                (Sub, &[x, y]) => Some(inner(x, index)?.plus(-integer(y)?)),
                // This is how the padding pass writes a size.
                (Max, &[x, least]) if value.rank() == 0 => {
                    let (least, most) = (integer(least)?, integer(x.made_by::<2>(Min)?[1])?);
                    Some(Self { size: Some(value), offset: 0, bounds: (least, most.max(least)) })
                }
                _ => None,
            },
            _ => None,
        };
        found.filter(|it| fit(value, it.bounds.0..=it.bounds.1).is_some())
    }

    fn plus(self, more: i128) -> Self {
        Self { offset: self.offset + more, bounds: (self.bounds.0 + more, self.bounds.1 + more), ..self }
    }

    fn has_size_of(self, other: Self) -> bool {
        self.size.map(Value::raw) == other.size.map(Value::raw)
    }
}

impl<'c> Counters<'c> {
    /// The number of steps that the counters allow. It is computed at the builder's cursor.
    pub fn steps(&self) -> Option<Length<'c>> {
        let range = self.ranges.values().next()?;
        let most = i32::try_from(range.end() - range.start() + 1).ok()?;
        match self.open_steps {
            Some(Limit { size: Some(size), offset, .. }) => {
                Some(Length::open((size + i64::try_from(offset).ok()?).max(0).convert(DType::I32)))
            }
            _ => Some(Length::fixed(most.into())),
        }
    }

    fn bounds(&self, x: Value<'c>) -> Option<(i128, i128)> {
        let range = self.ranges.get(&x.raw()).map(|range| (*range.start(), *range.end()));
        range.or_else(|| Some(Limit::of(x)?.bounds))
    }

    /// The least and the most of `x - y`.
    fn difference(&self, x: Value<'c>, y: Value<'c>) -> Option<(i128, i128)> {
        let most = |x: Value<'c>, y: Value<'c>| {
            let by_size = || {
                let (excess, steps) = (self.excess.get(&x.raw())?, self.open_steps?);
                Some(excess - Limit::of(y).filter(|limit| limit.has_size_of(steps))?.offset)
            };
            Some((self.bounds(x)?.1 - self.bounds(y)?.0).min(by_size().unwrap_or(i128::MAX)))
        };
        Some((-most(y, x)?, most(x, y)?))
    }
}

/// A `while` op.
pub struct Loop<'c> {
    pub op: Operation<'c>,
    pub initial: Vec<Value<'c>>,
    condition: Block<'c>,
    pub body: Block<'c>,
}

/// Every loop, with inner ones first.
pub fn loops<'c>(b: &'c Builder<'c>) -> impl Iterator<Item = Loop<'c>> {
    b.entry().walk().into_iter().filter(|op| op.is(Opcode::While)).filter_map(|op| match b.view(op) {
        Hlo::While { initial, condition, body } if !initial.is_empty() => {
            Some(Loop { op, initial, condition, body })
        }
        _ => None,
    })
}

pub fn fold<'c>(b: &'c Builder<'c>) -> Result<()> {
    for repeat in loops(b) {
        let (mut counters, Loop { op, initial, body, .. }) = (of(b, &repeat)?, repeat);
        if counters.ranges.is_empty() {
            continue;
        }
        for inner in body.walk() {
            infer(b, inner, &mut counters)?;
        }
        simplify::fold_logic(b, body)?;
        for (index, (argument, next)) in body.arguments().into_iter().zip(body.yielded()).enumerate() {
            if argument == next {
                argument.replace_with(initial[index].raw());
                op.results()[index].replace_with(initial[index].raw());
            }
        }
    }
    remove_dead(b.entry());
    b.drop_assumptions();
    Ok(())
}

/// The arguments of a loop's body that start at a constant and rise by one, if one has a limit.
pub fn of<'c>(b: &'c Builder<'c>, repeat: &Loop<'c>) -> Result<Counters<'c>> {
    let &Loop { ref initial, condition, body, .. } = repeat;
    let (mut counters, mut counts) = (Vec::new(), Vec::new());
    // The body gives the flag for the next iteration as its first value.
    if condition.yielded().first() != condition.arguments().first() {
        return Ok(Counters::default());
    }
    let [at_start, at_end] = [initial[0], b.value(body.yielded()[0])?].map(|flag| {
        let tests = conditions(flag).into_iter().filter_map(|test| test.made_by(Less));
        Vec::from_iter(tests.filter_map(|[x, limit]| Some((x, Limit::of(limit)?))))
    });
    // The first step is within the limit if there is sure to be one, or if the loop tests for that.
    let covers_first = |steps: &Limit<'c>| {
        let is_tested = |&(x, limit): &(Value<'c>, Limit<'c>)| {
            limit.has_size_of(*steps) && integer(x).is_some_and(|x| limit.offset - x <= steps.offset)
        };
        steps.bounds.0 > 0 || steps.bounds.1 > 0 && at_start.iter().any(is_tested)
    };
    let is_steady = |steps: &Limit<'c>| steps.size.is_none_or(|size| !body.encloses(size.raw().block()));
    for (&initial, argument, next) in itertools::izip!(initial, body.arguments(), body.yielded()) {
        let next = b.value(next)?;
        let rises = |[x, one]: [Value; 2]| x.raw() == argument && integer(one) == Some(1);
        if let Some(first) = next.made_by(Add).filter(|&terms| rises(terms)).and_then(|_| integer(initial)) {
            let own = at_end.iter().filter(|(tested, _)| tested.raw() == next.raw());
            counts.extend(own.map(|(_, limit)| limit.plus(-first)).filter(is_steady).filter(covers_first));
            counters.push((b.value(argument)?, first));
        }
    }
    let Some(steps) = counts.into_iter().min_by_key(|steps| (steps.bounds.1, steps.bounds.0)) else {
        return Ok(Counters::default());
    };
    let mut found = Counters { open_steps: steps.size.map(|_| steps), ..Counters::default() };
    for (counter, first) in counters {
        if let Some(range) = fit(counter, first..=first + steps.bounds.1 - 1) {
            found.ranges.insert(counter.raw(), range);
            found.excess.insert(counter.raw(), first + steps.offset - 1);
        }
    }
    Ok(found)
}

/// How often the body runs at the capacities, if it runs at all and only its counters can end the loop after that.
pub fn exact_steps<'c>(b: &'c Builder<'c>, repeat: &Loop<'c>, counters: &Counters<'c>) -> Option<i64> {
    let (body, range) = (repeat.body, counters.ranges.values().next()?);
    let at_start = conditions(repeat.initial[0]);
    let holds_throughout = |flag: Value<'c>| {
        let test = comparison(flag);
        let is_repeated = at_start
            .iter()
            .any(|&first| first.raw() == flag.raw() || test.is_some() && comparison(first) == test);
        let is_counted = || {
            let [x, limit] = flag.made_by(Less)?;
            let index = body.yielded().iter().position(|&next| next == x.raw())?;
            Limit::of(limit)?;
            Some(counters.difference(b.value(body.arguments()[index]).ok()?, limit)?.1 < 0)
        };
        is_repeated || is_counted() == Some(true) || uniform(flag).is_some_and(|flag| flag.is_nonzero())
    };
    let is_exact = conditions(b.value(body.yielded()[0]).ok()?).into_iter().all(holds_throughout);
    (range.end() - range.start() + 1).try_into().ok().filter(|_| is_exact)
}

/// Flags that all hold just when `flag` does.
fn conditions(flag: Value) -> Vec<Value> {
    let (mut pending, mut found) = (vec![flag], Vec::new());
    // A flag whose parts are shared many times over is not followed to the end.
    for _ in 0..64 {
        let Some(flag) = pending.pop() else { break };
        let choice =
            flag.made_by::<3>(Select).filter(|&[.., no]| uniform(no).is_some_and(|no| !no.is_nonzero()));
        match flag.made_by::<2>(And).or(choice.map(|[mask, yes, _]| [mask, yes])) {
            Some(both) => pending.extend(both),
            None => found.push(flag),
        }
    }
    [found, pending].concat()
}

/// The parts of a comparison with an integer constant, as in `x < 3`.
fn comparison<'c>(flag: Value<'c>) -> Option<(ir::Value<'c>, Elementwise, i128)> {
    match flag.view() {
        Hlo::Elementwise { kind, operands } if kind.is_comparison() => {
            Some((operands[0].raw(), kind, integer(operands[1])?))
        }
        _ => None,
    }
}

fn integer(value: Value) -> Option<i128> {
    (value.dtype().is_integer() && value.count() == 1).then(|| uniform(value))?.map(|x| x.to_i128())
}

/// The range, if `value` has an integer type that holds it without wrapping.
fn fit(value: Value, range: RangeInclusive<i128>) -> Option<RangeInclusive<i128>> {
    let (least, most) = value.dtype().integer_range()?;
    (least <= *range.start() && *range.end() <= most).then_some(range)
}

/// Notes the range of the op's result, or replaces a comparison or a minimum that ranges decide.
fn infer<'c>(b: &'c Builder<'c>, op: Operation<'c>, counters: &mut Counters<'c>) -> Result<()> {
    if !op.operands().iter().any(|operand| counters.ranges.contains_key(operand)) {
        return Ok(());
    }
    let bounds = |x| counters.bounds(x);
    let Some(result) = b.result(op) else { return Ok(()) };
    let both = |x, y| bounds(x).zip(bounds(y));
    let difference = |x, y| counters.difference(x, y);
    let range = match result.view() {
        Hlo::Reshape(x) => bounds(x),
        Hlo::Elementwise { kind, operands } => match (kind, &operands[..]) {
            (Convert, &[x]) => bounds(x),
            (Add, &[x, y]) => both(x, y).map(|(x, y)| (x.0 + y.0, x.1 + y.1)),
            (Sub, &[x, y]) => difference(x, y),
            (Select, &[mask, yes, no]) => {
                uniform(mask).inspect(|choice| {
                    result.raw().replace_with(if choice.is_nonzero() { yes } else { no }.raw())
                });
                None
            }
            (Min, &[x, y]) => {
                difference(x, y)
                    .filter(|&(_, most)| most <= 0)
                    .inspect(|_| result.raw().replace_with(x.raw()));
                None
            }
            (_, &[x, y]) if kind.is_comparison() => {
                if let Some(answer) = difference(x, y).and_then(|(least, most)| decide(kind, least, most)) {
                    b.build_before(op);
                    result.raw().replace_with(b.full(result.dtype(), result.dims(), answer)?.raw());
                }
                None
            }
            _ => None,
        },
        _ => None,
    };
    let Some(range) = range.and_then(|(least, most)| fit(result, least..=most)) else { return Ok(()) };
    // Adding a constant moves the excess as far as the range.
    let (operands, end) = (op.operands(), *range.end());
    if operands.get(1).is_none_or(|&y| b.value(y).ok().and_then(integer).is_some())
        && let (Some(excess), Some(own)) =
            (counters.excess.get(&operands[0]), counters.ranges.get(&operands[0]))
    {
        counters.excess.insert(result.raw(), excess + end - own.end());
    }
    counters.ranges.insert(result.raw(), range);
    Ok(())
}

/// The answer of a comparison with zero, if it is the same from `least` to `most`.
fn decide(comparison: Elementwise, least: i128, most: i128) -> Option<bool> {
    let holds = |x: i128| comparison.holds(Some(x.cmp(&0)));
    (holds(least) == holds(most) && holds(least) == holds(0.clamp(least, most))).then(|| holds(least))
}
