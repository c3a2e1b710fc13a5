//! If and Case.
//!
//! A branch that constants and sizes decide is lowered in place. Otherwise each becomes a region, and the
//! regions yield just the tensors in which the branches' results and states differ.

use itertools::Itertools;
use tf2hlo_program::Check;
use tf2hlo_tensor::{DType, Tensor};

use super::state::State;
use super::{Item, Lowered, Lowering, Op, Slot};
use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::ir::Block;

/// A branch, lowered into a region that has no terminator yet.
struct Arm<'c> {
    region: Block<'c>,
    items: Vec<Item<'c>>,
    state: State<'c>,
}

impl<'c> Op<'c> {
    /// Gives the results of the region with this `i32` index, or of the last if there is none such.
    pub fn branch(&self, index: Value<'c>) -> Lowered {
        let (lowering, branches) = (self.lowering, self.raw.regions());
        self.b.take_fault()?;
        ensure!(
            index.rank() == 0 && index.dtype() == DType::I32,
            "the branch index is {index}, expected i32[]"
        );
        let &last = branches.last().ok_or_else(|| crate::error::invalid!("it has no branches"))?;
        let take = |index: Tensor| {
            let chosen =
                usize::try_from(index.values::<i32>()?[0]).ok().and_then(|index| branches.get(index));
            self.results(lowering.block(*chosen.unwrap_or(&last), Vec::new())?)
        };
        if let Some(index) = index.decided() {
            return take(index);
        }
        let (index, before) = (self.in_step(index)?, lowering.checkpoint());
        let mut arms: Vec<_> =
            branches.iter().map(|&branch| lowering.arm(branch, self.result_count())).try_collect()?;
        match lowering.merge(index, &mut arms) {
            Ok(results) => self.results(results),
            // The results' shapes depend on the branch, so the program is specialized on it.
            Err(Error::Unsupported(why)) if !lowering.job.mode.is_trial => {
                lowering.roll_back(before, arms.iter().map(|arm| arm.region));
                take(index.require(&format!("{why}, so the branch"))?)
            }
            Err(error) => Err(error),
        }
    }
}

impl<'c> Lowering<'c> {
    fn arm(&'c self, branch: Block<'c>, count: usize) -> Result<Arm<'c>> {
        let before = self.checkpoint();
        let (mut region, mut items) = self.b.open_region(&[], |_| self.block(branch, Vec::new()))?;
        ensure!(items.len() == count, "a branch gives {} results, expected {count}", items.len());
        // What TensorFlow rejects is an error only if the branch is taken.
        let refusals = self.refusals_since(&before);
        if !refusals.is_empty() && refusals.iter().all(|refusal| matches!(refusal.error, Error::Invalid(_))) {
            self.roll_back(before.clone(), [region]);
            let first = refusals[0].clone();
            let check = Check { node: first.node, op: first.op, message: first.error.to_string() };
            region =
                self.b.open_region(&[], |_| self.fail_unless(check, self.b.scalar(DType::Bool, false)))?.0;
            items = vec![Item::Undefined; count];
        }
        Ok(Arm { region, items, state: self.state.replace(before.state) })
    }

    fn merge(&'c self, index: Value<'c>, arms: &mut [Arm<'c>]) -> Result<Vec<Item<'c>>> {
        let (b, count) = (self.b, arms[0].items.len());
        // A slot that only some branches fill was made there, and ends there.
        let mut slots: Vec<Slot> = Vec::new();
        for slot in arms.iter().flat_map(|arm| arm.state.keys().cloned()).unique().collect_vec() {
            let before = self.load(&slot)?;
            let contents: Option<Vec<_>> =
                arms.iter().map(|arm| arm.state.get(&slot).or(before.as_ref()).cloned()).collect();
            if let Some(contents) = contents {
                arms.iter_mut().zip(contents).for_each(|(arm, item)| arm.items.push(item));
                slots.push(slot);
            }
        }
        for (to, from) in (0..arms.len()).cartesian_product(0..arms.len()) {
            let (others, arm) = (arms[from].items.clone(), &mut arms[to]);
            b.inside(arm.region, || {
                arm.items.iter_mut().zip(&others).try_for_each(|(item, other)| item.widen(b, other))
            })?;
        }

        let values =
            arms.iter().map(|arm| arm.items.iter().flat_map(Item::values).collect_vec()).collect_vec();
        let is_outer = |value: Value<'c>| arms.iter().all(|arm| value.raw().block() != arm.region);
        let differs = |&at: &usize| {
            !is_outer(values[0][at]) || !values.iter().map(|values| values[at].raw()).all_equal()
        };
        let differing = (0..values[0].len()).filter(differs).collect_vec();
        for (arm, values) in arms.iter().zip(&values) {
            b.inside(arm.region, || b.yield_values(&differing.iter().map(|&at| values[at]).collect_vec()));
        }
        let results = b.case(index, &arms.iter().map(|arm| arm.region).collect_vec())?;

        let mut items = arms[0].items.clone();
        let mut parts = items.iter_mut().flat_map(Item::parts).collect_vec();
        differing.into_iter().zip(results).for_each(|(at, result)| *parts[at] = result);
        slots.into_iter().zip(items.split_off(count)).for_each(|(slot, item)| self.store(slot, item));
        Ok(items)
    }
}
