//! While.
//!
//! A loop is lowered on the guess that nothing changes in it but its own tensors. If its body turns
//! out to write a variable, or to give a list a shape or a new length, that goes into the loop's
//! [`Plan`] and the body is lowered again. Plans are kept, so an inner loop is not relearned each
//! time an outer one tries again, and the work is quadratic in the depth at worst.
//!
//! The condition is lowered before the loop and at the end of the body, since it may have effects.
//! Only a loop whose shapes change between iterations is unrolled.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_tensor::{DType, Tensor};

use super::counters::Counters;
use super::state::STATUS;
use super::{Item, List, Lowered, Lowering, Op, Slot};
use crate::builder::{Size, Value, types_of};
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::ir::Block;
use crate::ir::hlo::Hlo;

const MAX_ATTEMPTS: usize = 100;
const MAX_UNROLLED: usize = 2048;
/// Where the host can run a loop, more iterations than these are not worth compiling one by one.
const MAX_UNROLLED_IN_TRIAL: usize = 16;

/// Something that a loop hands from one iteration to the next.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Operand(usize),
    Slot(Slot),
}

type Carried<'c> = IndexMap<Place, Item<'c>>;

/// What earlier attempts at one loop have shown.
#[derive(Clone, Default)]
pub(super) struct Plan<'c> {
    /// The slots that the body is first to write.
    slots: IndexSet<Slot>,
    /// The parts of items that change.
    varying: FxHashSet<(Place, usize)>,
    /// What to widen the initial items to. Only their types matter.
    forms: Carried<'c>,
    /// Why the loop cannot stay one.
    must_unroll: Option<String>,
}

struct Loop<'a, 'c> {
    op: &'a Op<'c>,
    lowering: &'c Lowering<'c>,
    condition: Block<'c>,
    body: Block<'c>,
    plan: Plan<'c>,
}

impl<'c> Op<'c> {
    /// Gives the results of the loop whose condition and body are this op's regions.
    pub fn repeat(&self) -> Lowered {
        let [condition, body] = self.raw.regions()[..] else {
            return Err(invalid!("it needs a condition and a body"));
        };
        let operands = (0..self.input_count()).map(|index| self.value_item(index)).try_collect()?;
        let plan = self.lowering.plans.borrow_mut().remove(&self.raw).unwrap_or_else(|| {
            let changed = self
                .raw
                .operands()
                .into_iter()
                .zip(body.yielded())
                .positions(|(before, after)| before != after);
            let tensors = changed.filter(|&index| matches!(self.value_item(index), Ok(Item::Tensor(_))));
            Plan { varying: tensors.map(|index| (Place::Operand(index), 0)).collect(), ..Plan::default() }
        });
        let mut state = Loop { op: self, lowering: self.lowering, condition, body, plan };
        let results = state.lower(operands);
        self.lowering.plans.borrow_mut().insert(self.raw, state.plan);
        self.results(results?)
    }
}

impl<'c> Loop<'_, 'c> {
    fn lower(&mut self, operands: Vec<Item<'c>>) -> Result<Vec<Item<'c>>> {
        let go_on = self.test(&operands)?;
        if go_on.decided().is_none_or(|flag| flag.bytes() != [0]) {
            return self.settle(operands, go_on);
        }
        // The body never runs, but may be all that shows the shape of a list's elements.
        let before = self.lowering.checkpoint();
        if self.gather(&operands).values_mut().flat_map(Item::lists).any(|list| list.buffer.is_none()) {
            match self.settle(operands.clone(), go_on) {
                Ok(results) => return Ok(results),
                Err(_) => self.lowering.roll_back(before, []),
            }
        }
        Ok(operands)
    }

    fn settle(&mut self, operands: Vec<Item<'c>>, go_on: Value<'c>) -> Result<Vec<Item<'c>>> {
        for _ in 0..MAX_ATTEMPTS {
            if let Some(why) = self.plan.must_unroll.clone() {
                return self.unroll(operands, go_on, &why);
            }
            if let Some(results) = self.attempt(&operands, go_on)? {
                return Ok(results);
            }
        }
        Err(Error::Limit("the lists that the loop carries do not settle on a size".to_owned()))
    }

    /// Whether to run the body. After a failed check the values mean nothing, so the loop stops.
    fn test(&self, operands: &[Item<'c>]) -> Result<Value<'c>> {
        let [flag] = &self.lowering.block(self.condition, operands.to_vec())?[..] else {
            return Err(invalid!("the condition must give one value"));
        };
        let flag = self.lowering.dereference(flag.clone())?.tensor()?;
        ensure!(
            flag.volume() == 1 && flag.dtype() == DType::Bool,
            "the condition gives {flag}, expected bool[]"
        );
        let flag = flag.reshape(&[])?;
        if !self.lowering.state.borrow().contains_key(STATUS) {
            return self.op.in_step(flag);
        }
        let ok = self.lowering.status()?.eq(0);
        self.op.b.assume(ok, Tensor::from_scalars(ok.ty().clone(), [true])?);
        self.op.in_step(ok.select(flag, false))
    }

    fn step(&self, operands: Vec<Item<'c>>) -> Result<Vec<Item<'c>>> {
        let count = operands.len();
        let next = self.lowering.block(self.body, operands)?;
        ensure!(next.len() == count, "the body takes {count} values and gives {}", next.len());
        next.into_iter().map(|item| self.lowering.dereference(item)).collect()
    }

    fn unroll(&self, mut operands: Vec<Item<'c>>, mut go_on: Value<'c>, why: &str) -> Result<Vec<Item<'c>>> {
        let before = self.lowering.checkpoint();
        let inner = self.body.walk().into_iter().filter(|op| !op.regions().is_empty()).collect_vec();
        let is_trial = self.lowering.job.mode.is_trial;
        for count in 0..=MAX_UNROLLED {
            if is_trial && (count > MAX_UNROLLED_IN_TRIAL || go_on.decided().is_none()) {
                return Err(unsupported!("{why}"));
            }
            if go_on.require(&format!("{why}, so the number of iterations"))?.bytes() == [0] {
                return Ok(operands);
            }
            // Each iteration may have other shapes.
            inner.iter().for_each(|op| drop(self.lowering.plans.borrow_mut().remove(op)));
            operands = self.step(operands)?;
            if !self.lowering.refusals_since(&before).is_empty() {
                return Err(Error::reported());
            }
            go_on = self.test(&operands)?;
        }
        Err(Error::Limit(format!("{why}, and it has over {MAX_UNROLLED} iterations to unroll")))
    }

    /// The operands with the state.
    fn gather(&self, operands: &[Item<'c>]) -> Carried<'c> {
        let operands = operands.iter().enumerate().map(|(index, item)| (Place::Operand(index), item.clone()));
        operands
            .chain(
                self.lowering
                    .state
                    .borrow()
                    .iter()
                    .map(|(slot, item)| (Place::Slot(slot.clone()), item.clone())),
            )
            .collect()
    }

    /// Makes `carried` the state, and returns its operands.
    fn scatter(&self, carried: Carried<'c>) -> Vec<Item<'c>> {
        self.lowering.state.borrow_mut().clear();
        let mut operands = Vec::new();
        for (place, item) in carried {
            match place {
                Place::Operand(_) => operands.push(item),
                Place::Slot(slot) => self.lowering.store(slot, item),
            }
        }
        operands
    }

    fn varying<'i>(&self, carried: &'i mut Carried<'c>) -> Vec<&'i mut Value<'c>> {
        let parts = carried.iter_mut().flat_map(|(place, item)| {
            item.parts().into_iter().enumerate().map(|(at, part)| ((place.clone(), at), part))
        });
        parts.filter(|(key, _)| self.plan.varying.contains(key)).map(|(_, part)| part).collect()
    }

    fn flatten(&self, go_on: Value<'c>, carried: &Carried<'c>) -> Vec<Value<'c>> {
        [go_on].into_iter().chain(self.varying(&mut carried.clone()).into_iter().map(|part| *part)).collect()
    }

    fn unflatten(&self, like: &Carried<'c>, values: &[Value<'c>]) -> Carried<'c> {
        let mut carried = like.clone();
        self.varying(&mut carried).into_iter().zip(&values[1..]).for_each(|(part, &value)| *part = value);
        carried
    }

    /// Lowers the loop by the plan, or gives none if the plan had to change.
    fn attempt(&mut self, operands: &[Item<'c>], go_on: Value<'c>) -> Result<Option<Vec<Item<'c>>>> {
        let (lowering, b, before) = (self.lowering, self.op.b, self.lowering.checkpoint());
        for slot in &self.plan.slots {
            lowering.load(slot)?.into_iter().for_each(|item| lowering.store(slot.clone(), item));
        }
        let mut initial = self.gather(operands);
        for (place, item) in initial.iter_mut().filter(|(place, _)| self.plan.forms.contains_key(*place)) {
            item.widen(b, &self.plan.forms[place])?;
        }
        let start = self.flatten(go_on, &initial);
        let types = types_of(&start);
        let (body, lowered) = b.open_region(&types, |arguments| {
            let mut current = self.unflatten(&initial, arguments);
            current.values_mut().flat_map(Item::lists).for_each(|list| list.carried = true);
            let next = self.step(self.scatter(current.clone()))?;
            Ok((current, self.test(&next), self.gather(&next)))
        })?;
        let (current, again, mut next) = lowered;

        lowering.state.replace(before.state.clone());
        let mut changed = b.inside(body, || self.learn(&current, &mut next))?;
        if !changed && let Some(what) = lowering.blame(body) {
            (self.plan.must_unroll, changed) = (Some(format!("{what} changes in the loop")), true);
        }
        if changed {
            lowering.roll_back(before, [body]);
            return Ok(None);
        }
        if !lowering.refusals_since(&before).is_empty()
            || next.values().any(|item| matches!(item, Item::Failed))
        {
            body.operations().into_iter().for_each(crate::ir::Operation::erase);
            return Err(Error::reported());
        }
        let next = initial.keys().map(|place| (place.clone(), next[place].clone())).collect();
        let end = self.flatten(again?, &next);
        b.inside(body, || b.yield_values(&end));
        let condition = b.region(&types, &types[..1], |arguments| Ok(vec![arguments[0]]))?;
        let results = b.open_op(Hlo::While { initial: start.clone(), condition, body }, &types)?;
        let mut finals = self.unflatten(&initial, &results);
        let counters = Counters::of(body, &start, &end);
        if self.make_room(&mut finals, &results, counters.as_ref())? {
            lowering.roll_back(before, []);
            return Ok(None);
        }
        for (index, part) in (1..).zip(self.varying(&mut finals)) {
            let counters = counters.as_ref().filter(|_| part.raw() == results[index].raw());
            if let Some(count) = counters.and_then(|counters| counters.exactly(index)) {
                *part = b.size_scalar(DType::I32, count);
            }
        }
        Ok(Some(self.scatter(finals)))
    }

    /// Compares what an iteration starts and ends with, and says whether the plan had to change.
    fn learn(&mut self, current: &Carried<'c>, next: &mut Carried<'c>) -> Result<bool> {
        let mut changed = false;
        for (place, item) in next {
            let Some(old) = current.get(place) else {
                // A slot with no contents before the loop was made in the body, and ends there.
                if let Place::Slot(slot) = place {
                    changed |= self.lowering.load(slot)?.is_some() && self.plan.slots.insert(slot.clone());
                }
                continue;
            };
            match item.widen(self.op.b, old) {
                Err(Error::Unsupported(why)) => (self.plan.must_unroll, changed) = (Some(why), true),
                Err(error) if error.is_reported() => continue,
                other => other?,
            }
            if !item.same_form(old) {
                self.plan.forms.insert(place.clone(), item.clone());
                changed = true;
            }
            let old = old.values();
            for (at, value) in item.values().into_iter().enumerate() {
                if old.get(at).is_none_or(|old| old.raw() != value.raw()) {
                    changed |= self.plan.varying.insert((place.clone(), at));
                }
            }
        }
        Ok(changed)
    }

    /// Plans a capacity for each list that grows, and says whether one needs more than it had.
    /// An estimate that is too low is caught when the program runs.
    fn make_room(
        &mut self,
        finals: &mut Carried<'c>,
        results: &[Value<'c>],
        counters: Option<&Counters<'_, 'c>>,
    ) -> Result<bool> {
        let (mut changed, is_result) =
            (false, |value: Value<'c>| results.iter().any(|result| result.raw() == value.raw()));
        for (place, item) in finals {
            let mut grew = false;
            for list in item.lists().into_iter().filter(|list| !list.carried && is_result(list.peak)) {
                let counted = counters.and_then(|counters| counters.at_most(list.peak.raw().index()));
                let counted = counted.map(|most| list.limit.map_or(most, |limit| most.min(limit)));
                let needed = counted.map_or_else(|| needed_capacity(list), Ok)?;
                grew |= !needed.max(list.capacity).is(list.capacity);
                list.grow_to(needed)?;
                list.peak = list.peak.scalar_like(0);
            }
            if grew {
                self.plan.forms.insert(place.clone(), item.clone());
                changed = true;
            }
        }
        Ok(changed)
    }
}

fn needed_capacity<'c>(list: &List<'c>) -> Result<Size<'c>> {
    // An estimate would pin the sizes that an open limit comes from.
    if let Some(limit) = list.limit.filter(|limit| limit.constant().is_none()) {
        return Ok(limit);
    }
    let peak = match (list.peak.estimate(), list.limit) {
        (Some(estimate), _) => estimate,
        (None, Some(limit)) => return Ok(limit),
        (None, None) => list
            .peak
            .builder()
            .without_data(|| list.peak.require("a bound on the length of a list that grows"))?,
    };
    Ok(Size::from(i64::from(peak.values::<i32>()?[0])).min(list.limit.unwrap_or(i64::MAX.into())))
}
