//! Units go into nested If, Case and While regions.
//!
//! The new ops first use the graph's own values, which are all replaced at the end. Some uses then
//! lie outside the region of their value, and are left for [`super::scopes`].

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::schedule::{self, Task};
use super::units::{Choice, Kind, Loop, Plan, Selector, Unit};
use super::{types, unstructured};
use crate::error::Result;
use crate::ir::{Attr, Block, Cursor, NewOp, Operation, Type, Value};

pub fn build<'c>(plan: Plan<'c>, at: Cursor<'c>) -> Result<()> {
    let owned =
        (0..plan.units.len()).into_group_map_by(|&index| plan.units[index].owner).into_iter().collect();
    let mut nester = Nester { units: &plan.units, owned, replaced: plan.aliases };
    let outermost = nester.owned.remove(&None).unwrap_or_default();
    nester.place(&outermost, &[], at)?;
    nester.replaced.keys().for_each(|&old| old.replace_with(nester.resolve(old)));
    Ok(())
}

struct Nester<'a, 'c> {
    units: &'a [Unit<'c>],
    /// The units directly inside each loop.
    owned: FxHashMap<Option<usize>, Vec<usize>>,
    replaced: FxHashMap<Value<'c>, Value<'c>>,
}

impl<'c> Nester<'_, 'c> {
    fn resolve(&self, mut value: Value<'c>) -> Value<'c> {
        while let Some(&next) = self.replaced.get(&value) {
            value = next;
        }
        value
    }

    /// Puts units at a place where the choices `known` have been made.
    fn place(&mut self, members: &[usize], known: &[Choice<'c>], at: Cursor<'c>) -> Result<()> {
        let units = self.units;
        let task = |&unit: &usize| match (
            units[unit].guard.iter().find(|choice| !known.contains(choice)),
            &units[unit].kind,
        ) {
            (Some(&(selector, _)), _) => Task { unit, selector: Some(selector), is_result: false },
            (None, &Kind::Join { selector, .. }) => Task { unit, selector: Some(selector), is_result: true },
            (None, _) => Task { unit, selector: None, is_result: false },
        };
        let tasks = members.iter().map(task).collect_vec();
        for batch in schedule::order(units, &tasks)? {
            let batch = batch.into_iter().map(|index| &tasks[index]).collect_vec();
            let unit = &units[batch[0].unit];
            match (batch[0].selector, &unit.kind) {
                (Some(selector), _) => self.conditional(selector, &batch, known, at)?,
                (None, Kind::Loop(found)) => self.while_loop(batch[0].unit, found, known, at)?,
                (None, _) => {
                    let yielded = unit.op.regions()[0].splice(at, &[]);
                    self.replaced.extend(unit.op.results().into_iter().zip(yielded));
                }
            }
        }
        Ok(())
    }

    fn conditional(
        &mut self,
        selector: Selector<'c>,
        batch: &[&Task<'c>],
        known: &[Choice<'c>],
        at: Cursor<'c>,
    ) -> Result<()> {
        let units = self.units;
        let joins =
            batch.iter().filter(|task| task.is_result).filter_map(|task| match &units[task.unit].kind {
                Kind::Join { arms, results, .. } => Some((arms, results)),
                _ => None,
            });
        let merged = joins.clone().flat_map(|(_, results)| results.iter().copied()).collect_vec();
        let named = units[batch.iter().find(|task| task.is_result).unwrap_or(&batch[0]).unit].op;
        let mut regions = Vec::new();
        for way in 0..selector.ways {
            let block = named.context().block(&[]);
            let members = batch.iter().filter(|task| !task.is_result).map(|task| task.unit);
            let members = members.filter(|&unit| units[unit].guard.contains(&(selector, way))).collect_vec();
            self.place(&members, &[known, &[(selector, way)]].concat(), Cursor::End(block))?;
            let yielded = joins.clone().flat_map(|(arms, _)| arms[way].iter().copied()).collect_vec();
            self.end(named, block, &yielded, &types(&merged));
            regions.push(block);
        }
        if !selector.is_index {
            regions.reverse();
        }
        let name = if selector.is_index { "tf.CaseRegion" } else { "tf.IfRegion" };
        let op = region_op(at, named, name, &[selector.value], &types(&merged), &regions);
        self.replaced.extend(merged.into_iter().zip(op.results()));
        Ok(())
    }

    /// What does not hang on the `LoopCond` runs before each test, so it is the loop's condition.
    fn while_loop(
        &mut self,
        index: usize,
        found: &Loop<'c>,
        known: &[Choice<'c>],
        at: Cursor<'c>,
    ) -> Result<()> {
        let (units, variables) = (self.units, &found.variables);
        let Some(&(value, _)) = found.condition.as_ref().filter(|_| !variables.is_empty()) else {
            return Ok(());
        };
        let (selector, named) =
            (Selector { value, ways: 2, is_index: false }, value.producer().unwrap_or(units[index].op));
        let stage = |unit: usize| match units[unit].guard.iter().find(|choice| choice.0 == selector) {
            None => 0,
            Some((_, way)) => 2 - way,
        };
        let mut stages = [const { Vec::new() }; 3];
        for unit in self.owned.remove(&Some(index)).unwrap_or_default() {
            if units[unit].after.iter().any(|&earlier| stage(earlier) > stage(unit)) {
                return Err(unstructured(
                    units[unit].op,
                    "it is part of a loop's condition, and waits for the body",
                ));
            }
            stages[stage(unit)].push(unit);
        }
        let [tested, repeated, last] = stages;

        let current = variables.iter().map(|variable| variable.current).collect_vec();
        let carried = types(&current);
        let [condition, body] = [(); 2].map(|()| named.context().block(&carried));
        self.replaced.extend(current.into_iter().zip(condition.arguments()));
        self.place(&tested, known, Cursor::End(condition))?;
        self.end(named, condition, &[value], &types(&[value]));
        self.place(&repeated, &[known, &[(selector, 1)]].concat(), Cursor::End(body))?;
        self.end(named, body, &variables.iter().map(|variable| variable.next).collect_vec(), &carried);
        let initial =
            self.read(named, at, &variables.iter().map(|variable| variable.initial).collect_vec(), &carried);
        region_op(at, named, "tf.WhileRegion", &initial, &carried, &[condition, body]);
        self.place(&last, &[known, &[(selector, 0)]].concat(), at)
    }

    fn end(&self, named: Operation<'c>, block: Block<'c>, values: &[Value<'c>], expected: &[Type]) {
        let at = Cursor::End(block);
        at.make(named.location(), "tf.Yield", &self.read(named, at, values, expected), &[]);
    }

    /// Reads the references that stand where a tensor is expected.
    fn read(
        &self,
        named: Operation<'c>,
        at: Cursor<'c>,
        values: &[Value<'c>],
        expected: &[Type],
    ) -> Vec<Value<'c>> {
        let read = |(&value, ty): (&Value<'c>, &Type)| {
            if self.resolve(value).ty().is_ref() && !ty.is_ref() {
                at.make(named.location(), "tf.Identity", &[value], std::slice::from_ref(ty)).results()[0]
            } else {
                value
            }
        };
        values.iter().zip(expected).map(read).collect()
    }
}

fn region_op<'c>(
    at: Cursor<'c>,
    named: Operation<'c>,
    name: &str,
    operands: &[Value<'c>],
    results: &[Type],
    regions: &[Block<'c>],
) -> Operation<'c> {
    let attrs = &[("is_stateless", Attr::Bool(false))];
    named.context().create(at, named.location(), NewOp { name, operands, attrs, results, regions })
}
