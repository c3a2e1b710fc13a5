//! Sparse tensors: a matrix of indices, a vector of values and a shape.

use std::ops::Range;

use super::gather::flat_position;
use super::prelude::*;

/// A matrix with one index in each row.
pub struct Indices {
    flat: Vec<i64>,
    pub count: usize,
    pub rank: usize,
}

impl Indices {
    pub fn new(count: usize, rank: usize, flat: impl IntoIterator<Item = i64>) -> Result<Self> {
        let mut all = reserved(count.saturating_mul(rank))?;
        all.extend(flat);
        Ok(Self { flat: all, count, rank })
    }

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

    pub fn tensor(&self) -> Result<Tensor> {
        matrix(self.count, self.rank, self.flat.iter().copied())
    }

    /// The entries in row-major order. Those with one index keep their order.
    pub fn order(&self) -> Vec<usize> {
        (0..self.count).sorted_by_key(|&at| self.row(at)).collect()
    }

    /// Each run of entries that agree on the first `axes` axes, with its index on those.
    pub fn runs(&self, axes: usize) -> Result<Vec<(&[i64], Range<usize>)>> {
        let mut runs = reserved(self.count)?;
        let mut end = 0;
        for (length, index) in self.rows().map(|index| &index[..axes]).dedup_with_count() {
            runs.push((index, end..end + length));
            end += length;
        }
        Ok(runs)
    }

    /// The different indices in row-major order, and where each entry's is among them.
    pub fn distinct(&self) -> Result<(Self, Vec<i64>)> {
        let (mut found, mut places) = (Self::new(0, self.rank, [])?, filled(0, self.count)?);
        for at in self.order() {
            if found.count == 0 || found.row(found.count - 1) != self.row(at) {
                found.flat.extend(self.row(at));
                found.count += 1;
            }
            places[at] = found.count as i64 - 1;
        }
        Ok((found, places))
    }

    pub fn check_inside(&self, dims: &[i64]) -> Result<()> {
        self.rows().try_for_each(|index| {
            let inside = index.iter().zip(dims).all(|(at, &size)| (0..size).contains(at));
            ensure!(inside, "the index {index:?} is outside the shape {dims:?}");
            Ok(())
        })
    }

    pub fn check_ordered(&self) -> Result<()> {
        match (1..self.count).find(|&at| self.row(at - 1) >= self.row(at)) {
            Some(at) => Err(invalid!("indices[{at}] = {:?} is repeated or out of order", self.row(at))),
            None => Ok(()),
        }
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
pub fn dense_count(dims: &[i64]) -> Result<i64> {
    let count = dims.iter().try_fold(1_i64, |count, &size| count.checked_mul(size).filter(|_| size >= 0));
    count.ok_or_else(|| invalid!("the shape {dims:?} has a negative size or too many elements"))
}

/// Groups the values by row, and gives each row that has none the default at its first position.
pub fn fill_empty_rows(inputs: Inputs) -> Result<[Tensor; 4]> {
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
        if validate {
            indices.check_ordered()?;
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
    pick(indices, values, &indices.order())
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

/// The first pieces are longer by one, where the axis does not divide evenly.
fn split(attrs: &Attrs) -> Result<Kernel> {
    let count = attrs.result_count() as i64 / 3;
    kernel(move |inputs| {
        let (mut indices, values, dims) = sparse(inputs, [1, 2, 3])?;
        let axis = axis_in(inputs.int_scalar(0)?, dims.len())?;
        dense_count(&dims).and(indices.check_inside(&dims))?;
        ensure!((1..=dims[axis]).contains(&count), "cannot split axis {axis} of {dims:?} in {count}");
        let start = |piece: i64| piece * (dims[axis] / count) + piece.min(dims[axis] % count);
        let starts = (0..=count).map(start).collect_vec();
        let mut pieces = vec![Vec::new(); count as usize];
        for (entry, at) in indices.flat.iter_mut().skip(axis).step_by(dims.len()).enumerate() {
            let piece = starts.partition_point(|start| start <= at) - 1;
            *at -= starts[piece];
            pieces[piece].push(entry);
        }
        let mut results = [Vec::new(), Vec::new(), Vec::new()];
        for (entries, ends) in pieces.iter().zip(starts.windows(2)) {
            let [indices, values] = pick(&indices, values, entries)?;
            let shape = vector(DType::I64, &with_axis(&dims, axis, &[ends[1] - ends[0]]))?;
            results.iter_mut().zip([indices, values, shape]).for_each(|(list, part)| list.push(part));
        }
        Ok(results.concat())
    })
}

pub const KERNELS: Kernels = &[
    host("SparseConcat", concat_op),
    host("SparseFillEmptyRows", |_| kernel(fill_empty_rows)),
    host("SparseReorder", |_| kernel(reorder)),
    host("SparseReshape", |_| kernel(reshape)),
    host("SparseSlice", |_| kernel(slice)),
    host("SparseSplit", split),
    host("SparseToDense", to_dense),
];
