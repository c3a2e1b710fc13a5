//! Sparse tensors: a matrix of indices, a vector of values and a shape.

use super::gather::flat_position;
use super::prelude::*;
use super::segment::{Fold, fold};

/// A matrix with one index in each row.
pub struct Indices {
    flat: Vec<i64>,
    pub count: usize,
    pub rank: usize,
}

impl Indices {
    pub fn read(inputs: Inputs, index: usize) -> Result<Self> {
        let dims = inputs.ranked(index, 2)?.dims();
        Ok(Self { flat: inputs.ints(index)?, count: bounded(dims[0], "indices", 0)?, rank: dims[1] as usize })
    }

    pub fn row(&self, at: usize) -> &[i64] {
        &self.flat[at * self.rank..][..self.rank]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[i64]> {
        (0..self.count).map(|at| self.row(at))
    }
}

pub fn matrix(count: usize, rank: usize, flat: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    Ok(Tensor::from_values(&[count as i64, rank as i64], flat)?)
}

/// The indices, values and shape at these inputs, which must agree in their sizes.
pub fn sparse(inputs: Inputs<'_>, at: [usize; 3]) -> Result<(Indices, &Tensor, Vec<i64>)> {
    let (indices, values, dims) =
        (Indices::read(inputs, at[0])?, inputs.ranked(at[1], 1)?, inputs.int_vector(at[2])?);
    let (count, rank) = (indices.count, indices.rank);
    let agree = count == values.count() && rank == dims.len();
    ensure!(
        agree,
        "{count} indices of rank {rank} do not fit the values {} and the shape {dims:?}",
        values.ty()
    );
    Ok((indices, values, dims))
}

/// The number of elements of a shape, which may be far more than a dense tensor can have.
fn dense_count(dims: &[i64]) -> Result<i64> {
    let count = dims.iter().try_fold(1_i64, |count, &size| count.checked_mul(size).filter(|_| size >= 0));
    count.ok_or_else(|| invalid!("the shape {dims:?} has a negative size or too many elements"))
}

/// Groups the values by row, and gives each row that has none the default at its first position.
fn fill_empty_rows(inputs: Inputs) -> Result<[Tensor; 4]> {
    let ((indices, values, dims), default) = (sparse(inputs, [0, 1, 2])?, inputs.ranked(3, 0)?);
    let (&size, rank) = (dims.first().ok_or_else(|| invalid!("the shape is empty"))?, indices.rank);
    let mut lengths = filled(0, bounded(size, "rows", 0)?)?;
    let rows = positions(&indices.rows().map(|index| index[0]).collect_vec(), size, "the rows of indices")?;
    rows.iter().for_each(|&row| lengths[row] += 1);
    let (mut next, mut total) = (reserved(lengths.len())?, 0);
    for &length in &lengths {
        next.push(total);
        total += usize::max(length, 1);
    }
    let (mut flat, mut moves) = (filled(0, total.saturating_mul(rank))?, Vec::new());
    let filled = assemble(values.dtype(), &[total as i64], |out| {
        for row in lengths.iter().positions(|&length| length == 0) {
            flat[next[row] * rank] = row as i64;
            out.put(next[row], default, 0, 1)?;
        }
        rows.iter().enumerate().try_for_each(|(from, &row)| {
            let at = next[row];
            next[row] += 1;
            moves.push(at as i64);
            flat[at * rank..][..rank].copy_from_slice(indices.row(from));
            out.put(at, values, from, 1)
        })
    })?;
    let empty = booleans(&[size], lengths.iter().map(|&length| length == 0))?;
    Ok([matrix(total, rank, flat)?, filled, empty, vector(DType::I64, &moves)?])
}

fn reshape(inputs: Inputs) -> Result<[Tensor; 2]> {
    let (indices, old, mut new) = (Indices::read(inputs, 0)?, inputs.int_vector(1)?, inputs.int_vector(2)?);
    let count = dense_count(&old)?;
    if let Some(unknown) = new.iter().position(|&size| size == -1) {
        let rest = dense_count(&with_axis(&new, unknown, &[]))?;
        new[unknown] = count.checked_div(rest).ok_or_else(|| invalid!("cannot infer a size of {new:?}"))?;
    }
    ensure!(dense_count(&new)? == count, "cannot reshape {old:?} to {:?}", inputs.ints(2)?);
    if old == new {
        return Ok([inputs.tensor(0)?.clone(), inputs.tensor(1)?.clone()]);
    }
    let fits = indices.count == 0 || count > 0 && indices.rank == old.len();
    ensure!(fits, "the indices {} do not fit the shape {old:?}", inputs.tensor(0)?.ty());
    let (mut flat, strides) =
        (filled(0, indices.count * new.len())?, if count > 0 { strides(&new) } else { vec![] });
    for (index, target) in indices.rows().zip(flat.chunks_mut(new.len().max(1))) {
        let mut rest =
            index.iter().zip(&old).fold(0_i64, |sum, (&at, &size)| sum.wrapping_mul(size).wrapping_add(at));
        for (at, stride) in target.iter_mut().zip(&strides) {
            (*at, rest) = (rest / stride, rest % stride);
        }
    }
    Ok([matrix(indices.count, new.len(), flat)?, vector(DType::I64, &new)?])
}

/// The indices may also be a vector or a scalar, and one value may serve for all. A later one wins.
fn to_dense(attrs: &Attrs) -> Result<Kernel> {
    let validate: bool = attrs.get("validate_indices")?;
    kernel(move |inputs| {
        let ([given, _, values], dims) = (inputs.tensors()?, inputs.int_vector(1)?);
        let size = |axis: usize| given.dims().get(axis).copied().unwrap_or(1);
        let (count, default) = (bounded(size(0), "indices", 2 * size_of::<usize>())?, inputs.ranked(3, 0)?);
        let each = !values.dims().is_empty();
        let fits =
            given.dims().len() <= 2 && size(1) == dims.len() as i64 && (!each || values.dims() == [size(0)]);
        ensure!(
            fits,
            "the indices {} do not fit the values {} and the shape {dims:?}",
            given.ty(),
            values.ty()
        );
        TensorType::new(values.dtype(), &*dims).count()?;
        let indices = Indices { flat: inputs.ints(0)?, count, rank: dims.len() };
        let places: Vec<_> = indices.rows().map(|index| flat_position(index, &dims)).try_collect()?;
        if let Some(at) = places.windows(2).position(|pair| validate && pair[0] >= pair[1]) {
            return Err(invalid!(
                "indices[{}] = {:?} is repeated or out of order",
                at + 1,
                indices.row(at + 1)
            ));
        }
        Ok([assemble(values.dtype(), &dims, |out| {
            out.fill(default)?;
            places
                .iter()
                .enumerate()
                .try_for_each(|(from, &at)| out.put(at, values, if each { from } else { 0 }, 1))
        })?])
    })
}

/// The given entries of a sparse tensor.
fn pick(indices: &Indices, values: &Tensor, entries: &[usize]) -> Result<[Tensor; 2]> {
    let flat = entries.iter().flat_map(|&at| indices.row(at)).copied();
    Ok([matrix(entries.len(), indices.rank, flat)?, take(values, 0, entries)?])
}

/// The entries in row-major order.
fn ordered(indices: &Indices, values: &Tensor) -> Result<[Tensor; 2]> {
    pick(indices, values, &(0..indices.count).sorted_by_key(|&at| indices.row(at)).collect_vec())
}

fn reorder(inputs: Inputs) -> Result<[Tensor; 2]> {
    let (indices, values, _) = sparse(inputs, [0, 1, 2])?;
    ordered(&indices, values)
}

fn concat_op(attrs: &Attrs) -> Result<Kernel> {
    let axis = attrs.get("concat_dim")?;
    kernel(move |inputs| {
        let (count, first) = (inputs.0.len() / 3, inputs.int_vector(inputs.0.len() / 3 * 2)?);
        let axis = axis_in(axis, first.len())?;
        let (mut all, mut length) = (Indices { flat: Vec::new(), count: 0, rank: first.len() }, 0_i64);
        for part in 0..count {
            let (mut indices, _, dims) = sparse(inputs, [part, count + part, 2 * count + part])?;
            let fits =
                dims.len() == first.len() && with_axis(&dims, axis, &[]) == with_axis(&first, axis, &[]);
            ensure!(fits, "cannot join the shapes {first:?} and {dims:?} on axis {axis}");
            dense_count(&dims)?;
            indices.flat.iter_mut().skip(axis).step_by(all.rank).for_each(|at| *at = at.wrapping_add(length));
            all.flat.extend(indices.flat);
            all.count += indices.count;
            length = length.checked_add(dims[axis]).ok_or_else(|| invalid!("axis {axis} is too long"))?;
        }
        let [indices, values] = ordered(&all, &concat(&inputs.range(count..2 * count)?, 0)?)?;
        Ok([indices, values, vector(DType::I64, &with_axis(&first, axis, &[length]))?])
    })
}

/// A slice that reaches past the end of an axis is cut short.
fn slice(inputs: Inputs) -> Result<[Tensor; 3]> {
    let ((mut indices, values, dims), start, size) =
        (sparse(inputs, [0, 1, 2])?, inputs.int_vector(3)?, inputs.int_vector(4)?);
    ensure!([start.len(), size.len()] == [dims.len(); 2], "`start` and `size` do not fit the shape {dims:?}");
    let cut = (0..dims.len())
        .map(|axis| dims[axis].saturating_sub(start[axis]).max(0).min(size[axis]))
        .collect_vec();
    dense_count(&dims).and(dense_count(&cut))?;
    indices.flat.iter_mut().zip(start.iter().cycle()).for_each(|(at, &start)| *at = at.saturating_sub(start));
    let inside = |index: &[i64]| index.iter().zip(&size).all(|(at, &size)| (0..size).contains(at));
    let [indices, values] = pick(&indices, values, &indices.rows().positions(inside).collect_vec())?;
    Ok([indices, values, vector(DType::I64, &cut)?])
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
    host("SparseConcat", concat_op),
    host("SparseFillEmptyRows", |_| kernel(fill_empty_rows)),
    host("SparseReorder", |_| kernel(reorder)),
    host("SparseReshape", |_| kernel(reshape)),
    host("SparseSlice", |_| kernel(slice)),
    host("SparseTensorDenseMatMul", dense_product)
        .takes(|types| types.results.iter().flatten().all(|dtype| dtype.is_float())),
    host("SparseToDense", to_dense),
];
