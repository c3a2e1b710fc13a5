//! Following the number of rows, `n`, from Shape to the ops that use it.
//!
//! Invariant: in a tensor that is followed, an element that the prime divides is `k * n`, and any
//! other is the same for all `n`. An op that would break this, or that uses such a tensor as
//! anything but a shape, is a leak.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashSet;
use tf2hlo_host::op_table::{Facts, OnSizes};

use super::{Contents, Item, Job, OpTable};
use crate::builder::Value;
use crate::ir::hlo::Opcode;
use crate::ir::{self, Attr, Block, Operation};
use crate::registry;

/// Large enough that few sizes which a model computes are multiples of it by chance.
const LEAST_PRIME: i64 = 1009;

/// A shape is no longer than this.
const LONGEST: i64 = 256;

/// The number of rows that the signature is lowered for in the proof that they are independent: a prime
/// that divides no size or constant of the model.
#[derive(Clone, Copy)]
pub struct PrimeBatch(pub i64);

impl PrimeBatch {
    pub fn new(job: &Job, capacity: i64) -> Self {
        let mut numbers: FxHashSet<i64> = FxHashSet::default();
        let variables = job.resources.values().filter_map(|contents| match contents {
            Contents::Variable(value) => Some(value),
            _ => None,
        });
        numbers.extend(job.constants.values().chain(variables).flat_map(|value| value.dims()));
        numbers.extend(job.inputs.iter().flatten().flat_map(|(_, ty)| &ty.dims));
        for op in job.module.body.walk() {
            let (value, dims) = match op.attr("value") {
                Some(Attr::Dense(value)) => (value.clone(), value.dims().to_vec()),
                Some(Attr::Splat(value, dims)) => (value, dims),
                _ => continue,
            };
            numbers.extend(dims.into_iter().chain(value.scalars().map(|x| x.to_f64() as i64)));
        }
        let mut prime = Self(LEAST_PRIME.max(capacity + 1));
        while !prime.is_prime() || numbers.iter().any(|&number| prime.divides(number)) {
            prime.0 += 1;
        }
        prime
    }

    fn is_prime(self) -> bool {
        (2..=self.0.isqrt()).all(|factor| self.0 % factor != 0)
    }

    /// Whether a size grows with the number of rows.
    pub fn divides(self, size: i64) -> bool {
        size != 0 && size % self.0 == 0
    }

    /// The first axis that holds rows.
    pub fn axis(self, dims: &[i64]) -> Option<usize> {
        dims.iter().position(|&size| self.divides(size))
    }
}

pub struct Sizes<'c> {
    ops: &'static OpTable,
    prime: PrimeBatch,
    followed: RefCell<FxHashSet<ir::Value<'c>>>,
    trusted: RefCell<Vec<ir::Value<'c>>>,
    leak: Cell<Option<Operation<'c>>>,
}

/// What an op does with an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// Its value reaches no result, or reaches one through a region.
    Nothing,
    /// Its elements become the results' elements.
    Moved,
    /// It gives the sizes of the result, or of a list's elements.
    Shape,
    /// It is one side of an elementwise op, or is multiplied out.
    Number,
}

fn use_of(op: Operation, facts: &Facts, index: usize) -> Option<Use> {
    let is_in = |names| registry::is_operand(op, index, names);
    Some(match facts.on_sizes {
        _ if is_in(facts.ignores_elements) || op.name() == "tf.WhileRegion" => Use::Nothing,
        _ if is_in(facts.moves) => Use::Moved,
        _ if is_in(facts.batch_size_in) => Use::Shape,
        Some(OnSizes::Product) if index == 0 => Use::Number,
        Some(OnSizes::Formula(_) | OnSizes::Equality | OnSizes::Broadcast) => Use::Number,
        _ => return None,
    })
}

fn elements(value: Value) -> Option<Vec<f64>> {
    let tensor = Some(value).filter(|value| value.count() <= LONGEST)?.known()?;
    Some(tensor.scalars().map(|x| x.to_f64()).collect())
}

impl<'c> Sizes<'c> {
    pub(super) fn new(prime: PrimeBatch, ops: &'static OpTable) -> Self {
        Self { ops, prime, followed: RefCell::default(), trusted: RefCell::default(), leak: Cell::new(None) }
    }

    /// Takes a value to be the same for all rows, as it is unless a check has failed.
    pub fn trust(&self, value: Value<'c>) {
        self.trusted.borrow_mut().push(value.raw());
    }

    pub fn trusted(&self) -> Vec<ir::Value<'c>> {
        self.trusted.take()
    }

    /// Notes a TensorFlow op that has just been lowered.
    pub fn see(&self, op: Operation<'c>, operands: &[Item<'c>], results: &[Item<'c>]) {
        if self.leak.get().is_none() && self.follow(op, operands, results).is_none() {
            self.leak.set(Some(op));
        }
    }

    /// The first op through which the number of rows may reach a value.
    pub fn leak(&self, entry: Block<'c>) -> Option<Operation<'c>> {
        let followed = self.followed.borrow();
        let carriers = entry.walk().into_iter().filter(|op| op.is(Opcode::While) || op.is(Opcode::Return));
        let carried = carriers.flat_map(Operation::operands).find(|value| followed.contains(value));
        self.leak.get().or(carried.and_then(ir::Value::producer))
    }

    fn follow(&self, op: Operation<'c>, operands: &[Item<'c>], results: &[Item<'c>]) -> Option<()> {
        let facts = self.ops.facts(op.name());
        let tensor = |index: usize| operands.get(index)?.tensor().ok();
        let is_followed =
            |&index: &usize| tensor(index).is_some_and(|x| self.followed.borrow().contains(&x.raw()));
        let uses = (0..operands.len()).filter(is_followed).map(|index| use_of(op, facts, index));
        let (uses, result) =
            (uses.collect::<Option<Vec<_>>>()?, results.first().and_then(|x| x.tensor().ok()));

        let has_rows = |index| tensor(index).is_some_and(|x| self.prime.axis(x.dims()).is_some());
        let leaks = match facts.on_sizes {
            // A batch of one row would lose its axis.
            Some(OnSizes::DropsUnitAxes(listed)) if op.attr(listed).is_none_or(|axes| is_empty(&axes)) => {
                tensor(0)?.dims().contains(&self.prime.0)
            }
            Some(OnSizes::Unknown) => (0..operands.len()).any(has_rows),
            _ => false,
        };
        if leaks {
            return None;
        }
        if uses.contains(&Use::Shape) {
            result.map_or(Some(0), |result| self.prime.axis(result.dims()))?;
            if let Some(OnSizes::ClampsEnds) = facts.on_sizes {
                self.ends_at_the_last_row(op, tensor(0)?, tensor(2)?).then_some(())?;
            }
        }
        if uses.contains(&Use::Number) {
            self.stays_in_proportion(facts.on_sizes?, tensor(0)?, tensor(1).or(tensor(0))?, result?)?;
        }
        if facts.gives_sizes || uses.contains(&Use::Moved) || uses.contains(&Use::Number) {
            for result in results.iter().filter_map(|result| result.tensor().ok()) {
                if elements(result)?.into_iter().any(|x| self.at_one_row(x) != x) {
                    self.followed.borrow_mut().insert(result.raw());
                }
            }
        }
        Some(())
    }

    fn at_one_row(&self, x: f64) -> f64 {
        let prime = self.prime.0 as f64;
        if x % prime == 0.0 { x / prime } else { x }
    }

    /// StridedSlice clamps its ends, so `x[:n]` on another axis would look like all of it.
    fn ends_at_the_last_row(&self, op: Operation, x: Value, ends: Value) -> bool {
        let plain = ["ellipsis_mask", "new_axis_mask"]
            .iter()
            .flat_map(|mask| op.ints_attr(mask))
            .all(|mask| mask == 0);
        let fits = |(end, &size): (f64, &i64)| self.at_one_row(end) == end || end == size as f64;
        plain && elements(ends).is_some_and(|ends| ends.into_iter().zip(x.dims()).all(fits))
    }

    /// Checks that the op gives for one row what its result for the prime implies. A formula is
    /// monotonic, so what holds for both holds in between.
    fn stays_in_proportion(&self, how: OnSizes, a: Value, b: Value, result: Value) -> Option<()> {
        let one = |x| self.at_one_row(x);
        let (left, right, found) = (elements(a)?, elements(b)?, elements(result)?);
        if let OnSizes::Product = how {
            return (found.into_iter().map(one).eq([left.into_iter().map(one).product::<f64>()]))
                .then_some(());
        }
        let has_scalar = !matches!(how, OnSizes::Broadcast) && a.count().min(b.count()) == 1;
        (a.dims() == b.dims() || has_scalar).then_some(())?;
        let holds = |((a, b), found): ((f64, f64), f64)| match how {
            OnSizes::Formula(formula) => formula(one(a), one(b)) == one(found),
            OnSizes::Broadcast => one(a).max(one(b)) == one(found),
            // They must not pass each other, or they would be equal somewhere in between.
            _ => one(a).total_cmp(&one(b)) == a.total_cmp(&b),
        };
        left.into_iter().cycle().zip(right.into_iter().cycle()).zip(found).all(holds).then_some(())
    }
}

fn is_empty(list: &Attr) -> bool {
    matches!(list, Attr::List(items) if items.is_empty()) || *list == Attr::Ints(Vec::new())
}
