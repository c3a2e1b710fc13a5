//! `softmax(q kᵀ) v`, with any scales, biases and masks on the scores.

use itertools::{Itertools, chain};
use tf2hlo_kernels::{Attention, Change, Layer, View};
use tf2hlo_tensor::DType;

use super::call;
use super::normalization::LastAxis;
use super::strided::Strided;
use crate::builder::Value;
use crate::error::Result;
use crate::ir::Operation;
use crate::ir::hlo::Elementwise::{Add, Div, Mul, Select, Sub};
use crate::ir::hlo::{Dot, Hlo};
use crate::optimize::masks::{Length, Masked};
use crate::optimize::matching::uniform;

/// The most ops between the first product and the softmax.
const MAX_STEPS: usize = 8;

/// A matrix for each head: the first axes of `order` count the heads, then come the rows and columns.
struct Matrices<'c> {
    value: Value<'c>,
    order: Vec<usize>,
}

/// A change with its operand, and what is done to that operand's elements first.
type Step<'c> = (Change, Value<'c>, fn(Value<'c>) -> Value<'c>);

impl<'c> Matrices<'c> {
    /// Each factor of a product that has one free axis on each side, with the contracted axis last.
    fn factors(product: Value<'c>) -> Option<[Self; 2]> {
        let Hlo::Dot { left, right, how: Dot { batch, contract }, .. } = product.view() else { return None };
        let side = |side: usize| {
            let (value, used) = ([left, right][side], [&batch[side][..], &contract[side]].concat());
            let order =
                chain!(batch[side].clone(), value.other_axes(&used), contract[side].clone()).collect();
            let is_matrix = contract[side].len() == 1 && value.rank() == used.len() + 1 && value.rank() <= 4;
            (is_matrix && value.count() > 0 && value.dtype() == DType::F32).then_some(Self { value, order })
        };
        Some([side(0)?, side(1)?])
    }

    fn transposed(mut self) -> Self {
        let rank = self.order.len();
        self.order.swap(rank - 2, rank - 1);
        self
    }

    fn last(&self) -> [usize; 2] {
        [2, 1].map(|back| self.value.dims()[self.order[self.order.len() - back]] as usize)
    }

    /// The buffer to pass and the view of it. It is a copy only if its rows are not in one piece.
    fn view(&self, may_repeat: bool) -> Result<(Value<'c>, View)> {
        let (view, rank) = (Strided::of(self.value), self.order.len());
        let mut strides = self.order.iter().map(|&axis| view.strides[axis]).collect_vec();
        if self.last()[1] == 1 {
            strides[rank - 1] = 1;
        }
        let Strided { source, offset, strides } = match strides[rank - 1] {
            step if step == 1 || step == 0 && may_repeat => Strided { strides, ..view },
            _ => Strided::whole(self.value.transpose(&self.order)?),
        };
        let heads = rank.checked_sub(3).map_or(1, |at| self.value.dims()[self.order[at]]) as usize;
        let strides =
            std::array::from_fn(|axis| (axis + rank).checked_sub(4).map_or(0, |at| strides[at] as usize));
        Ok((source, View { offset: offset as usize, heads, strides }))
    }
}

/// The queries and keys that these scores come from, with the steps since, in order.
fn scores<'c>(value: Value<'c>, budget: usize) -> Option<([Matrices<'c>; 2], Vec<Step<'c>>)> {
    let rank = Some(value.rank()).filter(|rank| budget > 0 && (2..=4).contains(rank))?;
    let after = |earlier: Value<'c>, step: Step<'c>| {
        let (factors, steps) = scores(earlier, budget - 1)?;
        Some((factors, chain!(steps, [step]).collect()))
    };
    let (kind, operands) = match value.view() {
        Hlo::Dot { .. } => return Some((Matrices::factors(value)?, Vec::new())),
        Hlo::Transpose { operand, permutation }
            if permutation.iter().copied().eq(chain!(0..rank - 2, [rank - 1, rank - 2])) =>
        {
            let [keys, queries] = Matrices::factors(operand)?;
            return Some(([queries, keys], Vec::new()));
        }
        Hlo::Reshape(x) if x.dims().ends_with(&value.dims()[rank - 2..]) => return scores(x, budget - 1),
        Hlo::Elementwise { kind, operands } => (kind, operands),
        _ => return None,
    };
    match (kind, &operands[..]) {
        (Add | Mul, &[x, y]) => {
            let change = if kind == Add { Change::Add } else { Change::Multiply };
            after(x, (change, y, |y| y)).or_else(|| after(y, (change, x, |x| x)))
        }
        (Sub, &[x, y]) => after(x, (Change::Add, y, |y| -y)),
        (Div, &[x, y]) if uniform(y).is_some_and(|y| (1e-9..1e9).contains(&y.to_f64())) => {
            after(x, (Change::Multiply, y, |y| 1.0 / y))
        }
        (Select, &[mask, yes, no]) if mask.rank() == rank => {
            let fill = |other: Value| Some(Change::Mask(uniform(other)?.to_f64() as f32));
            match fill(no) {
                Some(change) => after(yes, (change, mask, |mask| mask.convert(DType::F32))),
                None => after(no, (fill(yes)?, mask, |mask| (!mask).convert(DType::F32))),
            }
        }
        _ => None,
    }
}

pub fn lower<'c>(mixed: Value<'c>) -> Result<Option<Value<'c>>> {
    let matched = || {
        let [shares, values] = Matrices::factors(mixed)?;
        let ([left, right], last) = ([shares.value, values.value].map(Masked::of), shares.order.len() - 1);
        let is_alone = shares.order.is_sorted() && shares.value.is_used_once() && left.operand.is_used_once();
        let (logits, length) =
            LastAxis { width: shares.last()[1] as i64 }.softmax(left.operand).filter(|_| is_alone)?;
        let (factors, steps) = scores(logits.operand, MAX_STEPS)?;
        let has_same_keys =
            |(x, axis): (&Masked<'c>, usize)| x.only_fills(&[axis], 0.0) && x.length(axis) == length;
        let is_same = factors.each_ref().map(|factor| factor.last()[0]) == shares.last()
            && [(&left, last), (&right, values.order[last])].into_iter().all(has_same_keys);
        let heads = match left.operand.dims()[..last - 1] {
            [] => Length::fixed(1),
            [_, ref inner @ ..] => left.length(0).times(inner.iter().product()),
        };
        let values = Matrices { value: right.operand, ..values }.transposed();
        is_same.then(|| (factors, values, steps, [heads, left.length(last - 1), length]))
    };
    let Some(([queries, keys], values, steps, lengths)) = matched() else { return Ok(None) };

    let (mut operands, views) = [&queries, &keys, &values]
        .iter()
        .map(|matrices| matrices.view(false))
        .collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let mut changes = Vec::new();
    for (change, value, prepare) in steps {
        let (source, view) = match uniform(value) {
            Some(all) => (value.scalar_like(all), View { offset: 0, heads: 1, strides: [0; 4] }),
            None => Matrices { value, order: (0..value.rank()).collect() }.view(true)?,
        };
        operands.push(prepare(source));
        changes.push((change, view));
    }

    // Models go on with the heads of each token side by side, and XLA cancels the two transpositions.
    const SWAP: [usize; 4] = [0, 2, 1, 3];
    let swaps = |(user, _): (Operation, usize)| matches!(user.view(), Hlo::Transpose { permutation, .. } if permutation == SWAP);
    let ([rows, depth], [columns, size]) = (queries.last(), values.last());
    let heads = mixed.count() as usize / rows / size;
    let interleaved = if mixed.raw().uses().into_iter().any(swaps) { mixed.dims()[1] as usize } else { 1 };
    let (sizes, views) = ([depth, size], [views[0], views[1], views[2]]);
    let layer = Layer::Attention(Attention {
        heads,
        queries: rows,
        keys: columns,
        sizes,
        views,
        changes,
        interleaved,
    });
    let dims = [heads / interleaved, rows, interleaved, size].map(|size| size as i64);
    let result = call(&layer, &operands, &lengths, dims)?;
    if interleaved > 1 { result.transpose(&SWAP).map(Some) } else { Ok(Some(result)) }
}
