//! Arithmetic on sparse tensors.

use itertools::EitherOrBoth;

use super::gather::flat_position;
use super::prelude::*;
use super::segment::{Fold, fold};
use super::sparse::{Indices, dense_count, sparse};

/// The entries of two sparse tensors of one shape, paired off as in a merge of sorted lists.
struct Merged {
    indices: Indices,
    /// For each index, its positions in `values`.
    pairs: Vec<EitherOrBoth<usize>>,
    /// Those of the first tensor, then those of the second.
    values: Tensor,
}

impl Merged {
    fn read(inputs: Inputs) -> Result<Self> {
        let ((a, a_values, dims), (b, b_values, other)) =
            (sparse(inputs, [0, 1, 2])?, sparse(inputs, [3, 4, 5])?);
        ensure!(
            dims == other && !dims.is_empty(),
            "the shapes {dims:?} and {other:?} differ, or have no axes"
        );
        let row = |at: usize| if at < a.count { a.row(at) } else { b.row(at - a.count) };
        let mut pairs = reserved(a.count + b.count)?;
        pairs.extend((0..a.count).merge_join_by(a.count..a.count + b.count, |&i, &j| row(i).cmp(row(j))));
        let flat = pairs.iter().flat_map(|pair| row(pair.clone().into_left())).copied();
        Ok(Self {
            indices: Indices::new(pairs.len(), a.rank, flat)?,
            values: concat(&[a_values, b_values], 0)?,
            pairs,
        })
    }

    /// Combines each pair. A zero stands in for a missing entry.
    fn combine(&self, how: Fold) -> Result<Tensor> {
        let (zero, count) = (self.values.count(), self.pairs.len() as i64);
        let picks = self.pairs.iter().flat_map(|pair| <[_; 2]>::from(pair.clone().or(zero, zero)));
        let padded = concat(&[&self.values, &zeros(self.values.dtype(), &[1])?], 0)?;
        let ids = (0..count).flat_map(|id| [id; 2]).collect_vec();
        fold(&take(&padded, 0, &picks.collect_vec())?, &ids, count, how)
    }
}

/// A sum of two entries is dropped unless its magnitude reaches the threshold.
fn add(inputs: Inputs) -> Result<[Tensor; 3]> {
    let (merged, threshold) = (Merged::read(inputs)?, inputs.ranked(6, 0)?);
    let mut ids = filled(0, merged.values.count())?;
    for (id, pair) in (0..).zip(&merged.pairs) {
        let (a, b) = pair.clone().left_and_right();
        a.into_iter().chain(b).for_each(|at| ids[at] = id);
    }
    let sums = fold(&merged.values, &ids, merged.pairs.len() as i64, Fold::Sum)?;
    let is_large = |sum: Scalar| {
        threshold.scalars().all(|least| match (least, sum) {
            (Scalar::Int(least), Scalar::Int(sum)) => least <= sum.abs(),
            _ => least.to_f64() <= sum.to_complex().norm(),
        })
    };
    let kept = flushed(&sums).zip(&merged.pairs).positions(|(sum, pair)| !pair.is_both() || is_large(sum));
    let kept = kept.collect_vec();
    Ok([take(&merged.indices.tensor()?, 0, &kept)?, take(&sums, 0, &kept)?, inputs.tensor(2)?.clone()])
}

fn extreme(how: Fold) -> Result<Kernel> {
    kernel(move |inputs| {
        let merged = Merged::read(inputs)?;
        Ok([merged.indices.tensor()?, merged.combine(how)?])
    })
}

/// The indices of a reduction's entries, its values and its shape. No zero that is left out takes part.
fn reduce(inputs: Inputs, keep_dims: bool, how: Fold) -> Result<(Indices, Tensor, Vec<i64>)> {
    let (indices, values, dims) = sparse(inputs, [0, 1, 2])?;
    dense_count(&dims)?;
    let axes: Vec<_> = inputs.int_list(3)?.into_iter().map(|axis| axis_in(axis, dims.len())).try_collect()?;
    let project = |all: &[i64], reduced: i64| {
        let one = |axis| if axes.contains(&axis) { keep_dims.then_some(reduced) } else { Some(all[axis]) };
        (0..all.len()).filter_map(one).collect_vec()
    };
    let dims = project(&dims, 1);
    let targets =
        Indices::new(indices.count, dims.len(), indices.rows().flat_map(|index| project(index, 0)))?;
    let (targets, ids) = targets.distinct()?;
    let totals = fold(values, &ids, targets.count as i64, how)?;
    Ok((targets, totals, dims))
}

fn reduce_to_sparse(attrs: &Attrs, how: Fold) -> Result<Kernel> {
    let keep_dims = attrs.get("keep_dims")?;
    kernel(move |inputs| {
        let (indices, totals, dims) = reduce(inputs, keep_dims, how)?;
        Ok([indices.tensor()?, totals, vector(DType::I64, &dims)?])
    })
}

fn reduce_to_dense(attrs: &Attrs, how: Fold) -> Result<Kernel> {
    let keep_dims = attrs.get("keep_dims")?;
    kernel(move |inputs| {
        let (indices, totals, dims) = reduce(inputs, keep_dims, how)?;
        indices.check_inside(&dims)?;
        Ok([assemble(totals.dtype(), &dims, |out| {
            (indices.rows().enumerate())
                .try_for_each(|(from, index)| out.put(flat_position(index, &dims)?, &totals, from, 1))
        })?])
    })
}

/// Over the entries of each row. The results are in row-major order, whatever that of the entries is.
fn softmax(inputs: Inputs) -> Result<[Tensor; 1]> {
    let (indices, values, dims) = sparse(inputs, [0, 1, 2])?;
    ensure!(dims.len() >= 2, "the shape is {dims:?}, expected at least two axes");
    dense_count(&dims)?;
    let (order, last) = (indices.order(), dims.len() - 1);
    let mut results = cast(&take(values, 0, &order)?, DType::F64)?.values::<f64>()?.into_owned();
    let mut end = 0;
    for (length, _) in order.iter().map(|&at| &indices.row(at)[..last]).dedup_with_count() {
        let row = &mut results[end..end + length];
        let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        row.iter_mut().for_each(|x| *x = (*x - most).exp());
        let total: f64 = row.iter().sum();
        row.iter_mut().for_each(|x| *x /= total);
        end += length;
    }
    Ok([Tensor::from_scalars(values.ty().clone(), results)?])
}

/// Each entry scales a row of `b`, which is added to a row of the result.
fn dense_product(attrs: &Attrs) -> Result<Kernel> {
    let (row, flip_b) = (usize::from(attrs.get::<bool>("adjoint_a")?), attrs.get::<bool>("adjoint_b")?);
    kernel(move |inputs| {
        let ((indices, values, dims), b) = (sparse(inputs, [0, 1, 2])?, inputs.ranked(3, 2)?);
        let fits = dims.len() == 2 && dims[1 - row] == b.dims()[usize::from(flip_b)];
        ensure!(fits, "cannot multiply a sparse matrix of shape {dims:?} and {}", b.ty());
        let column = |axis: usize| indices.rows().map(|index| index[axis]).collect_vec();
        positions(&column(row), dims[row], "the rows of indices")?;
        let picked =
            take(b, flip_b.into(), &positions(&column(1 - row), dims[1 - row], "the columns of indices")?)?;
        let (count, width) = (indices.count as i64, b.dims()[usize::from(!flip_b)]);
        let order = if flip_b { [1, 0] } else { [0, 1] };
        let rows = View::of(picked.dims()).select(&order).read(&picked, &[count, width])?;
        let scales = values.scalars().flat_map(|value| std::iter::repeat_n(value.to_f64(), width as usize));
        let terms = Tensor::from_scalars(
            rows.ty().clone(),
            rows.scalars().zip(scales).map(|(x, scale)| x.to_f64() * scale),
        )?;
        Ok([fold(&terms, &column(row), dims[row], Fold::Sum)?])
    })
}

pub const KERNELS: Kernels = &[
    host("SparseAdd", |_| kernel(add)),
    host("SparseReduceMax", |attrs| reduce_to_dense(attrs, Fold::Max)).takes(real_numbers),
    host("SparseReduceMaxSparse", |attrs| reduce_to_sparse(attrs, Fold::Max)).takes(real_numbers),
    host("SparseReduceSum", |attrs| reduce_to_dense(attrs, Fold::Sum)),
    host("SparseReduceSumSparse", |attrs| reduce_to_sparse(attrs, Fold::Sum)),
    host("SparseSoftmax", |_| kernel(softmax)).takes(real_numbers),
    host("SparseSparseMaximum", |_| extreme(Fold::Max)).takes(real_numbers),
    host("SparseSparseMinimum", |_| extreme(Fold::Min)).takes(real_numbers),
    host("SparseTensorDenseMatMul", dense_product)
        .takes(|types| types.results.iter().flatten().all(|dtype| dtype.is_float())),
];
