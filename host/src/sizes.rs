//! The shapes that ops give their results, which kernels and the compiler's rules both need.

use std::fmt::{Debug, Display};

use tf2hlo_tensor::axes::axis_in;

use crate::prelude::*;

/// The size of an axis: a number for a kernel, and for a rule perhaps a formula. Arithmetic saturates.
pub trait Length: Copy + From<i64> + PartialOrd<i64> + Debug + Display {
    /// The number, unless it is a formula.
    fn number(self) -> Option<i64>;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// The quotient by a positive divisor, rounded down.
    fn over(self, divisor: Self) -> Self;
    fn at_least(self, least: Self) -> Self;
    fn at_most(self, most: Self) -> Self;
}

impl Length for i64 {
    fn number(self) -> Option<i64> {
        Some(self)
    }

    fn plus(self, other: Self) -> Self {
        self.saturating_add(other)
    }

    fn minus(self, other: Self) -> Self {
        self.saturating_sub(other)
    }

    fn times(self, other: Self) -> Self {
        self.saturating_mul(other)
    }

    fn over(self, divisor: Self) -> Self {
        self.div_euclid(divisor)
    }

    fn at_least(self, least: Self) -> Self {
        self.max(least)
    }

    fn at_most(self, most: Self) -> Self {
        self.min(most)
    }
}

/// A size of -1 is inferred. If the new shape has a zero, zeros on both sides are left out of that.
pub fn reshaped<L: Length>(old: &[L], mut dims: Vec<L>) -> Result<Vec<L>> {
    if let Some(unknown) = dims.iter().position(|&size| size == -1) {
        let has_zero = |sizes: &[L]| sizes.iter().any(|&size| size <= 0 && size == 0);
        let keeps_zeros = !has_zero(&dims);
        let count = old.iter().copied().filter(|&size| keeps_zeros || size > 0).fold(1.into(), L::times);
        let rest = dims.iter().copied().filter(|&size| size > 0).fold(1.into(), L::times);
        let inferred = count.over(rest);
        let valid = dims.iter().filter(|&&size| size < 0).count() == 1
            && rest.number() != Some(i64::MAX)
            && (inferred.times(rest).minus(count) == 0 || has_zero(old));
        ensure!(valid, "cannot reshape {old:?} to {dims:?}");
        dims[unknown] = inferred;
    }
    Ok(dims)
}

pub fn expanded<L: Length>(old: &[L], axis: i64) -> Result<Vec<L>> {
    let (before, after) = old.split_at(axis_in(axis, old.len() + 1)?);
    Ok([before, &[1.into()], after].concat())
}

/// Removes the listed axes, or with none listed, every axis of size 1.
pub fn squeezed<L: Length>(old: &[L], listed: &[i64]) -> Result<Vec<L>> {
    let axes: Vec<_> = listed.iter().map(|&axis| axis_in(axis, old.len())).try_collect()?;
    ensure!(axes.iter().all(|&axis| old[axis] == 1), "axes {listed:?} of {old:?} do not all have size 1");
    let kept = |axis: &usize| if axes.is_empty() { old[*axis] != 1 } else { !axes.contains(axis) };
    Ok((0..old.len()).filter(kept).map(|axis| old[axis]).collect())
}

/// The sizes of `count` pieces of an axis. One of several may be -1, for whatever the others leave.
pub fn pieces<L: Length>(length: L, given: &[L], count: usize) -> Result<Vec<L>> {
    let mut sizes = given.to_vec();
    let rest = given.iter().copied().filter(|&size| size >= 0).fold(length, L::minus);
    let inferred = sizes.iter_mut().find(|size| **size == -1).map(|size| *size = rest).is_some();
    let valid = (if inferred { given.len() > 1 } else { rest == 0 }) && sizes.iter().all(|&size| size >= 0);
    ensure!(valid && sizes.len() == count, "cannot split an axis of size {length} into {given:?}");
    Ok(sizes)
}

/// The attributes that [`strided_steps`] takes, in its order.
pub const MASKS: [&str; 5] = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];

/// What a strided op does next.
pub enum Step<L> {
    NewAxis,
    /// Takes all of an axis of this size.
    Whole(L),
    /// `x[i]`.
    Single(Entry<L>),
    /// `x[i:j:stride]`, and whether `i` and `j` are left out.
    Range(Entry<L>, [bool; 2]),
}

/// One entry of a strided op's bounds, applied to an axis.
#[derive(Clone, Copy)]
pub struct Entry<L> {
    pub index: usize,
    pub axis: usize,
    pub length: L,
    pub stride: i64,
}

impl<L: Length> Entry<L> {
    /// The least and the greatest position that `begin` and `end` are clamped to.
    pub fn limits(self) -> [L; 2] {
        if self.stride > 0 { [0.into(), self.length] } else { [(-1).into(), self.length.minus(1.into())] }
    }

    /// The number of positions from one to the one `distance` after it, without the latter.
    pub fn count(self, distance: L) -> L {
        let forward = distance.times(self.stride.signum().into()).at_least(0.into());
        forward.minus(1.into()).over(self.stride.saturating_abs().into()).plus(1.into())
    }

    /// The first position of a range, and how many it has.
    pub fn range(self, begin: Option<L>, end: Option<L>) -> (L, L) {
        let [least, most] = self.limits();
        let bound = |at: L| {
            let from_start = if at < 0 { at.plus(self.length).at_least(least) } else { at };
            // A formula is nearly always in range, as in `table[:length]`, and is then kept as it is.
            let is_inside = at.number().is_none() && most.minus(from_start) >= 0;
            if is_inside { from_start } else { from_start.at_most(most) }
        };
        let [first, last] = if self.stride > 0 { [least, most] } else { [most, least] };
        let begin = begin.map_or(first, bound);
        (begin, self.count(end.map_or(last, bound).minus(begin)))
    }
}

/// Each entry of the bounds is an ellipsis, a new axis, a single index or a range, in that order
/// of precedence. Axes that are left over are taken whole.
pub fn strided_steps<L: Length>(dims: &[L], strides: &[i64], masks: &[i64]) -> Result<Vec<Step<L>>> {
    ensure!(strides.len() < 32, "a slice must have under 32 indices");
    let [no_begin, no_end, ellipsis, new_axis, shrink] =
        std::array::from_fn(|mask| move |index: usize| masks[mask] >> index & 1 == 1);
    ensure!((0..32).filter(|&index| ellipsis(index)).count() <= 1, "a slice can have only one ellipsis");
    let indexed = (0..strides.len()).filter(|&index| !ellipsis(index) && !new_axis(index)).count();
    ensure!(indexed <= dims.len(), "a tensor of shape {dims:?} cannot take {indexed} indices");

    let (mut steps, mut axis) = (Vec::new(), 0);
    for (index, &stride) in strides.iter().enumerate() {
        if ellipsis(index) {
            let skipped = &dims[axis..][..dims.len() - indexed];
            steps.extend(skipped.iter().copied().map(Step::Whole));
            axis += skipped.len();
        } else if new_axis(index) {
            steps.push(Step::NewAxis);
        } else {
            ensure!(stride != 0, "the stride on axis {axis} is zero");
            ensure!(stride > 0 || !shrink(index), "the single index on axis {axis} has a negative stride");
            let (entry, masked) =
                (Entry { index, axis, length: dims[axis], stride }, [no_begin(index), no_end(index)]);
            steps.push(if shrink(index) { Step::Single(entry) } else { Step::Range(entry, masked) });
            axis += 1;
        }
    }
    steps.extend(dims[axis..].iter().copied().map(Step::Whole));
    Ok(steps)
}
