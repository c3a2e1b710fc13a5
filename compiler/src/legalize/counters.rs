//! How far the integers of a loop count, where open sizes decide how often it runs.
//!
//! With fixed sizes, the evaluator finds that by running the loop. Here it is read from the body, so that
//! a list which grows by one element for each position of an input pins no size.

use tf2hlo_tensor::DType;

use crate::builder::{Size, Value};
use crate::ir::Block;
use crate::ir::hlo::Elementwise::{Add, And, Less, Max, Select};
use crate::ir::hlo::Hlo;

/// The deepest that the ops behind one value are followed.
const MAX_DEPTH: usize = 8;

/// A value of the body is at most the greatest of these terms. Each is a size, added to the carried value
/// with that index if there is one.
struct Bound<'c> {
    terms: Vec<(Option<usize>, Size<'c>)>,
    is_exact: bool,
}

/// A loop that runs at least once. Its first carried value says whether it goes on.
pub(super) struct Counters<'a, 'c> {
    body: Block<'c>,
    start: &'a [Value<'c>],
    end: &'a [Value<'c>],
    /// The most iterations, and whether there are just so many.
    trips: (Size<'c>, bool),
}

impl<'a, 'c> Counters<'a, 'c> {
    /// `start` is what the loop starts with, and `end` what its body yields.
    pub fn of(body: Block<'c>, start: &'a [Value<'c>], end: &'a [Value<'c>]) -> Option<Self> {
        let runs = start[0].builder().is_open() && start[0].decided().is_some_and(|flag| flag.bytes() != [0]);
        let counters = runs.then_some(Self { body, start, end, trips: (1.into(), false) })?;
        let (mut tests, mut limits, mut is_exact) = (vec![(end[0], MAX_DEPTH)], Vec::new(), true);
        while let Some((test, depth)) = tests.pop() {
            let is = |x: Value<'c>, flag: i64| only_size(x).is_some_and(|x| x.is(flag));
            let by_select = || test.made_by(Select).filter(|&[_, _, no]| is(no, 0)).map(|[a, b, _]| [a, b]);
            match test.made_by(And).or_else(by_select) {
                _ if is(test, 1) => {}
                Some(both) if depth > 0 => tests.extend(both.map(|test| (test, depth - 1))),
                _ => match counters.trips_allowed(test) {
                    Some(limit) => limits.push(limit),
                    None => is_exact = false,
                },
            }
        }
        let trips = limits.into_iter().reduce(Size::min).filter(|trips| trips.constant().is_none())?;
        Some(Self { trips: (trips, is_exact), ..counters })
    }

    /// The iterations until a test of the form `counter + offset < size` fails.
    fn trips_allowed(&self, test: Value<'c>) -> Option<Size<'c>> {
        let [counted, limit] = test.made_by(Less)?;
        let ((Some(index), offset), (None, limit)) = (self.term(counted)?, self.term(limit)?) else {
            return None;
        };
        let (first, step) = self.counter(index)?;
        Some((limit - first - offset).div_ceil(step).max(0) + 1)
    }

    /// The first value and the step of what grows by the same in each iteration.
    fn counter(&self, index: usize) -> Option<(Size<'c>, i64)> {
        let (from, step) = self.term(self.end[index])?;
        let step = step.constant().filter(|&step| step > 0 && from == Some(index))?;
        Some((only_size(self.start[index])?, step))
    }

    /// The one term that a value equals.
    fn term(&self, x: Value<'c>) -> Option<(Option<usize>, Size<'c>)> {
        let Bound { terms, is_exact } = self.bound(x, MAX_DEPTH)?;
        let greater = |(a, m): (_, Size<'c>), (b, n)| (a == b).then(|| (a, m.max(n)));
        terms.iter().copied().try_fold(*terms.first()?, greater).filter(|_| is_exact)
    }

    fn bound(&self, x: Value<'c>, depth: usize) -> Option<Bound<'c>> {
        let depth = depth.checked_sub(1).filter(|_| x.rank() == 0 && x.dtype() == DType::I32)?;
        let exactly = |term| Some(Bound { terms: vec![term], is_exact: true });
        let greatest = |all: Vec<Value<'c>>, is_exact: bool| {
            let all: Vec<_> = all.into_iter().map(|x| self.bound(x, depth)).collect::<Option<_>>()?;
            let is_exact = is_exact && all.iter().all(|bound| bound.is_exact);
            Some(Bound { terms: all.into_iter().flat_map(|bound| bound.terms).collect(), is_exact })
        };
        if let Some(size) = only_size(x) {
            return exactly((None, size));
        }
        let index = x.raw().index();
        match x.view() {
            _ if x.producer().is_none() && x.raw().block() == self.body => {
                let is_kept = self.end[index].raw() == x.raw();
                exactly(if is_kept { (None, only_size(self.start[index])?) } else { (Some(index), 0.into()) })
            }
            Hlo::Elementwise { kind: Add, operands } => {
                let (mut sum, added) = (self.bound(operands[0], depth)?, only_size(operands[1])?);
                sum.terms.iter_mut().for_each(|(_, offset)| *offset = *offset + added);
                // A negative term could wrap around to the greatest integer.
                (added.bounds()[0] >= 0).then_some(sum)
            }
            Hlo::Elementwise { kind: Max, operands } => greatest(operands, true),
            Hlo::Elementwise { kind: Select, operands } => greatest(operands[1..].to_vec(), false),
            Hlo::Case { branches, .. } => {
                let yielded = branches.iter().map(|branch| x.builder().value(branch.yielded()[index]).ok());
                greatest(yielded.collect::<Option<_>>()?, false)
            }
            _ => None,
        }
    }

    /// A bound on a result, if what it is made from starts at sizes and grows by sizes.
    pub fn at_most(&self, index: usize) -> Option<Size<'c>> {
        let (mut sources, mut first, mut step) = (vec![index], Size::from(0), Size::from(0));
        for next in 0.. {
            let Some(&source) = sources.get(next) else { break };
            first = first.max(only_size(self.start[source])?);
            for (from, offset) in self.bound(self.end[source], MAX_DEPTH)?.terms {
                let greatest = if from.is_some() { &mut step } else { &mut first };
                *greatest = offset.max(*greatest);
                sources.extend(from.filter(|from| !sources.contains(from)));
            }
        }
        Some(first + self.trips.0 * step)
    }

    /// A result that is a counter, or the greatest of its own first value and some counters.
    pub fn exactly(&self, index: usize) -> Option<Size<'c>> {
        let (trips, has_exact_trips) = self.trips;
        let bound =
            self.bound(self.end[index], MAX_DEPTH).filter(|bound| bound.is_exact && has_exact_trips)?;
        let last =
            |(from, offset): (Option<usize>, Size<'c>)| match from.map(|from| (from, self.counter(from))) {
                None => Some(offset),
                Some((_, Some((first, step)))) => Some(first + (trips - 1) * step + offset),
                Some((from, None)) => only_size(self.start[index]).filter(|_| from == index && offset.is(0)),
            };
        let all: Vec<_> = bound.terms.into_iter().map(last).collect::<Option<_>>()?;
        all.into_iter().reduce(Size::max).filter(|&last| last <= i64::from(i32::MAX))
    }
}

fn only_size(x: Value<'_>) -> Option<Size<'_>> {
    x.known_sizes().filter(|_| x.rank() == 0)?.pop()
}
