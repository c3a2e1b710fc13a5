//! Prefix beam search. The last class is the blank.

use tf2hlo_tensor::memory::Budget;

use super::best::{Best, Entry};
use super::{Logits, NEVER, best_class, log_add};
use crate::prelude::*;

/// The logarithms of the probabilities that the steps so far spell a prefix.
#[derive(Clone, Copy)]
struct Likelihood {
    total: f64,
    /// The part in which the last step is a blank.
    blank: f64,
    /// The part in which it is the prefix's last label.
    label: f64,
}

const IMPOSSIBLE: Likelihood = Likelihood { total: NEVER, blank: NEVER, label: NEVER };

/// A node of the tree of the prefixes that have been in the beam. The first is the empty one.
struct Prefix {
    /// The prefix without its last label, and that label.
    end: Option<(usize, usize)>,
    /// Each child with its label.
    children: Vec<(usize, usize)>,
    before: Likelihood,
    /// It is impossible once the prefix has left the beam.
    now: Likelihood,
}

impl Prefix {
    /// The likelihood before this step of the spellings to which `label` adds a label. To repeat
    /// the last one takes a blank in between.
    fn extensible_by(&self, label: usize) -> f64 {
        if self.end.is_some_and(|(_, last)| last == label) { self.before.blank } else { self.before.total }
    }
}

pub struct Search<'a> {
    logits: &'a Logits<'a>,
    prefixes: Vec<Prefix>,
    beam: Best,
    /// For each label, the child of the prefix that is being extended.
    children: Vec<Option<usize>>,
    budget: Budget,
}

impl<'a> Search<'a> {
    pub fn new(logits: &'a Logits<'a>, width: usize) -> Self {
        let now = Likelihood { total: 0.0, blank: 0.0, label: NEVER };
        let mut beam = Best::new(width);
        beam.push(Entry { score: now.total, id: 0 });
        let prefixes = vec![Prefix { end: None, children: Vec::new(), before: IMPOSSIBLE, now }];
        Self { logits, prefixes, beam, children: vec![None; logits.classes], budget: Budget::default() }
    }

    pub fn step(&mut self, scores: &[f64]) -> Result<()> {
        let (logits, most) = (self.logits, best_class(scores).1);
        let round = |x| logits.round(x);
        let sum = scores.iter().fold(0.0, |sum, score| round(sum + round(round(score - most).exp())));
        let normalizer = round(most + round(sum.ln()));
        ensure!(normalizer.is_finite(), "the scores of a step have a NaN, or their greatest is infinite");

        let ids = self.beam.take_sorted().into_iter().map(|entry| entry.id).collect_vec();
        ids.iter().for_each(|&id| self.prefixes[id].before = self.prefixes[id].now);
        for &id in &ids {
            let Prefix { end, before, now: Likelihood { mut label, .. }, .. } = self.prefixes[id];
            if let Some((parent, last)) = end {
                let parent = &self.prefixes[parent];
                if parent.now.total != NEVER {
                    label = round(log_add(label, parent.extensible_by(last)));
                }
                label = round(label + round(scores[last] - normalizer));
            }
            let blank = round(round(before.total + scores[scores.len() - 1]) - normalizer);
            let total = round(log_add(blank, label));
            self.prefixes[id].now = Likelihood { total, blank, label };
            self.beam.push(Entry { score: total, id });
        }
        let labels = scores[..scores.len() - 1].iter().map(|score| round(score - normalizer)).collect_vec();
        ids.into_iter().try_for_each(|id| self.extend(id, &labels))
    }

    /// Offers the beam each child of a prefix that is not in it yet.
    fn extend(&mut self, id: usize, label_scores: &[f64]) -> Result<()> {
        if !self.beam.admits(self.prefixes[id].before.total) {
            return Ok(());
        }
        self.prefixes[id].children.iter().for_each(|&(child, label)| self.children[label] = Some(child));
        for (label, score) in label_scores.iter().enumerate() {
            let known = self.children[label].take();
            if known.is_some_and(|child| self.prefixes[child].now.total != NEVER) {
                continue;
            }
            let total = self.logits.round(score + self.prefixes[id].extensible_by(label));
            if !self.beam.admits(total) {
                // It may have left the beam in this step, and then has no children of its own.
                known.into_iter().for_each(|child| self.prefixes[child].before = IMPOSSIBLE);
                continue;
            }
            let child = known.map_or_else(|| self.add_child(id, label), Ok)?;
            self.prefixes[child].now = Likelihood { total, blank: NEVER, label: total };
            if let Some(evicted) = self.beam.give_up_worst() {
                self.prefixes[evicted].now = IMPOSSIBLE;
            }
            self.beam.push(Entry { score: total, id: child });
        }
        Ok(())
    }

    fn add_child(&mut self, parent: usize, label: usize) -> Result<usize> {
        let child = self.prefixes.len();
        self.budget.grow(&mut self.prefixes, 1)?;
        self.budget.grow(&mut self.prefixes[parent].children, 1)?;
        self.prefixes[parent].children.push((child, label));
        let end = Some((parent, label));
        self.prefixes.push(Prefix { end, children: Vec::new(), before: IMPOSSIBLE, now: IMPOSSIBLE });
        Ok(child)
    }

    /// The labels and the score of the `count` best prefixes.
    pub fn best(&self, count: usize) -> Result<impl Iterator<Item = (Vec<i64>, f64)>> {
        let (entries, mut best) = (self.beam.entries(), Best::new(count));
        ensure!(entries.len() >= count, "`top_paths` is {count}, but there are only {} paths", entries.len());
        entries.iter().for_each(|&entry| best.push(entry));
        Ok(best.take_sorted().into_iter().map(|Entry { score, id }| {
            let ends = std::iter::successors(self.prefixes[id].end, |&(parent, _)| self.prefixes[parent].end);
            let mut labels = ends.map(|(_, label)| label as i64).collect_vec();
            labels.reverse();
            (labels, score)
        }))
    }
}
