//! Reductions, windows and sorting.

use itertools::{Itertools, izip};
use tf2hlo_tensor::axes::other_axes;
use tf2hlo_tensor::strided::{self, View, positions_along};
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::scalar::Region;
use super::{Blocked, Evaluated, MAX_BYTES};
use crate::ir::Block;
use crate::ir::hlo::Window;

pub fn elements(tensors: &[Tensor]) -> Vec<Vec<Scalar>> {
    tensors.iter().map(|tensor| tensor.scalars().collect()).collect()
}

/// For each start, folds the elements at `start + offset`. Pairs are combined first, which keeps
/// a long sum about as exact as a vectorized one.
fn fold<'c>(
    combine: Block<'c>,
    [inputs, initial]: [&[Tensor]; 2],
    [starts, offsets]: [&[i64]; 2],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    let (combine, inputs, initial) = (Region::of(combine)?, elements(inputs), elements(initial).concat());
    let pair = |a: Vec<Scalar>, b: Vec<Scalar>| combine.call(a.into_iter().chain(b));
    let folded = starts.iter().map(|start| {
        let terms = offsets
            .iter()
            .map(|offset| inputs.iter().map(|input| input[(start + offset) as usize]).collect());
        terms.tree_reduce(pair).map_or(initial.clone(), |total| pair(initial.clone(), total))
    });
    let folded = folded.collect_vec();
    let column = |(i, &ty): (usize, &&TensorType)| {
        Ok(Tensor::from_scalars(ty.clone(), folded.iter().map(|row| row[i]))?)
    };
    results.iter().enumerate().map(column).collect()
}

pub fn reduce<'c>(
    axes: &[usize],
    combine: Block<'c>,
    x: &[Tensor],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    let dims = x[0].dims();
    let (starts, offsets) =
        (positions_along(dims, &other_axes(dims.len(), axes)), positions_along(dims, axes));
    fold(combine, x.split_at(results.len()).into(), [&starts, &offsets], results)
}

/// The places of a window on an input.
pub struct Windows<'a> {
    pub axes: &'a [Window],
    /// The number of places on each axis.
    pub counts: &'a [i64],
}

impl Windows<'_> {
    fn each(&self, field: fn(&Window) -> i64) -> Vec<i64> {
        self.axes.iter().map(field).collect()
    }

    /// The sizes of the part of the padded input that the windows reach.
    fn reach(&self) -> Vec<i64> {
        izip!(self.counts, self.axes)
            .map(|(count, w)| (count - 1).max(0) * w.stride + (w.size - 1) * w.dilation + 1)
            .collect()
    }

    pub fn pad<'c>(&self, x: &Tensor, fill: &Tensor) -> Evaluated<'c> {
        if TensorType::new(DType::F64, self.reach()).bytes()? > MAX_BYTES {
            return Err(Blocked::TooLarge);
        }
        Ok(strided::pad(
            x,
            fill,
            &self.each(|w| w.padding[0]),
            &self.each(|w| w.base_dilation),
            &self.reach(),
        )?)
    }

    /// Where each window starts in the padded input, and where its elements lie from there.
    pub fn positions(&self) -> [Vec<i64>; 2] {
        [(self.each(|w| w.stride), self.counts), (self.each(|w| w.dilation), &self.each(|w| w.size))]
            .map(|(steps, counts)| View::of(&self.reach()).stepping(&steps).positions(counts).collect())
    }
}

pub fn reduce_window<'c>(
    axes: &[Window],
    combine: Block<'c>,
    x: &[Tensor],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    let (windows, (inputs, initial)) =
        (Windows { axes, counts: &results[0].dims }, x.split_at(results.len()));
    let padded: Vec<_> = inputs.iter().zip(initial).map(|(x, fill)| windows.pad(x, fill)).try_collect()?;
    let [starts, offsets] = windows.positions();
    fold(combine, [&padded, initial], [&starts, &offsets], results)
}

/// Padding is never selected.
pub fn select_and_scatter<'c>(
    axes: &[Window],
    [keep, combine]: [Block<'c>; 2],
    x: &[Tensor],
    ty: &TensorType,
) -> Evaluated<'c> {
    let (keep, combine, windows) =
        (Region::of(keep)?, Region::of(combine)?, Windows { axes, counts: x[1].dims() });
    let numbered = Tensor::from_scalars(TensorType::new(DType::I64, &*ty.dims), 0..x[0].count() as i64)?;
    let padded = windows.pad(&numbered, &Tensor::new(&[], &[-1_i64])?)?;
    let (places, [starts, offsets], inputs) = (padded.values::<i64>()?, windows.positions(), elements(x));
    let mut result = vec![inputs[2][0]; x[0].count()];
    for (start, &source) in starts.iter().zip(&inputs[1]) {
        let inside =
            offsets.iter().filter_map(|offset| usize::try_from(places[(start + offset) as usize]).ok());
        let choose =
            |a: usize, b: usize| if keep.call([inputs[0][a], inputs[0][b]])[0].is_nonzero() { a } else { b };
        if let Some(chosen) = inside.reduce(choose) {
            result[chosen] = combine.call([result[chosen], source])[0];
        }
    }
    Ok(Tensor::from_scalars(ty.clone(), result)?)
}

pub fn sort<'c>(axis: usize, before: Block<'c>, x: &[Tensor]) -> Evaluated<'c, Vec<Tensor>> {
    let (dims, axis, before, inputs) = (x[0].dims(), [axis], Region::of(before)?, elements(x));
    let less = |a: usize, b: usize| {
        before.call(inputs.iter().flat_map(|input| [input[a], input[b]]))[0].is_nonzero()
    };
    let (line, mut sources) = (positions_along(dims, &axis), vec![0; x[0].count()]);
    for start in positions_along(dims, &other_axes(dims.len(), &axis)) {
        let places = line.iter().map(|offset| (start + offset) as usize);
        // A merge sort of our own, since the library's may panic if the order is not total.
        let merge = |a: Vec<usize>, b: Vec<usize>| a.into_iter().merge_by(b, |&a, &b| !less(b, a)).collect();
        let sorted = places.clone().map(|place| vec![place]).tree_reduce(merge).unwrap_or_default();
        places.zip(sorted).for_each(|(place, source)| sources[place] = source);
    }
    let permuted = |(x, input): (&Tensor, &Vec<Scalar>)| {
        Ok(Tensor::from_scalars(x.ty().clone(), sources.iter().map(|&i| input[i]))?)
    };
    x.iter().zip(&inputs).map(permuted).collect()
}
