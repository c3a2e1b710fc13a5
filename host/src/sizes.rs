//! The shapes that ops give their results, which kernels and the compiler's rules both need.

use tf2hlo_tensor::axes::axis_in;

use crate::prelude::*;

/// A size of -1 is inferred. If the new shape has a zero, zeros on both sides are left out of that.
pub fn reshaped(old: &[i64], mut dims: Vec<i64>) -> Result<Vec<i64>> {
    if let Some(unknown) = dims.iter().position(|&size| size == -1) {
        let count: i64 = old.iter().filter(|&&size| size > 0 || !dims.contains(&0)).product();
        let rest = dims.iter().try_fold(1_i64, |product, &size| product.checked_mul(size.max(1)));
        let inferred = rest.map(|rest| count / rest);
        let valid = dims.iter().filter(|&&size| size < 0).count() == 1;
        let exact = old.contains(&0) || rest.is_some_and(|rest| count % rest == 0);
        dims[unknown] = (inferred.filter(|_| valid && exact))
            .ok_or_else(|| invalid!("cannot reshape {old:?} to {dims:?}"))?;
    }
    Ok(dims)
}

pub fn expanded(old: &[i64], axis: i64) -> Result<Vec<i64>> {
    let (before, after) = old.split_at(axis_in(axis, old.len() + 1)?);
    Ok([before, &[1], after].concat())
}

/// Removes the listed axes, or with none listed, every axis of size 1.
pub fn squeezed(old: &[i64], listed: &[i64]) -> Result<Vec<i64>> {
    let axes: Vec<_> = listed.iter().map(|&axis| axis_in(axis, old.len())).try_collect()?;
    ensure!(axes.iter().all(|&axis| old[axis] == 1), "axes {listed:?} of {old:?} do not all have size 1");
    let kept = |axis: &usize| if axes.is_empty() { old[*axis] != 1 } else { !axes.contains(axis) };
    Ok((0..old.len()).filter(kept).map(|axis| old[axis]).collect())
}

/// The sizes of `count` pieces of an axis. One of several may be -1, for whatever the others leave.
pub fn pieces(length: i64, given: &[i64], count: usize) -> Result<Vec<i64>> {
    let mut sizes = given.to_vec();
    let rest = given.iter().fold(length, |rest, &size| rest.saturating_sub(size.max(0)));
    let inferred = sizes.iter_mut().find(|size| **size == -1).map(|size| *size = rest).is_some();
    let valid = (if inferred { given.len() > 1 } else { rest == 0 }) && sizes.iter().all(|&size| size >= 0);
    ensure!(valid && sizes.len() == count, "cannot split an axis of size {length} into {given:?}");
    Ok(sizes)
}

/// The attributes that [`strided_steps`] takes, in its order.
pub const MASKS: [&str; 5] = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];

/// What a strided op does next.
pub enum Step {
    NewAxis,
    /// Takes all of an axis of this size.
    Whole(i64),
    /// `x[i]`.
    Single(Entry),
    /// `x[i:j:stride]`, and whether `i` and `j` are left out.
    Range(Entry, [bool; 2]),
}

/// One entry of a strided op's bounds, applied to an axis.
#[derive(Clone, Copy)]
pub struct Entry {
    pub index: usize,
    pub axis: usize,
    pub length: i64,
    pub stride: i64,
}

impl Entry {
    /// What `begin` and `end` are clamped to, and what they are if masked.
    pub fn ends(self) -> [i64; 2] {
        if self.stride > 0 { [0, self.length] } else { [self.length - 1, -1] }
    }

    /// The number of positions from one to the one `distance` after it, without the latter.
    pub fn count(self, distance: i64) -> i64 {
        let forward = distance.saturating_mul(self.stride.signum()).max(0);
        forward.unsigned_abs().div_ceil(self.stride.unsigned_abs()) as i64
    }

    /// The first position of a range, and how many it has.
    pub fn range(self, begin: Option<i64>, end: Option<i64>) -> (i64, i64) {
        let [first, last] = self.ends();
        let bound =
            |at: i64| if at < 0 { at + self.length } else { at }.clamp(first.min(last), first.max(last));
        let begin = begin.map_or(first, bound);
        (begin, self.count(end.map_or(last, bound) - begin))
    }
}

/// Each entry of the bounds is an ellipsis, a new axis, a single index or a range, in that order
/// of precedence. Axes that are left over are taken whole.
pub fn strided_steps(dims: &[i64], strides: &[i64], masks: &[i64]) -> Result<Vec<Step>> {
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
