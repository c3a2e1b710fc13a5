//! Einstein summation, which the batched matrix products are a case of.

use crate::builder::Dot;
use crate::rules::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Letter(char),
    /// An axis of the ellipsis, counted from its end. Only these broadcast.
    Batch(usize),
}

/// The labels of a subscript whose ellipsis, if it has one, stands for `batch` axes.
fn labels(subscript: &str, batch: usize) -> Result<Vec<Label>> {
    let (before, after) = subscript.split_once("...").unwrap_or((subscript, ""));
    ensure!(!before.contains('.') && !after.contains('.'), "`{subscript}` has a stray period");
    ensure!(batch == 0 || before != subscript, "`{subscript}` has no ellipsis for {batch} more axes");
    let letters = |text: &str| text.chars().map(Label::Letter).collect_vec();
    Ok([letters(before), (0..batch).rev().map(Label::Batch).collect(), letters(after)].concat())
}

/// The first two positions that hold one label.
fn repetition(labels: &[Label]) -> Option<(usize, usize)> {
    let mut pairs = (0..labels.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs.find(|&(first, second)| labels[first] == labels[second])
}

/// A value with a label on each axis.
struct Term<'c> {
    value: Value<'c>,
    labels: Vec<Label>,
}

impl<'c> Term<'c> {
    /// Labels the axes, and takes the diagonal of those that share a label.
    fn new(mut value: Value<'c>, subscript: &str) -> Result<Self> {
        let batch = value.rank().checked_sub(subscript.replace("...", "").chars().count());
        let batch = batch.ok_or_else(|| invalid!("{value} has too few axes for `{subscript}`"))?;
        let mut labels = labels(subscript, batch)?;
        while let Some((first, second)) = repetition(&labels) {
            let (n, others) = (value.size(first)?, value.other_axes(&[first, second]));
            ensure!(value.size(second)? == n, "axes of {value} that share a label differ in size");
            let flat = [vec![n * n], value.sizes_at(&others)?].concat();
            let order = [vec![first, second], others].concat();
            let mut strides = vec![1; flat.len()];
            strides[0] = n.pin() + 1;
            value = value.transpose(&order)?.reshape(&flat)?.slice(&vec![0; flat.len()], &flat, &strides)?;
            labels = order[1..].iter().map(|&axis| labels[axis]).collect();
        }
        Ok(Self { value, labels })
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn size(&self, label: Label) -> Option<Size<'c>> {
        self.axis(label).map(|axis| self.value.sizes()[axis])
    }

    fn axes(&self, wanted: impl Fn(Label) -> bool) -> Vec<usize> {
        self.labels.iter().positions(|&label| wanted(label)).collect()
    }

    fn without(&self, axes: &[usize], value: Value<'c>) -> Self {
        Self {
            value,
            labels: self.value.other_axes(axes).into_iter().map(|axis| self.labels[axis]).collect(),
        }
    }

    /// Sums over the axes whose labels are in none of `needed`.
    fn sum_unless(&self, needed: &[&[Label]]) -> Result<Self> {
        let axes = self.axes(|label| !needed.iter().any(|labels| labels.contains(&label)));
        let x = self.value;
        Ok(self.without(&axes, if axes.is_empty() { x } else { x.widen().sum(&axes)?.convert(x.dtype()) }))
    }

    /// Drops the axes that would broadcast against `other`. They become free axes of `other`, so
    /// nothing is copied.
    fn unbroadcast(&self, other: &Self) -> Result<Self> {
        let stretches = |label| {
            let sizes = self.size(label).zip(other.size(label));
            sizes.is_some_and(|(own, other)| !other.is(1) && (own.is(1) || own != other && own == 1))
        };
        let axes = self.axes(|label| matches!(label, Label::Batch(_)) && stretches(label));
        Ok(self.without(&axes, self.value.reshape(&self.value.sizes_at(&self.value.other_axes(&axes))?)?))
    }

    /// Contracts the shared labels that are not in `output`.
    fn times(&self, other: &Self, output: &[Label]) -> Result<Self> {
        let (x, y) = (self.unbroadcast(other)?, other.unbroadcast(self)?);
        let (x, y) = (x.sum_unless(&[output, &y.labels])?, y.sum_unless(&[output, &x.labels])?);
        let (batch, contract): (Vec<Label>, Vec<_>) = x
            .labels
            .iter()
            .filter(|label| y.labels.contains(label))
            .partition(|label| output.contains(label));
        let axes = |labels: &[Label]| {
            [&x, &y].map(|term| labels.iter().filter_map(|&label| term.axis(label)).collect_vec())
        };
        let value = x.value.dot(y.value, &Dot { batch: axes(&batch), contract: axes(&contract) })?;
        let labels =
            itertools::chain!(&batch, &x.labels, &y.labels).filter(|label| !contract.contains(label));
        Ok(Self { value, labels: labels.copied().unique().collect() })
    }

    /// Orders the axes as `output` does. A label that repeats there puts the values on a diagonal.
    fn arrange(&self, output: &[Label]) -> Result<Value<'c>> {
        let Some((first, second)) = repetition(output) else {
            let order: Option<Vec<_>> = output.iter().map(|&label| self.axis(label)).collect();
            return self.value.transpose(&order.ok_or_else(|| invalid!("an output label is in no input"))?);
        };
        let x = self.arrange(&[&output[..second], &output[second + 1..]].concat())?;
        let dims = [&x.sizes()[..second], &[x.size(first)?], &x.sizes()[second..]].concat();
        let index = |axis| x.builder().iota(DType::I64, &dims, axis);
        Ok(index(first)?.eq(index(second)?).select(x.expand_dims(second)?.broadcast_to(&dims)?, 0))
    }
}

/// An equation in explicit form, such as `...ij,...jk->...ik`, on one or two operands.
pub fn einsum<'c>(equation: &str, operands: &[Value<'c>]) -> Result<Value<'c>> {
    let sides = equation.split("->").collect_tuple();
    let (inputs, output) = sides.ok_or_else(|| invalid!("`{equation}` must have exactly one `->`"))?;
    let misfit = || invalid!("`{equation}` does not fit {} operands", operands.len());
    if inputs.split(',').count() != operands.len() {
        return Err(misfit());
    }
    let terms: Vec<_> =
        operands.iter().zip(inputs.split(',')).map(|(&x, text)| Term::new(x, text)).try_collect()?;
    let batch = terms.iter().map(|term| term.axes(|label| matches!(label, Label::Batch(_))).len()).max();
    let output = labels(output, batch.unwrap_or(0))?;
    ensure!(output.len() <= 254, "the output has {} axes, more than a tensor can", output.len());
    match terms.as_slice() {
        [x] => x.sum_unless(&[&output])?.arrange(&output),
        [x, y] => x.times(y, &output)?.arrange(&output),
        _ => Err(misfit()),
    }
}

/// XLA also takes spaces and the implicit form, whose output has the letters that occur once.
fn xla_einsum(op: &Op) -> Lowered {
    let mut equation = op.attr::<String>("equation")?.replace(' ', "");
    if !equation.contains("->") {
        let letters = equation.chars().filter(char::is_ascii_alphabetic).sorted().dedup_with_count();
        let once: String = letters.filter_map(|(count, letter)| (count == 1).then_some(letter)).collect();
        equation = format!("{equation}->...{once}");
    }
    op.result(einsum(&equation, &op.all_inputs()?)?)
}

pub const RULES: Rules = &[
    rule("Einsum", |op| op.result(einsum(&op.attr::<String>("equation")?, &op.all_inputs()?)?))
        .multiplies("inputs"),
    rule("XlaEinsum", xla_einsum).multiplies("a b"),
];
