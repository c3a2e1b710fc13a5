//! Softmax over the last axis, and losses.

use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// The steps of a softmax, in at least f32. Logits are shifted so that the greatest is zero.
struct Softmax<'c> {
    shifted: Value<'c>,
    exponentials: Value<'c>,
    /// Of the exponentials, with a last axis of size 1.
    sum: Value<'c>,
}

impl<'c> Softmax<'c> {
    fn of(logits: Value<'c>) -> Result<Self> {
        ensure!(logits.rank() > 0, "the logits are {logits}, expected rank 1 or more");
        let (logits, classes) = (logits.widen(), [logits.rank() - 1]);
        let shifted = logits - logits.reduce_max(&classes)?.keep_dims(&classes)?;
        let exponentials = shifted.exp();
        Ok(Self { shifted, exponentials, sum: exponentials.sum(&classes)?.keep_dims(&classes)? })
    }

    fn probabilities(&self) -> Value<'c> {
        self.exponentials * (1.0 / self.sum)
    }

    fn logarithms(&self) -> Value<'c> {
        self.shifted - self.sum.log()
    }
}

fn softmax(op: &Op) -> Lowered {
    let logits = op.input(0)?;
    op.result(Softmax::of(logits)?.probabilities().convert(logits.dtype()))
}

fn log_softmax(op: &Op) -> Lowered {
    let logits = op.input(0)?;
    op.result(Softmax::of(logits)?.logarithms().convert(logits.dtype()))
}

/// The loss of each row, and its gradient.
fn cross_entropy(op: &Op) -> Lowered {
    let [logits, labels] = op.inputs()?;
    let dims = broadcast_sizes(&logits.sizes(), &labels.sizes())?;
    ensure!(dims.len() == 2, "the logits {logits} and labels {labels} must broadcast to a matrix");
    let (softmax, labels) = (Softmax::of(logits.broadcast_to(&dims)?)?, labels.widen());
    let loss = (labels * -softmax.logarithms()).sum(&[1])?;
    op.results([loss, softmax.probabilities() - labels].map(|result| result.convert(logits.dtype())))
}

/// Like [`cross_entropy`], with the index of one class for each row.
fn sparse_cross_entropy(op: &Op) -> Lowered {
    let [logits, labels] = op.inputs()?;
    let [rows, classes] = logits.size_array()?;
    ensure!(labels.sizes() == [rows], "the labels {labels} do not fit the logits {logits}");
    ensure!(classes > 0, "the logits {logits} have no class");
    op.check(labels.ge(0) & labels.lt(classes), format!("a label is outside the range [0, {classes})"))?;
    let is_label = op.b.iota(labels.dtype(), logits.sizes(), 1)?.eq(labels.expand_dims(1)?);
    let softmax = Softmax::of(logits)?;
    let loss = is_label.select(-softmax.logarithms(), 0).sum(&[1])?;
    let gradient = softmax.probabilities() - is_label.convert(loss.dtype());
    op.results([loss, gradient].map(|result| result.convert(logits.dtype())))
}

fn l2_loss(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let wide = x.widen();
    op.result(((wide * wide).sum(&x.other_axes(&[]))? / 2).convert(x.dtype()))
}

pub const RULES: Rules = &[
    rule("L2Loss", l2_loss),
    rule("LogSoftmax", log_softmax),
    rule("Softmax", softmax),
    rule("SoftmaxCrossEntropyWithLogits", cross_entropy),
    rule("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy)
        .domains(&[("labels", Domain::IndexInto(-1))]),
];
