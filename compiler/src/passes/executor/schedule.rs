//! An order for the units of one block that keeps each conditional in one piece if it can.
//!
//! Units that hang on one selector and use each other form a part, which runs once all that it needs
//! from outside has. A gradient uses values of the forward branch and also that branch's result, so
//! its part waits for itself. Then the units that others wait for go first, as a conditional of their own.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::units::{Selector, Unit};
use super::unstructured;
use crate::error::Result;

/// A unit as seen from the block.
pub struct Task<'c> {
    pub unit: usize,
    /// The selector of the conditional that it goes into.
    pub selector: Option<Selector<'c>>,
    /// It is a result of that conditional, so nothing inside can use it.
    pub is_result: bool,
}

/// Returns batches of positions in `tasks`: either one task without a selector, or a conditional.
pub fn order<'c>(units: &[Unit<'c>], tasks: &[Task<'c>]) -> Result<Vec<Vec<usize>>> {
    let mut queue = Queue::new(units, tasks);
    let (mut batches, mut left) = (Vec::new(), tasks.len());
    while left > 0 {
        let batch = queue.take_ready().or_else(|| queue.split()).ok_or_else(|| {
            let stuck = queue.parts.iter().flatten().next().map_or(0, |&task| tasks[task].unit);
            unstructured(units[stuck].op, "it waits for a loop that needs one of its own results")
        })?;
        queue.finish(&batch);
        left -= batch.len();
        batches.push(batch);
    }
    Ok(batches)
}

struct Queue<'a, 'c> {
    tasks: &'a [Task<'c>],
    /// The tasks that each task needs, and those that need it.
    needs: Vec<Vec<usize>>,
    users: Vec<Vec<usize>>,
    /// A part goes by its last task, which keeps the order close to the graph's own.
    part_of: Vec<usize>,
    /// The tasks of each part that are still to run.
    parts: Vec<Vec<usize>>,
    /// How many edges into each part come from tasks that have not run.
    waiting: Vec<usize>,
    ready: BTreeSet<usize>,
    done: Vec<bool>,
}

impl<'a, 'c> Queue<'a, 'c> {
    fn new(units: &[Unit<'c>], tasks: &'a [Task<'c>]) -> Self {
        let count = tasks.len();
        let position: FxHashMap<_, _> =
            tasks.iter().enumerate().map(|(index, task)| (task.unit, index)).collect();
        let needs = |task: &Task| {
            units[task.unit].after.iter().filter_map(|unit| position.get(unit).copied()).collect()
        };
        let mut queue = Self {
            tasks,
            needs: tasks.iter().map(needs).collect(),
            users: vec![Vec::new(); count],
            part_of: vec![0; count],
            parts: vec![Vec::new(); count],
            waiting: vec![0; count],
            ready: BTreeSet::new(),
            done: vec![false; count],
        };
        for (task, needs) in queue.needs.iter().enumerate() {
            needs.iter().for_each(|&needed| queue.users[needed].push(task));
        }
        let mut placed = vec![false; count];
        for last in (0..count).rev() {
            if !placed[last] {
                let part =
                    closure(vec![last], |task| [queue.inner_needs(task), queue.inner_users(task)].concat());
                for &task in &part {
                    (placed[task], queue.part_of[task]) = (true, last);
                    queue.waiting[last] += queue.needs[task].len() - queue.inner_needs(task).len();
                }
                queue.parts[last] = part.into_iter().sorted().collect();
                queue.ready.extend((queue.waiting[last] == 0).then_some(last));
            }
        }
        queue
    }

    /// Whether both ends of an edge can be in one conditional.
    fn is_inner(&self, from: usize, to: usize) -> bool {
        let (from, to) = (&self.tasks[from], &self.tasks[to]);
        from.selector.is_some() && from.selector == to.selector && !from.is_result
    }

    fn inner_needs(&self, task: usize) -> Vec<usize> {
        self.needs[task]
            .iter()
            .copied()
            .filter(|&from| !self.done[from] && self.is_inner(from, task))
            .collect()
    }

    fn inner_users(&self, task: usize) -> Vec<usize> {
        self.users[task].iter().copied().filter(|&to| self.is_inner(task, to)).collect()
    }

    /// The first part that is ready, with the other ready parts of its selector.
    fn take_ready(&mut self) -> Option<Vec<usize>> {
        let mut taken = vec![self.ready.pop_first()?];
        if let selector @ Some(_) = self.tasks[taken[0]].selector {
            taken.extend(self.ready.iter().filter(|&&part| self.tasks[part].selector == selector));
            self.ready.retain(|&part| self.tasks[part].selector != selector);
        }
        Some(taken.into_iter().flat_map(|part| std::mem::take(&mut self.parts[part])).sorted().collect())
    }

    /// Takes from some part the tasks that can run and that are waited for outside it.
    fn split(&mut self) -> Option<Vec<usize>> {
        let waits = |&task: &usize| {
            self.needs[task].iter().any(|&from| !self.done[from] && !self.is_inner(from, task))
        };
        let is_awaited = |&task: &usize| self.users[task].iter().any(|&to| !self.is_inner(task, to));
        let parts = self.parts.iter().filter(|part| !part.is_empty()).sorted_by_key(|part| part[0]);
        let mut pieces = parts.map(|part| {
            let blocked =
                closure(part.iter().copied().filter(waits).collect(), |task| self.inner_users(task));
            let wanted = part.iter().copied().filter(|task| !blocked.contains(task)).filter(is_awaited);
            closure(wanted.collect(), |task| self.inner_needs(task))
        });
        let piece = pieces.find(|piece| !piece.is_empty())?;
        self.parts[self.part_of[*piece.iter().next()?]].retain(|task| !piece.contains(task));
        Some(piece.into_iter().sorted().collect())
    }

    fn finish(&mut self, batch: &[usize]) {
        for &task in batch {
            self.done[task] = true;
            for &user in &self.users[task] {
                if !self.is_inner(task, user) {
                    let part = self.part_of[user];
                    self.waiting[part] -= 1;
                    self.ready.extend((self.waiting[part] == 0).then_some(part));
                }
            }
        }
    }
}

fn closure(mut pending: Vec<usize>, neighbours: impl Fn(usize) -> Vec<usize>) -> FxHashSet<usize> {
    let mut reached = FxHashSet::default();
    while let Some(task) = pending.pop() {
        if reached.insert(task) {
            pending.extend(neighbours(task));
        }
    }
    reached
}
