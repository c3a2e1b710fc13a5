//! What the counters of a loop prove.
//!
//! A loop that counts from one constant to another needs no check on the indices that it makes from
//! its counters. Without those it hands the status on unchanged, so the next loop need not wait for it.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::matching::uniform;
use super::simplify;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::{self, Add, And, Convert, Less, Select, Sub};
use crate::ir::hlo::{Hlo, Opcode};
use crate::ir::{self, Block, Operation};
use crate::rewrite::remove_dead;

/// For integers of one element, the least and the most that each can be in a loop's body.
pub type Ranges<'c> = FxHashMap<ir::Value<'c>, RangeInclusive<i128>>;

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
        let (mut ranges, Loop { op, initial, body, .. }) = (of(b, &repeat)?, repeat);
        if ranges.is_empty() {
            continue;
        }
        for inner in body.walk() {
            infer(b, inner, &mut ranges)?;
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
pub fn of<'c>(b: &'c Builder<'c>, repeat: &Loop<'c>) -> Result<Ranges<'c>> {
    let &Loop { ref initial, condition, body, .. } = repeat;
    let (mut counters, mut steps) = (Vec::new(), None);
    // The body gives the flag for the next iteration as its first value.
    if condition.yielded().first() != condition.arguments().first() {
        return Ok(Ranges::default());
    }
    let tests = conditions(b.value(body.yielded()[0])?).into_iter().filter_map(comparison);
    let limits = Vec::from_iter(tests.filter_map(|(x, kind, limit)| (kind == Less).then_some((x, limit))));
    for (&initial, argument, next) in itertools::izip!(initial, body.arguments(), body.yielded()) {
        let next = b.value(next)?;
        let rises = |[x, one]: [Value; 2]| x.raw() == argument && integer(one) == Some(1);
        if let Some(first) = next.made_by(Add).filter(|&terms| rises(terms)).and_then(|_| integer(initial)) {
            let own =
                limits.iter().filter(|(tested, _)| *tested == next.raw()).map(|(_, limit)| limit - first);
            steps = own.filter(|&steps| steps > 0).chain(steps).min();
            counters.push((b.value(argument)?, first));
        }
    }
    let range = |(counter, first): (Value<'c>, i128)| {
        Some((counter.raw(), fit(counter, first..=first + steps? - 1)?))
    };
    Ok(counters.into_iter().filter_map(range).collect())
}

/// How often the body runs, if it runs at all and only its counters can end the loop after that.
pub fn exact_steps<'c>(b: &'c Builder<'c>, repeat: &Loop<'c>, counters: &Ranges<'c>) -> Option<i64> {
    let (body, range) = (repeat.body, counters.values().next()?);
    let at_start = conditions(repeat.initial[0]);
    let holds_throughout = |flag: Value<'c>| {
        let test = comparison(flag);
        let is_repeated = at_start
            .iter()
            .any(|&first| first.raw() == flag.raw() || test.is_some() && comparison(first) == test);
        let is_counted = || {
            let (x, _, limit) = test.filter(|&(_, kind, _)| kind == Less)?;
            let index = body.yielded().iter().position(|&next| next == x)?;
            Some(*counters.get(&body.arguments()[index])?.end() < limit)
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

/// Notes the range of the op's result, or replaces a comparison that ranges decide.
fn infer<'c>(b: &'c Builder<'c>, op: Operation<'c>, ranges: &mut Ranges<'c>) -> Result<()> {
    if !op.operands().iter().any(|operand| ranges.contains_key(operand)) {
        return Ok(());
    }
    let bounds = |x: Value<'c>| {
        ranges
            .get(&x.raw())
            .map(|range| (*range.start(), *range.end()))
            .or_else(|| integer(x).map(|x| (x, x)))
    };
    let Some(result) = b.result(op) else { return Ok(()) };
    let both = |x, y| bounds(x).zip(bounds(y));
    let difference = |x, y| both(x, y).map(|(x, y)| (x.0 - y.1, x.1 - y.0));
    let range = match result.view() {
        Hlo::Reshape(x) => bounds(x),
        Hlo::Elementwise { kind, operands } => match (kind, &operands[..]) {
            (Convert, &[x]) => bounds(x),
            (Add, &[x, y]) => both(x, y).map(|(x, y)| (x.0 + y.0, x.1 + y.1)),
            (Sub, &[x, y]) => difference(x, y),
            (Select, &[mask, yes, no]) => {
                uniform(mask).and_then(|choice| bounds(if choice.is_nonzero() { yes } else { no }))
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
    ranges
        .extend(range.and_then(|(least, most)| fit(result, least..=most)).map(|range| (result.raw(), range)));
    Ok(())
}

/// The answer of a comparison with zero, if it is the same from `least` to `most`.
fn decide(comparison: Elementwise, least: i128, most: i128) -> Option<bool> {
    let holds = |x: i128| comparison.holds(Some(x.cmp(&0)));
    (holds(least) == holds(most) && holds(least) == holds(0.clamp(least, most))).then(|| holds(least))
}
