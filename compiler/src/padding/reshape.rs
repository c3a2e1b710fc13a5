//! Reshaping a padded tensor, which moves nothing where the new axes are made of the old ones' factors.

use std::collections::VecDeque;

use itertools::Itertools;
use tf2hlo_program::Expr;

use super::Padder;
use super::layout::{Axis, Factor, Padded};
use crate::error::Result;

impl<'c> Padder<'c> {
    pub fn reshape(&self, x: Padded<'c>, sizes: &[Expr]) -> Result<Padded<'c>> {
        let mut factors: VecDeque<_> =
            Axis::new(x.axes.iter().flat_map(|axis| axis.factors.clone())).factors.into();
        let outer = sizes.iter().map_while(|size| take(&mut factors, size, false)).collect_vec();
        let rest = &sizes[outer.len()..];
        let mut inner = rest.iter().rev().map_while(|size| take(&mut factors, size, true)).collect_vec();
        inner.reverse();

        // The elements of what is left between the two are moved.
        let middle = rest[..rest.len() - inner.len()].iter().map(|size| self.plain(size)).collect_vec();
        let merged = |axes: &[Axis]| Axis::new(axes.iter().flat_map(|axis| axis.factors.clone()));
        let (from, to) = (Axis::new(factors), merged(&middle));
        let mut value = x.value;
        if from.factors != to.factors {
            let axes = vec![merged(&outer), from, merged(&inner)];
            let three = value.reshape(&axes.iter().map(Axis::capacity).collect_vec())?;
            value = self.arrange(Padded { value: three, axes }, 1, &to)?.value;
        }
        let axes = [outer, middle, inner].concat();
        Ok(Padded { value: value.reshape(&axes.iter().map(Axis::capacity).collect_vec())?, axes })
    }
}

/// Takes the factors that make an axis of this size from one end, or else leaves them all.
fn take(factors: &mut VecDeque<Factor>, size: &Expr, from_the_back: bool) -> Option<Axis> {
    let (mut left, mut taken, mut wanted) = (factors.clone(), Vec::new(), size.clone());
    while wanted.as_constant() != Some(1) {
        let mut factor = if from_the_back { left.pop_back() } else { left.pop_front() }?;
        // Part of a factor without padding is enough.
        if let Some(part @ 1..) = wanted.as_constant().filter(|_| !factor.is_open())
            && factor.capacity > part
            && factor.capacity % part == 0
        {
            let rest = Factor::fixed(factor.capacity / part);
            if from_the_back {
                left.push_back(rest)
            } else {
                left.push_front(rest)
            }
            factor = Factor::fixed(part);
        }
        wanted = wanted.exact_div(&factor.size)?;
        taken.insert(if from_the_back { 0 } else { taken.len() }, factor);
    }
    *factors = left;
    Some(Axis::new(taken))
}
