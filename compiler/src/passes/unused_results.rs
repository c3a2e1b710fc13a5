//! `tf-remove-unused-while-results`: what nothing needs is not carried round a loop or out of a region.
//!
//! Everything starts out dead, and liveness spreads backwards from returns and effects. So chains and
//! cycles of loop variables that only feed each other go too, and with them the ops that computed them.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::executor::types;
use crate::error::Result;
use crate::ir::{Block, Cursor, Module, Operation, Value};
use crate::resources::has_effects;

const WHILE: &str = "tf.WhileRegion";

/// Whether each result is what the regions yield in that position.
fn is_transparent(op: Operation) -> bool {
    [WHILE, "tf.IfRegion", "tf.CaseRegion", "tf_device.cluster", "tf_device.launch"].contains(&op.name())
}

pub fn run(module: Module) -> Result<()> {
    for function in module.functions() {
        let mut live = Liveness::default();
        live.seed(function.body, true);
        while let Some(value) = live.pending.pop() {
            live.spread(value);
        }
        live.sweep(function.body);
    }
    Ok(())
}

#[derive(Default)]
struct Liveness<'c> {
    ops: FxHashSet<Operation<'c>>,
    values: FxHashSet<Value<'c>>,
    pending: Vec<Value<'c>>,
    yielded: FxHashMap<Block<'c>, Vec<Value<'c>>>,
}

impl<'c> Liveness<'c> {
    fn seed(&mut self, block: Block<'c>, returns: bool) {
        let mut ops = block.operations();
        let end = ops.pop();
        self.yielded.insert(block, end.map(Operation::operands).unwrap_or_default());
        for op in ops {
            if is_transparent(op) {
                op.regions().into_iter().for_each(|region| self.seed(region, false));
            } else if has_effects(op) {
                self.keep(op);
            }
        }
        if returns {
            self.need(self.yielded[&block].clone());
        }
    }

    fn need(&mut self, values: impl IntoIterator<Item = Value<'c>>) {
        self.pending.extend(values.into_iter().filter(|&value| self.values.insert(value)));
    }

    /// Keeps an op, and the ops around it. A loop needs its condition, but not yet its operands.
    fn keep(&mut self, op: Operation<'c>) {
        if op.name() == "func.func" || !self.ops.insert(op) {
            return;
        }
        if op.name() == WHILE {
            let condition = op.regions().first().and_then(|region| region.yielded().first().copied());
            self.need(condition);
        } else if is_transparent(op) {
            self.need(op.operands());
        } else {
            // What the regions of any other op mean is not known, so they stay as they are.
            self.ops.extend(op.walk());
            self.need(op.walk().into_iter().flat_map(Operation::operands));
        }
        op.parent().into_iter().for_each(|parent| self.keep(parent));
    }

    fn spread(&mut self, value: Value<'c>) {
        let Some(op) = value.producer().or(value.block().parent()) else { return };
        self.keep(op);
        let (index, regions) = (value.index(), op.regions());
        let yielded = |region: &Block<'c>| self.yielded.get(region)?.get(index).copied();
        let needed = match (op.name(), &regions[..]) {
            (WHILE, [condition, body]) => {
                let places = [op.operands(), op.results(), condition.arguments(), body.arguments()];
                places
                    .iter()
                    .filter_map(|values| values.get(index).copied())
                    .chain(yielded(body))
                    .collect_vec()
            }
            _ if is_transparent(op) => regions.iter().filter_map(yielded).collect(),
            _ => Vec::new(),
        };
        self.need(needed);
    }

    fn sweep(&self, block: Block<'c>) {
        for op in block.operations().into_iter().rev().skip(1) {
            if !self.ops.contains(&op) {
                op.erase();
            } else if is_transparent(op) {
                op.regions().into_iter().for_each(|region| self.sweep(region));
                let kept = op.results().iter().map(|result| self.values.contains(result)).collect_vec();
                if kept.contains(&false) {
                    narrow(op, &kept);
                }
            }
        }
    }
}

/// Replaces an op with one that has only the results that are `kept`.
fn narrow<'c>(op: Operation<'c>, kept: &[bool]) {
    let only = |values: Vec<Value<'c>>| {
        values.into_iter().zip(kept).filter(|(_, kept)| **kept).map(|(value, _)| value).collect_vec()
    };
    let (is_loop, mut regions) = (op.name() == WHILE, op.regions());
    for end in regions.iter().skip(is_loop.into()).filter_map(|region| region.terminator()) {
        end.set_operands(&only(end.operands()));
    }
    for region in regions.iter_mut().filter(|_| is_loop) {
        let arguments = only(region.arguments());
        let narrower = op.context().block(&types(&arguments));
        arguments.into_iter().zip(narrower.arguments()).for_each(|(old, new)| old.replace_with(new));
        region.operations().into_iter().for_each(|inner| inner.move_to(Cursor::End(narrower)));
        *region = narrower;
    }
    let (operands, results) = (if is_loop { only(op.operands()) } else { op.operands() }, only(op.results()));
    let new = op.remake(&operands, &types(&results), &regions);
    results.into_iter().zip(new.results()).for_each(|(old, new)| old.replace_with(new));
    op.erase();
}
