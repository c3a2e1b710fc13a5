//! Turning a `Merge` of branches into decisions.

use itertools::Itertools;

use super::flow::{Flow, all_of, contradicts};
use super::{Choice, Kind, MAX_NESTING, Plan, index_constant};
use crate::error::{Error, Result};
use crate::ir::{Operation, Value};
use crate::passes::executor::{is_control, unstructured};

/// An input of a `Merge`, as the values that it gives to the results.
type Candidate<'c> = (Vec<Value<'c>>, Flow<'c>);

impl<'c> Plan<'c> {
    pub(super) fn merge(&mut self, op: Operation<'c>) -> Result<()> {
        let results = &op.results()[..1 + usize::from(op.results()[1].is_used())];
        let (controls, operands): (Vec<_>, Vec<_>) = op.operands().into_iter().partition(is_control);
        let mut candidates = Vec::new();
        for (index, &value) in operands.iter().enumerate() {
            if let Some(flow) = self.flow(op, value)? {
                let index = results.get(1).map(|_| index_constant(op, index)).transpose()?;
                candidates.push(([value].into_iter().chain(index).collect(), flow));
            }
        }
        let Some((_, first)) = candidates.first() else { return Ok(()) };
        let mut shared = first.guard.clone();
        shared.retain(|choice| candidates.iter().all(|(_, flow)| flow.guard.contains(choice)));
        // Only for its check that the inputs are in one frame.
        all_of(op, &self.orderings(op, operands)?)?;

        let (values, flow) = self.choose(op, &candidates.iter().collect_vec(), shared)?;
        self.aliases.extend(results.iter().copied().zip(values));
        if let Some(flow) = all_of(op, &[vec![flow], self.orderings(op, controls)?].concat())? {
            self.set_results(op, &flow);
        }
        Ok(())
    }

    /// Decides among the inputs of a `Merge` that the choices in `guard` have left. If several are
    /// alive, TensorFlow takes whichever comes first in time, and we take the first in order.
    fn choose(
        &mut self,
        op: Operation<'c>,
        left: &[&Candidate<'c>],
        guard: Vec<Choice<'c>>,
    ) -> Result<Candidate<'c>> {
        let open =
            |(_, flow): &Candidate<'c>| flow.guard.iter().copied().find(|choice| !guard.contains(choice));
        if let Some((values, flow)) = left.iter().find(|candidate| open(candidate).is_none()) {
            return Ok((values.clone(), Flow { guard, ..flow.clone() }));
        }
        let (selector, _) = (left.iter().find_map(|candidate| open(candidate)))
            .ok_or_else(|| unstructured(op, "its inputs may all be dead, and not through one Switch"))?;
        if guard.len() > MAX_NESTING {
            return Err(Error::Limit(format!("control flow is nested over {MAX_NESTING} deep")));
        }
        let (mut arms, mut after) = (Vec::new(), Vec::new());
        for way in 0..selector.ways {
            let possible =
                left.iter().copied().filter(|(_, flow)| !contradicts(&flow.guard, (selector, way)));
            let (values, flow) =
                self.choose(op, &possible.collect_vec(), [&guard[..], &[(selector, way)]].concat())?;
            arms.push(values);
            after.extend(flow.after);
        }
        // These stand for the results until there is an op that has them.
        let results = op.context().block(&op.result_types()[..arms[0].len()]).arguments();
        let flow = Flow { frames: left[0].1.frames.clone(), guard, after };
        Ok((results.clone(), self.add(op, Kind::Join { selector, arms, results }, flow)?))
    }
}
