//! Sparse tensors: a matrix of indices, a vector of values and a shape.

use super::prelude::*;

/// A matrix with one index in each row.
pub struct Indices {
    flat: Vec<i64>,
    pub count: usize,
    pub rank: usize,
}

impl Indices {
    pub fn read(inputs: Inputs, index: usize) -> Result<Self> {
        let dims = inputs.ranked(index, 2)?.dims();
        Ok(Self { flat: inputs.ints(index)?, count: bounded(dims[0], "indices")?, rank: dims[1] as usize })
    }

    pub fn row(&self, at: usize) -> &[i64] {
        &self.flat[at * self.rank..][..self.rank]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[i64]> {
        (0..self.count).map(|at| self.row(at))
    }
}

pub fn matrix(count: usize, rank: usize, flat: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    Ok(Tensor::new(&[count as i64, rank as i64], &flat.into_iter().collect_vec())?)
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
    let mut lengths = vec![0; bounded(size, "rows")?];
    let rows = positions(&indices.rows().map(|index| index[0]).collect_vec(), size, "the rows of indices")?;
    rows.iter().for_each(|&row| lengths[row] += 1);
    let (mut next, mut total) = (Vec::new(), 0);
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

pub const KERNELS: Kernels =
    &[("SparseFillEmptyRows", |_| kernel(fill_empty_rows)), ("SparseReshape", |_| kernel(reshape))];
