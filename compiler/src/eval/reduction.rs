//! Reductions, sorting and matrix products.

use itertools::{Itertools, iproduct, izip};
use tf2hlo_tensor::{Scalar, Tensor, TensorType};

use super::Evaluated;
use super::indexing::{other_axes, positions};
use super::movement::{View, pad_to};
use super::scalar::{Function, Region};
use crate::builder::{Dot, axes_of, ints_of, padding_of};
use crate::ir::Operation;

fn elements(tensors: &[Tensor]) -> Vec<Vec<Scalar>> {
    tensors.iter().map(|tensor| tensor.scalars().collect()).collect()
}

/// For each start, folds the elements at `start + offset`. Pairs are combined first, which keeps
/// a long sum about as exact as a vectorized one.
fn fold<'c>(
    op: Operation<'c>,
    [inputs, initial]: [&[Tensor]; 2],
    [starts, offsets]: [&[i64]; 2],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    let (combine, inputs, initial) = (Region::of(op)?, elements(inputs), elements(initial).concat());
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

pub fn reduce<'c>(op: Operation<'c>, x: &[Tensor], results: &[&TensorType]) -> Evaluated<'c, Vec<Tensor>> {
    let (dims, axes) = (x[0].dims(), axes_of(op, "dimensions"));
    let (starts, offsets) = (positions(dims, &other_axes(dims.len(), &axes)), positions(dims, &axes));
    fold(op, x.split_at(results.len()).into(), [&starts, &offsets], results)
}

pub fn reduce_window<'c>(
    op: Operation<'c>,
    x: &[Tensor],
    results: &[&TensorType],
) -> Evaluated<'c, Vec<Tensor>> {
    let [sizes, strides, bases, dilations] =
        ["window_dimensions", "window_strides", "base_dilations", "window_dilations"]
            .map(|name| ints_of(op, name));
    let (inputs, initial) = x.split_at(results.len());
    let before = padding_of(op).iter().map(|[before, _]| *before).collect_vec();
    // Just the part of the padded input that the windows reach.
    let reach = izip!(&results[0].dims, &strides, &sizes, &dilations);
    let dims = reach
        .map(|(count, stride, size, gap)| (count - 1).max(0) * stride + (size - 1) * gap + 1)
        .collect_vec();
    let padded = inputs.iter().zip(initial).map(|(input, fill)| pad_to(input, fill, &before, &bases, &dims));
    let padded: Vec<_> = padded.try_collect()?;
    let scaled = |steps: &[i64]| View {
        offset: 0,
        strides: izip!(View::of(&dims).strides, steps).map(|(a, b)| a * b).collect(),
    };
    let (starts, offsets) =
        (scaled(&strides).positions(&results[0].dims), scaled(&dilations).positions(&sizes));
    fold(op, [&padded, initial], [&starts, &offsets], results)
}

pub fn sort<'c>(op: Operation<'c>, x: &[Tensor]) -> Evaluated<'c, Vec<Tensor>> {
    let (dims, axis, before, inputs) = (x[0].dims(), axes_of(op, "dimension"), Region::of(op)?, elements(x));
    let less = |a: usize, b: usize| {
        before.call(inputs.iter().flat_map(|input| [input[a], input[b]]))[0].is_nonzero()
    };
    let (line, mut sources) = (positions(dims, &axis), vec![0; x[0].count()]);
    for start in positions(dims, &other_axes(dims.len(), &axis)) {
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

pub fn dot<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (how, inputs) = (Dot::of(op), elements(x));
    let (add, multiply) =
        (Function::arithmetic("add", ty.dtype)?, Function::arithmetic("multiply", ty.dtype)?);
    let [batch, contract] =
        [&how.batch, &how.contract].map(|axes| [0, 1].map(|side| positions(x[side].dims(), &axes[side])));
    let free = [0, 1].map(|side| {
        let used = [&how.batch[side][..], &how.contract[side]].concat();
        positions(x[side].dims(), &other_axes(x[side].dims().len(), &used))
    });
    let sums =
        iproduct!(izip!(&batch[0], &batch[1]), &free[0], &free[1]).map(|((left, right), row, column)| {
            let term = |(i, j): (&i64, &i64)| {
                multiply
                    .combine(inputs[0][(left + row + i) as usize], inputs[1][(right + column + j) as usize])
            };
            izip!(&contract[0], &contract[1])
                .map(term)
                .tree_reduce(|a, b| add.combine(a, b))
                .unwrap_or(0.into())
        });
    Ok(Tensor::from_scalars(ty.clone(), sums)?)
}
