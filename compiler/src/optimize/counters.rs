//! What the counters of a loop prove.
//!
//! A loop that counts from one constant to another needs no check on the indices that it makes from
//! its counters. Without those it hands the status on unchanged, so the next loop need not wait for it.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::matching::{direction, made_by, producer, uniform};
use super::simplify;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::{self, Cursor, Operation};
use crate::rewrite::{self, operands, result};

/// For integers of one element, the least and the most that each can be in a loop's body.
pub type Ranges<'c> = FxHashMap<ir::Value<'c>, RangeInclusive<i128>>;

pub fn run<'c>(b: &'c Builder<'c>) -> Result<()> {
    for op in b.entry().walk().into_iter().filter(|op| op.name() == "stablehlo.while") {
        let (body, mut ranges) = (op.regions()[1], of(b, op)?);
        if ranges.is_empty() {
            continue;
        }
        for inner in body.walk() {
            infer(b, inner, &mut ranges)?;
        }
        rewrite::apply(b, body, &[simplify::decided_logic, simplify::decided_select])?;
        for (index, (argument, next)) in body.arguments().into_iter().zip(body.yielded()).enumerate() {
            if argument == next {
                argument.replace_with(op.operands()[index]);
                op.results()[index].replace_with(op.operands()[index]);
            }
        }
    }
    b.drop_assumptions();
    Ok(())
}

/// The arguments of a loop's body that start at a constant and rise by one, if one has a limit.
pub fn of<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Ranges<'c>> {
    let (condition, body) = (op.regions()[0], op.regions()[1]);
    let (mut counters, mut steps) = (Vec::new(), None);
    // The body gives the flag for the next iteration as its first value.
    if condition.yielded().first() != condition.arguments().first() {
        return Ok(Ranges::default());
    }
    let tests = conditions(b.value(body.yielded()[0])?).into_iter().filter_map(comparison);
    let limits =
        Vec::from_iter(tests.filter_map(|(x, direction, limit)| (direction == "LT").then_some((x, limit))));
    for (initial, argument, next) in itertools::izip!(op.operands(), body.arguments(), body.yielded()) {
        let (initial, next) = (b.value(initial)?, b.value(next)?);
        let rises = |[x, one]: [Value; 2]| x.raw() == argument && integer(one) == Some(1);
        if let Some(first) = made_by(next, "add").filter(|&terms| rises(terms)).and_then(|_| integer(initial))
        {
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
pub fn exact_steps<'c>(b: &'c Builder<'c>, op: Operation<'c>, counters: &Ranges<'c>) -> Option<i64> {
    let (body, range) = (op.regions()[1], counters.values().next()?);
    let at_start = conditions(b.value(op.operands()[0]).ok()?);
    let holds_throughout = |flag: Value<'c>| {
        let test = comparison(flag);
        let is_repeated = at_start
            .iter()
            .any(|&first| first.raw() == flag.raw() || test.is_some() && comparison(first) == test);
        let is_counted = || {
            let (x, _, limit) = test.clone().filter(|(_, direction, _)| direction == "LT")?;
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
            made_by::<3>(flag, "select").filter(|&[.., no]| uniform(no).is_some_and(|no| !no.is_nonzero()));
        match made_by::<2>(flag, "and").or(choice.map(|[mask, yes, _]| [mask, yes])) {
            Some(both) => pending.extend(both),
            None => found.push(flag),
        }
    }
    [found, pending].concat()
}

/// The parts of a comparison with an integer constant, as in `x LT 3`.
fn comparison<'c>(flag: Value<'c>) -> Option<(ir::Value<'c>, String, i128)> {
    let [x, constant] = made_by(flag, "compare")?;
    Some((x.raw(), direction(producer(flag, "compare")?)?, integer(constant)?))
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
    let both = || operands(b, op).ok().and_then(|[x, y]| bounds(x).zip(bounds(y)));
    let range = match op.name().trim_start_matches("stablehlo.") {
        "convert" | "reshape" => bounds(operands::<1>(b, op)?[0]),
        "add" => both().map(|(x, y)| (x.0 + y.0, x.1 + y.1)),
        "subtract" => both().map(|(x, y)| (x.0 - y.1, x.1 - y.0)),
        "select" => {
            let [mask, yes, no] = operands(b, op)?;
            uniform(mask).and_then(|choice| bounds(if choice.is_nonzero() { yes } else { no }))
        }
        "compare" => {
            if let Some(answer) = both().and_then(|(x, y)| decide(&direction(op)?, x.0 - y.1, x.1 - y.0)) {
                let old = result(b, op)?;
                b.set_cursor(Cursor::Before(op));
                b.set_location(op.location());
                old.raw().replace_with(b.full(old.dtype(), old.dims(), answer)?.raw());
            }
            None
        }
        _ => None,
    };
    if let Some((least, most)) = range {
        let value = result(b, op)?;
        ranges.extend(fit(value, least..=most).map(|range| (value.raw(), range)));
    }
    Ok(())
}

/// The answer of a comparison with zero, if it is the same from `least` to `most`.
fn decide(direction: &str, least: i128, most: i128) -> Option<bool> {
    let holds = |x: i128| match direction {
        "LT" => x < 0,
        "LE" => x <= 0,
        "GT" => x > 0,
        "GE" => x >= 0,
        "EQ" => x == 0,
        _ => x != 0,
    };
    (holds(least) == holds(most) && holds(least) == holds(0.clamp(least, most))).then(|| holds(least))
}
