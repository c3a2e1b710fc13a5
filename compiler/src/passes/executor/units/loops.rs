//! The ops that enter, go round and leave a loop.

use super::flow::{Flow, narrow};
use super::{Choice, Kind, Loop, Plan, Unit, Variable, comes_from, index_constant, is_loop_head};
use crate::error::Result;
use crate::ir::{Attr, Operation, Value};
use crate::passes::executor::{ENTER, data, sink_of, unstructured};

impl<'c> Plan<'c> {
    pub(super) fn enter(&mut self, op: Operation<'c>, flow: &mut Flow<'c>) -> Result<()> {
        let name = op.text_attr("frame_name");
        if !self.repeating.contains(&name) {
            flow.frames.push(None);
            return Ok(());
        }
        let mut users = op.results().into_iter().flat_map(Value::uses);
        if op.attr("is_constant") != Some(Attr::Bool(true))
            && let Some((user, _)) = users.find(|&(user, _)| !is_loop_head(user))
        {
            return Err(unstructured(user, "it uses a value that only the loop's first iteration has"));
        }
        let index = *self.loops.entry((flow.owner(), name)).or_insert(self.units.len());
        if index == self.units.len() {
            let outside = Flow { frames: flow.frames.clone(), ..Flow::default() };
            self.add(op, Kind::Loop(Loop::default()), outside)?;
        }
        self.units[index].after.append(&mut flow.after);
        flow.frames.push(Some(index));
        Ok(())
    }

    pub(super) fn exit(&mut self, op: Operation<'c>, flow: &mut Flow<'c>) -> Result<()> {
        let condition = self.loop_of(flow).and_then(|found| Some(found.condition.as_ref()?.0));
        let frame = flow.frames.pop().ok_or_else(|| op.error("is not inside a loop frame"))?;
        if let Some(index) = frame {
            let ends = |&(selector, way): &Choice<'c>| Some(selector.value) == condition && way == 0;
            let position = flow.guard.iter().position(ends);
            flow.guard.remove(
                position.ok_or_else(|| unstructured(op, "it does not wait for a LoopCond to be false"))?,
            );
            flow.after = vec![index];
        }
        Ok(())
    }

    /// The `Merge` of a loop variable's initial and next values.
    pub(super) fn loop_head(&mut self, op: Operation<'c>) -> Result<()> {
        let malformed = || unstructured(op, "a loop's Merge takes one Enter and one NextIteration");
        let operands = data(op.operands());
        let first =
            operands.iter().position(|&value| comes_from(value, ENTER)).filter(|_| operands.len() == 2);
        let first = first.ok_or_else(malformed)?;
        let sink = operands[1 - first].producer().and_then(sink_of).ok_or_else(malformed)?;
        let Some(flow) = self.flow(op, operands[first])? else { return Ok(()) };

        let results = op.results();
        let mut variables =
            vec![Variable { current: results[0], initial: operands[first], next: sink.operands()[1] }];
        if results[1].is_used() {
            let (initial, next) = (index_constant(op, first)?, index_constant(op, 1 - first)?);
            variables.push(Variable { current: results[1], initial, next });
        }
        self.loop_of(&flow).ok_or_else(malformed)?.variables.extend(variables);
        if !narrow(&mut self.units[flow.owner().ok_or_else(malformed)?].guard, &flow.guard) {
            return Err(unstructured(op, "the variables of its loop come from opposite branches"));
        }
        self.heads.push((sink, flow.frames.clone()));
        self.set_results(op, &flow);
        Ok(())
    }

    /// Every variable of a loop must go round exactly when its `LoopCond` is true.
    pub(super) fn check_loops(&self) -> Result<()> {
        for (sink, frames) in &self.heads {
            let Some(Unit { op, kind: Kind::Loop(found), guard, .. }) =
                frames.last().and_then(|&frame| self.units.get(frame?))
            else {
                continue;
            };
            let (condition, tested) =
                found.condition.as_ref().ok_or_else(|| unstructured(*op, "its loop has no LoopCond"))?;
            if tested.len() != guard.len() || !tested.iter().all(|choice| guard.contains(choice)) {
                return Err(unstructured(*op, "its loop's variables and LoopCond are in different branches"));
            }
            let holds =
                |choice: &Choice<'c>| guard.contains(choice) || (choice.0.value, choice.1) == (*condition, 1);
            if !self
                .back_edges
                .get(sink)
                .is_some_and(|flow| flow.frames == *frames && flow.guard.iter().all(holds))
            {
                return Err(unstructured(*sink, "it does not run in every iteration of its loop"));
            }
        }
        Ok(())
    }
}
